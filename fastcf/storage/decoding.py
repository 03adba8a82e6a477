"""From JSON and arrays, which may be anything at all, to a model that is safe to use."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Rows
from fastcf.checks import check_count
from fastcf.data.ids import Vocabulary, factorize
from fastcf.models.base import Model
from fastcf.storage.schema import fields, model_class
from fastcf.storage.validation import check_model

_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"


def decode(contents: dict[str, Any], arrays: dict[str, Array]) -> Model:
    decoder = _Decoder(arrays)
    decoder.vocabularies = [_vocabulary(decoder.column(ids)) for ids in contents["vocabularies"]]
    model = decoder.model(contents["model"])
    model._check_fitted()
    return model


class _Decoder:
    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self.vocabularies: list[Vocabulary] = []

    def model(self, body: dict[str, Any]) -> Model:
        cls = model_class(body["class"])
        model = cls(**{name: self.value(node) for name, node in body["parameters"].items()})
        if state := body["state"]:  # the estimator that an ensemble was given has none
            if odd := sorted(state.keys() ^ fields(cls).keys()):
                raise ValueError(f"{cls.__name__}.{odd[0]} is missing or unexpected")
            for name, node in state.items():
                setattr(model, name, self.value(node))
            check_model(model)
        return model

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
                return self.model(body)
        raise ValueError(f"cannot make sense of {node!r:.60}")

    def column(self, node: Any) -> pd.Index:
        match node:
            case {"array": _}:
                return pd.Index(self.value(node))
            case {"text": list(cells)}:
                return pd.Index(self.value(cells), dtype="str")
        return pd.Index(self.value(node), dtype=object, tupleize_cols=False)


def _vocabulary(ids: pd.Index) -> Vocabulary:
    positions, distinct = factorize(pd.Series(ids, name="ids"))
    vocabulary = Vocabulary(distinct[positions])
    is_text = vocabulary.ids.dtype != np.int64
    if len(distinct) < len(ids) or (is_text and not vocabulary._texts.is_unique):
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
