"""Times as seconds. They may be given as numbers or as dates, but never as a mixture."""

from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_integer_dtype

from fastcf.arrays import Array, Floats
from fastcf.data.frames import as_pandas
from fastcf.data.ids import locate

NUMBERS, DATES, ZONED_DATES = CLOCKS = (
    "numbers",
    "dates with no time zone",
    "dates with a time zone",
)
EARLIEST_EPOCH = 1e8  # seconds, in 1973: numbers from here on count from some distant start
LATEST = 1e19  # past any count of nanoseconds

_EPOCH = datetime(1970, 1, 1)


def times_of(X: Any) -> tuple[Floats, str] | tuple[None, None]:
    """The `time` column of a table in seconds, and which of `CLOCKS` it is in, if it has one."""
    frame = as_pandas(X)
    if not isinstance(frame, pd.DataFrame) or "time" not in frame.columns:
        return None, None
    column = frame["time"]
    if isinstance(column, pd.DataFrame):
        raise ValueError("The table has more than one 'time' column.")
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"{locate(column, missing.argmax())}: the time is missing. Give every answer a time, "
            "or drop the column to take the rows in their order."
        )
    if is_integer_dtype(column.dtype) or is_float_dtype(column.dtype):
        seconds = column.to_numpy(np.float64, copy=True)
        if (np.abs(seconds) < LATEST).all():
            return seconds, NUMBERS
    if isinstance(column.dtype, np.dtype | pd.DatetimeTZDtype) and column.dtype.kind == "M":
        # Through whole microseconds, so as to agree with `seconds_of` to the bit.
        ticks = pd.DatetimeIndex(column).as_unit("us").asi8
        return ticks / 1e6, DATES if column.dt.tz is None else ZONED_DATES
    return _one_by_one(column)


def moments(column: pd.Series, user: Array) -> Floats:
    """A column that nobody named as the time, as numbers that sort. A gap stays where it stands."""
    times = column
    if (
        column.dtype.kind != "M"
        and pd.to_numeric(column.dropna()[:1], errors="coerce").notna().all()
    ):
        times = pd.to_numeric(column, errors="coerce")
    else:
        try:
            dates = pd.to_datetime(column, format="ISO8601", utc=True, cache=False)
        except (ValueError, TypeError):
            raise ValueError(
                f"The column {column.name!r} seems to give the order of the answers, but it holds "
                "neither numbers nor dates such as 2026-05-04 09:30. Convert it, read the table "
                "with fastcf.read_responses, or drop the column to take the rows in their order."
            ) from None
        times = (dates - dates.min()).dt.total_seconds()
    if times.isna().any():
        times = times.groupby(user).ffill().groupby(user).bfill()
    return times.ffill().bfill().to_numpy(float, na_value=0)


def seconds_of(time: Any) -> tuple[float, str]:
    """One time in seconds, and which of `CLOCKS` it is in."""
    is_number = type(time) in (int, float) or (
        isinstance(time, Real) and not isinstance(time, bool | np.timedelta64)
    )
    if is_number and abs(time) < LATEST:
        return float(time), NUMBERS
    moment = pd.Timestamp(time) if isinstance(time, np.datetime64) else time
    if isinstance(moment, timedelta):
        return moment.total_seconds(), NUMBERS
    if isinstance(moment, date) and moment is not pd.NaT:
        if not isinstance(moment, datetime):
            moment = datetime(moment.year, moment.month, moment.day)
        zoned = moment.utcoffset() is not None
        since = moment - (_EPOCH.replace(tzinfo=UTC) if zoned else _EPOCH)
        return since // timedelta(microseconds=1) / 1e6, ZONED_DATES if zoned else DATES
    advice = " Turn text into dates first, as read_responses does." * isinstance(time, str)
    raise ValueError(f"A time must be a finite number of seconds or a date; got {time!r}.{advice}")


def _one_by_one(column: pd.Series) -> tuple[Floats, str]:
    seconds, first_clock = np.empty(len(column)), NUMBERS
    for row, time in enumerate(column.tolist()):
        try:
            seconds[row], clock = seconds_of(time)
        except ValueError as error:
            raise ValueError(f"{locate(column, row)}: {error}") from None
        if row and clock != first_clock:
            raise ValueError(f"{locate(column, row)}: the times mix {first_clock} and {clock}.")
        first_clock = clock
    return seconds, first_clock
