"""Writing the teacher's page."""

from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, skill_flags, user_flags
from fastcf.cli.outputs import (
    check_output,
    output_flag,
)
from fastcf.remarks import listening


@click.command()
@click.argument("file", type=FILE)
@output_flag("The page to write, or a .csv file for the students' results.", default="report.html")
@click.option("--title", help="The page's heading.  [default: from the name of FILE]")
@click.option(
    "--groups", metavar="COLUMN", help="A column of --users: tests fairness to its groups."
)
@click.option(
    "--handouts",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Also write a page for each student, and all.html to print them all.",
)
@user_flags
@skill_flags
@response_flags
def report(
    file: Path,
    output: Path,
    title: str | None,
    groups: str | None,
    handouts: Path | None,
    **flags: Any,
) -> None:
    """Write an HTML page on the questions and students in FILE.

    On a test that all sat, a blank scores zero unless you pass --blank skip.
    """
    check_output(output)
    if (groups is None) != (flags["users"] is None):
        raise click.UsageError("--users FILE and --groups COLUMN go together.")
    users = inputs.read_users(flags, [groups] if groups else None)
    skills = inputs.read_skills(flags)
    title = title or f"Report on {click.format_filename(file.name)}"
    with listening():
        # The report fills the blanks itself, so that it can count them.
        marks = inputs.read_marks(file, flags | {"blank": None}, keep_blanks=True)
        fastcf.write_report(
            marks,
            output,
            skills=skills,
            title=title,
            blank=flags["blank"],
            groups=None if users is None else users[groups],
            handouts=handouts,
        )
