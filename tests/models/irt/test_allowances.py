"""What a fit allows for holds beside raters."""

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


def close_raters(seed, n_essays=3):
    """Marks out of 10 by two of eight raters, who all but agree apart from their severities."""
    rng = np.random.default_rng(seed)
    ability, severity = rng.normal(size=400), rng.normal(0, 0.4, 8)
    user, item, turn = np.indices((400, n_essays, 2)).reshape(3, -1)
    rater = rng.random((400, 8)).argsort()[user, turn]
    level = ability[user] - severity[rater] + rng.normal(0, 0.5, (400, n_essays))[user, item]
    score = (5.5 + 1.6 * (level + rng.normal(0, 0.1, len(user)))).round().clip(0, 10)
    marks = pd.DataFrame({"user_id": user, "item_id": item, "rater": rater, "score": score})
    return marks.assign(max_score=10), severity - severity.mean()


def test_sharp_severities_still_allow_for_doubt_about_the_unit():
    hits = [
        covered(OrdinalIRT().fit(marks).raters_, severity, "severity")
        for marks, severity in map(close_raters, range(12))
    ]
    assert np.mean(hits) > 0.9


def test_one_essay_with_two_raters_is_no_weak_design(recwarn):
    OrdinalIRT().fit(close_raters(0, n_essays=1)[0])
    assert not any("needs at least" in str(each.message) for each in recwarn)


def test_partial_credit_has_no_two_classes():
    assert not hasattr(MultiIRT(1).fit(close_raters(0)[0].drop(columns="rater")), "classes_")
