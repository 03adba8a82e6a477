"""Full scores for users unlike those that were fitted."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fastcf import IRT, ShortForm

pytestmark = pytest.mark.filterwarnings("ignore:.*may lie outside")


def long(sheet, name="correct"):
    return (
        pd.DataFrame(sheet)
        .rename_axis(index="user_id", columns="item_id")
        .stack()
        .rename(name)
        .reset_index()
    )


def judged(model, sheet, items, name="correct"):
    table, truth = model.full_scores(long(pd.DataFrame(sheet)[items], name)), sheet.mean(axis=1)
    is_covered = (table["low"] - 1e-9 <= truth) & (truth <= table["high"] + 1e-9)
    return (table["score"] - truth).abs().mean(), is_covered.mean(), table["outside"].mean()


@pytest.mark.parametrize("kind", [ShortForm, IRT])
def test_much_better_users_are_scored_by_their_own_marks(kind):
    results = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        difficulty = rng.normal(size=400)
        weak = rng.random((200, 400)) < expit(rng.normal(-1.5, 0.3, (200, 1)) - difficulty)
        # What the weak find hard says only part of what the strong do.
        strong = rng.random((200, 400)) < expit(1.5 - 0.7 * difficulty + 0.5 * rng.normal(size=400))
        model = (ShortForm(50) if kind is ShortForm else IRT()).fit(long(weak))
        items = model.items_ if kind is ShortForm else range(50)
        results.append([*judged(model, strong, items), judged(model, weak, items)[2]])
    error, coverage, outside, wrongly_outside = np.mean(results, axis=0)
    assert error < 0.05 and coverage > 0.92 and outside == 1 and wrongly_outside < 0.15


@pytest.mark.parametrize("extrapolate", [True, False])
def test_near_copies_do_not_flatter_the_error(extrapolate):
    rng = np.random.default_rng(0)
    slope, difficulty, ability = (
        rng.lognormal(0, 0.3, 200),
        rng.normal(size=200),
        rng.normal(size=100),
    )

    def draw(ability):
        return rng.random((len(ability), 200)) < expit(slope * (ability[:, None] - difficulty))

    parent = draw(ability)
    copies = np.vstack(
        [np.where(rng.random(parent.shape) < 0.15, draw(ability), parent) for _ in range(6)]
    )
    form = ShortForm(20, extrapolate=extrapolate).fit(long(copies))
    error, coverage, _ = judged(form, draw(rng.normal(size=1000)), form.items_)
    assert form.error_ == pytest.approx(error, rel=0.15) and coverage > 0.92


def test_fractions_are_out_of_one():
    rng = np.random.default_rng(0)
    sheet = 0.6 * expit(rng.normal(size=(100, 1)) + rng.normal(size=(100, 80)))
    form = ShortForm(20).fit(long(sheet, "score"))
    assert judged(form, sheet, form.items_, "score")[0] < 0.03
    assert judged(form, sheet[:9] * 0 + 0.9, form.items_, "score")[0] < 0.03


@pytest.mark.filterwarnings("ignore:.*lack answers")
def test_a_better_user_with_few_answers_gets_a_wide_interval():
    rng = np.random.default_rng(0)
    ability, difficulty = rng.normal([[-1.5], [1.5]], 0.3, (2, 200)), rng.normal(size=400)
    weak, strong = rng.random((2, 200, 400)) < expit(ability[..., None] - difficulty)
    form = ShortForm(50).fit(long(weak))
    assert judged(form, strong, form.items_[::10])[1] > 0.85
