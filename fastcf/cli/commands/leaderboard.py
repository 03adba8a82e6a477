"""Ranking users, such as language models."""

from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, skill_flags
from fastcf.cli.outputs import check_output, table_output, write_table


@click.command()
@click.argument("file", type=FILE)
@click.option("--baseline", metavar="USER", help="Give gaps from this user, and not from the best.")
@click.option(
    "--settle", type=click.FloatRange(1e-6, 1), default=0.01, help="The gap for items_to_settle."
)
@click.option(
    "--average", type=click.Choice(["tasks", "items"]), default="tasks",
    help="What counts alike, where there are several tasks.",
)  # fmt: skip
@table_output
@skill_flags
@response_flags
def leaderboard(
    file: Path, baseline: str | None, settle: float, average: str, output: Path | None, **flags: Any
) -> None:
    """Rank the users in FILE, with intervals for their scores, ranks and gaps.

    FILE holds marks, or is a folder of lm-eval's or Inspect's output.
    """
    check_output(output, is_table=True)
    board = fastcf.leaderboard(
        inputs.read_marks(file, flags),
        baseline,
        inputs.read_skills(flags),
        average=average,
        settle=settle,
    )
    write_table((board if output else board.round(4)).reset_index(), output)
