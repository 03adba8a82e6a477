"""Old files and pickles open whole, and new ones tie nothing to today's layout."""

import io
import pickle
from pathlib import Path
from typing import Annotated

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from save_fixtures import example_log, pickled_objects
from sklearn.base import clone

import fastcf
from fastcf.storage.archive import read_archive, write_archive
from fastcf.storage.state import Saved, fields
from tests.storage.conftest import unpickled

PICKLES = sorted((Path(__file__).parents[1] / "fixtures").glob("pickles-*.pkl"))
# Columns whose results have been corrected since.
CORRECTED = ["flag", "discrimination_se", "difficulty_se", "guess_se"]


def check(contents):
    for entry in contents["fitted"].values():
        for method, given in entry["calls"].items():
            result = getattr(entry["object"], method)(given.copy())
            expected = entry["results"][method]
            if method == "full_scores":  # which has gained a column
                result, expected = result[expected.columns].astype(float), expected.astype(float)
            assert_allclose(result, expected, atol=1e-5)
        for name, table in entry["tables"].items():
            if table is not None:
                table = table.drop(columns=CORRECTED, errors="ignore")
                pd.testing.assert_frame_equal(
                    getattr(entry["object"], name)[table.columns], table, atol=1e-5,
                    check_dtype=False, check_index_type=False, check_column_type=False,
                )  # fmt: skip
        assert repr(clone(entry["object"]))
    for unfitted in contents["unfitted"][:2]:
        assert unfitted.fit(example_log()[0]).score(example_log()[0]) > 0.5


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: path.stem)
def test_pickles_of_every_release_open_whole(path, tmp_path):
    contents = unpickled(path)
    check(contents)
    for entry in contents["fitted"].values():  # and what they held passes a file's checks
        if hasattr(entry["object"], "save"):
            entry["object"].save(tmp_path / "model")
            entry["object"] = fastcf.load(tmp_path / "model")
    check(contents)


def test_new_pickles_name_only_public_classes():
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    contents = pickled_objects()
    contents["others"].pop()  # the simulator's named tuple, which has no public name
    check(Recorder(io.BytesIO(pickle.dumps(contents))).load())
    ours = {(module, name) for module, name in named if module.startswith("fastcf")}
    assert ("fastcf", "KNNImputer") in ours
    assert ours <= {("fastcf", name) for name in fastcf.__all__}


def test_a_newer_state_asks_for_an_upgrade(tmp_path):
    model = fastcf.ItemMean().fit(example_log()[0])
    model.save(tmp_path / "model")
    header, arrays = read_archive(tmp_path / "model")
    header["model"] |= {"version": 99, "parameters": {"novelty": 1}}
    write_archive(tmp_path / "model", header, arrays)
    with pytest.raises(ValueError, match="is from fastcf .* state version 99.*upgrade it"):
        fastcf.load(tmp_path / "model")
    with pytest.raises(ValueError, match="upgrade it"):
        fastcf.ItemMean().__setstate__(model.__getstate__() | {"state_version": 99})


def test_a_state_can_grow_by_an_upgrade():
    class Later(fastcf.ItemMean):
        _state_version = fastcf.ItemMean._state_version + 1
        _note: str  # not saved
        _size: Annotated[int, Saved()]

        @classmethod
        def _upgrade(cls, state, version):
            state = super()._upgrade(state, version)
            return state | {"size": 7} if version == cls._state_version - 1 else state

    log, later = example_log()[0], Later()
    later.__setstate__(fastcf.ItemMean().fit(log).__getstate__())
    assert later._size == 7 and "note" not in fields(Later)
    assert_array_equal(later.predict_proba(log), fastcf.ItemMean().fit(log).predict_proba(log))


@pytest.mark.parametrize("kind", ["IRT", "FactorModel"])
def test_showing_a_model_computes_nothing(kind):
    log, skills = example_log()
    model = (fastcf.IRT() if kind == "IRT" else fastcf.FactorModel(2, skills=skills)).fit(log)
    before = set(vars(model))
    assert kind in model._repr_html_()
    assert set(vars(model)) == before


@pytest.mark.parametrize("is_known", [True, False])
def test_an_old_factor_model_still_learns_from_new_answers(fixtures, is_known):
    model = fastcf.load(fixtures / "factor-model.npz")
    pair = example_log()[0].iloc[:1].drop(columns="correct")
    pair = pair if is_known else pair.assign(user_id="new")
    wrong, right = (model.fold_in(pair, [c]).predict_proba(pair)[0, 1] for c in (0, 1))
    assert right > wrong + 0.03
