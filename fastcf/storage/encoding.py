"""From a record to JSON and arrays. What JSON lacks becomes an object with one key, its tag."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Rows
from fastcf.data.ids import Vocabulary
from fastcf.storage.record import Record, Recordable


def encode(record: Record) -> tuple[dict[str, Any], dict[str, Array]]:
    """The contents of the header, and the arrays that it names."""
    encoder = _Encoder()
    body = encoder.record(record)
    vocabularies = [encoder.column(vocabulary.ids) for vocabulary in encoder.vocabularies]
    return {"model": body, "vocabularies": vocabularies}, dict(encoder.arrays.values())


class _Encoder:
    """Remembers arrays and vocabularies by identity, since an ensemble's members share them."""

    def __init__(self) -> None:
        self.arrays: dict[int, tuple[str, Array]] = {}
        self.vocabularies: dict[Vocabulary, int] = {}

    def record(self, record: Record) -> dict[str, Any]:
        return {
            "class": record.kind,
            "version": record.version,
            "parameters": {key: self.value(value) for key, value in record.parameters.items()},
            "state": {key: self.value(value) for key, value in record.state.items()},
        }

    def value(self, value: Any) -> Any:
        match value:
            case None | str():
                return value
            case bool() | np.bool_():
                return bool(value)
            case Integral():
                return int(value)
            case Real():
                return float(value) if math.isfinite(value) else {"float": str(float(value))}
            case np.ndarray() if value.dtype.kind in "biuf":
                name, _ = self.arrays.setdefault(id(value), (f"{len(self.arrays)}.npy", value))
                return {"array": name}
            case list() | np.ndarray():
                return [self.value(entry) for entry in value]
            case Rows():
                return {"rows": self.value(list(value))}
            case tuple():
                return {"tuple": self.value(list(value))}
            case Mapping():
                return {"dict": [self.value([key, entry]) for key, entry in value.items()]}
            case Vocabulary():
                return {"vocabulary": self.vocabularies.setdefault(value, len(self.vocabularies))}
            case pd.Index():
                return {"index": [self.value(value.name), self.column(value)]}
            case pd.Series():
                return {"series": [*self.value([value.name, value.index]), self.column(value)]}
            case pd.DataFrame():
                columns = [self.column(column) for _, column in value.items()]
                return {"frame": [*self.value([value.columns, value.index]), columns]}
            case np.random.Generator():
                return {"generator": self.value(value.bit_generator.state)}
            case np.random.RandomState():
                return {"random_state": self.value(value.get_state(legacy=False))}
            case Recordable():
                return {"model": self.record(value.__record__())}
        raise ValueError(f"A model file cannot hold a {type(value).__name__}, such as {value!r}.")

    def column(self, values: pd.Series | pd.Index) -> Any:
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
            return self.value(values.to_numpy())
        if isinstance(values.dtype, pd.CategoricalDtype):  # their order picks a reference group
            parts = pd.Categorical(values)
            return {"categorical": [self.column(parts.categories), self.value(parts.codes)]}
        cells = [self.value(_plain(cell)) for cell in values.tolist()]
        return {"text": cells} if isinstance(values.dtype, pd.StringDtype) else cells


def _plain(cell: Any) -> Any:
    """Models read only ids and numbers from tables, so a date or the like may become text."""
    if isinstance(cell, str | Real | np.bool_ | list | tuple):
        return cell
    return None if pd.isna(cell) is True else str(cell)
