"""Essays out of 20 or 100, on which every mark counts."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from bench.exams import covered
from fastcf import OrdinalIRT, load, plots, read_marks
from fastcf.irt.model.families import GRADED, PARTIAL_CREDIT, Membership, family_of
from fastcf.kernels.irt.quadrature import NODES

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MODELS = "gpcm", "pcm", "graded"


def essays(n_users=600, n_essays=4, top=40, n_short=0):
    rng = np.random.default_rng(0)
    ability = rng.normal(size=(n_users, 1))
    long = top * (0.6 + 0.14 * rng.normal(ability, 0.6, (n_users, n_essays)))
    short = rng.random((n_users, n_short)) < expit(ability - rng.normal(size=n_short))
    scores = np.hstack([long.round().clip(0, top), short])
    user, item = np.indices(scores.shape).reshape(2, -1)
    marks = pd.DataFrame({"user_id": user, "item_id": item, "score": scores.ravel()})
    ability = pd.Series((ability[:, 0] - ability.mean()) / ability.std())
    return marks.assign(max_score=np.where(item < n_essays, top, 1)), ability


def assert_rises_with_the_total(marks):
    users = OrdinalIRT("pcm").fit(marks).users_["ability"]
    by_user = marks.groupby("user_id").agg(total=("score", "sum"), form=("item_id", frozenset))
    for _, own in by_user.groupby("form", sort=False):
        ends = users[own.index].groupby(own["total"]).agg(["min", "max"]).to_numpy()
        assert np.ptp(ends, axis=1).max() < 1e-9 and (np.diff(ends[:, 0]) > 0).all()


@pytest.mark.parametrize("code", [PARTIAL_CREDIT, GRADED])
def test_derivatives_are_those_of_the_log_table(code):
    rng, sizes = np.random.default_rng(0), np.array([13, 3, 41, 101])
    family = family_of(
        Membership(np.full(4, code), sizes, np.array([1, 0, 0.3, 0.12]), np.zeros(4))
    )
    items = family.start(rng.integers(5, 20, family.n_outcomes))
    chances = np.exp(family.log_table(items, NODES))
    assert_allclose(family.by_item(chances), 1)
    nudges = 1e-6 * np.eye(len(items))[:, :, None] * family.used
    scores = (
        np.array(
            [
                family.log_table(items + each, NODES) - family.log_table(items - each, NODES)
                for each in nudges
            ]
        )
        / 2e-6
    )
    assert_allclose(family.scores(items, NODES), scores, atol=1e-5, rtol=1e-5)
    counts = rng.random(chances.shape)
    found = family.derivatives(items, NODES, counts, 1)
    assert_allclose(
        found.gradient.T,
        family.by_item(np.einsum("poq,oq->op", scores, counts)),
        atol=1e-3,
        rtol=1e-5,
    )
    fisher = family.by_item(np.einsum("ioq,joq,oq->oij", scores, scores, chances))
    assert_allclose(
        family.derivatives(items, NODES, chances, 1).fisher.T, fisher, atol=1e-4, rtol=1e-5
    )


@pytest.mark.parametrize(
    "design", [{}, {"n_users": 20, "top": 100}, {"n_essays": 1, "n_short": 10}]
)
def test_partial_credit_rises_strictly_with_the_total(design):
    assert_rises_with_the_total(essays(**design)[0])


def test_so_it_does_on_real_cloze_tests(data_dir):
    sheet = pd.read_csv(data_dir / "exams" / "cloze.csv").drop(columns="female")
    assert_rises_with_the_total(read_marks(sheet, layout="wide"))


@pytest.mark.parametrize("priors", [True, False])
@pytest.mark.parametrize("kind", MODELS)
def test_abilities_and_pass_rates_hold(kind, priors):
    marks, ability = essays()
    model, totals = (
        OrdinalIRT(kind, priors=priors).fit(marks),
        marks.groupby("user_id")["score"].sum(),
    )
    assert 0.92 < covered(model.users_, ability * model.population_[1], "ability").mean() < 0.98
    cuts = [60, 80, 120]
    assert_allclose(
        model.classification(cuts)["pass_rate"],
        [(totals >= cut).mean() for cut in cuts],
        atol=0.025,
    )
    assert not model.item_fit()["flag"].any()


@pytest.mark.parametrize("kind", MODELS)
def test_the_table_has_every_threshold_and_is_the_whole_model(kind, tmp_path):
    marks = essays(200, n_short=5)[0]
    OrdinalIRT(kind).fit(marks).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.parameters_.filter(like="threshold").count(axis=1).tolist() == [40] * 4 + [1] * 5
    assert "guess" not in model.parameters_
    bank = OrdinalIRT.from_parameters(model.items_, population=model.population_)
    assert_allclose(bank.fold_in(marks).abilities(), model.abilities(), atol=1e-8)
    anchored = OrdinalIRT(kind, fixed_items=model.parameters_[:2]).fit(marks)
    assert_allclose(anchored.abilities(), model.abilities(), atol=0.1)


def test_one_long_item_does_not_widen_the_others():
    assert len(OrdinalIRT().fit(essays(100, 1, 100, 30)[0]).calibration_.parameters) == 8


def test_a_class_keeps_its_reliability_beside_one_essay():
    marks, ability = essays(25, 1, 100, 20)
    model = OrdinalIRT().fit(marks)
    assert model.reliability_ == pytest.approx(model.users_["ability"].corr(ability) ** 2, abs=0.1)


def test_a_pile_of_zeros_is_followed():
    marks = essays(top=100)[0]
    marks.loc[::21, "score"] = 0
    model = OrdinalIRT().fit(marks)
    assert model.converged_
    assert model.predict_proba(marks)[:, 0].mean() == pytest.approx(1 / 21, abs=0.01)


def test_too_many_long_items_are_banded():
    with pytest.warns(UserWarning, match="merged into bands"):
        assert OrdinalIRT().fit(essays(100, 150, 100)[0]).calibration_.family.n_outcomes <= 10_000


def test_plots_draw_a_few_bands():
    model = OrdinalIRT().fit(essays()[0])
    assert len(plots.category_curves(model, 0).lines) == 6
    assert plots.wright_map(model).get_legend().texts[1].get_text() == "Thresholds (20)"


@pytest.mark.parametrize("odd", [20.5, 20.25, 20.3])
def test_one_odd_mark_moves_nobody_else(odd):
    warnings.filterwarnings("ignore", "A few scores")
    marks = essays()[0]
    changed = marks.assign(score=marks["score"].mask(marks.index == 0, odd))
    before, after = (OrdinalIRT("pcm").fit(each).abilities()[1:] for each in (marks, changed))
    assert ((after - before)["ability"].abs() / before["ability_se"]).max() < 0.1
    if odd != 20.3:
        assert_rises_with_the_total(changed)


def test_very_reliable_long_scales_are_not_accused(data_dir):
    log = read_marks(data_dir / "wordbank" / "responses.csv.gz")
    sums = log.groupby(["user_id", pd.factorize(log["item_id"])[0] % 6])["score"].sum()
    marks = sums.rename_axis(["user_id", "item_id"]).reset_index()
    assert set(OrdinalIRT("pcm").fit(marks).items_["flag"]) == {""}
