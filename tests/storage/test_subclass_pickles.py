"""The first release pickled a user's subclass as one dict of attributes, as it did its own."""

import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import fastcf
from fastcf.models.base import Model

PICKLES = Path(__file__).parents[1] / "fixtures" / "pickles-1.pkl"


class Preset(fastcf.IRT):
    def __init__(self):
        super().__init__("rasch")


class Counting(fastcf.ItemMean):
    pass


@pytest.mark.parametrize(("subclass", "own"), [(Preset, {}), (Counting, {"users_": 5})])
def test_a_subclass_opens_whole(monkeypatch, subclass, own):
    base, found, restore = subclass.__base__, [], Model.__setstate__

    def noting(model, attributes):
        if type(model) is base and "_items" in attributes:
            found.append((model, dict(attributes)))
        restore(model, attributes)

    with monkeypatch.context() as patch:
        patch.setattr(Model, "__setstate__", noting)
        pickle.loads(PICKLES.read_bytes())
    original, attributes = found[0]
    model = object.__new__(subclass)
    model.__setstate__(attributes | own)
    pair = [[original._users.ids[0], original._items.ids[0]]]
    assert_array_equal(model.predict_proba(pair), original.predict_proba(pair))
    assert {name: getattr(model, name) for name in own} == own
