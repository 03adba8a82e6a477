"""What a table says beside its marks: the order of attempts, the users' names, and raters."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.attempts import are_moments, attempt_number, attempt_order, joint_attempts, rounds
from fastcf.data.cells import is_missing, text
from fastcf.data.columns import TIME_NAMES, USUAL_NAMES, VAGUE_TIME_NAMES, simplified
from fastcf.data.readers import values
from fastcf.data.readers.errors import ReadError, ReadWarning
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table
from fastcf.data.times import moments

_ROLES = USUAL_NAMES["attempt"] | USUAL_NAMES["rater"]


def name_columns(table: Table) -> list[int]:
    """The columns that spell out a user's name, in the order in which it is said."""
    parts = [table.first_called("firstname"), table.first_called("lastname", "surname")]
    whole = [table.first_called("name", "fullname", "studentname", "yourname")]
    ours = [column for column in table.columns if table.header.texts[column] == "user_name"]
    return ours or [c for c in parts if c is not None] or [c for c in whole if c is not None]


def detail_columns(table: Table) -> list[int]:
    """Those of a wide table that this module reads, and so are not items."""
    return [*name_columns(table), *table.called({*_ROLES, *TIME_NAMES})]


def with_details(marks: Marks, request: Request) -> Marks:
    """With the rows in the order of the attempts, and for `read_marks` with its other columns."""
    if not marks.columns:  # pairs to predict stay as they are
        return marks
    table, details = marks.table.drop(*marks.columns), dict(marks.details)
    roles = {simplified(name) for name in (request.user, request.item) if name is not None}
    unclaimed = table.drop(*table.called(roles))
    if "attempt" not in details and (attempt := _attempts(unclaimed)) is not None:
        details["attempt"] = attempt
    if request.score_option == "score":
        if (rater := unclaimed.only("rater")) is not None:
            details["rater"] = table.map(rater, text, object)
        if (names := _names(marks, table)) is not None:
            details["user_name"] = names
    return replace(marks, details=details, order=_order(marks, table, details, request))


def _attempts(table: Table) -> Array | None:
    columns = table.called(USUAL_NAMES["attempt"])
    names = [table.header.simple[column] for column in columns]
    return joint_attempts(table.map(columns, attempt_number, float), names)


def _names(marks: Marks, table: Table) -> Array | None:
    """Each row's name, unless that is its id, or the column names something other than users."""
    if "user_name" in marks.details or not (columns := name_columns(table)):
        return None
    user, ids = pd.factorize(marks.users)
    first, codes = np.unique(user, return_index=True)[1], table.distinct(columns)[0]
    is_of_users = (codes == codes[first][user]).all(axis=1).mean() > 0.9
    parts = table.take(first).map(columns, lambda v: "" if is_missing(v) else text(v), object)
    names = np.array([" ".join(filter(None, row)) or None for row in parts], object)
    is_new = any(name and name != str(id_) for name, id_ in zip(names, ids, strict=True))
    is_telling = len(set(names)) > 1 or len(ids) == 1
    return names[user] if is_of_users and is_new and is_telling else None


def _order(marks: Marks, table: Table, details: dict[str, Array], request: Request) -> Array | None:
    """None where each user's rows are in order already, or the caller has their times."""
    column = table.first_called(*TIME_NAMES, *VAGUE_TIME_NAMES)
    attempt = details.get("attempt")
    if attempt is None and (request.time is not None or (column is None and not marks.evidence)):
        return None
    user = pd.factorize(marks.users)[0]
    if user.max(initial=-1) + 1 == len(user):
        return None
    item = pd.factorize(marks.items)[0] if marks.is_long else np.zeros(len(user), int)
    if request.time is not None:
        column = table.named(request.time)[0]
    if "time" in marks.evidence:
        time: Array | None = moments(marks.evidence["time"], user)
    elif column is None or (attempt is not None and not marks.is_long):  # numbered sittings
        time = None
    else:
        time = _times(table, column, user, request)
    if attempt is None and (time is None or (np.diff(time) >= 0).all()):
        return None
    keys = rounds(user, item, None if attempt is None else attempt.astype(float), time), time
    order = attempt_order(user, *keys)
    if ((np.diff(order) > 0) | (np.diff(user[order]) != 0)).all():
        return None
    return np.lexsort([key for key in keys[::-1] if key is not None])


def _times(table: Table, column: int, user: Array, request: Request) -> Array | None:
    is_vague = table.header.simple[column] in VAGUE_TIME_NAMES and request.time is None
    try:
        times = values.times(table, column)
    except ReadError:
        # Whether the day or the month comes first may make no difference to the order.
        either = [moments(dates, user) for dates in values.readings(table, column)]
        if either and (attempt_order(user, either[0]) == attempt_order(user, either[-1])).all():
            return either[0]
        is_timed = ~table.map(column, is_missing, bool)
        if not is_timed.any():
            return None
        try:
            times = values.times(table.where(is_timed), column)
        except ReadError as error:
            if not is_vague:
                advice = "The rows are taken in their order. If that is right, pass "
                leave_out = request.also("exclude", [table.header.texts[column]])
                warn(ReadWarning(*error.parts, " ", advice, leave_out, "."))
            return None
        times = times.set_axis(np.flatnonzero(is_timed)).reindex(range(len(table)))
    found = moments(times, user)
    is_duration = is_vague and times.dtype.kind != "M" and not are_moments(user, found)
    return None if is_duration else found
