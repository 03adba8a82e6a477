"""How a model declares its fitted state, and the checks that follow from the declaration.

Kernels index without bounds checks, so they rely on all of these.
"""

import inspect
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np

from fastcf.arrays import Rows
from fastcf.data.grouping import writable
from fastcf.data.ids import Vocabulary
from fastcf.data.skills import Skills

LARGEST = 1e12  # far past any estimate, and small enough that products stay finite
BELOW_ONE = float(np.nextafter(1, 0))


class Saved:
    """Marks an annotated attribute as fitted state, as in `Annotated[Floats, Saved("x", "users")]`.

    Parameters
    ----------
    name : str
        What files and pickles call it. The attribute itself is free to be renamed.
    *axes : str or int
        Of an array, of `Rows` or of a `Vocabulary`. Axes of one name must agree in length.
    within : (low, high), optional
        The range of its values. By default, floats are finite and the values of `Rows` 0 or 1.
    nan, empty : bool
        Whether it may hold NaN, and whether it may hold nothing.
    """

    def __init__(
        self,
        name: str,
        *axes: str | int,
        within: tuple[float, float] | None = None,
        nan: bool = False,
        empty: bool = False,
    ) -> None:
        self.name, self.axes, self.within, self.nan, self.empty = name, axes, within, nan, empty


class Field(NamedTuple):
    attribute: str
    kind: Any
    saved: Saved


def fields(cls: type) -> dict[str, Field]:
    """The fitted state of a class and its bases, by saved name."""
    found = {}
    for base in reversed(cls.__mro__):
        for attribute, hint in inspect.get_annotations(base).items():
            if get_origin(hint) is Annotated and isinstance(saved := get_args(hint)[1], Saved):
                found[saved.name] = Field(attribute, get_args(hint)[0], saved)
    return found


def to_plain(value: Any) -> Any:
    """A value without fastcf's internal types, which a pickle would tie to their modules."""
    if isinstance(value, Rows | Skills):
        return tuple(map(to_plain, value))
    return value.ids if isinstance(value, Vocabulary) else value


def from_plain(value: Any, kind: Any) -> Any:
    """Undo `to_plain`. Anything else is left as it is, for the checks to judge."""
    if kind is Skills and isinstance(value, tuple) and len(value) == 2:
        return Skills(from_plain(value[0], Vocabulary), from_plain(value[1], Rows))
    if kind is Rows and isinstance(value, tuple):
        value = Rows(*value)
    if kind is Vocabulary and hasattr(value, "get_indexer"):
        return Vocabulary(value)
    # joblib sends large arrays to workers read-only, and kernels would compile again for them.
    return writable(value)


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def check_fields(model: Any) -> None:
    """Raise ValueError unless each field has its declared type, range and shape."""
    state = [
        (f"{type(model).__name__}.{name}", *part)
        for name, field in fields(type(model)).items()
        for part in _parts(getattr(model, field.attribute), field)
    ]
    for label, value, kind, saved in state:
        require(_has_type(value, kind, saved), f"{label} has the wrong type")
        require(_is_in_range(value, saved), f"{label} holds a value out of range")

    lengths = model._axis_lengths()
    for label, value, _, saved in state:
        for axis, length in zip(saved.axes, _shape(value), strict=False):
            expected = lengths.setdefault(axis, length) if isinstance(axis, str) else axis
            require(length == expected, f"{label} has the wrong shape")
            require(length > 0 or saved.empty, f"{label} is empty")

    for label, value, kind, saved in state:
        if kind is Rows:
            top = saved.within[1] if saved.within else 1
            is_table = _is_table(value, lengths[saved.axes[1]], top)
            require(is_table, f"{label} is not an ordered table of values up to {top}")
            require(len(value.column) > 0 or saved.empty, f"{label} is empty")


def _parts(value: Any, field: Field) -> list[tuple[Any, Any, Saved]]:
    if not (field.kind is Skills and isinstance(value, Skills)):
        return [(value, field.kind, field.saved)]
    return [
        (value.names, Vocabulary, Saved("names", "skills", empty=True)),
        (value.by_item, Rows, Saved("by_item", "items", "skills", empty=True)),
    ]


def _has_type(value: Any, kind: Any, saved: Saved) -> bool:
    if kind is Rows:
        dtypes = np.uint32, np.uint32, np.uint8
        return isinstance(value, Rows) and all(map(_is_array, value, dtypes, [1, 1, 1]))
    if saved.axes and kind is not Vocabulary:
        return _is_array(value, _scalar_type(kind), len(saved.axes))
    return isinstance(value, get_origin(kind) or kind)


def _scalar_type(kind: Any) -> Any:
    """The `np.float64` of `NDArray[np.float64]`, however deep this NumPy nests it."""
    return _scalar_type(get_args(kind)[-1]) if get_args(kind) else kind


def _is_array(value: Any, dtype: type, n_axes: int) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == n_axes


def _is_in_range(value: Any, saved: Saved) -> bool:
    if not isinstance(value, int | float | np.ndarray):
        return True
    values = np.asarray(value)
    if saved.within is None and values.dtype.kind != "f":
        return True
    low, high = saved.within or (-LARGEST, LARGEST)
    values = values[~np.isnan(values)] if saved.nan else values
    return not values.size or bool(low <= values.min() and values.max() <= high)


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, Vocabulary):
        return (len(value),)
    return (value.n_rows,) if isinstance(value, Rows) else getattr(value, "shape", ())


def _is_table(table: Rows, n_columns: int, top: float) -> bool:
    start, column, value = table
    if not (len(start) and start[0] == 0 and start[-1] == len(column) == len(value)):
        return False
    falls = np.flatnonzero(column[1:] < column[:-1]) + 1
    return bool(
        (start[:-1] <= start[1:]).all()
        and np.isin(falls, start).all()  # columns may fall only where a row begins
        and (column < n_columns).all()
        and (value <= top).all()
    )
