"""From JSON and arrays, which may be anything at all, to records of plain values."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Rows
from fastcf.checks import check_count
from fastcf.data.ids import Vocabulary, factorize
from fastcf.storage.record import Record

T = TypeVar("T")

_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"


def decode(contents: dict[str, Any], arrays: dict[str, Array], revive: Callable[[Record], T]) -> T:
    """`revive` turns each record, innermost first, into its object."""
    decoder = _Decoder(arrays, revive)
    decoder.vocabularies = [_vocabulary(decoder.column(ids)) for ids in contents["vocabularies"]]
    return revive(decoder.record(contents["model"]))


class _Decoder:
    def __init__(self, arrays: dict[str, Array], revive: Callable[[Record], Any]) -> None:
        self.arrays, self.revive = arrays, revive
        self.vocabularies: list[Vocabulary] = []

    def record(self, body: dict[str, Any]) -> Record:
        parameters, state = (
            {name: self.value(node) for name, node in body[part].items()}
            for part in ("parameters", "state")
        )
        return Record(body["class"], body.get("version", 1), parameters, state)

    def value(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [self.value(entry) for entry in node]
            case {"float": str(text)}:
                return float(text)
            case {"array": str(name)} if name in self.arrays:
                return self.arrays[name]
            case {"rows": list(parts)}:
                return Rows(*self.value(parts))
            case {"tuple": list(entries)}:
                return tuple(self.value(entries))
            case {"dict": list(pairs)}:
                return dict(self.value(pairs))
            case {"vocabulary": int(position)} if 0 <= position < len(self.vocabularies):
                return self.vocabularies[position]
            case {"index": [name, values]}:
                return self.column(values).rename(self.value(name))
            case {"series": [name, index, values]}:
                return pd.Series(self.column(values), self.value(index), name=self.value(name))
            case {"frame": [names, index, list(columns)]}:
                frame = pd.DataFrame(dict(enumerate(map(self.column, columns))), self.value(index))
                return frame.set_axis(self.value(names), axis=1)
            case {"generator": state}:
                return np.random.Generator(_bit_generator(self.value(state)))
            case {"random_state": state}:
                legacy = np.random.RandomState(_bit_generator(self.value(state)))
                legacy.set_state(self.value(state))  # with the normal draw that it holds in reserve
                return legacy
            case {"model": body}:
                return self.revive(self.record(body))
        raise ValueError(f"cannot make sense of {node!r:.60}")

    def column(self, node: Any) -> pd.Index:
        match node:
            case {"array": _}:
                return pd.Index(self.value(node))
            case {"text": list(cells)}:
                return pd.Index(self.value(cells), dtype="str")
            case {"categorical": [categories, codes]}:
                labels = pd.Categorical.from_codes(self.value(codes), self.column(categories))
                return pd.CategoricalIndex(labels)
        return pd.Index(self.value(node), dtype=object, tupleize_cols=False)


def _vocabulary(ids: pd.Index) -> Vocabulary:
    positions, distinct = factorize(pd.Series(ids, name="ids"))
    vocabulary = Vocabulary(distinct[positions])
    is_text = distinct.dtype != np.int64
    if (len(set(map(str, distinct))) if is_text else len(distinct)) < len(ids):
        raise ValueError("an id is listed twice")
    return vocabulary


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"{state['bit_generator']!r} is not one of NumPy's bit generators")
    # NumPy takes these positions in its buffers on trust.
    check_count("A generator's pos", state["state"].get("pos", 0), 0, 624)
    check_count("A generator's buffer_pos", state.get("buffer_pos", 0), 0, 4)
    bits = getattr(np.random, state["bit_generator"])()
    bits.state = state
    return bits
