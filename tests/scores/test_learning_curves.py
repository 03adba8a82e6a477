import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fastcf import learning_curves

SKILLS = pd.DataFrame({"item_id": range(10), "skill": "s"})


def practice(seed, first, gain, n_users=1500):
    """Users leave after three right in a row. Also everyone's true error rate, had none left."""
    rng = np.random.default_rng(seed)
    curve = first + gain * np.log(np.arange(1, 11))
    right = rng.random((n_users, 10)) < expit(curve + rng.normal(0, 1.2, (n_users, 1)))
    runs = np.pad(right[:, :-2] & right[:, 1:-1] & right[:, 2:], ((0, 0), (3, 0)))[:, :10]
    users, items = np.nonzero(runs.cumsum(axis=1) == 0)
    log = pd.DataFrame({"user_id": users, "item_id": items, "correct": right[users, items]})
    return log, 1 - expit(curve + rng.normal(0, 1.2, (100_000, 1))).mean(axis=0)


def test_intervals_hold_though_strong_students_leave():
    hits = []
    for seed in range(30):
        log, truth = practice(seed, -0.5, 0.6, 400)
        curve = learning_curves(log, SKILLS).loc["s"]
        hits += [*((curve["low"] < truth) & (truth < curve["high"]))]
    assert 0.91 < np.mean(hits) < 0.985
    assert curve["observed"][10] > truth[-1] + 0.1 and set(curve["flag"]) == {""}


@pytest.mark.parametrize(
    ("first", "gain", "n_users", "flag"),
    [
        (0, 0, 3000, "no learning"),
        (2.5, 0.2, 500, "already known"),
        (0, 0.3, 30, ""),
        (0, 0, 5, "too few answers"),
    ],
)
def test_flags_need_evidence(first, gain, n_users, flag):
    assert set(learning_curves(practice(0, first, gain, n_users)[0], SKILLS)["flag"]) == {flag}


def test_retries_do_not_count_and_times_set_the_order():
    log = practice(0, 0, 0.5, 200)[0]
    retried = pd.concat([log, log.query("correct == 0").assign(correct=True)]).sort_index(
        kind="stable"
    )
    retried = retried.assign(time=range(len(retried)))[::-1]
    pd.testing.assert_frame_equal(learning_curves(retried, SKILLS), learning_curves(log, SKILLS))
    with pytest.raises(ValueError, match="Do their ids match"):
        learning_curves(log, SKILLS.assign(item_id=range(50, 60)))
