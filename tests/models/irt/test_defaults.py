"""Logs that mislead a plain fit, and the right result for each under default settings."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from bench.designs import Truth, by_year, thin
from bench.exams import covered
from fastcf import IRT, OrdinalIRT, dif, load, read_responses, simulate
from fastcf.data.grouping import group_sorted
from fastcf.irt.fit.repeats import one_for_each_pair
from fastcf.plots.observed import observed_proportions

LOG = simulate(400, 12, 4800, random_state=0).responses

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def draw(chances, rng):
    users, items = np.indices(chances.shape).reshape(2, -1)
    correct = 1 * (rng.random(chances.shape) < chances).ravel()
    return pd.DataFrame({"user_id": users, "item_id": items, "correct": correct})


def coverage(table, truth, column):
    return covered(table, pd.Series(truth), column).mean()


@pytest.mark.parametrize(
    "use",
    [
        lambda log, sex: IRT(groups=sex).fit(log),
        lambda log, sex: IRT(groups=sex).fit(log.query("user_id < 400")),
        lambda log, sex: IRT(groups=sex[5:]).fit(log.assign(user_id=log["user_id"] + 100)),
        lambda log, sex: IRT(groups=log["user_id"] % 2).fit(log.eval("user_id = user_id - 1")),
        lambda log, sex: OrdinalIRT(covariates=sex.to_frame()).fit(log),
        lambda log, sex: dif(log, sex),
        lambda log, sex: (
            IRT(groups=sex.to_dict()).fit(log).without_users().fold_in(log, groups=sex)
        ),
        lambda log, _: IRT("rasch", fixed_items=pd.DataFrame({"difficulty": [0, 1]})).fit(log),
        lambda log, _: IRT(guess=pd.Series(np.linspace(0, 0.2, 13))).fit(log),
    ],
)
@pytest.mark.filterwarnings("ignore:.*groups have under")
def test_row_numbers_are_not_taken_for_ids(use):
    log = LOG.assign(user_id=LOG["user_id"] + 1, item_id=LOG["item_id"] + 1)
    with pytest.raises(ValueError, match="may be row numbers"):
        use(log, pd.Series(["f", "m"] * 200))


@pytest.mark.parametrize("use", [IRT().fit, read_responses])
def test_ids_that_single_precision_has_merged_are_refused(use):
    use(LOG.astype({"user_id": np.float32}))
    with pytest.raises(ValueError, match="float32"):
        use(LOG.assign(user_id=(LOG["user_id"] + 10**8).astype(np.float32)))


@pytest.mark.parametrize("n_partitions", [3, 2])
def test_a_dask_y_goes_by_position(n_partitions):
    y = dd.from_pandas(LOG["correct"].set_axis(LOG.index[::-1]), n_partitions, sort=False)
    model = IRT().fit(dd.from_pandas(LOG[["user_id", "item_id"]], 3), y)
    assert_allclose(model.parameters_, IRT().fit(LOG).parameters_, atol=1e-6)


@pytest.mark.parametrize("kind", [IRT, OrdinalIRT])
@pytest.mark.parametrize("place", [lambda log: log, lambda log: dd.from_pandas(log, 3)])
def test_a_file_appended_twice_counts_once(kind, place):
    warnings.filterwarnings("ignore", "Some answers seem")
    once, twice = kind().fit(LOG), kind().fit(place(pd.concat([LOG, LOG])))
    assert_allclose(twice.items_.iloc[:, :4], once.items_.iloc[:, :4], atol=2e-3)
    assert (twice.alpha_, twice.reliability_) == pytest.approx(
        (once.alpha_, once.reliability_), 1e-3
    )
    for method in "eap", "wle":
        found = twice.abilities(method)
        found = found.compute().sort_index() if isinstance(found, dd.DataFrame) else found
        assert_allclose(found, once.abilities(method), atol=2e-3)


def test_repeats_count_for_what_they_add():
    rng = np.random.default_rng(0)
    ability = rng.normal(size=600)
    chances = expit(ability[:, None] - rng.normal(size=40) + rng.normal(0, 2, (600, 40)))
    model = IRT().fit(pd.concat([draw(chances, rng) for _ in range(6)]))
    assert (
        0.92 < coverage(model.users_, (ability - ability.mean()) / ability.std(), "ability") < 0.97
    )
    assert model.session(7).ability_se == pytest.approx(model.users_["ability_se"][7], rel=1e-3)


def test_ability_follows_right_answers_and_not_a_taste_for_one_option(tmp_path):
    rng = np.random.default_rng(0)
    ability, taste = rng.normal(0, [[0.5], [2.5]], (2, 800))
    log = draw(expit(ability[:, None] + taste[:, None] * np.tile([-1, 1], 50)), rng)
    log["correct"] ^= log["item_id"] < 3
    with pytest.warns(UserWarning, match="not ability"):
        IRT().fit(log).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.users_["ability"].corr(log.groupby("user_id")["correct"].mean()) > 0.99
    assert model.items_.query("flag == 'probably mis-keyed'").index.tolist() == [0, 1, 2]
    assert abs(np.sign(model.items_["second_trait"][3:]) @ np.tile([-1, 1], 50)[3:]) == 97


def test_musr_ranks_models_by_their_accuracy(data_dir):
    log = read_responses(data_dir / "benchmarks" / "musr.csv.gz")
    with pytest.warns(UserWarning, match="not ability"):
        users = IRT().fit(log).users_
    assert users["ability"].corr(users["proportion_correct"], "spearman") > 0.99


def test_guessing_is_neither_bias_nor_an_unusual_pattern():
    rng, group = np.random.default_rng(0), np.arange(4000) % 2
    logits = rng.lognormal(0.3, 0.25, 25) * (
        (rng.normal(size=4000) - 1.5 * group)[:, None] - rng.normal(size=25)
    )
    log = draw(0.25 + 0.75 * expit(logits), rng)
    assert dif(log, pd.Series(group), IRT(priors=False))["flag"].any()
    assert not dif(log, pd.Series(group))["flag"].any()
    assert not IRT().fit(log).person_fit()["flag"].any()
    logits[:, np.abs(logits.mean(axis=0)).argmin()] -= 1.2 * group
    assert dif(draw(0.25 + 0.75 * expit(logits), rng), pd.Series(group))["flag"].sum() == 1


@pytest.mark.parametrize("method", ["lr", "mh"])
def test_much_harder_needs_more_than_a_large_estimate(method):
    def verdict(n_users, seed):
        rng, group = np.random.default_rng(seed), np.arange(n_users) % 2
        logits = rng.normal(size=(n_users, 1)) - 0.7 * np.outer(group, np.arange(10) == 0)
        return dif(draw(expit(logits), rng), pd.Series(group), method=method).iloc[0]

    small = pd.DataFrame([verdict(600, seed) for seed in range(12)])
    assert (small.query("effect > 0.64")["verdict"] == "harder for 1").any()
    assert verdict(20_000, 1)["verdict"] == "much harder for 1"


@pytest.mark.parametrize(("n_answers", "within"), [(7, 0.05), (3, 0.15)])
def test_a_thin_log_keeps_its_spread_and_its_gaps(n_answers, within):
    truth, group = Truth.of(5000, 5000, 0, slope_sd=0), np.arange(5000) % 2
    truth.ability[:] += group
    groups = IRT("rasch", groups=pd.Series(group)).fit(thin(truth, n_answers)).groups_
    assert groups["sd"].mean() == pytest.approx(1, abs=within)
    assert (np.abs(groups["sd"] - 1) < 2 * groups["sd_se"]).all()
    assert abs(groups["mean"].iloc[1] - 1) < 2 * groups["mean_se"].iloc[1]


@pytest.mark.parametrize("place", [lambda log: log, lambda log: dd.from_pandas(log, 3)])
def test_booklets_by_year_are_found(place):
    truth = Truth.of(1800, 60, seed=0)
    model = IRT().fit(place(by_year(truth, named=False).sample(frac=0.9, random_state=0)))
    assert not hasattr(model, "groups_") and model.population_ == pytest.approx((0, 1), abs=1e-9)
    assert coverage(model.items_, truth.difficulty, "difficulty") >= 0.85
    estimate, error, weight = model.allowances_.loc["exposure"]
    assert abs(estimate - 3**-0.5) < 2.5 * error < 0.1 and weight == 1


def test_a_bank_on_another_scale_is_refused_or_followed():
    truth = Truth.of(500, 30, seed=0, slope_sd=0)
    log, bank = truth.where(True), pd.DataFrame({"difficulty": truth.difficulty + 10})
    for use in IRT.from_parameters, lambda bank: IRT("rasch", fixed_items=bank).fit(log):
        with pytest.raises(ValueError, match="population="):
            use(bank)
    assert IRT("rasch", fixed_items=bank[:10]).fit(log).population_[0] == pytest.approx(10, abs=0.2)
    narrow = IRT.from_parameters(pd.concat([bank] * 4, ignore_index=True), population=(0, 1))
    session = narrow.session()
    while not session.done:
        session.update(item := session.next_item(), int(bank["difficulty"][item % 30] < 10))
    assert session.ability + 2 * session.ability_se > 10


def test_a_percentile_is_among_the_cohort():
    truth = Truth.of(3000, 20, seed=0, slope_sd=0)
    truth.ability[:] += 0.8
    log = truth.where(True)
    model = IRT("rasch", fixed_items=pd.DataFrame({"difficulty": truth.difficulty})).fit(log)
    totals = log.groupby("user_id")["correct"].sum()
    own = 100 * totals.rank(pct=True).groupby(totals).mean()
    for version in model, model.without_users():
        assert_allclose(version.score_table()["percentile"][own.index], own, atol=2)


def test_dots_lie_on_the_curve_of_an_item_that_fits():
    model = IRT().fit(Truth.of(20_000, 8, seed=0).where(True))
    seen = observed_proportions(model)
    slope, difficulty = model.parameters_.to_numpy().T[:2, :, None]
    assert np.nanmax(np.abs(expit(slope * (seen.ability - difficulty)) - seen.proportion)) < 0.04


def test_passages_are_named_and_do_not_inflate_the_reliability():
    rng = np.random.default_rng(0)
    ability, passage = rng.normal(size=2000), rng.normal(0, 0.9, (2000, 4)).repeat(6, axis=1)
    model = IRT().fit(draw(expit(1.2 * (ability[:, None] + passage) - rng.normal(size=24)), rng))
    pairs = model.local_dependence(100).query("flag")
    assert len(pairs) > 40 and (pairs["item_1"] // 6 == pairs["item_2"] // 6).all()
    truth = np.corrcoef(ability, model.users_["ability"])[0, 1] ** 2
    assert model.reliability_ == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize("shape", [(12, 10), (25, 40), (30, 100)])
def test_an_ordinary_class_gets_no_warning(shape):
    assert len(IRT().fit(Truth.of(*shape, seed=0).where(True)).users_) == shape[0]


def test_a_session_can_be_pickled():
    session = IRT().fit(LOG).session(max_items=5)
    session.update(session.next_item(), 1)
    twin = pickle.loads(pickle.dumps(session))
    assert (twin.next_item(), twin.ability) == (session.next_item(), session.ability)


def test_the_repeat_that_stands_for_a_pair_is_a_random_one():
    rng = np.random.default_rng(0)
    users, items, _ = np.indices((20_000, 3, 2)).reshape(3, -1).astype(np.uint32)
    answers = group_sorted(users, items, rng.integers(2, size=120_000, dtype=np.uint8), 20_000, 3)
    assert_allclose(one_for_each_pair(answers).value.reshape(-1, 3).mean(axis=0), 0.5, atol=0.012)
    together, alone = (
        one_for_each_pair(rows, for_sums=False).value
        for rows in (answers, answers.select(np.arange(100, 200)))
    )
    assert (alone == together[300:600]).all()
