"""IRT's fits, and every model's predictions, from Dask frames."""

import os
import pickle
import signal
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from fastcf import IRT, ItemMean, OrdinalIRT, UnseenIdsWarning, load
from fastcf.cli.commands.fit import fit as fit_command
from fastcf.irt.fit import em
from fastcf.models.base import sharding
from fastcf.models.irt import cluster as shards
from tests.models.conftest import of_pairs
from tests.models.on_dask.conftest import LOST, spread

SUMMARIES = "items_", "groups_", "coefficients_", "reliability_", "alpha_"


@pytest.fixture(scope="module")
def marks(log):
    scores = log.groupby(["user_id", log["item_id"] // 3])["correct"].sum() / 2
    return scores.rename("score").reset_index().assign(max_score=1.5)


@pytest.fixture(scope="module")
def people(log):
    rng, ids = np.random.default_rng(0), pd.Index(range(160), name="user_id")
    return pd.DataFrame({"year": rng.choice(["a", "b"], 160), "age": rng.normal(size=160)}, ids)


def assert_same_users(lazy, table):
    assert isinstance(lazy, dd.DataFrame)
    found, table = (each.rename(index=str).sort_index() for each in (lazy.compute(), table))
    assert_frame_equal(found, table, check_index_type=False, atol=1e-7)


def assert_same_fit(model, whole, pairs):
    for name in filter(partial(hasattr, whole), SUMMARIES):
        ours, theirs = getattr(model, name), getattr(whole, name)
        if isinstance(theirs, float):
            assert ours == pytest.approx(theirs)
        else:
            assert_frame_equal(ours, theirs, atol=1e-7)
    assert (model.bic_, model.n_iter_) == pytest.approx((whole.bic_, whole.n_iter_))
    assert_same_users(model.users_, whole.users_)
    expected = whole.predict_proba(pairs)
    np.testing.assert_allclose(model.predict_proba(spread(pairs)).compute(), expected, atol=1e-8)
    np.testing.assert_allclose(model.predict_proba(pairs), expected, atol=1e-8)


@pytest.mark.parametrize("template", [IRT(), IRT("3pl"), IRT("rasch", priors=False)], ids=repr)
def test_a_fit_equals_the_one_in_memory(template, train, held_out):
    model, whole = clone(template).fit(spread(train)), clone(template).fit(train)
    assert_same_fit(model, whole, held_out)
    assert_same_users(model.abilities("wle"), whole.abilities("wle"))
    assert_frame_equal(model.recommend(3), whole.recommend(3))
    np.testing.assert_allclose(model.predict_sequence(held_out), whole.predict_sequence(held_out))


@pytest.mark.parametrize("kind", ["gpcm", "graded"])
def test_marks_are_fitted_as_in_memory(kind, marks):
    by_score = spread(marks.sort_values("score"))  # so that no partition sees every category
    model, whole = OrdinalIRT(kind).fit(by_score), OrdinalIRT(kind).fit(marks)
    assert_same_fit(model, whole, marks)
    assert_frame_equal(model.categories_, whole.categories_)
    np.testing.assert_allclose(model.predict(spread(marks)).compute(), whole.predict(marks))
    assert model.score(marks) == pytest.approx(whole.score(marks))


def test_groups_covariates_and_anchors(train, held_out, people):
    anchors = IRT().fit(train).parameters_.rename(index={4: 99}).iloc[:5]
    template = IRT(groups=people["year"], covariates=people[["age"]], fixed_items=anchors)
    with_strangers = held_out.assign(user_id=held_out["user_id"] + 15)
    assert_same_fit(clone(template).fit(spread(train)), clone(template).fit(train), with_strangers)


def test_partitioning_changes_no_bit(train):
    first = IRT().fit(spread(train, 1))
    padded = spread(pd.concat([train.sort_values("item_id"), train.assign(correct=-1)]), 40)
    frame = padded[padded["correct"] >= 0]  # half of the partitions are empty
    second = IRT().fit(frame[["user_id", "item_id"]], frame["correct"])
    assert_frame_equal(first.items_, second.items_, check_exact=True)
    lined_up = frame.assign(chance=second.predict_proba(frame)[:, 1]).compute()
    np.testing.assert_array_equal(lined_up["chance"], first.predict_proba(lined_up)[:, 1])


def test_a_user_is_one_user_however_their_id_is_stored(train, held_out):
    named = train.assign(user_id=[f"u{id_}" if id_ % 2 else id_ for id_ in train["user_id"]])
    parts = [named[:1500][lambda part: train["user_id"][:1500] % 2 == 0].infer_objects()]
    parts.append(named.drop(parts[0].index).astype({"user_id": str, "item_id": str}))
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed([*map(dask.delayed, parts)], parts[0], verify_meta=False)
        model = IRT().fit(frame)
    assert_same_fit(model, IRT().fit(pd.concat(parts)), held_out)


def test_text_goes_to_the_shard_of_the_integer_that_it_spells():
    ids = pd.Index([0, 7, -7, 10**18 + 3, 2**63 - 1, -(2**63), *range(100, 200)])
    assert (sharding.shard_of(ids, 64) == sharding.shard_of(ids.astype(str), 64)).all()
    assert len(set(sharding.shard_of(ids * 64, 64))) > 32


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_shards_may_be_empty(log, monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", 10)
    few = log[log["user_id"] < 4]
    model = IRT("rasch").fit(spread(few))
    assert 0 in model.store_.cluster.sizes
    assert_same_fit(model, IRT("rasch").fit(few), log)


def test_sessions_and_full_scores_know_the_users(train, held_out, people, monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", len(train))
    model, whole = (IRT(groups=people["year"]).fit(table) for table in (spread(train), train))
    assert model.session(3).ability == pytest.approx(whole.users_["ability"][3])
    np.testing.assert_array_equal(model._summaries.score_range, whole._summaries.score_range)
    assert_frame_equal(model.full_scores(held_out), whole.full_scores(held_out))


def test_folding_in_adds_to_what_the_cluster_holds(train, held_out):
    more = pd.concat([held_out[:40], held_out[40:60].assign(user_id="new")])
    model, whole = (IRT().fit(table).fold_in(more) for table in (spread(train), train))
    assert_same_fit(model, whole, pd.concat([held_out, more]).astype({"user_id": str}))


@pytest.mark.parametrize("way", ["file", "pickle"])
def test_a_stored_model_says_that_it_lacks_its_users(way, train, held_out, tmp_path):
    model = IRT().fit(spread(train))
    model.save(tmp_path / "model.npz")
    stored = load(tmp_path / "model.npz") if way == "file" else pickle.loads(pickle.dumps(model))
    assert_frame_equal(stored.items_, model.items_)
    with pytest.warns(UnseenIdsWarning, match=LOST):
        partly = stored.fold_in(held_out[:5])
    for ask in partly.predict, partly.fold_in, lambda X: partly.predict(spread(X)):
        with pytest.warns(UnseenIdsWarning, match=LOST):
            ask(held_out)
    with pytest.warns(UnseenIdsWarning, match=LOST):
        assert set(partly.users_.index) == set(held_out["user_id"][:5])
    with warnings.catch_warnings(action="error"):
        again = stored.without_users().fold_in(spread(train))
        assert_frame_equal(again.users_.compute(), model.users_.compute())
        assert_same_users(model.users_, stored.without_users().fold_in(train).users_)


def test_a_refit_in_memory_forgets_the_cluster(train, held_out):
    model = IRT().fit(spread(train)).fit(held_out)
    assert model.store_.cluster is None
    assert_frame_equal(model.users_, IRT().fit(held_out).users_)


@of_pairs
def test_every_model_predicts_by_partition(fitted, held_out):
    frame = spread(held_out)[lambda table: table["user_id"] >= 0]
    frame = dd.concat([frame, frame[frame["user_id"] < 0]])
    chances = fitted.predict_proba(frame)
    assert chances.numblocks == (frame.npartitions, 1)
    np.testing.assert_allclose(chances.compute(), fitted.predict_proba(held_out))
    np.testing.assert_allclose(fitted.predict(frame).compute(), fitted.predict(held_out))


def test_a_lazy_prediction_outlasts_a_refit(train, held_out):
    model = ItemMean().fit(train)
    lazy, expected = model.predict_proba(spread(held_out)), model.predict_proba(held_out)
    model.fit(held_out)
    np.testing.assert_array_equal(lazy.compute(), expected)


def test_what_cannot_use_a_dask_frame_does_not_collect_it(train):
    frame, irt = spread(train), IRT().fit(train)
    for method in ItemMean().fit, ItemMean().fit(train).fold_in, irt.score:
        with pytest.raises(ValueError, match="this is a Dask frame"):
            method(frame)
    with pytest.raises(ValueError, match="this is a Dask frame"):
        irt.predict_sequence(frame)
    with pytest.raises(ValueError, match="a model that has no users"):
        irt.fold_in(frame)
    with pytest.raises(ValueError, match="needs the users' answers in memory"):
        irt.fit(frame).person_fit()


def test_bad_frames_are_refused(train):
    frame = spread(train)
    for arguments, problem in [
        ([frame[frame["correct"] > 1]], "no answers"),
        ([frame.drop(columns="item_id")], "exactly one 'item_id' column"),
        ([frame.drop(columns="correct")], "exactly one 'correct' column"),
        ([frame.assign(correct=2)], "must be 0 or 1"),
        ([frame.assign(user_id=np.nan)], "the id is missing"),
        ([frame, train["correct"]], "y None or a Dask series"),
    ]:
        with pytest.raises(ValueError, match=problem):
            IRT().fit(*arguments)


def test_dask_is_not_imported_unasked():
    code = "import sys, fastcf; fastcf.IRT, fastcf.Tracer; assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_command_fits_parquet_on_a_cluster(cluster, train, tmp_path):
    spread(train.rename(columns={"user_id": "who"})).to_parquet(tmp_path / "log")
    (tmp_path / "log.csv").write_text(train.to_csv())

    def run(file, *flags):
        given = [tmp_path / file, "--scheduler", cluster.scheduler_address, "-o", tmp_path / "m"]
        return CliRunner().invoke(fit_command, [*map(str, given), *flags])

    assert run("log", "--user", "who").exit_code == 0
    assert_frame_equal(load(tmp_path / "m").items_, IRT().fit(train).items_)
    hive = Path(__file__).parents[2] / "fixtures" / "field" / "hive_zero_ids"
    assert run(hive).exit_code == 0
    assert load(tmp_path / "m").items_.index.tolist() == ["001", "002", "003", "004"]
    assert "Only tracer, irt, ordinal-irt" in run("log", "--model", "knn").output
    assert "no --blank" in run("log", "--blank", "wrong").output
    assert "no column 'whom'" in str(run("log", "--user", "whom").exception)
    assert "cannot be read as Parquet" in str(run("log.csv").exception)


def test_a_closed_client_is_reported(client, train, held_out):
    model = IRT().fit(spread(train))
    assert_same_fit(model, IRT().fit(train), held_out)
    client.close()
    with pytest.warns(UnseenIdsWarning) as caught:
        model.predict(held_out)
    assert LOST in str(caught[0].message)


def test_a_fit_survives_a_killed_worker(client, train, monkeypatch):
    with dask.config.set(scheduler="synchronous"):
        calm = IRT().fit(spread(train))
    steps, total, pids = [], shards.ClusterSample.total, client.run(os.getpid)

    def total_or_kill(sample, function, *arguments):
        steps.append(function is em.statistics)
        if steps[-1] and sum(steps) == 2:
            holder = next(places[0] for places in sample._places() if len(places) == 1)
            os.kill(pids.pop(holder), signal.SIGKILL)
        return total(sample, function, *arguments)

    monkeypatch.setattr(shards.ClusterSample, "total", total_or_kill)
    assert_frame_equal(IRT().fit(spread(train)).items_, calm.items_, check_exact=True)
    assert len(pids) == 1
