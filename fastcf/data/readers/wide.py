"""Tables with a row for each user and a column for each item."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from fastcf.data.columns import USUAL_NAMES, simplified
from fastcf.data.readers.cells import NOT_AN_ANSWER, NUMBER, answer, folded, text
from fastcf.data.readers.scoring import marks, marks_by_key
from fastcf.data.readers.table import Table

SUMMARY = re.compile(
    r"(grand|class|sub|overall|raw|final|test|number|num|n|percent|is)?"
    r"(totals?|sum|summe|gesamt|mean|average|avg|scores?|correct|percent|percentage)+(points|marks)?"
)
ABOUT_THE_USER = {"pass", "passed", "result", "grade", "points", "marks", "resp", "response"}
ABOUT_THE_USER |= {"gender", "sex", "male", "female", "group", "treat", "treatment", "class"}


def is_unnamed(name: Hashable) -> bool:
    """Whether a name is one that R or pandas gives to a column of row labels."""
    return text(name) in ("", "#", "Unnamed: 0", "index")


def refuse_summary_rows(table: Table, column: int) -> None:
    table.refuse(
        column,
        table.map(column, lambda value: bool(SUMMARY.fullmatch(simplified(value))), bool),
        "looks like a row of totals. Delete the row, or change the id if it is a real one.",
    )


def _first_column_as_ids(table: Table, key: dict[str, str] | None) -> int | None:
    """The first column if it plainly holds ids, None if it is to be read as an item."""
    first = table.cells.columns[0]
    name = table.header[first]
    if is_unnamed(name):
        return first
    names = table.names[1:] or table.names
    if not table.in_memory and all(text(n) and answer(n) != NOT_AN_ANSWER for n in names):
        raise table.error("the first row holds answers. Add a header row that names the items.")
    stems = [re.sub(r"\d+", "#", folded(other)) for other in table.names]
    if stems[0] in stems[1:] or (key is not None and text(name) in key):  # Q1 beside Q2
        return None
    words = list(table.map(first, folded, object))
    if words == ["0", "1"]:
        raise table.error(
            f'{name!r} could hold ids or answers. Pass user="{name}" if it holds ids; '
            "otherwise add a column of ids."
        )
    if len(set(words)) < len(words):
        return None
    # Short numbers could be marks out of ten, unless they count the rows, and letters choices.
    counts_rows = len(words) > 3 and words == [str(n + 1) for n in range(len(words))]
    looks_like_id = [
        len(word) > 2 if word.isdigit() else len(word) > 1 and not NUMBER.fullmatch(word)
        for word in words
        if answer(word) == NOT_AN_ANSWER
    ]
    n_answers = sum(answer(word) in (0, 1) for word in words)
    return first if counts_rows or sum(looks_like_id) > n_answers else None


def read_wide(table: Table, user: int | None, key: dict[str, str] | None) -> pd.DataFrame:
    index = table.row_ids
    if user is None and (index is None or (index.dtype.kind == "i" and index.name is None)):
        user = _first_column_as_ids(table, key)
    if user is not None:
        refuse_summary_rows(table, user)
        users = table.ids(user, "user")
        if simplified(table.header[user]) not in USUAL_NAMES["user"]:
            table.refuse(
                user,
                users.duplicated().to_numpy(),
                "has two rows. Give each user an id of their own or, if these are repeated "
                "attempts, call the column user_id.",
            )
    elif index is None:
        users = pd.Series(table.cells.index, dtype=np.int64)
    else:
        labels = Table(
            table.source,
            ["index"],
            pd.DataFrame({0: index}),
            table.locate,
            in_memory=table.in_memory,
        )
        refuse_summary_rows(labels, 0)
        users = labels.ids(0, "user").take(table.cells.index)
    table = table.drop(user)
    items = table.column_ids("item")
    columns = []
    for column, name in zip(table.cells, table.names, strict=True):
        advice = f'If the column is not an item, leave it out with exclude=["{name}"]. '
        long_advice = "If each row is one answer, name the columns with user=, item= and correct=."
        if key is not None:
            columns.append(marks_by_key(table, column, [name], key))
            continue
        if SUMMARY.fullmatch(simplified(name)) or simplified(name) in ABOUT_THE_USER:
            raise table.error(
                f"{name!r} does not look like an item. {advice}If it is, rename it. {long_advice}"
            )
        if user is None:
            advice += f'If it holds the ids, pass user="{name}". '
        columns.append(marks(table, column, f"{advice}Letters need key=. {long_advice}"))
    values = np.column_stack(columns) if columns else np.empty((0, 0))
    rows, positions = np.nonzero(~np.isnan(values))
    if not len(rows):
        raise table.error("there are no answers. For pairs to predict, pass user= and item=.")
    return pd.DataFrame(
        {
            "user_id": users.take(rows).reset_index(drop=True),
            "item_id": items.take(positions).reset_index(drop=True),
            "correct": values[rows, positions].astype(np.int8),
        },
        copy=False,
    )
