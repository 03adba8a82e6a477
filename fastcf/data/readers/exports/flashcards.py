"""Flashcard reviews: Anki's table `revlog`, and the log that FSRS's tools share."""

import numpy as np
import pandas as pd

from fastcf.data.cells import score
from fastcf.data.readers import values
from fastcf.data.readers.errors import Option
from fastcf.data.readers.ids import ids_in_column
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

# The card, the button that was pressed, when, and the milliseconds taken.
_ANKI, _FSRS = (
    ("cid", "ease", "id", "time"),
    ("cardid", "reviewrating", "reviewtime", "reviewduration"),
)
_AGAIN, _EASY = 1, 4
_FILTERED, _MANUAL = 3, 4  # types of row. With a factor of 0, they are a preview and a reset
_LATEST = pd.Timestamp.max.value // 10**6  # in milliseconds


def read(table: Table, request: Request) -> Marks | None:
    names = _ANKI if table.called({"ease"}) else _FSRS
    card, button, when, taken = map(table.first_called, names)
    if card is None or button is None or when is None:
        return None
    if request.time is not None and table.named(request.time) == [taken]:
        raise table.error(
            f"{request.time!r} is how long each review took. The time of the review is read "
            "anyway, so leave out ", Option("time"), ".",
        )  # fmt: skip
    table = _without_previews_or_forgotten(table, card, when)
    table = table.where(table.map(button, score, float) != 0)  # rescheduled by hand: no review
    table.note(when, "time")
    table.note(taken, "seconds")
    rating = table.map(button, score, float)
    is_rating = (rating >= _AGAIN) & (rating <= _EASY)
    table.refuse(button, ~is_rating, "is not a rating from 1 to 4.")
    user = table.drop(when).find("user", request.user, "user")
    users = pd.Series([0] * len(table)) if user is None else ids_in_column(table, user, "user")
    time = values.times(table, when)
    if time.dtype.kind != "M":
        table.refuse(when, time.abs() > _LATEST, "is not a time in milliseconds since 1970.")
        time = pd.to_datetime(time, unit="ms", utc=True)
    evidence = {
        "time": time,
        "rating": pd.Series(rating.astype(np.int64)),
    }
    if taken is not None:
        evidence["seconds"] = pd.Series(np.fmax(table.map(taken, score, float), 0) / 1000)
    return Marks(
        table, [button], users, ids_in_column(table, card, "item"),
        (rating[:, None] > _AGAIN).astype(float), is_long=True, maxima=1.0, evidence=evidence,
    )  # fmt: skip


def _without_previews_or_forgotten(table: Table, card: int, when: int) -> Table:
    """As Anki does for FSRS: a card's history starts at its last reset."""
    kind, factor = table.first_called("type"), table.first_called("factor")
    if kind is None or factor is None:
        return table
    table.note([kind, factor], "tells previews and resets")
    kinds = np.where(table.map(factor, score, float) == 0, table.map(kind, score, float), np.nan)
    time = values.times(table, when)
    last_reset = time.where(kinds == _MANUAL).groupby(table.distinct(card)[0]).transform("max")
    return table.where((kinds != _FILTERED) & ~(time < last_reset).to_numpy())
