"""The flags that say how to read a file, and the reading itself."""

import csv
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import fastcf
from fastcf.cli.messages import naming_flags, warn

if TYPE_CHECKING:
    import pandas as pd

Flags = dict[str, Any]
Decorator = Callable[[Callable[..., None]], Callable[..., None]]

FILE = click.Path(exists=True, path_type=Path)  # or a folder of Parquet files or logs
NO_USE_FOR_SKILLS = "Only factor-model, tracer and multi-irt use --skills."

# From each reader's keyword to its flag.
_TABLE = {name: f"--{name}" for name in ["exclude", "sheet", "encoding", "delimiter"]}
_ANSWERS = _TABLE | {
    name: f"--{name}"
    for name in ["user", "item", "items", "rater", "task", "missing", "omitted", "key", "layout"]
}
_ANSWERS |= {"max_score": "--max-score", "blank": "--blank", "time": "--time"}
_RESPONSES = _ANSWERS | {"correct": "--correct", "partial": "--partial"}
_MARKS = _ANSWERS | {"score": "--score", "reverse": "--reverse", "scale": "--scale"}
_USERS = {"id_column": "--users-id", "sheet": "--users-sheet", "encoding": "--encoding"}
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


def _delimiter(text: str) -> str:
    return "\t" if text in ("\\t", "tab") else text


def _maxima(text: str) -> float | str | dict[str, float]:
    """A number, a list such as Q1=3,Q2=5, or else a column."""
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):
        pairs = [part.rsplit("=", 1) for part in next(csv.reader([text], skipinitialspace=True))]
        return {item: float(most) for item, most in pairs}
    return text


def list_flag(name: str, metavar: str, about: str, *, of_codes: bool = False) -> Decorator:
    """Values with commas between them, or the flag once for each. Then only codes are split."""

    def split(_context: Any, _flag: Any, given: tuple[str, ...]) -> list[str]:
        if len(given) > 1 and not of_codes:
            return list(given)
        return [
            value for each in given for value in next(csv.reader([each], skipinitialspace=True))
        ]

    return click.option(name, metavar=metavar, multiple=True, callback=split, help=about)


seed_flag = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Seeds every draw."
)
encoding_flag = click.option("--encoding", metavar="NAME", help="Of text files.  [default: utf-8]")
table_flags = _together(
    click.option("--exclude", metavar="COLUMNS", multiple=True, help="Columns to leave out."),
    click.option("--sheet", type=_sheet, metavar="SHEET", help="A name, or a position from 0."),
    encoding_flag,
    click.option(
        "--delimiter", type=_delimiter, metavar="CHAR",
        help="Between cells.  [default: a comma, semicolon or tab]",
    ),
)  # fmt: skip
mark_flags = _together(
    click.option("--user", metavar="COLUMN", help="The column of user ids."),
    click.option("--item", metavar="COLUMN", help="The column of item ids."),
    click.option("--correct", "--score", metavar="COLUMN", help="The column of answers or marks."),
    click.option("--rater", metavar="COLUMN", help="The column of raters."),
    click.option("--task", metavar="COLUMN", help="The column of tasks, each with its own items."),
    click.option(
        "--max-score", type=_maxima, metavar="MAXIMUM",
        help="What items are out of: a number, a column, or Q1=3,Q2=5.",
    ),
    click.option("--key", type=FILE, help="Each item's right choice, to mark letters."),
    click.option(
        "--layout", type=click.Choice(["long", "wide"]), help="A row an answer, or a user."
    ),
    click.option(
        "--blank", type=click.Choice(["skip", "wrong"]), help="What an empty answer counts as."
    ),
    list_flag("--items", "ITEMS", "The only items to read."),
    list_flag("--missing", "CODES", "Codes for no answer, such as 9,99 or Q2=9.", of_codes=True),
    list_flag("--omitted", "CODES", "Codes for a blank that scores 0.", of_codes=True),
    list_flag("--reverse", "ITEMS", "Turn these items' marks round."),
    list_flag("--scale", "LABELS", "A questionnaire's answers, from the lowest."),
    click.option("--time", metavar="COLUMN", help="The column of times: numbers or dates."),
    table_flags,
)  # fmt: skip
response_flags = _together(
    click.option(
        "--partial",
        type=click.Choice(["refuse", "wrong"]),
        help="With wrong, only full marks are right.",
    ),
    mark_flags,
)
user_flags = _together(
    click.option("--users", type=FILE, help="A table with a row for each user."),
    click.option("--users-id", metavar="COLUMN", help="The id column of --users."),
    click.option("--users-sheet", type=_sheet, metavar="SHEET", help="The sheet of --users."),
)
covariate_flags = _together(
    click.option("--covariates", type=FILE, help="A table by user, all of whose columns are used."),
    click.option("--covariates-id", metavar="COLUMN", help="The id column of --covariates."),
    click.option("--item-covariates", type=FILE, help="The same by item, such as templates."),
    click.option("--item-covariates-id", metavar="COLUMN", help="The id column of that."),
)
skill_flags = _together(
    click.option("--skills", type=FILE, help="The skills that each item needs."),
    click.option("--skills-names", type=FILE, help="A name for each skill id."),
    click.option("--skills-item", metavar="COLUMN", help="The item column of --skills."),
    click.option("--skills-column", metavar="COLUMN", help="The skill column of --skills."),
    click.option("--skills-sheet", type=_sheet, metavar="SHEET", help="The sheet of --skills."),
)


def read_pairs(path: Path, flags: Flags, as_marks: bool, keep: Sequence[str]) -> "pd.DataFrame":
    """Pairs to predict, whose index gives their order in the file."""
    from fastcf.data.readers import read_to_predict

    if not as_marks:
        _refuse_flags_for_marks(flags)
    with naming_flags(_MARKS | _RESPONSES):
        keywords = _keywords(_MARKS | {"partial": "--partial"}, flags)
        return read_to_predict(path, as_marks, keep=keep, **keywords)


def read_answers(path: Path, flags: Flags, keep: Sequence[str] = ()) -> "pd.DataFrame":
    """Right and wrong answers, for a command with `response_flags`."""
    _refuse_flags_for_marks(flags)
    with naming_flags(_RESPONSES):
        answers = fastcf.read_responses(path, keep=keep, **_keywords(_RESPONSES, flags))
    return _answered(answers, "correct", path)


def read_marks(path: Path, flags: Flags, *, keep_blanks: bool = False) -> "pd.DataFrame":
    """Marks with partial credit, for a command with `mark_flags` or `response_flags`."""
    from fastcf.data.readers import read_all_or_nothing

    is_strict = flags.get("partial") == "wrong"
    with naming_flags(_RESPONSES if is_strict else _MARKS):
        marks = (read_all_or_nothing if is_strict else fastcf.read_marks)(
            path, **_keywords(_MARKS, flags)
        )
    return (
        marks if keep_blanks and marks["score"].notna().any() else _answered(marks, "score", path)
    )


def _refuse_flags_for_marks(flags: Flags) -> None:
    for flag in "reverse", "scale":
        if flags[flag]:
            raise click.UsageError(
                f"--{flag} is for marks, and this reads right and wrong answers."
            )


def _answered(table: "pd.DataFrame", column: str, path: Path) -> "pd.DataFrame":
    blank = table[column].isna()
    if blank.all():
        raise ValueError(f"{path} has no answers to learn from, only pairs of user and item.")
    if not blank.any():
        return table
    warn(f"{blank.sum():,} of {len(table):,} rows in {path} have no answer, and are left out.")
    return table[~blank]


def read_skills(flags: Flags) -> "pd.DataFrame | None":
    return _read_if_given("skills", _SKILLS, flags)


def read_item_models(path: Path, flags: Flags) -> "pd.Series":
    """From a table with the items' ids and a column `model`."""
    encoding = _keywords({"encoding": "--encoding"}, flags)
    with naming_flags({"encoding": "--encoding"}):
        table = fastcf.read_skills(path, skill="model", **encoding)
    if (is_repeat := table["item_id"].duplicated()).any():
        raise ValueError(f"{path} gives the item {table['item_id'][is_repeat].iloc[0]} two models.")
    return table.set_index("item_id")["skill"].astype(str).str.lower()


def read_users(flags: Flags, columns: Sequence[str] | None = None) -> "pd.DataFrame | None":
    """The table of --users by user id, or just its `columns`, for a command with `user_flags`."""
    users = _read_if_given("users", _USERS, flags)
    if users is None or columns is None:
        return users
    if unknown := [name for name in columns if name not in users]:
        raise ValueError(f"{flags['users']} has no column {unknown[0]!r}. It has {list(users)}.")
    return users[list(columns)]


def read_covariates(flags: Flags) -> "dict[str, pd.DataFrame]":
    """Those that are given, by their parameter, for a command with `covariate_flags`."""
    tables = {
        name: _read_if_given(
            name, {"id_column": f"--{name.replace('_', '-')}-id", "encoding": "--encoding"}, flags
        )
        for name in ("covariates", "item_covariates")
    }
    return {name: table for name, table in tables.items() if table is not None}


def _read_if_given(name: str, reader: dict[str, str], flags: Flags) -> "pd.DataFrame | None":
    keywords = _keywords(reader, flags)
    if flags[name] is None:
        if strays := sorted(keywords.keys() - {"encoding"}):
            raise click.UsageError(f"{reader[strays[0]]} needs --{name.replace('_', '-')}.")
        return None
    from fastcf.data import readers

    with naming_flags(reader):
        if name == "skills":
            return readers.read_skills(flags[name], **keywords)
        return readers.read_facts(flags[name], "item" if "item" in name else "user", **keywords)


def read_with_roles(path: Path, flags: Flags) -> "tuple[str, list[tuple[str, str]], pd.DataFrame]":
    from fastcf.data import readers

    with naming_flags(_MARKS):
        return readers.read_with_roles(path, **_keywords(_MARKS, flags))


def read_matrix(path: Path, flags: Flags) -> "pd.DataFrame":
    from fastcf.data import readers

    with naming_flags(reader := _TABLE | {"missing": "--missing"}):
        return readers.read_matrix(path, **_keywords(reader, flags))


def _keywords(reader: dict[str, str], flags: Flags) -> dict[str, Any]:
    flags = flags | {"score": flags.get("correct")}  # two names of one flag
    given = {keyword: flags[flag[2:].replace("-", "_")] for keyword, flag in reader.items()}
    for keyword in given.keys() & {"missing", "omitted"}:
        parts = [code.rpartition("=") for code in given[keyword]]
        given[keyword] = [{item: [code]} if item else code for item, _, code in parts]
    return {keyword: value for keyword, value in given.items() if value is not None}
