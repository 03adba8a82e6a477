"""Tell a program's export from a long table and a wide one, and read it as such."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from fastcf.data.cells import NOT_A_SCORE, score
from fastcf.data.columns import FALLBACK_NAMES, USUAL_NAMES
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.errors import Option
from fastcf.data.readers.exports import inspect_ai, lm_eval, read_export
from fastcf.data.readers.long import read_long
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.repeats import refuse_ignored
from fastcf.data.readers.request import Request
from fastcf.data.readers.sources import Format, open_table
from fastcf.data.readers.table import Table
from fastcf.data.readers.wide import read_wide

_RIVALS = [
    {"winner", "loser"},
    {"chosen", "rejected"},
    *(
        {f"{side}{a}", f"{side}{b}"}
        for side in ("model", "system", "player")
        for a, b in ("ab", "12")
    ),
    {"leftmodel", "rightmodel"},
]
_ITEMS_IN_ROWS = re.compile(r"(question|item|problem)s?(id|identifier|no|number|name|text)?")


def find_marks(source: Any, saved: Format, request: Request) -> Marks:
    for program, harness in {"lm-evaluation-harness": lm_eval, "Inspect": inspect_ai}.items():
        if (table := harness.read(source, request)) is not None:
            return replace(_read_plain(table, request._replace(score=None)), layout=program)
    wanted = request.user, request.item, *request.extras
    table = open_table(source, saved, wanted, may_be_short=True).without_blank_rows()
    table.note(excluded := table.all_named(request.exclude), "left out")
    table = table.drop(*excluded)
    table.note(table.all_named(request.keep), "kept")
    if not len(table) or not table.columns:
        raise table.error("there are no answers. Expected a header row with rows under it.")
    # Whoever names the columns has their own reading of the file in mind.
    if request.item is None and request.score is None and (marks := read_export(table, request)):
        marks.table.refuse_short_rows()
        return marks
    table.refuse_short_rows()
    return _read_plain(table, request)


def _read_plain(table: Table, request: Request) -> Marks:
    score_option = Option(request.score_option)
    given = [name for name in (request.user, request.item, request.score) if name is not None]
    claimed = table.all_named(given)
    if len(set(claimed)) < len(claimed):
        raise table.error(
            Option("user"), ", ", Option("item"), " and ", score_option,
            " must name different columns.",
        )  # fmt: skip
    # A column that an option claims cannot play another role by its name.
    unclaimed = table.drop(*claimed)
    unkept = unclaimed.drop(*table.all_named(request.extras))

    def find(role: str, name: Hashable) -> int | None:
        if name is not None:
            return table.find(role, name, role)
        column = unkept.find(role, None, role)
        return unclaimed.find(role, None, role) if column is None else column

    if request.user is None and unkept.called({"id"}):
        # Beside an id, a name is only the user's name.
        unkept = unkept.drop(*name_columns(unkept))
    empty = [c for c in unkept.called(FALLBACK_NAMES["user"]) if unkept.is_blank(c).all()]
    unkept, unclaimed = unkept.drop(*empty), unclaimed.drop(*empty)
    if request.layout is None and not given:
        _refuse_other_shapes(unclaimed)
    user = find("user", request.user)
    if request.layout == "wide":
        if request.item is not None or request.score is not None:
            raise table.error(
                Option("item"), " and ", score_option, " are for long tables, not for ",
                Option("layout", "wide"), ".",
            )  # fmt: skip
        return read_wide(table, user, request)
    item = find("item", request.item)
    if request.layout is None and item is None and request.score is None:
        return read_wide(table, user, request)
    if user is None or item is None:
        role = "user" if user is None else "item"
        raise table.error(
            f"none of {table.listing()} is a usual name for the {role} column. Name it with ",
            Option(role), ", or pass ", Option("layout", "wide"),
            " if each row is a user and each column an item.",
        )  # fmt: skip
    marks = read_long(table, user, item, request)
    if marks.columns:
        unread = marks.table.drop(*marks.columns, *table.roles)
        refuse_ignored(
            marks.table, unread.columns, [marks.users, marks.items], request, marks.scores[:, 0]
        )
    return marks


def _refuse_other_shapes(table: Table) -> None:
    for sides in _RIVALS:
        found = table.called(sides)
        if (
            len(found) == 2
            and not table.usual("correct")
            and (table.map(found, score, float) == NOT_A_SCORE).mean() > 0.5
        ):
            one, other = (table.header.texts[column] for column in found)
            raise table.error(
                f"this is a table of pairwise votes, between {one!r} and {other!r}. Those need a "
                "Bradley-Terry or Elo model. fastcf needs each user's own mark on each item."
            )
    first, others = table.columns[0], table.columns[1:]
    is_of_items = _ITEMS_IN_ROWS.fullmatch(table.header.simple[first]) and len(others) > 1
    if is_of_items and len(table) > 2 and table.series(first).is_unique:
        ids = table.drop(first).called(USUAL_NAMES["user"] | FALLBACK_NAMES["user"])
        if not ids and not table.usual("correct") + table.usual("score"):
            raise table.error(
                f"the table seems to be on its side, with a row for each {table.header[first]!r}. "
                "Transpose it, so that each user has a row, each item a column, and any key a row "
                "called KEY. If each row is a user already, pass ", Option("layout", "wide"), ".",
            )  # fmt: skip
