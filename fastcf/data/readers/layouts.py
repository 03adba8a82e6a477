"""Tell a program's export from a long table and a wide one, and read it as such."""

from collections.abc import Hashable
from typing import Any

from fastcf.data.columns import FALLBACK_NAMES
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.errors import Option
from fastcf.data.readers.exports import inspect_ai, lm_eval, read_export
from fastcf.data.readers.long import read_long
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.sources import Format, open_table
from fastcf.data.readers.table import Table
from fastcf.data.readers.wide import read_wide


def find_marks(source: Any, saved: Format, request: Request) -> Marks:
    for harness in lm_eval, inspect_ai:
        if (table := harness.read(source, request)) is not None:
            return _read_plain(table, request._replace(score=None))
    wanted = request.user, request.item, *request.extras
    table = open_table(source, saved, wanted, may_be_short=True).without_blank_rows()
    table = table.drop(*table.all_named(request.exclude))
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
    return read_long(table, user, item, request)
