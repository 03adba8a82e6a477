"""The commands."""

from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, skill_flags, table_flags
from fastcf.cli.messages import Program, warn
from fastcf.cli.models import CLASSES, MODEL_NAME, build, takes_skills, warn_of_strangers
from fastcf.cli.outputs import check_output, output_flag, print_leaderboard, write_table

_NAMES = ", ".join(CLASSES)
_NO_USE_FOR_SKILLS = "Only factor-model uses --skills."

table_output = output_flag("A CSV or TSV file.  [default: standard output]")
seed_flag = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Seeds every draw."
)


@click.group(
    cls=Program,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(fastcf.__version__, prog_name="fastcf")
def main() -> None:
    """Predict right and wrong answers, and measure users and items, from sparse logs."""


@main.command()
@seed_flag
def demo(seed: int) -> None:
    """Compare the models on a simulated log."""
    log, users, items, skills = fastcf.simulate(600, 150, 24_000, n_skills=4, random_state=seed)
    click.echo(
        f"Cross-validating on {len(log):,} simulated answers by {len(users)} users "
        f"to {len(items)} items. Lower log loss is better.\n"
    )
    print_leaderboard(fastcf.compare(log, cv=3, skills=skills, random_state=seed))


@main.command()
@click.argument("file", type=FILE)
@click.option(
    "--model", "names", type=MODEL_NAME, metavar="NAME", multiple=True,
    help=f"Compare only these; repeatable. From: {_NAMES}.",
)  # fmt: skip
@click.option("--folds", type=click.IntRange(2), default=5, help="Of cross-validation.")
@seed_flag
@output_flag("Write every column to this CSV or TSV file, instead of printing the main ones.")
@skill_flags
@response_flags
def compare(
    file: Path, names: tuple[str, ...], folds: int, seed: int, output: Path | None, **flags: Any
) -> None:
    """Rank the models on the answers in FILE."""
    check_output(output, is_table=True)
    skills = inputs.read_skills(flags)
    models = {name: build(name, seed, skills) for name in names}
    if models and skills is not None and not any(map(takes_skills, models.values())):
        raise click.UsageError(_NO_USE_FOR_SKILLS)
    answers = inputs.read_answers(file, flags)
    board = fastcf.compare(
        answers, models=models or None, cv=folds, skills=skills, random_state=seed
    )
    if output:
        write_table(board.reset_index(names="model"), output)
    else:
        print_leaderboard(board)


@main.command()
@click.argument("file", type=FILE)
@click.option(
    "--model", "name", type=MODEL_NAME, metavar="NAME", default="factor-model",
    help=f"One of: {_NAMES}.",
)  # fmt: skip
@click.option(
    "--set", "settings", metavar="NAME=VALUE", multiple=True,
    help="A parameter of the model, such as n_neighbors=5; repeatable.",
)  # fmt: skip
@seed_flag
@output_flag("The model file to write.", required=True)
@skill_flags
@response_flags
def fit(
    file: Path, name: str, settings: tuple[str, ...], seed: int, output: Path, **flags: Any
) -> None:
    """Fit a model to the answers in FILE, and save it."""
    check_output(output)
    skills = inputs.read_skills(flags)
    model = build(name, seed, skills, settings)
    if skills is not None and not takes_skills(model):
        raise click.UsageError(_NO_USE_FOR_SKILLS)
    model.fit(inputs.read_answers(file, flags)).save(output)


@main.command()
@click.argument("model", type=FILE)
@click.argument("pairs", type=FILE)
@table_output
@response_flags
def predict(model: Path, pairs: Path, output: Path | None, **flags: Any) -> None:
    """Give the chance of a right answer for each row of PAIRS.

    MODEL is a file from `fastcf fit`. The rows keep their order.
    """
    check_output(output, is_table=True)
    fitted = fastcf.load(model)
    table = inputs.read_pairs(pairs, flags)[["user_id", "item_id"]]
    warn_of_strangers(fitted, table)
    chances = fitted.predict_proba(table)[:, 1]
    write_table(table.assign(probability=chances, prediction=(chances >= 0.5).astype(int)), output)


@main.command()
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
    table = fastcf.load(model).recommend(user.strip(), n, target=target)
    if table.empty:
        warn(f"User {user} has answered every item.")
    write_table(table, output)


@main.command()
@click.argument("file", type=FILE)
@output_flag("The page to write.", default="report.html")
@click.option("--title", help="The page's heading.  [default: from the name of FILE]")
@skill_flags
@response_flags
def report(file: Path, output: Path, title: str | None, **flags: Any) -> None:
    """Write an HTML page on the questions and students in FILE."""
    check_output(output)
    skills, answers = inputs.read_skills(flags), inputs.read_answers(file, flags)
    title = title or f"Report on {click.format_filename(file.name)}"
    fastcf.write_report(answers, output, skills=skills, title=title)


@main.command()
@click.argument("matrix", type=FILE)
@click.option("-k", "--neighbors", type=click.IntRange(1), default=5, help="Rows to average.")
@click.option(
    "--weights", type=click.Choice(["uniform", "distance"]), default="uniform",
    help="Whether nearer rows count for more.",
)  # fmt: skip
@table_output
@table_flags
def impute(matrix: Path, neighbors: int, weights: str, output: Path | None, **flags: Any) -> None:
    """Fill the gaps in a table of numbers from the nearest rows.

    A first column of ids, and each column in --exclude, is copied to the output as it is.
    """
    check_output(output, is_table=True)
    table = inputs.read_matrix(matrix, flags)
    numbers = table.select_dtypes("float64")
    known = numbers.dropna(axis=1, how="all")
    if known.empty:
        raise ValueError(f"{matrix} has no column of numbers to impute from.")
    if empty := [name for name in numbers if name not in known]:
        warn(f"Columns with no values stay empty: {', '.join(map(str, empty))}.")
    imputer = fastcf.KNNImputer(n_neighbors=neighbors, weights=weights)
    table[known.columns] = imputer.fit_transform(known.to_numpy())
    # The reader numbers the columns of a table that has no header.
    write_table(table, output, header=list(table) != list(range(table.shape[1])))
