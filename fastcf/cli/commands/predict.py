"""Putting a saved model to use."""

from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags
from fastcf.cli.messages import warn
from fastcf.cli.models import evidence_of, warn_of_strangers
from fastcf.cli.outputs import (
    check_output,
    table_output,
    write_table,
)


@click.command()
@click.argument("model", type=FILE)
@click.argument("pairs", type=FILE)
@click.option(
    "--sequence", is_flag=True,
    help="Predict each row from the user's earlier answers in PAIRS too. For tracer and irt.",
)  # fmt: skip
@table_output
@inputs.covariate_flags
@response_flags
def predict(model: Path, pairs: Path, sequence: bool, output: Path | None, **flags: Any) -> None:
    """Give the chance of a right answer for each row of PAIRS.

    MODEL is a file from `fastcf fit`. The rows keep their order. On partial credit, the
    probability is that of the item's highest score, and the prediction is the expected score. A
    choice-model gives the likeliest option, and a column for each.
    """
    check_output(output, is_table=True)
    from fastcf.evaluation.metrics import predicts_marks

    fitted = _predictor(model)
    if tables := inputs.read_covariates(flags):
        if "item_covariates" not in fitted.get_params(deep=False):
            raise ValueError(f"{model} holds a {type(fitted).__name__}, which takes no covariates.")
        fitted = fitted.fold_in(**tables)
    if sequence and not hasattr(fitted, "predict_sequence"):
        raise ValueError(f"--sequence needs a tracer or an irt, and {model} holds neither.")
    if isinstance(fitted, fastcf.ChoiceModel):
        return write_table(_of_options(fitted, inputs.read_pairs(pairs, flags, True, [])), output)
    has_marks = predicts_marks(fitted)
    table = inputs.read_pairs(pairs, flags, has_marks, evidence_of(fitted) if sequence else [])
    if sequence and getattr(fitted, "clock_", None) and "time" not in table:
        raise ValueError(f"{model} was fitted with times, so name their column with --time.")
    if sequence and (n_blank := table["correct"].isna().sum()):
        raise ValueError(f"--sequence needs every answer, and {pairs} lacks {n_blank:,}.")
    warn_of_strangers(fitted, table, ["user"] * (not sequence) + ["item"] * (not has_marks))
    if has_marks:
        chances, predictions = _chances_of_the_top(fitted, table), fitted.predict(table)
    else:
        chances = fitted.predict_sequence(table) if sequence else fitted.predict_proba(table)[:, 1]
        predictions = (chances >= 0.5).astype(int)
    table = table[["user_id", "item_id"]].assign(probability=chances, prediction=predictions)
    return write_table(table.sort_index(kind="stable").reset_index(drop=True), output)


@click.command()
@click.argument("model", type=FILE)
@click.argument("user")
@click.option("-n", type=click.IntRange(1), default=5, help="How many items.")
@click.option("--target", type=click.FloatRange(0, 1), default=0.7, help="The chance to aim at.")
@table_output
def recommend(model: Path, user: str, n: int, target: float, output: Path | None) -> None:
    """List the items to ask USER next.

    They are the unanswered ones whose chance of a right answer is nearest the target.
    """
    check_output(output, is_table=True)
    if not hasattr(fitted := _predictor(model), "recommend"):
        raise ValueError(f"{model} predicts options. To recommend items, fit a factor-model.")
    table = fitted.recommend(user.strip(), n, target=target)
    if table.empty:
        warn(f"User {user} has answered every item.")
    write_table(table, output)


def _of_options(model: Any, pairs: Any) -> Any:
    warn_of_strangers(model, pairs, ["user"])
    pairs = pairs[["user_id", "item_id"]].sort_index(kind="stable").reset_index(drop=True)
    chances = model.predict_proba(pairs)
    likeliest = chances.dropna().idxmax(axis=1)
    return pairs.assign(prediction=likeliest).join(chances.add_prefix("probability_"))


def _chances_of_the_top(model: Any, pairs: Any) -> Any:
    """For each pair, the chance of the item's highest category."""
    calibration, chances = model.served_, model.predict_proba(pairs)
    sizes = calibration.categories.sizes[calibration.items.encode(pairs["item_id"])]
    return chances[range(len(pairs)), sizes - 1]


def _predictor(path: Path) -> Any:
    if not hasattr(model := fastcf.load(path), "predict_proba"):
        raise ValueError(f"{path} holds a short form, which only `fastcf score` takes.")
    return model
