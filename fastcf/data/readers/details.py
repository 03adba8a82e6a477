"""What a table says beside its marks: the order of attempts, names, raters and tasks."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.attempts import are_moments, attempt_number, attempt_order, joint_attempts, rounds
from fastcf.data.cells import is_missing, text
from fastcf.data.columns import TIME_NAMES, USUAL_NAMES, VAGUE_TIME_NAMES, simplified
from fastcf.data.labels import unified
from fastcf.data.readers import values
from fastcf.data.readers.errors import ReadError, ReadWarning
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table
from fastcf.data.times import moments

_ROLES = USUAL_NAMES["attempt"] | USUAL_NAMES["rater"] | USUAL_NAMES["task"]
_STEP_TIMES = "firsttransactiontime", "stepstarttime", "stependtime", "correcttransactiontime"


def name_columns(table: Table) -> list[int]:
    """The columns that spell out a user's name, in the order in which it is said."""
    parts = [table.first_called("firstname"), table.first_called("lastname", "surname")]
    whole = [table.first_called("name", "fullname", "studentname", "yourname")]
    ours = [column for column in table.columns if table.header.texts[column] == "user_name"]
    return ours or [c for c in parts if c is not None] or [c for c in whole if c is not None]


def detail_columns(table: Table) -> list[int]:
    """Those of a wide table that this module reads, and so are not items."""
    return [*name_columns(table), *table.called({*_ROLES, *TIME_NAMES})]


def labels(table: Table, role: str, request: Request) -> Array | None:
    """Each row's rater or task, from the columns that the request names, or a usual one."""
    if (given := getattr(request, role)) is not None:
        columns = table.all_named([given])
    else:
        columns = table.drop(*table.all_named({request.rater, request.task} - {None})).usual(role)
        if len(columns) > 1:  # such as a rater's name and their id, which must then agree
            pairs = pd.DataFrame(table.distinct(columns)[0]).drop_duplicates()
            if (pairs.nunique() < len(pairs)).any():
                table.find(role, None, role)  # which asks for one
            columns = columns[:1]
    if not columns:
        return None
    table.note(columns, role)
    parts = [_spelled(table, column, role) for column in columns]
    return reduce(lambda whole, part: whole + "/" + part, parts)


def _spelled(table: Table, column: int, role: str) -> Array:
    codes, values = table.distinct(column)
    words = pd.Series(["" if is_missing(value) else text(value) for value in values], dtype=object)
    return unified(words, f"{role}s").to_numpy(object)[codes]


def with_tasks(marks: Marks, request: Request) -> Marks:
    claimed = [column for column, role in marks.table.roles.items() if role in ("user", "item")]
    if (
        "task" in marks.details
        or (tasks := labels(marks.table.drop(*marks.columns, *claimed), "task", request)) is None
    ):
        return marks
    details = {**marks.details, "task": tasks}
    return replace(marks, details=details, has_named_tasks=request.task is not None)


def with_details(marks: Marks, request: Request) -> Marks:
    """With the rows in the order of the attempts, and for `read_marks` with its other columns."""
    if request.time is not None:
        marks = replace(marks, evidence={**marks.evidence, "time": _named_times(marks, request)})
    if not marks.columns:  # pairs to predict stay as they are
        return marks
    table, details = marks.table.drop(*marks.columns), dict(marks.details)
    roles = {simplified(name) for name in (request.user, request.item) if name is not None}
    unclaimed = table.drop(*table.called(roles))
    if "attempt" not in details and (attempt := _attempts(unclaimed)) is not None:
        details["attempt"] = attempt
    if (raters := labels(unclaimed, "rater", request)) is not None:
        details["rater"] = raters
    if request.score_option == "score" and (names := _names(marks, table)) is not None:
        details["user_name"] = names
    return replace(marks, details=details, order=_order(marks, table, details, request))


def _named_times(marks: Marks, request: Request) -> pd.Series:
    """By row. One with no answer needs no time."""
    table, is_used = marks.table, np.asarray(marks.has_row.any(axis=1))
    table.note(column := table.named(request.time)[0], "time")
    if table.header.simple[column] not in _STEP_TIMES or table.is_blank(column).all():
        if is_used.all() or not is_used.any():
            return values.times(table, column).copy()  # since it may be the caller's own
        times = values.times(table.where(is_used), column)
        return times.take((is_used.cumsum() - 1).clip(min=0)).reset_index(drop=True)
    # DataShop gives no start to a step that follows a break, and no correct time to one never done.
    times = _times_of_rows(table, column, ~table.is_blank(column))
    for other in [column for name in _STEP_TIMES for column in table.called({name})]:
        if (is_gap := times.isna().to_numpy() & ~table.is_blank(other)).any():
            times = times.fillna(_times_of_rows(table, other, is_gap))
    user = pd.factorize(marks.users)[0]
    times = times.groupby(user).bfill().groupby(user).ffill()
    table.refuse(column, times.isna().to_numpy(), "where the time should be. This user has none.")
    return times


def _times_of_rows(table: Table, column: int, rows: Array) -> pd.Series:
    """With gaps outside a mask."""
    times = values.times(table.where(rows), column).set_axis(np.flatnonzero(rows))
    return times.reindex(range(len(table)))


def _attempts(table: Table) -> Array | None:
    columns = table.usual("attempt")
    names = [table.header.simple[column] for column in columns]
    attempts = joint_attempts(table.map(columns, attempt_number, float), names)
    table.note(columns * (attempts is not None), "attempt")
    return attempts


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
    if not (is_of_users and is_new and is_telling):
        return None
    table.note(columns, "user's name")
    return names[user]


def _order(marks: Marks, table: Table, details: dict[str, Array], request: Request) -> Array | None:
    """None where each user's rows are in order already."""
    column = table.first_called(*TIME_NAMES, *VAGUE_TIME_NAMES)
    attempt = details.get("attempt")
    if attempt is None and column is None and not marks.evidence:
        return None
    user = pd.factorize(marks.users)[0]
    if user.max(initial=-1) + 1 == len(user):
        return None
    item = pd.factorize(marks.items)[0] if marks.is_long else np.zeros(len(user), int)
    tie_break = None
    if "time" in marks.evidence:
        time: Array | None = moments(marks.evidence["time"], user)
        # Several of DataShop's steps may start at once.
        if (tried := table.first_called("firsttransactiontime")) is not None:
            tie_break = _times(table, tried, user, request)
    elif column is None or (attempt is not None and not marks.is_long):  # numbered sittings
        time = None
    else:
        time = _times(table, column, user, request)
        table.note(None if time is None else column, "order in time")
    if attempt is None and tie_break is None and (time is None or (np.diff(time) >= 0).all()):
        return None
    by_attempt = rounds(user, item, None if attempt is None else attempt.astype(float), time)
    order = attempt_order(user, *(keys := (by_attempt, time, tie_break)))
    if ((np.diff(order) > 0) | (np.diff(user[order]) != 0)).all():
        return None
    return np.lexsort([key for key in keys[::-1] if key is not None])


def _times(table: Table, column: int, user: Array, request: Request) -> Array | None:
    is_vague = table.header.simple[column] in VAGUE_TIME_NAMES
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
            times = _times_of_rows(table, column, is_timed)
        except ReadError as error:
            if not is_vague:
                advice = "The rows are taken in their order. If that is right, pass "
                leave_out = request.also("exclude", [table.header.texts[column]])
                warn(ReadWarning(*error.parts, " ", advice, leave_out, "."))
            return None
    found = moments(times, user)
    is_duration = is_vague and times.dtype.kind != "M" and not are_moments(user, found)
    return None if is_duration else found
