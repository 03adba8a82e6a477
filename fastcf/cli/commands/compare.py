"""Ranking the models, on a file or on a simulated log."""

from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, seed_flag, skill_flags
from fastcf.cli.models import CLASSES, build, takes_skills
from fastcf.cli.outputs import (
    check_output,
    output_flag,
    print_leaderboard,
    write_table,
)

_RIGHT_WRONG = [name for name in CLASSES if name != "ordinal-irt"]


@click.command()
@seed_flag
def demo(seed: int) -> None:
    """Compare the models on two simulated logs: one of a test, and one of a tutor."""
    log, users, items, skills = fastcf.simulate(600, 150, 24_000, n_skills=4, random_state=seed)
    click.echo(
        f"Cross-validating on {len(log):,} simulated answers by {len(users)} users "
        f"to {len(items)} items. Lower log loss is better.\n"
    )
    print_leaderboard(fastcf.compare(log, cv=3, skills=skills, random_state=seed))

    log, _, _, skills = fastcf.simulate(
        600, 150, 24_000, n_skills=4, learning=0.3, forgetting=0.2, random_state=seed
    )
    click.echo(
        "\nNow the users learn and forget. Each answer of a held-out user is predicted from "
        "their earlier ones.\n"
    )
    print_leaderboard(fastcf.compare(log, protocol="next", cv=3, skills=skills, random_state=seed))


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--model", "names", type=click.Choice(_RIGHT_WRONG, case_sensitive=False), metavar="NAME",
    multiple=True, help=f"Compare only these; repeatable. From: {', '.join(_RIGHT_WRONG)}.",
)  # fmt: skip
@click.option(
    "--protocol", type=click.Choice(["random", "next", "new-users", "new-items"]), default="random",
    help="Predict answers held out at random, each next answer of held-out users, or all the "
    "answers of held-out users or items.",
)  # fmt: skip
@click.option("--split-by-time", is_flag=True, help="Train on the past, and test on the future.")
@click.option("--folds", type=click.IntRange(2), default=5, help="Of cross-validation.")
@seed_flag
@output_flag("Write every column to this CSV or TSV file, instead of printing the main ones.")
@inputs.covariate_flags
@skill_flags
@response_flags
def compare(
    file: Path,
    names: tuple[str, ...],
    protocol: str,
    split_by_time: bool,
    folds: int,
    seed: int,
    output: Path | None,
    **flags: Any,
) -> None:
    """Rank the models on the answers in FILE."""
    check_output(output, is_table=True)
    if split_by_time and flags["time"] is None:
        raise click.UsageError("--split-by-time needs --time.")
    skills = inputs.read_skills(flags)
    models = {name: build(name, seed, skills) for name in names}
    if "knn" in models:
        from fastcf.models.knn import SMOOTHING

        models["knn"].set_params(smoothing=SMOOTHING)
    if models and skills is not None and not any(map(takes_skills, models.values())):
        raise click.UsageError(inputs.NO_USE_FOR_SKILLS)
    answers = (inputs.read_marks if "choice-model" in models else inputs.read_answers)(file, flags)
    cv = fastcf.TimeSplit(folds) if split_by_time else folds
    board = fastcf.compare(
        answers,
        models=models or None,
        protocol=protocol,
        cv=cv,
        skills=skills,
        random_state=seed,
        **inputs.read_covariates(flags),
    )
    if output:
        write_table(board.reset_index(names="model"), output)
    else:
        print_leaderboard(board)
