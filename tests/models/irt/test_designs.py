"""Designs on which IRT can go wrong without a sign."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bench.designs import Truth, adaptive, booklets, by_year
from bench.exams import covered
from fastcf import IRT, evaluate, simulate
from fastcf.irt.fit.acceleration import Accelerator
from fastcf.irt.inference import items as diagnostics

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("length", [12, 25])
@pytest.mark.parametrize("kind", ["rasch", "2pl"])
def test_adaptive_logs_keep_their_scale_and_say_how(kind, length):
    truth = Truth.of(3000, 300, seed=0)
    with pytest.warns(UserWarning, match="adaptive test.*held at the usual size"):
        model = IRT(kind).fit(adaptive(truth, length))
    assert model.converged_
    assert model.parameters_["difficulty"].corr(pd.Series(truth.difficulty)) > 0.98
    assert 0.92 < covered(model.users_, pd.Series(truth.ability), "ability").mean() < 0.975


def test_without_priors_an_adaptive_log_gets_a_warning():
    with pytest.warns(UserWarning, match="shrinks towards nothing"):
        IRT("rasch", priors=False).fit(adaptive(Truth.of(3000, 100, seed=0), 12))


def test_weak_items_in_booklets_are_not_taken_for_an_adaptive_test():
    truth = Truth.of(3000, 60, seed=0)
    truth.slope[:] *= 0.5
    assert IRT().fit(booklets(truth)).parameters_["discrimination"].median() == pytest.approx(
        0.5, abs=0.06
    )


def test_items_by_year_are_right_with_the_year():
    truth = Truth.of(2500, 60, seed=0)
    log = by_year(truth, named=True)
    model = IRT(groups=log.groupby("user_id")["year"].first()).fit(log)
    assert_allclose(model.groups_["mean"], np.arange(5) / 2, atol=0.3)
    assert covered(model.users_, pd.Series(truth.ability), "ability").mean() > 0.92


def test_forms_with_no_link_are_named_unless_each_is_anchored():
    truth = Truth.of(200, 20, seed=0)
    log, bank = booklets(truth, 2, 1), pd.DataFrame({"difficulty": truth.difficulty})
    for anchors in None, bank[:1]:
        with pytest.warns(UserWarning, match="2 parts that share no user"):
            IRT("rasch", fixed_items=anchors).fit(log)
    IRT("rasch", fixed_items=bank[:2]).fit(log)


def test_too_few_items_are_named():
    with pytest.warns(UserWarning, match="at least 3 items"):
        IRT().fit(Truth.of(200, 2, seed=0).where(True))


@pytest.mark.parametrize("seed", range(4))
def test_few_users_are_predicted_as_well_as_by_rasch(seed):
    log = Truth.of(5, 3000, seed).where(True).sample(frac=1, random_state=0)
    rasch, model = (IRT(kind).fit(log[1000:]) for kind in ("rasch", "2pl"))
    assert evaluate(model, log[:1000])["log_loss"] < evaluate(rasch, log[:1000])["log_loss"] + 0.01
    with pytest.warns(UserWarning, match="rest on only 5 users"):
        assert len(model.users_) == 5


@pytest.mark.parametrize("seed", range(12))
def test_acceleration_converges_and_does_not_lose_to_plain_em(seed, monkeypatch):
    truth = Truth.of(40, 30, seed)
    truth.difficulty[:] += seed % 3 * 1.5
    log, kind = truth.where(truth.rng.random((40, 30)) < 0.25), ["rasch", "2pl"][seed % 2]
    fast = IRT(kind).fit(log)
    monkeypatch.setattr(Accelerator, "next", lambda self, point, update, *_: update)
    plain = IRT(kind).fit(log)
    assert fast.converged_ and fast.n_iter_ <= plain.n_iter_
    assert_allclose(fast.predict_proba(log), plain.predict_proba(log), atol=0.003)


def test_on_a_very_thin_log_items_do_not_absorb_their_takers_abilities():
    log = simulate(3000, 3000, 20_000, random_state=0).responses
    # It is 0.607 with a prior that ignores the takers, and 0.613 with one that leans against them.
    assert evaluate(IRT("rasch").fit(log[2000:]), log[:2000])["log_loss"] < 0.608


def test_a_class_gets_no_figure_that_it_cannot_support():
    accused = []
    for seed in range(60):
        truth = Truth.of(25, 20, seed)
        truth.slope[0] *= -(seed % 2) or 1  # a wrong key gives a slope near zero
        items = IRT().fit(truth.where(True)).items_
        assert items["difficulty"].abs().max() < 6.31
        assert (items["flag"][items["difficulty"].abs() > 6.29] != "").all()
        accused += [items["flag"].isin([diagnostics.MISKEYED, diagnostics.FLAT]).any()] * (
            seed % 2 == 0
        )
    assert np.mean(accused) <= 0.07


def test_random_answers_are_not_reliable():
    excess, n_warned = [], 0
    for seed in range(20):
        truth = Truth.of(25, 20, seed)
        truth.slope[:] = 0
        model = IRT().fit(truth.where(True))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            excess.append(model.reliability_ - max(model.alpha_, 0))
        n_warned += any("no more than random" in str(each.message) for each in caught)
    assert max(excess) < 0.02 and n_warned >= 17


def test_predicting_in_sequence_agrees_with_folding_in():
    log = simulate(100, 30, 1500, random_state=0).responses
    model = IRT("3pl").fit(log[log["user_id"] > 1])
    rows = pd.DataFrame(
        {
            "user_id": [0, 5, 0, 5, 0, 0],
            "item_id": [3, 3, 4, 9, "new", 3],
            "correct": [1, 0, 0, 1, 1, 1],
        }
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        known = [model, *(model.fold_in(rows[:n]) for n in range(1, len(rows)))]
        expected = [each.predict_proba(rows[n : n + 1])[0, 1] for n, each in enumerate(known)]
    assert_allclose(model.predict_sequence(rows), expected)
    assert_allclose(model.predict_sequence(rows.assign(time=range(6))[::-1])[::-1], expected)
