"""Anchors, flags, information, and the ways in which IRT software is known to go wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from fastcf import IRT, simulate
from fastcf.irt.inference import items as diagnostics

pytestmark = pytest.mark.filterwarnings("error")

LOG, USERS, ITEMS, _ = simulate(800, 30, 24_000, random_state=0)


def with_answers(item, correct, log=LOG):
    return log.assign(correct=np.where(log["item_id"] == item, correct, log["correct"]))


@pytest.mark.parametrize("kind", ["rasch", "2pl", "3pl"])
def test_items_with_one_outcome_are_the_extremes_and_say_so(kind):
    items = IRT(kind).fit(with_answers(3, 1, with_answers(4, 0))).items_
    chance = expit(-items.discrimination * items.difficulty)
    assert (chance.idxmax(), chance.idxmin()) == (3, 4)
    assert (items.difficulty.idxmin(), items.difficulty.idxmax()) == (3, 4)
    assert items["flag"][[3, 4]].tolist() == [diagnostics.ALL_RIGHT, diagnostics.ALL_WRONG]


def test_without_priors_an_item_with_one_outcome_has_no_finite_estimate():
    with pytest.warns(ConvergenceWarning, match="no finite estimate, such as 3"):
        items = IRT(priors=False).fit(with_answers(3, 1)).items_
    assert items.difficulty.idxmin() == 3 and items.difficulty_se[3] == np.inf
    without = IRT(priors=False).fit(LOG[LOG["item_id"] != 3]).items_
    assert_allclose(items.difficulty.drop(3), without.difficulty, atol=0.002)


@pytest.mark.parametrize("priors", [True, False])
def test_the_scale_does_not_flip_when_a_third_of_the_key_is_wrong(priors):
    model = IRT(priors=priors).fit(LOG.assign(correct=LOG["correct"] ^ (LOG["item_id"] < 10)))
    assert model.users_["ability"].corr(USERS["ability"]) > 0.85
    assert (model.items_.discrimination < 0).tolist() == [True] * 10 + [False] * 20


def test_very_long_perfect_records_keep_finite_abilities():
    answers = pd.DataFrame({"item_id": np.arange(30_000) % 30})
    perfect = [answers.assign(user_id=-1 - correct, correct=correct) for correct in (0, 1)]
    users = IRT().fit(LOG).fold_in(pd.concat(perfect)).users_
    assert np.isfinite(users).all(axis=None)
    assert (users.ability.idxmin(), users.ability.idxmax()) == (-1, -2)
    assert (users.ability_se[[-1, -2]] > 5).all()  # they are at the grid's edge


def test_the_order_of_ids_does_not_change_the_items():
    mirrored = LOG.assign(item_id=29 - LOG["item_id"], user_id=-LOG["user_id"])
    first, second = (IRT("3pl", tol=1e-7).fit(log).items_ for log in (LOG, mirrored))
    assert_allclose(first.difficulty, second.difficulty[::-1], atol=1e-4)


def test_a_fit_that_does_not_converge_warns_its_caller():
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        model = IRT(max_iter=2).fit(LOG)
    assert (model.converged_, model.n_iter_, caught[0].filename) == (False, 2, __file__)


def test_guesses_are_held_and_matched_by_id():
    guess = pd.Series(np.linspace(0.3, 0, 30), [str(item) for item in range(29, -1, -1)])
    items = IRT("3pl", guess=guess).fit(LOG).items_
    assert items["guess"].tolist() == guess.tolist()[::-1]
    assert not items["guess_se"].any()


def test_a_known_bank_scores_each_user_alone_as_its_model_does():
    model = IRT("3pl").fit(LOG)
    bank = model.items_.rename(index=str).sample(frac=1, random_state=0)
    alone = IRT("3pl", fixed_items=bank).fit(LOG[LOG["user_id"] == 5])
    assert_frame_equal(alone.users_, model.users_.loc[[5]])
    assert_frame_equal(alone.items_[ITEMS.columns], model.items_[ITEMS.columns])


@pytest.mark.parametrize("priors", [True, False])
@pytest.mark.parametrize("population", [None, (2, 1.5)])
def test_anchors_put_a_new_form_on_their_scale(population, priors):
    bank = ITEMS.assign(
        difficulty=2 + 1.5 * ITEMS.difficulty, discrimination=ITEMS.discrimination / 1.5
    )
    model = IRT(fixed_items=bank[:10], population=population, priors=priors).fit(LOG)
    assert_frame_equal(model.items_[bank.columns][:10], bank[:10], check_exact=True)
    assert not model.items_.filter(like="_se")[:10].any(axis=None)
    assert model.population_ == pytest.approx((2, 1.5), abs=0 if population else 0.15)
    assert abs((model.items_.difficulty - bank.difficulty)[10:].median()) < 0.15


@pytest.mark.parametrize(
    ("bank", "message"),
    [
        (ITEMS.drop(columns="discrimination"), "needs a 'discrimination' column"),
        (ITEMS.assign(guess=1), "guess of item 0"),
        (ITEMS.assign(difficulty=np.nan), "difficulty of item 0"),
        (ITEMS.rename(index={1: "0"}), "'0' twice"),
        (ITEMS.rename(index="Q{}".format), "Do their ids match"),
    ],
)
def test_bad_banks(bank, message):
    with pytest.raises(ValueError, match=message):
        IRT(fixed_items=bank).fit(LOG)


@pytest.mark.parametrize("kind", ["rasch", "2pl", "3pl"])
def test_flags_find_the_planted_faults_and_nothing_else(kind):
    coin = np.random.default_rng(0).integers(2, size=len(LOG))
    log = with_answers(1, 1 - LOG["correct"], with_answers(2, coin))
    log = log[(log["item_id"] != 3) | (log["user_id"] < 4)]
    flags = IRT(kind).fit(log).items_["flag"]
    planted = {1: diagnostics.MISKEYED, 2: diagnostics.FLAT, 3: diagnostics.TOO_FEW}
    assert flags[flags != ""].to_dict() == planted


def test_false_alarms_are_rare_on_a_sparse_log():
    flags = IRT().fit(simulate(600, 1000, 50_000, random_state=0).responses).items_["flag"]
    assert (flags == diagnostics.MISKEYED).mean() < 0.003
    assert (flags == diagnostics.FLAT).mean() < 0.03


def test_counts_and_item_rest_correlations():
    model = IRT().fit(LOG)
    matrix = LOG.pivot(index="user_id", columns="item_id", values="correct").astype(int)
    rest = matrix.rsub(matrix.sum(axis=1), axis=0)
    assert_allclose(model.items_["item_rest_correlation"], matrix.corrwith(rest))
    for axis, table in enumerate([model.items_, model.users_]):
        assert_allclose(table["proportion_correct"], matrix.mean(axis=axis))
        assert_allclose(table["n_answers"], matrix.count(axis=axis))


def test_information_is_the_squared_slope_over_the_variance():
    model, abilities = IRT("3pl").fit(LOG), np.array([-2, 0, 1.5])
    a, b, guess = model.items_[ITEMS.columns].to_numpy().T
    below, chance, above = (
        guess + (1 - guess) * expit(a * (abilities[:, None] + step - b))
        for step in (-1e-5, 0, 1e-5)
    )
    expected = ((above - below) / 2e-5) ** 2 / (chance * (1 - chance))
    assert_allclose(model.item_information(abilities), expected, rtol=1e-6)
    assert_allclose(model.test_information(abilities), expected.sum(axis=1), rtol=1e-6)
    with pytest.raises(ValueError, match="abilities"):
        model.item_information([np.nan])


def test_recommending_by_information_follows_the_users_ability():
    answers = pd.DataFrame({"user_id": -1, "item_id": [0, 1] * 1000, "correct": [1, 1, 1, 0] * 500})
    model = IRT().fit(LOG).fold_in(answers)
    at_ability = model.item_information(model.users_.ability[-1]).iloc[0].drop([0, 1]).nlargest(3)
    chosen = model.recommend(-1, 3, by="information")
    assert chosen["item_id"].tolist() == at_ability.index.tolist()
    assert_allclose(chosen["information"], at_ability, rtol=0.02)


def test_fold_in_scores_a_user_as_the_fit_does_and_leaves_the_items():
    model = IRT().fit(LOG)
    newer = model.fold_in(LOG[LOG["user_id"] == 5].assign(user_id="twin"))
    assert_allclose(newer.users_.loc["twin"], model.users_.loc[5])
    assert_frame_equal(newer.items_, model.items_)
    assert newer.reliability_ == model.reliability_
