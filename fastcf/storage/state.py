"""How fitted state is declared, and the checks that follow from the declaration.

Kernels index without bounds checks, so they rely on all of these.
"""

import inspect
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np

from fastcf.arrays import Rows
from fastcf.checks import require
from fastcf.data.grouping import writable
from fastcf.data.ids import Vocabulary
from fastcf.data.skills import Skills

LARGEST = 1e12  # far past any estimate, and small enough that products stay finite
BELOW_ONE = float(np.nextafter(1, 0))
ANY = ""  # an axis whose length its owner checks


class Saved:
    """Marks an annotated attribute as state, as in `_ability: Annotated[Floats, Saved("users")]`.

    Files and pickles hold it under its name without the underscores. A value whose own class has
    such attributes, as `Calibration` does, is held as a dict of them.

    Parameters
    ----------
    *axes : str or int
        Of an array, of `Rows` or of a `Vocabulary`. Axes of one name must agree in length.
    within : (low, high), optional
        The range of its values. By default, floats are finite and the values of `Rows` 0 or 1.
    nan, empty : bool
        Whether it may hold NaN, and whether it may hold nothing.
    """

    def __init__(
        self,
        *axes: str | int,
        within: tuple[float, float] | None = None,
        nan: bool = False,
        empty: bool = False,
    ) -> None:
        self.axes, self.within, self.nan, self.empty = axes, within, nan, empty


SavedFloat = Annotated[float, Saved()]
SavedBool = Annotated[bool, Saved()]


class Field(NamedTuple):
    attribute: str
    kind: Any
    saved: Saved
    is_optional: bool = False


def fields(cls: Any) -> dict[str, Field]:
    """The state of a class and its bases, by saved name."""
    found = {}
    for base in reversed(inspect.getmro(cls) if inspect.isclass(cls) else ()):
        for attribute, hint in inspect.get_annotations(base).items():
            if get_origin(hint) is Annotated and isinstance(saved := get_args(hint)[1], Saved):
                kind = get_args(hint)[0]
                kinds = get_args(kind) if isinstance(kind, UnionType) else [kind]
                found[attribute.strip("_")] = Field(attribute, kinds[0], saved, NoneType in kinds)
    return found


def state_of(holder: Any) -> dict[str, Any]:
    """The declared attributes by saved name, with a dict for each that declares its own."""
    state = {}
    for name, field in fields(type(holder)).items():
        value = getattr(holder, field.attribute)
        state[name] = state_of(value) if fields(field.kind) and value is not None else value
    return state


def to_plain(value: Any) -> Any:
    """A state without fastcf's internal types, which a pickle would tie to their modules."""
    if isinstance(value, dict):
        return {name: to_plain(entry) for name, entry in value.items()}
    if isinstance(value, Rows | Skills):
        return tuple(map(to_plain, value))
    return value.ids if isinstance(value, Vocabulary) else value


def attributes_from(state: dict[str, Any], cls: type) -> dict[str, Any]:
    """Undo `state_of` and `to_plain`. A value of the wrong type is left for the checks to judge."""
    declared = fields(cls)
    if odd := sorted(state.keys() ^ declared.keys()):
        raise ValueError(f"{cls.__name__}.{odd[0]} is missing or unexpected")
    return {field.attribute: _typed(state[name], field.kind) for name, field in declared.items()}


def _typed(value: Any, kind: Any) -> Any:
    if isinstance(value, dict) and fields(kind):
        return kind(**attributes_from(value, kind))
    if kind is Skills and isinstance(value, tuple) and len(value) == 2:
        return Skills(_typed(value[0], Vocabulary), _typed(value[1], Rows))
    if kind is Rows and isinstance(value, tuple):
        value = Rows(*value)
    if kind is Vocabulary and hasattr(value, "get_indexer"):
        return Vocabulary(value)
    # joblib sends large arrays to workers read-only, and kernels would compile again for them.
    return writable(value)


def check_fields(holder: Any, lengths: dict[str, int]) -> None:
    """Raise ValueError unless each field has its declared type, range and shape.

    `lengths` gives those that named axes must have, where agreeing with each other is not enough.
    """
    state = list(_leaves(type(holder).__name__, holder, fields(type(holder))))
    for label, value, saved in state:
        for axis, length in zip(saved.axes, _shape(value), strict=False):
            expected = lengths.setdefault(axis, length) if isinstance(axis, str) else axis
            require(length == expected or axis == ANY, f"{label} has the wrong shape")
            require(length > 0 or saved.empty, f"{label} is empty")
    for label, value, saved in state:
        if isinstance(value, Rows):
            top = saved.within[1] if saved.within else 1
            is_table = _is_table(value, lengths[str(saved.axes[1])], top)
            require(is_table, f"{label} is not an ordered table of values up to {top}")
            require(len(value.column) > 0 or saved.empty, f"{label} is empty")


_OF_SKILLS = {
    "names": Field("names", Vocabulary, Saved("skills", empty=True)),
    "by_item": Field("by_item", Rows, Saved("items", "skills", empty=True)),
}


def _leaves(path: str, holder: Any, declared: dict[str, Field]) -> Iterator[tuple[str, Any, Saved]]:
    """Each value at any depth, once its type and range are checked."""
    for name, (attribute, kind, saved, is_optional) in declared.items():
        label, value = f"{path}.{name}", getattr(holder, attribute)
        if value is None and is_optional:
            continue
        require(_has_type(value, kind, saved), f"{label} has the wrong type")
        require(_is_in_range(value, saved), f"{label} holds a value out of range")
        yield label, value, saved
        yield from _leaves(label, value, _OF_SKILLS if kind is Skills else fields(kind))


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
