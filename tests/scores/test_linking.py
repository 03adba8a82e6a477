"""Linking, equating, and how well a cut sorts users."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binom, norm

from bench.exams import covered
from bench.programmes import DRIFTED, NEW_COHORT, sit, two_years
from fastcf import IRT, KNN, OrdinalIRT, equate, link, load, read_marks, simulate

YEARS = two_years(0, drift=0.5)
TABLE = YEARS.old_items


def fitted(years):
    pairs = zip(years[:2], years[2:], strict=True)
    return [OrdinalIRT(items["model"]).fit(marks) for marks, items in pairs]


def rescaled(table, slope, intercept):
    steps = (table.filter(like="threshold") - intercept) / slope
    return table.assign(**steps, discrimination=table["discrimination"] * slope)


@pytest.fixture(scope="module")
def models():
    return fitted(YEARS)


@pytest.mark.parametrize("method", ["stocking-lord", "haebara"])
def test_a_rescaled_table_gives_its_constants_and_equal_scores(method):
    new = rescaled(TABLE, 1.3, -0.7)
    found = link(new, TABLE, method)
    assert_allclose(found[:4], [1.3, -0.7, 0, 0], atol=1e-6)
    assert found.anchors["drift"].abs().max() < 1e-5 and not found.anchors["flag"].any()
    for scores in "true", "observed":
        table = equate(new, TABLE, scores, linking=method)
        assert_allclose(table["equated"], table.index, atol=1e-4)


@pytest.mark.parametrize("method", ["stocking-lord", "haebara"])
def test_a_drifted_anchor_is_named_and_left_out(models, method):
    found = link(*models, method)
    assert found.anchors.query("flag").index.tolist() == [DRIFTED]
    drift, error = found.anchors.loc[DRIFTED, ["drift", "drift_se"]]
    assert abs(drift - 0.5) < 2 * error < 0.15
    assert abs(found.intercept - NEW_COHORT[0]) < 2 * found.intercept_se
    assert abs(found.slope - NEW_COHORT[1]) < 2 * found.slope_se
    kept = link(*models, method, purify=False)
    assert kept.intercept < found.intercept - 0.015 and kept.anchors["flag"][DRIFTED]


def test_several_drifted_anchors_do_not_hide_each_other():
    anchors = link(*fitted(two_years(1, drift=0.5 * (np.arange(13) < 3)))).anchors
    assert anchors.query("flag").index.tolist() == [27, 28, 29]


def test_observed_scores_match_the_percentiles_of_users_who_sit_both(models):
    rng = np.random.default_rng(1)
    abilities = rng.normal(*NEW_COHORT, 10_000)
    new, old = (
        sit(items, abilities, rng).groupby("user_id")["score"].sum()
        + rng.uniform(-0.5, 0.5, 10_000)
        for items in YEARS[2:]
    )
    with pytest.warns(UserWarning, match=r"drifted are left out of the link: \[29\]"):
        table = equate(*models, "observed").loc[20:50]
    assert_allclose(
        table["equated"], old.quantile([(new < x).mean() for x in table.index]), atol=0.6
    )


@pytest.mark.filterwarnings("ignore:Anchors that have drifted")
def test_errors_match_the_scatter_between_samples():
    rng, tables = np.random.default_rng(0), {"true": [], "observed": []}
    forms = [
        items.assign(guess=0.0)[part]
        for items, part in zip(YEARS[2:], [slice(3, 20), slice(22, 40)], strict=True)
    ]
    for _ in range(60):
        pair = [OrdinalIRT("graded").fit(sit(items, rng.normal(size=600), rng)) for items in forms]
        for method, own in tables.items():
            own.append(equate(*pair, method).loc[[8, 14, 20]])
    for own in tables.values():
        by_score = pd.concat(own).groupby("score")
        assert_allclose(by_score["equated"].std(), by_score["equated_se"].mean(), rtol=0.25)


def test_anchors_that_all_move_a_little_widen_the_errors():
    steady, restless = (
        link(*fitted(two_years(2, drift=np.random.default_rng(0).normal(0, spread, 13))))
        for spread in (0, 0.25)
    )
    assert restless.intercept_se > 1.5 * steady.intercept_se


def test_shipped_models_keep_their_errors(models, tmp_path):
    models[1].without_users().save(tmp_path / "old")
    assert_allclose(link(models[0], load(tmp_path / "old"))[:4], link(*models)[:4], rtol=0.1)


def test_rasch_forms_keep_their_unit():
    log = simulate(2000, 20, 40_000, random_state=0).responses
    new, old = (IRT("rasch").fit(log[log["user_id"] % 2 == k]) for k in (0, 1))
    assert (link(new, old).slope, link(new, old).slope_se) == (1, 0)


def test_external_anchors_count_towards_neither_total():
    table = equate(YEARS.new_items.drop(DRIFTED), TABLE, items=[*range(27), *range(40, 67)])
    assert (table.index[-1], table["equated"].iloc[-1]) == (39, 39)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: link(TABLE[:10], TABLE[10:]), "no item in common"),
        (lambda: link(KNN(), TABLE), "new must be a fitted IRT"),
        (lambda: link(TABLE, TABLE, "mean"), "method must be one of"),
        (lambda: link(TABLE.assign(max_score=9), TABLE), "out of different marks"),
        (lambda: equate(TABLE, TABLE, items=["Q1"]), "on neither form"),
        (lambda: OrdinalIRT.from_parameters(TABLE).classification(-0.5), "cuts are total scores"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_one_anchor_gets_a_warning():
    with pytest.warns(UserWarning, match="under four anchors"):
        assert link(TABLE[:10], TABLE[9:]).slope == pytest.approx(1)


def test_classification_of_equal_items_is_binomial():
    bank = IRT.from_parameters(pd.DataFrame({"difficulty": np.zeros(20)}))
    abilities = norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    chance = 1 / (1 + np.exp(-abilities))
    passes = binom.sf(11, 20, chance)
    row = bank.classification(12).iloc[0]
    assert row["ability"] == pytest.approx(np.log(12 / 8), abs=1e-3)
    assert row["accuracy"] == pytest.approx(
        np.where(chance >= 0.6, passes, 1 - passes).mean(), abs=2e-3
    )
    consistency, by_chance = (np.mean(p**2 + (1 - p) ** 2) for p in (passes, passes.mean()))
    assert_allclose(
        row[["consistency", "kappa"]],
        [consistency, (consistency - by_chance) / (1 - by_chance)],
        atol=1e-3,
    )


def test_classification_foresees_a_real_exam(data_dir):
    """Two halves of equal difficulty stand for two sittings."""
    marks = read_marks(data_dir / "ecpe" / "responses.csv")
    model = OrdinalIRT("3pl").fit(marks)
    items, is_first = (
        model.items_["proportion_correct"].sort_values().index,
        np.resize([True, False, False, True], 28),
    )
    passes, foreseen = [], []
    for half in items[is_first], items[~is_first]:
        passes.append(marks[marks["item_id"].isin(half)].groupby("user_id")["score"].sum() >= 10)
        foreseen.append(model.classification(10, half).iloc[0])
        assert foreseen[-1]["pass_rate"] == pytest.approx(passes[-1].mean(), abs=0.02)
    consistency = np.mean([row["consistency"] for row in foreseen])
    assert consistency == pytest.approx((passes[0] == passes[1]).mean(), abs=0.025)


def test_tables_of_noisy_estimates_rarely_name_a_sound_anchor():
    rng, named = np.random.default_rng(0), 0
    for _ in range(30):
        noisy = TABLE[:10].copy()
        noisy[noisy.filter(like="threshold").columns] += rng.normal(0, 0.2, (10, 1))
        named += link(noisy, TABLE).anchors["flag"].any()
    assert named <= 3


@pytest.mark.filterwarnings("ignore:.*merged into bands")
@pytest.mark.parametrize("jitter", [0, 0.001], ids=["long scales", "bands"])
def test_errors_hold_on_essays(jitter):
    rng, difficulty = np.random.default_rng(0), np.linspace(0.8, -0.8, 11)

    def marks(abilities, items):
        level = abilities[:, None] - difficulty[items] + rng.normal(0, 0.8, (len(abilities), 8))
        scores = (11 + level * 20 / 6).round().clip(0, 20)
        scores *= 1 - jitter * rng.random(scores.shape)  # which leaves no even steps
        return pd.DataFrame(scores, columns=list(items))

    forms, abilities = (range(3, 11), range(8)), np.linspace(-5, 5, 41)
    new, old = (
        OrdinalIRT().fit(read_marks(marks(rng.normal(size=3000), items), layout="wide"))
        for items in forms
    )
    totals = (
        [marks(np.full(2000, x), items).sum(axis=1).mean() for x in abilities] for items in forms
    )
    table = equate(new, old).loc[20:145]
    truth = pd.Series(np.interp(table.index, *totals), table.index)
    assert (table["equated"] - truth).abs().max() < 3
    # The model's own misfit at the ends is within a band's error, but not a long scale's.
    assert covered(table if jitter else table.loc[55:125], truth, "equated").mean() > 0.9


def test_a_choice_of_questions_is_noticed():
    model = OrdinalIRT().fit(YEARS.old[(YEARS.old["user_id"] + YEARS.old["item_id"]) % 6 > 0])
    for call in lambda: model.classification(30), lambda: equate(model, TABLE):
        with pytest.warns(UserWarning, match="answered only 33.3"):
            call()
