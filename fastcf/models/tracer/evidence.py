"""Columns that are known only once an answer is given, such as a rating or the seconds taken."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Singles
from fastcf.checks import warn
from fastcf.data.frames import as_frame, numbers
from fastcf.kernels.tracing.features import MOST_EVIDENCE

N_QUANTILES = 33
_NOT_EVIDENCE = "user_id", "item_id", "correct", "time"
_SEVERAL = 5
_SPREAD = 12**0.5  # which gives ranks a standard deviation of 1


def evidence_names(given: Any) -> list[str]:
    """From the parameter `evidence`."""
    names = [] if given is None else [given] if isinstance(given, str) else given
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not is_list or len(set(names)) < len(names) or len(names) > MOST_EVIDENCE:
        raise ValueError(
            f"evidence must list up to {MOST_EVIDENCE} different columns; got {given!r}."
        )
    if clashes := [name for name in names if name in _NOT_EVIDENCE]:
        raise ValueError(f"The column {clashes[0]!r} is used already, so it cannot be evidence.")
    return list(names)


def evidence_columns(X: Any, names: list[str]) -> Floats:
    """[row, column], with NaN for a gap."""
    frame = as_frame(X)
    if lacking := [name for name in names if name not in frame]:
        raise ValueError(
            f"The table has no column {lacking[0]!r}, which this model takes as evidence. Read it "
            "with keep=, or fill it with NaN if it is not known."
        )
    columns = [numbers(frame[name], may_be_missing=True, noun="value") for name in names]
    return np.column_stack(columns) if names else np.empty((len(frame), 0))


def shared_range(values: Array, user: Array) -> Floats:
    """[column, 2]: the lowest and highest values that several users, and several answers, reach.

    Anything beyond is somebody's own, and must not stay in a model that they are deleted from. A
    column that too few users have gets zeros.
    """
    limits = np.zeros((values.shape[1], 2))
    if not len(limits):
        return limits
    by_user = pd.DataFrame(values).groupby(user)
    n_users = _several_of(by_user.ngroups)
    for end, (sign, extremes) in enumerate([(1, by_user.min()), (-1, by_user.max())]):
        for column in np.flatnonzero(extremes.count() >= n_users):
            own = sign * pd.Series(values[:, column])
            of_users = (sign * extremes[column]).nsmallest(n_users).iloc[-1]
            limits[column, end] = sign * max(
                of_users, own.nsmallest(_several_of(own.count())).iloc[-1]
            )
    return np.sort(limits)


def warn_of_flattened(values: Floats, limits: Floats, names: list[str]) -> None:
    """Of columns that vary, but not within their `shared_range`."""
    varies = np.fmax.reduce(values) > np.fmin.reduce(values)
    for column in np.flatnonzero(varies & (limits[:, 0] == limits[:, 1])):
        warn(
            f"The evidence {names[column]!r} varies in too few users or answers to learn from "
            "without keeping their own values, so it has no effect."
        )


def _several_of(count: int) -> int:
    """Or most, where there are few."""
    return min(_SEVERAL, count // 2 + 1)


def within(quantiles: Floats, limits: Floats) -> Floats:
    """The quantiles with none beyond the limits, which are among them."""
    kept = quantiles.copy()
    for table, (values, ranks), ends in zip(kept, quantiles, limits, strict=True):
        table[0] = values.clip(*ends)
        table[1] = ranks[values.searchsorted(table[0])]
    return kept


def quantiles_of(values: Floats) -> Floats:
    """[column, 2, quantile]: values, and the standardised rank of each among the column's.

    Ranks make a column's unit and its outliers harmless.
    """
    table = np.zeros((values.shape[1], 2, N_QUANTILES))
    for column, out in zip(values.T, table, strict=True):
        if len(known := np.sort(column[~np.isnan(column)])):
            out[0] = np.quantile(known, np.linspace(0, 1, N_QUANTILES), method="nearest")
            middles = (known.searchsorted(out[0]) + known.searchsorted(out[0], "right")) / 2
            out[1] = _SPREAD * (middles / len(known) - 0.5)
    return table


def standardised(values: Floats, quantiles: Floats) -> Singles:
    """A gap counts as the usual value."""
    out = np.empty(values.shape, np.float32)
    for column, table in enumerate(quantiles):
        out[:, column] = np.interp(values[:, column], *table)
    return np.nan_to_num(out, copy=False)


def one_row(given: Mapping[Hashable, Any] | None, names: list[str]) -> Floats:
    """From what a session is given with an answer. A name that it lacks is a gap."""
    given = {} if given is None else given
    if not isinstance(given, Mapping) or given.keys() - {*names}:
        raise ValueError(f"evidence must be a dict with some of the keys {names}; got {given!r}.")
    values = [np.nan if pd.isna(value := given.get(name)) is True else value for name in names]
    if not all(
        isinstance(value, Real | np.bool_) and abs(float(value)) != np.inf for value in values
    ):
        raise ValueError(f"Evidence must be numbers; got {given!r}.")
    return np.array([values], float)
