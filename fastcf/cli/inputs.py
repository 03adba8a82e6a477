"""The flags that say how to read a file, and the reading itself."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import fastcf
from fastcf.cli.messages import naming_flags, warn

if TYPE_CHECKING:
    import pandas as pd

Flags = dict[str, Any]
Decorator = Callable[[Callable[..., None]], Callable[..., None]]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NO_USE_FOR_SKILLS = "Only factor-model uses --skills."

# From each reader's keyword to its flag.
_TABLE = {name: f"--{name}" for name in ["exclude", "sheet", "encoding"]}
_RESPONSES = _TABLE | {name: f"--{name}" for name in ["user", "item", "correct", "key", "layout"]}
_SKILLS = {
    "names": "--skills-names",
    "item": "--skills-item",
    "skill": "--skills-column",
    "sheet": "--skills-sheet",
    "encoding": "--encoding",
}


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _sheet(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


seed_flag = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Seeds every draw."
)
table_flags = _together(
    click.option("--exclude", metavar="COLUMN", multiple=True, help="Skip a column; repeatable."),
    click.option("--sheet", type=_sheet, metavar="SHEET", help="A name, or a position from 0."),
    click.option("--encoding", metavar="NAME", help="Of text files.  [default: utf-8]"),
)
response_flags = _together(
    click.option("--user", metavar="COLUMN", help="The column of user ids."),
    click.option("--item", metavar="COLUMN", help="The column of item ids."),
    click.option("--correct", metavar="COLUMN", help="The column of answers."),
    click.option("--key", type=FILE, help="Each item's right choice, to mark letters."),
    click.option(
        "--layout", type=click.Choice(["long", "wide"]), help="A row an answer, or a user."
    ),
    table_flags,
)
skill_flags = _together(
    click.option("--skills", type=FILE, help="The skills that each item needs."),
    click.option("--skills-names", type=FILE, help="A name for each skill id."),
    click.option("--skills-item", metavar="COLUMN", help="The item column of --skills."),
    click.option("--skills-column", metavar="COLUMN", help="The skill column of --skills."),
    click.option("--skills-sheet", type=_sheet, metavar="SHEET", help="The sheet of --skills."),
)


def read_pairs(path: Path, flags: Flags) -> "pd.DataFrame":
    with naming_flags(_RESPONSES):
        return fastcf.read_responses(path, **_keywords(_RESPONSES, flags))


def read_answers(path: Path, flags: Flags) -> "pd.DataFrame":
    table = read_pairs(path, flags)
    blank = table["correct"].isna()
    if blank.all():
        raise ValueError(f"{path} has no answers to learn from, only pairs of user and item.")
    if not blank.any():
        return table
    warn(f"{blank.sum():,} of {len(table):,} rows in {path} have no answer, and are left out.")
    return table[~blank]


def read_skills(flags: Flags) -> "pd.DataFrame | None":
    keywords = _keywords(_SKILLS, flags)
    if flags["skills"] is None:
        if strays := sorted(keywords.keys() - {"encoding"}):
            raise click.UsageError(f"{_SKILLS[strays[0]]} needs --skills.")
        return None
    with naming_flags(_SKILLS):
        return fastcf.read_skills(flags["skills"], **keywords)


def read_matrix(path: Path, flags: Flags) -> "pd.DataFrame":
    from fastcf.data import readers

    with naming_flags(_TABLE):
        return readers.read_matrix(path, **_keywords(_TABLE, flags))


def _keywords(reader: dict[str, str], flags: Flags) -> dict[str, Any]:
    given = {keyword: flags[flag[2:].replace("-", "_")] for keyword, flag in reader.items()}
    return {keyword: value for keyword, value in given.items() if value is not None}
