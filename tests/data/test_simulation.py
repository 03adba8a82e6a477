import numpy as np
import pytest
from scipy.special import expit

from fastcf import simulate
from fastcf.data.simulation import learned


def joined(**settings):
    log, users, items, _ = simulate(400, 300, 20_000, random_state=0, **settings)
    return log.join(users, on="user_id").join(items, on="item_id")


@pytest.mark.parametrize("size", [(1, 1, 1), (9, 7, 63), (50, 400, 20), (50, 400, 3000)])
@pytest.mark.parametrize("settings", [{}, {"unevenness": 9, "targeting": 0.99, "n_skills": 3}])
def test_a_seed_gives_one_log_of_distinct_pairs(size, settings):
    log, users, items, skills = simulate(*size, random_state=1, **settings)
    assert (len(users), len(items), len(log)) == size
    assert skills["skill"].nunique() <= settings.get("n_skills", 1)
    assert not log.duplicated(["user_id", "item_id"]).any()
    assert log["user_id"].nunique() == len(users) or len(log) < len(users)
    assert log.equals(simulate(*size, random_state=1, **settings).responses)


def test_answers_follow_the_stated_formula():
    log = joined(guess=0.2)
    chance = 0.2 + 0.8 * expit(log.discrimination * (log.ability - log.difficulty))
    assert (log.correct - chance).groupby(chance.rank() // 4001).mean().abs().max() < 0.025


@pytest.mark.parametrize("key", ["user_id", "item_id"])
def test_unevenness_spreads_the_counts(key):
    assert joined()[key].value_counts().std() > 4 * joined(unevenness=0)[key].value_counts().std()


def test_targeting_matches_items_to_users():
    plain, targeted = (joined(targeting=value) for value in (0, 0.7))
    assert abs(plain.ability.corr(plain.difficulty)) < 0.05
    assert targeted.ability.corr(targeted.difficulty) > 0.5


@pytest.mark.parametrize(
    ("name", "value"), [("n_users", 0), ("n_answers", 10**6), ("guess", 1), ("skill_sd", np.nan)]
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        simulate(**{name: value})


def test_practice_helps_and_fades():
    def gains(**settings):
        log = joined(unevenness=0, **settings)
        assert log["time"].is_monotonic_increasing
        gain = log.correct - expit(log.discrimination * (log.ability - log.difficulty))
        step = log.groupby("user_id").cumcount()
        return gain[step == 0].mean(), gain[step > 30].mean()

    (first, kept), (_, faded) = gains(learning=0.1), gains(learning=0.1, forgetting=0.5)
    assert abs(first) < 0.06 and 0.1 < faded < kept - 0.05
    assert "time" not in joined()


def test_learning_follows_its_formula():
    users, skills, days = np.array([[0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 1, 1, 3]])
    practice = np.array([0, 0, 0, 1 / 2, 3 / 8])
    found = learned(users, skills, 86_400 * days, 0.3, np.log(2))
    assert found == pytest.approx(3 * (1 - np.exp(-0.1 * practice)))
