import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from save_allowances import choices
from save_fixtures import example_log, fitted_models, scorers
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fastcf
from fastcf.models.base import Model

LOG = fastcf.simulate(30, 8, 180, random_state=0).responses


@pytest.fixture(scope="module")
def fresh():
    return fitted_models()


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        model.save(tmp_path / "model")
        return fastcf.load(tmp_path / "model")

    return reload


def test_files_of_every_release_open(saved, expected, newcomer):
    model = fastcf.load(saved)
    # Another processor may round differently.
    assert_allclose(model.predict_proba(expected)[:, 1], expected[saved.stem], atol=1e-5)
    assert np.isfinite(model.fold_in(newcomer).predict_proba(newcomer)).all()


def test_every_public_model_has_a_fixture(fresh):
    public = [getattr(fastcf, name) for name in fastcf.__all__ if name[0].isupper()]
    assert {type(model) for model in [*(fresh[0] | scorers()).values(), choices()]} == {
        c for c in public if issubclass(c, Model)
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scorers_of_every_release_open(fixtures, reloaded):
    log = example_log()[0]
    for model in scorers().values():
        pd.testing.assert_frame_equal(reloaded(model).full_scores(log), model.full_scores(log))
    for path in fixtures.parent.glob("format-*/scorers/*.npz"):
        expected = pd.read_csv(path.with_suffix(".csv"), index_col=0)
        found = fastcf.load(path).full_scores(log)[expected.columns]
        assert_allclose(found.astype(float), expected.astype(float), atol=1e-5)


def test_a_loaded_model_is_the_same_bit_for_bit(saved, fresh, reloaded, newcomer):
    model, pairs = fresh[0][saved.stem], fresh[1]
    loaded = reloaded(model)
    assert_array_equal(loaded.predict_proba(pairs), model.predict_proba(pairs))
    assert_array_equal(*(m.fold_in(newcomer).predict_proba(newcomer) for m in (loaded, model)))
    for table in "items_", "users_", "history_", "mastery_":
        if hasattr(model, table):
            pd.testing.assert_frame_equal(getattr(loaded, table), getattr(model, table))


def test_models_declare_all_of_their_state(fresh):
    for model in fresh[0].values():
        assert model.__getstate__()["attributes"].keys() == model.get_params(deep=False).keys()


@pytest.mark.parametrize(
    "ids", [[2**63 - 1, -(2**63), 0], [2**70, 1, 2], ["007", 7, "NA"], ["a\0", "é\n", "数"]]
)
def test_ids_are_kept_as_given(ids, reloaded):
    log = pd.DataFrame({"user_id": 0, "item_id": pd.Series(ids, dtype=object), "correct": 1})
    model = fastcf.ItemMean().fit(log)
    pd.testing.assert_index_equal(reloaded(model)._items.ids, model._items.ids)


BANK = pd.DataFrame({"discrimination": 1.0, "difficulty": [-1.0, 1.0], "topic": ["a", None]})


@pytest.mark.parametrize(
    "model",
    [
        fastcf.KNN(np.int64(3), by="item"),
        fastcf.GradientIRT(guess=np.float32(0.25), random_state=np.uint8(1)),
        fastcf.GradientIRT(
            guess={n if n % 2 else str(n): n / 20 for n in range(8)}, random_state=1
        ),
        fastcf.IRT(guess=pd.Series(0.1, [str(n) for n in range(8)], name="g"), priors=np.True_),
        fastcf.IRT(fixed_items=BANK, population=(0, 1.5)),
        fastcf.IRT("3pl", fixed_items=BANK.convert_dtypes().assign(on=pd.Timestamp("2020-01-01"))),
        fastcf.Bagging(fastcf.Bagging(fastcf.KNN(), 2), 2, random_state=0),
        fastcf.Bagging((fastcf.KNN().fit(LOG), fastcf.ItemMean()), 2, random_state=0),
        fastcf.FactorModel(n_factors=2, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_parameters_survive_so_that_a_refit_agrees(model, reloaded):
    refitted = clone(reloaded(model.fit(LOG))).fit(LOG)
    assert_array_equal(refitted.predict_proba(LOG), model.predict_proba(LOG))


@pytest.mark.parametrize("kind", [np.random.Generator, np.random.RandomState])
@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_generator_carries_on_where_it_was(kind, bits, reloaded):
    rng = kind(getattr(np.random, bits)(0))
    rng.normal()
    loaded = reloaded(fastcf.GradientIRT(random_state=rng).fit(LOG)).random_state
    assert type(loaded) is kind
    assert_array_equal(loaded.normal(size=3), rng.normal(size=3))


def test_a_folded_in_user_keeps_its_code_though_its_id_is_the_lowest(reloaded):
    log = fastcf.simulate(20, 10, 150, random_state=0).responses
    model = fastcf.IRT().fit(log[log["user_id"] > 0]).fold_in(log[log["user_id"] == 0])
    assert reloaded(model).users_.equals(model.users_)


def test_members_share_one_copy_of_the_answers(reloaded):
    loaded = reloaded(fastcf.Bagging(fastcf.KNN(), 40, random_state=0).fit(LOG))
    assert len(loaded._batches) > 1
    for batch in loaded._batches:
        assert batch._users is loaded._users
        assert batch._answers.column is loaded._answers.column


def test_the_file_is_a_plain_npz_with_the_name_given(tmp_path):
    for name in "a.model", "b":
        fastcf.KNN().fit(LOG).save(tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.model", "b"]
    assert (tmp_path / "a.model").read_bytes() == (tmp_path / "b").read_bytes()
    with np.load(tmp_path / "b", allow_pickle=False) as archive:
        header = json.loads(archive["header.json"])
        assert header["version"] == 2
        assert archive[header["model"]["state"]["item_rates"]["array"]].shape == (8,)


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fastcf.KNN().fit(LOG).save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    class KNN(fastcf.KNN):
        pass

    with pytest.raises(NotFittedError):
        fastcf.KNN().save(tmp_path / "model")
    with pytest.raises(ValueError, match="Only fastcf's own"):
        KNN().fit(LOG).save(tmp_path / "model")
    with pytest.raises(ValueError, match="n_neighbors must be"):
        fastcf.KNN().fit(LOG).set_params(n_neighbors=0).save(tmp_path / "model")
    with pytest.raises(ValueError, match="cannot hold a set"):
        fastcf.KNN().fit(LOG).set_params(by=set()).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
