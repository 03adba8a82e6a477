"""What a fit allows for holds beside raters, and on long scales."""

import numpy as np
import pandas as pd
import pytest

from bench.designs import Truth, by_year, thin
from bench.exams import covered
from fastcf import IRT, MultiIRT, OrdinalIRT, read_marks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def with_idle_raters(log):
    return log.assign(rater=np.random.default_rng(0).integers(5, size=len(log)))


def test_a_thin_log_keeps_its_spread_beside_raters_who_are_all_alike():
    truth = Truth.of(3000, 3000, 0, 0)
    truth.ability[:] *= 1.5
    assert IRT("rasch").fit(with_idle_raters(thin(truth, 5))).population_[1] == pytest.approx(
        1.5, abs=0.12
    )


def test_so_do_booklets_their_lead():
    log = by_year(Truth.of(1800, 60, 0), named=False)
    plain, rated = (IRT().fit(each).users_["ability"] for each in (log, with_idle_raters(log)))
    assert (plain - rated).abs().max() < 0.1


def test_and_a_taste_is_no_ability():
    truth = Truth.of(600, 60, 0)
    taste = truth.rng.normal(0, 2.5, (600, 1)) * np.tile([-1, 1], 30)
    right = truth.rng.logistic(size=taste.shape) < truth.ability[:, None] / 2 + taste
    log = read_marks(pd.DataFrame(1 * right), layout="wide").rename(columns={"score": "correct"})
    users = IRT().fit(with_idle_raters(log.drop(columns="max_score"))).users_
    assert users["ability"].corr(users["proportion_correct"]) > 0.98


def test_papers_that_every_rater_marks_tell_their_severities():
    """Each criterion has a large luck of its own, which all the raters see."""
    gains = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        severity, ability = rng.normal(0, 0.4, 30), rng.normal(0, 2.5, 330)
        is_marked = rng.random((330, 30)).argsort() < np.where(np.arange(330) < 30, 30, 2)[:, None]
        user, rater, item = np.nonzero(is_marked[:, :, None] * np.ones(4))
        level = ability[user] - severity[rater] + rng.normal(0, 1.6, (330, 4))[user, item]
        score = pd.Series(np.digitize(level + rng.logistic(size=len(user)), [-2.5, 0, 2.5]))
        marks = pd.DataFrame({"user_id": user, "item_id": item, "rater": rater, "score": score})
        plain = (score.groupby(user).transform("mean") - score).groupby(rater).mean()
        ours, truth = OrdinalIRT().fit(marks).raters_["severity"], pd.Series(severity)
        gains.append(ours.corr(truth) - plain.corr(truth))
    assert np.mean(gains) > -0.002


def essays(n_users, top, seed=0):
    rng = np.random.default_rng(seed)
    ability = rng.normal(size=n_users)
    level = ability[:, None] + rng.normal(0, 0.6, (n_users, 3))
    scores = pd.DataFrame((top * (0.55 + 0.15 * level)).round().clip(0, top))
    return read_marks(scores, layout="wide").assign(max_score=top), ability


@pytest.mark.parametrize(("n_users", "top"), [(12, 40), (30, 20), (1000, 40), (300, 100)])
def test_every_mark_of_a_long_scale_counts(n_users, top):
    marks = essays(n_users, top)[0]
    model = OrdinalIRT("pcm").fit(marks)
    by_total = model.users_["ability"].groupby(marks.groupby("user_id")["score"].sum())
    assert (by_total.min().to_numpy()[1:] > by_total.max().to_numpy()[:-1]).all()
    assert len(model.categories_) == 3 * (top + 1)


@pytest.mark.parametrize("kind", ["pcm", "gpcm", "graded"])
def test_its_errors_and_pass_rates_hold(kind):
    marks, ability = essays(1000, 40)
    model, totals = OrdinalIRT(kind).fit(marks), marks.groupby("user_id")["score"].sum()
    truth = (ability - ability.mean()) / ability.std() * model.population_[1]
    assert 0.92 < covered(model.users_, truth, "ability").mean() < 0.97
    assert model.classification(45)["pass_rate"][45] == pytest.approx(
        (totals >= 45).mean(), abs=0.015
    )


def test_partial_credit_has_no_two_classes():
    marks = essays(200, 4)[0]
    assert not hasattr(MultiIRT(1).fit(marks), "classes_")
