"""A table of facts about users or about items, such as their school or their template."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from fastcf.data.readers.errors import Option
from fastcf.data.readers.ids import ids_in_column, ids_in_header, is_unnamed, refuse_closing_total
from fastcf.data.readers.sources import Format, open_table
from fastcf.data.readers.values import facts


def read_facts(
    source: Any,
    role: str,
    *,
    id_column: Hashable = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """The other columns, by the id of a "user" or an "item". Each is numbers if it can be."""
    table = open_table(source, Format(sheet, encoding), [id_column]).without_blank_rows()
    if not len(table):
        raise table.error(f"there are no {role}s. Expected a header row with rows under it.")
    column = table.find(role, id_column, "id_column")
    first = table.columns[0]
    if column is None and not is_unnamed(table.header[first]):
        raise table.error(
            f"none of {table.listing()} is a usual name for the {role} column. Name it with ",
            Option("id_column"),
            ".",
        )
    column = first if column is None else column
    refuse_closing_total(table, column)
    ids = ids_in_column(table, column, role)
    others = table.drop(column, first if is_unnamed(table.header[first]) else None)
    if (is_repeat := ids.duplicated().to_numpy()).any():
        # A table of answers may serve too, with the columns that never change within an id.
        if (
            table.find("item" if role == "user" else "user") is None
            and table.only("attempt") is None
        ):
            table.refuse(column, is_repeat, "has two rows. Keep one.")
        cells = pd.DataFrame(others.distinct(others.columns)[0], columns=list(others.columns))
        varies = (cells.groupby(pd.factorize(ids)[0]).nunique() > 1).any()
        others = others.drop(*varies.index[varies]).where(~is_repeat)
        ids = ids[~is_repeat].reset_index(drop=True)
    ids_in_header(others, "column")
    columns = {others.header[c]: facts(others, c) for c in others.columns}
    return pd.DataFrame(columns, index=ids.index).set_axis(pd.Index(ids, name=f"{role}_id"))
