"""Brightspace's attempt details: a row for each option, which repeats the question's score."""

import numpy as np
import pandas as pd

from fastcf.data.cells import choice, folded, text
from fastcf.data.readers.details import name_columns
from fastcf.data.readers.exports import gradebook as book
from fastcf.data.readers.ids import typed_ids
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

_OWN_COLUMNS = "q", "qtext", "answer", "answermatch", "score", "outof"


def read(table: Table, request: Request) -> Marks | None:
    found = [c for name in _OWN_COLUMNS if (c := table.first_called(name)) is not None]
    if len(found) < len(_OWN_COLUMNS):
        return None
    number, wording, answer, match, points, maximum = found
    ids = [table.first_called("username"), table.first_called("orgdefinedid")]
    users = book.identify(table, request, ids, name_columns(table), has_many_rows=True)
    places = [number, *table.called({"attempt", "attemptstart", "section"})]
    keys = [pd.factorize(users)[0], *(table.distinct(column)[0] for column in places)]
    question = users.groupby(keys, sort=False).ngroup().to_numpy()  # one user's, on one attempt
    first = np.unique(question, return_index=True)[1]

    marks = book.points(table, [points, maximum])
    stated = pd.DataFrame(marks).groupby(question).first().to_numpy()
    table.refuse(
        [points, maximum], (marks != stated[question]) & ~np.isnan(marks),
        "differs from another row of the same answer. Give all its rows the question's mark.",
    )  # fmt: skip
    options, ticks = pd.Series(table.map(answer, text, object)), table.map(match, folded, object)
    is_option = np.isin(ticks, ["checked", "unchecked"])
    offered = options[is_option].groupby(question[is_option]).agg(lambda o: "\n".join(sorted(o)))
    chosen = options[ticks == "checked"].groupby(question[ticks == "checked"])
    choices = chosen.agg(lambda o: "; ".join(sorted(o))).reindex(range(len(first))).map(choice)

    table, users = table.take(first), users.iloc[first].reset_index(drop=True)
    titles = table.map([wording, *table.called({"qtitle"}), number], text, object)
    # "Q #" is only a position, and questions with the same words may differ in their options.
    title = [next(filter(None, row), "Question") for row in titles]
    options = offered.reindex(range(len(first)), fill_value="")
    looks = pd.DataFrame({"title": title, "label": titles[:, -2], "options": options})
    sitting = [key[first] for key in (keys[0], *keys[2:])]
    looks["again"] = looks.groupby([*looks, *sitting]).cumcount()
    item, kinds = pd.MultiIndex.from_frame(looks).factorize()
    items = pd.Series(typed_ids(book.distinct([kind[0] for kind in kinds])).array.take(item))
    scores, maxima = stated[:, :1], stated[:, 1:]
    unmarked = np.isnan(scores) & (maxima > 0)
    book.warn_of_unmarked(table, users, unmarked, scores)
    return Marks(
        table, [points], users, items, scores, is_long=True, maxima=maxima, unmarked=unmarked,
        absent=np.isnan(scores) | (maxima == 0), choices=choices.to_numpy(object)[:, None],
    )  # fmt: skip
