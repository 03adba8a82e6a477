"""`Tracer` on Dask frames, against the same calls in memory."""

import os
import pickle
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.metrics import log_loss

from fastcf import IRT, MultiIRT, Tracer, UnseenIdsWarning, load, simulate
from fastcf.cli.commands.fit import fit as fit_command
from fastcf.models.base import sharding
from fastcf.models.base.cluster import Cluster
from fastcf.models.tracer import cluster as cluster_module
from tests.models.on_dask.conftest import LOST, spread

LOG, _, _, SKILLS = simulate(300, 40, 9000, n_skills=3, learning=0.2, random_state=0)
_rng = np.random.default_rng(0)
LOG = LOG.assign(
    time=1.6e9 + 30 * LOG.groupby("user_id").cumcount() + _rng.uniform(0, 20, len(LOG)),
    hints=_rng.poisson(1.5 - LOG["correct"]),
).sample(frac=1, random_state=0)
IS_LATE = (LOG["user_id"] < 60) | (LOG.groupby("user_id")["time"].rank(pct=True) > 0.7)
EARLY, LATE = LOG[~IS_LATE], LOG[IS_LATE]


@pytest.fixture(autouse=True)
def on_the_workers(monkeypatch):
    monkeypatch.setattr(cluster_module, "FEWEST_ROWS_FOR_A_SHARD", 0)


def tracer(**parameters):
    return Tracer(SKILLS, evidence=["hints"], random_state=0, **parameters)


@pytest.fixture(scope="module")
def whole():
    return tracer().fit(EARLY)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", 2000)
    return tracer().fit(spread(EARLY))


def assert_same_mastery(lazy, table):
    found, table = (
        each.sort_values(["user_id", "skill"], ignore_index=True)
        for each in (lazy.compute(), table)
    )
    assert_frame_equal(found, table, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize("most", [5000, 10_000])
def test_two_shards_are_fitted_as_in_memory(most, whole, monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", most)
    frame = spread(EARLY)
    model = tracer().fit(frame.drop(columns="correct"), frame["correct"])
    assert not len(model._users) and model.user_ids_.equals(whole.user_ids_)
    assert_array_equal(model.predict_sequence(LATE), whole.predict_sequence(LATE))
    assert_allclose(model.predict_proba(spread(LATE)).compute(), whole.predict_proba(LATE), 1e-5)
    assert_same_mastery(model.mastery_, whole.mastery_)
    assert_frame_equal(model.recommend(70), whole.recommend(70))
    assert_frame_equal(model.trajectory(70), whole.trajectory(70))
    assert model.session(70).state() == whole.session(70).state()


def test_every_shard_counts_towards_the_items(model, whole):
    assert len(model._remote.cluster.shards) == 4
    order = whole._items.find(model._items.ids)
    counts = [each._totals[:-2, :3].reshape(-1, 6) for each in (model, whole)]
    assert_array_equal(counts[0], counts[1][order])
    ours, theirs = (log_loss(LATE["correct"], m.predict_sequence(LATE)) for m in (model, whole))
    assert ours < theirs + 0.01


def test_an_item_that_the_sample_lacks_is_learned(monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", 2000)
    homes = sharding.shard_of(pd.Index(EARLY["user_id"]), 4)
    users = EARLY["user_id"][homes == np.bincount(homes).argmin()].unique()
    hard = pd.DataFrame({"user_id": users, "item_id": 99, "correct": 0, "time": 1.6e9, "hints": 1})
    model = tracer().fit(spread(pd.concat([EARLY, hard])))
    assert model.session().predict(99) < 0.15
    later = model.without_users().fold_in(hard.assign(correct=1))
    assert later.session().predict(99) == model.session().predict(99)


def test_partitioning_changes_no_bit(model):
    other = tracer().fit(spread(EARLY.astype({"user_id": str}), 17))
    assert_allclose(other._totals[:, :3].sum(axis=0), model._totals[:, :3].sum(axis=0))
    other = tracer().fit(spread(EARLY, 17))
    assert_array_equal(other.predict_sequence(LATE), model.predict_sequence(LATE))


@pytest.mark.parametrize("fewest", [0, 2000], ids=["on workers", "on the client"])
@pytest.mark.parametrize("where", ["memory", "cluster"])
def test_later_answers_are_taken_as_in_memory(where, fewest, model, whole, monkeypatch):
    monkeypatch.setattr(cluster_module, "FEWEST_ROWS_FOR_A_SHARD", fewest)
    start = whole if where == "memory" else model
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", 400)  # so that shards are split
    late = LATE.assign(item_id=LATE["item_id"].replace(3, 103))  # a new item
    assert_allclose(
        start.predict_sequence(spread(late)).compute(), start.predict_sequence(late), 1e-5
    )
    ours, theirs = start.fold_in(spread(late)), start.fold_in(late)
    assert ours._users.ids.equals(start._users.ids)
    assert (
        len(ours._users) + ours._remote.n_users == len(ours.user_ids_) == LOG["user_id"].nunique()
    )
    pairs = LOG[["user_id"]].assign(item_id=103)
    assert_allclose(ours.predict_proba(pairs), theirs.predict_proba(pairs), 1e-5)
    with pytest.warns(UserWarning, match=f"{len(late):,} of these {len(late):,} answers repeat"):
        again = ours.fold_in(spread(late))
    assert_array_equal(again.predict_proba(pairs), ours.predict_proba(pairs))


def test_a_user_in_memory_is_newer_than_on_the_cluster(model):
    first, second = LATE[LATE["user_id"] % 2 == 0], LATE[LATE["user_id"] % 2 == 1]
    ours, theirs = model.fold_in(first).fold_in(spread(second)), model.fold_in(LATE)
    assert_allclose(ours.predict_proba(LOG), theirs.predict_proba(spread(LOG)).compute(), 1e-5)
    assert_same_mastery(ours.mastery_, theirs.mastery_.compute())


def test_rows_without_times_keep_their_order(monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", 100)
    early, late = (each.drop(columns="time") for each in (EARLY, LATE))
    model = tracer().fit(early)
    for log in late, late.assign(timestamp=LATE["time"]), late.head(3):
        lazy = model.predict_sequence(spread(log, 40))
        assert_allclose(lazy.compute(), model.predict_sequence(log), 1e-5)


def test_covariates_start_the_users_of_every_shard(monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", 2000)
    people = LOG.groupby("user_id")[["correct"]].mean().rename(columns={"correct": "grade"})
    model = tracer(covariates=people).fit(spread(EARLY))
    starts = model._fetching(EARLY["user_id"])
    grades = people["grade"][starts.user_ids_]
    assert np.corrcoef(grades, starts._starting_ratings[:, 0])[0, 1] > 0.9


@pytest.mark.parametrize("way", ["file", "pickle"])
def test_a_stored_model_says_that_it_lacks_its_users(way, model, tmp_path):
    with pytest.warns(UserWarning, match="The file lacks the 240 users"):
        model.save(tmp_path / "m")
    stored = load(tmp_path / "m") if way == "file" else pickle.loads(pickle.dumps(model))
    with pytest.warns(UnseenIdsWarning, match=LOST):
        chances = stored.predict_sequence(LATE)
    assert_array_equal(chances, model.without_users().predict_sequence(LATE))
    assert len(stored.fit(EARLY).predict_sequence(LATE)) == len(LATE)  # with no warning


def test_bad_frames_are_refused(model):
    frame = spread(EARLY)
    for table, problem in [
        (frame[frame["correct"] > 1], "no answers"),
        (frame.drop(columns="hints"), "no column 'hints'"),
        (frame.assign(correct=2), "must be 0 or 1"),
        (frame.assign(user_id=np.nan), "the id is missing"),
        (frame.assign(rater=frame["hints"]), "cannot allow for raters"),
        (frame.assign(task=frame["hints"]), "more than one task"),
    ]:
        for method in tracer().fit, model.fold_in:
            with pytest.raises(ValueError, match=problem):
                method(table)
    bad = dd.from_pandas(EARLY.assign(correct=2 * (EARLY.index == EARLY.index[-9])), 3, sort=False)
    with pytest.raises(ValueError, match=f"row {EARLY.index[-9]}"):
        model.fold_in(bad)


def test_some_users_are_deleted_from_a_copy(model):
    others = LOG[LOG["user_id"] != 70]
    fewer = model.without_users([70])
    assert 70 in model.user_ids_ and set(fewer.user_ids_) == set(model.user_ids_) - {70}
    assert_array_equal(fewer.predict_proba(others), model.predict_proba(others))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [Tracer, IRT, MultiIRT])
def test_a_shipped_copy_has_no_label_that_is_a_user_on_the_cluster(kind, tmp_path):
    log = LOG.assign(user_id="pupil" + LOG["user_id"].astype(str))
    buddies = pd.Series({f"pupil{n}": f"Pupil{n % 4}" for n in range(4, 300)}).to_frame("buddy")
    kind(covariates=buddies).fit(spread(log)).save(tmp_path / "m")
    assert b"upil" not in pickle.dumps(load(tmp_path / "m").without_users())


def test_a_small_frame_is_judged_whole(monkeypatch):
    monkeypatch.setattr(cluster_module, "FEWEST_ROWS_FOR_A_SHARD", 2000)
    day = LATE[LATE["user_id"] < 8].drop(columns="time")
    once = tracer().fit(spread(EARLY.drop(columns="time"))).fold_in(spread(day))
    with pytest.warns(UserWarning, match=f"{len(day)} of these {len(day)} answers repeat"):
        once.fold_in(spread(day))
    with pytest.warns(UserWarning, match="have seen the outcome"):
        once.predict_sequence(spread(day))


def test_a_shard_is_not_built_again_from_other_rows(client, tmp_path):
    LATE.to_parquet(today := tmp_path / "today.parquet")
    model = tracer().fit(EARLY).fold_in(dd.read_parquet(today))
    LATE.assign(correct=1).to_parquet(today)
    holder = model._remote.cluster._places()[0][0]
    os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
    with pytest.raises(ValueError, match="have changed since"):
        model.predict_proba(LOG)
    client.wait_for_workers(2)


def test_the_command_fits_parquet_on_a_cluster(cluster, tmp_path):
    spread(EARLY.rename(columns={"time": "when"})).to_parquet(tmp_path / "log")
    flags = "--model", "tracer", "--time", "when", "--scheduler", cluster.scheduler_address
    result = CliRunner().invoke(fit_command, [f"{tmp_path}/log", "-o", f"{tmp_path}/m", *flags])
    assert result.exit_code == 0 and load(tmp_path / "m").clock_


def test_a_fit_survives_a_killed_worker(client, monkeypatch):
    monkeypatch.setattr(sharding, "MOST_ANSWERS_IN_A_SHARD", 2000)
    with dask.config.set(scheduler="synchronous"):
        calm = tracer().fit(spread(EARLY))
    total, pids = Cluster.sum, client.run(os.getpid)

    def kill_and_sum(shards, parts):
        os.kill(pids.pop(shards._places()[0][0]), signal.SIGKILL)
        return total(shards, parts)

    monkeypatch.setattr(Cluster, "sum", kill_and_sum)
    troubled = tracer().fit(spread(EARLY))
    assert len(pids) == 1
    assert_array_equal(troubled.predict_sequence(LATE), calm.predict_sequence(LATE))
