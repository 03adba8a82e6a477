"""Checks of a fitted state. Kernels index without bounds checks, so they rely on all of these."""

from typing import Any

import numpy as np

from fastcf.arrays import Array, Rows
from fastcf.data.ids import Vocabulary
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.base import Model
from fastcf.models.resampled import Resampled
from fastcf.storage.schema import Field, fields, scalar_type

_MAY_BE_EMPTY = {"seeds", "skills"}
_MAY_HOLD_NAN = {"_given"}
_LARGEST = 1e12  # far past any estimate, and small enough that products stay finite
_BELOW_ONE = np.nextafter(1, 0)
_RANGES: dict[str, tuple[float, float]] = {
    "_base_rate": (1 / _LARGEST, _BELOW_ONE),
    "_item_rates": (1 / _LARGEST**2, _BELOW_ONE),
    "_guess": (0, _BELOW_ONE),
    "_trained": (0, 1),
    "_free": (0, 1),
    "_is_feature": (0, 1),
    "_user_vectors": (-1e4, 1e4),  # single precision overflows sooner
    "_item_vectors": (-1e4, 1e4),
    "l2_": (1e-3, 1e30),
}


def check_model(model: Model) -> None:
    """Raise ValueError unless the parameters are valid and the state is what the class declares."""
    model._check_parameters()
    thread_count(getattr(model, "n_jobs", 1))
    cls = type(model).__name__
    state = [(name, field, getattr(model, name)) for name, field in fields(type(model)).items()]
    for name, field, value in state:
        _require(_has_type(value, field), f"{cls}.{name} has the wrong type")
        _require(_is_in_range(value, name), f"{cls}.{name} holds a value out of range")

    lengths = model._axis_lengths()
    for name, field, value in state:
        for axis, length in _measure(name, field, value):
            expected = lengths.setdefault(axis, length) if isinstance(axis, str) else axis
            _require(length == expected, f"{cls}.{name} has the wrong shape")
            _require(length > 0 or axis in _MAY_BE_EMPTY, f"{cls}.{name} is empty")

    for name, field, value in state:
        if field.kind is Rows:
            n_columns = lengths[str(field.axes[1])]
            _require(
                _is_table(value, n_columns), f"{cls}.{name} is not an ordered table of 0 and 1"
            )
            may_be_empty = not _MAY_BE_EMPTY.isdisjoint(field.axes)
            _require(may_be_empty or len(value.column) > 0, f"{cls}.{name} is empty")
        elif field.kind == list[Model]:
            belong = all(_belongs(member, model) for member in value)
            _require(belong, f"a member of {cls}.{name} does not match its ensemble")
    _check_packed(model)


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _has_type(value: Any, field: Field) -> bool:
    if field.kind is Rows:
        dtypes = np.uint32, np.uint32, np.uint8
        return isinstance(value, Rows) and all(map(_is_array, value, dtypes, [1, 1, 1]))
    if field.axes:
        return _is_array(value, scalar_type(field.kind), len(field.axes))
    if field.kind == list[Model]:
        return (
            isinstance(value, list)
            and len(value) > 0
            and all(
                isinstance(member, Model) and member.__sklearn_is_fitted__() for member in value
            )
        )
    return isinstance(value, field.kind)


def _is_array(value: Any, dtype: type, n_axes: int) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == n_axes


def _is_in_range(value: Any, name: str) -> bool:
    is_real = isinstance(value, float) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "f"
    )
    if not is_real and name not in _RANGES:
        return True
    low, high = _RANGES.get(name, (-_LARGEST, _LARGEST))
    values = value[~np.isnan(value)] if name in _MAY_HOLD_NAN else value
    return bool(low <= np.min(values, initial=high) and np.max(values, initial=low) <= high)


def _measure(name: str, field: Field, value: Any) -> list[tuple[str | int, int]]:
    """The axes whose lengths this value shows. The vocabulary `_users` spans the axis "users"."""
    if field.kind is Vocabulary:
        return [(name.lstrip("_"), len(value))]
    if field.kind is Rows:
        return [(field.axes[0], value.n_rows)]
    return list(zip(field.axes, value.shape, strict=True)) if field.axes else []


def _is_table(table: Rows, n_columns: int) -> bool:
    start, column, value = table
    if not (len(start) and start[0] == 0 and start[-1] == len(column) == len(value)):
        return False
    falls = np.flatnonzero(column[1:] < column[:-1]) + 1
    return bool(
        (start[:-1] <= start[1:]).all()
        and np.isin(falls, start).all()  # columns may fall only where a row begins
        and (column < n_columns).all()
        and (value <= 1).all()
    )


def _belongs(member: Model, ensemble: Model) -> bool:
    """Members take the ensemble's codes, and a `Resampled` one its very answers."""
    pairs: list[tuple[Array, Array]] = [
        (member._users.ids, ensemble._users.ids),
        (member._items.ids, ensemble._items.ids),
    ]
    if isinstance(member, Resampled):
        pairs += zip(member._answers, ensemble._answers, strict=True)
    return all(ours is theirs or np.array_equal(ours, theirs) for ours, theirs in pairs)


def _check_packed(model: Any) -> None:
    """Some arrays pack unlike quantities together, so that a range by name cannot cover them."""
    match type(model).__name__:
        case "IRT":
            held = model._given[2, model._free[2] == 0]
            _require(((held >= 0) & (held < 1)).all(), "IRT has a guess out of range")
            _require(model._population[1] > 0, "IRT's population has no spread")
            _require(model._scale in ("both", "mean", "neither"), "IRT has an unknown scale")
        case "ALS":
            _require((model._item_vectors[:, -2] == 1).all(), "ALS's constant lane is not 1")
        case "FactorModel":
            _require((model._user_prior[1] > 0).all(), "FactorModel's prior has no precision")
