"""Full scores from few items, for users held out of real data: error, and coverage."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import fastcf
from bench import data

N_SPLITS = 10
LENGTHS = {"gsm8k-llms": 30, "ecpe": 10}

pytestmark = pytest.mark.filterwarnings("ignore:.*may lie outside")


@cache
def sheet(name):
    log = fastcf.read_responses(data.folder(name) / "responses.csv")
    return log.pivot(index="user_id", columns="item_id", values="correct").astype(float)


def long(table):
    return table.stack().rename("correct").reset_index()


def splits(name, held_out):
    """Training and test users. The best are held out by a fixed rule, so only the seed varies."""
    table = sheet(name)
    for seed in range(N_SPLITS):
        order = np.random.default_rng(seed).permutation(len(table))
        n_test = len(table) // 5
        if held_out == "the best 5%":
            order, n_test = np.argsort(-table.mean(axis=1), kind="stable"), len(table) // 20
        yield seed, table.iloc[order[n_test:]], table.iloc[order[:n_test]]


def least_squares(train, test, items):
    fitted, new = (np.c_[part.to_numpy()[:, items], np.ones(len(part))] for part in (train, test))
    return (new @ np.linalg.lstsq(fitted, train.mean(axis=1))[0]).clip(0, 1)


def random_items(train, test, n, seed):
    """For 20 draws."""
    rng = np.random.default_rng(seed)
    draws = (rng.choice(train.shape[1], n, replace=False) for _ in range(20))
    return np.array([least_squares(train, test, items) for items in draws])


def greedy(train, test, n, _):
    """Forward selection on the sample covariance."""
    table = train.assign(total=train.mean(axis=1)).to_numpy()
    left, chosen = np.cov(table.T), []
    for _ in range(n):
        chosen.append(item := np.argmax(left[-1, :-1] ** 2 / left.diagonal()[:-1].clip(1e-9)))
        left -= np.outer(left[item], left[item]) / left[item, item]
    return least_squares(train, test, chosen)


def short_form(train, test, n, seed):
    form = fastcf.ShortForm(n, random_state=seed).fit(long(train))
    return form.full_scores(long(test[form.items_])).loc[test.index]


def adaptive(train, test, n, _):
    bank, asked = fastcf.IRT().fit(long(train)).without_users(), []
    for user, answers in test.to_dict("index").items():
        session = bank.session(max_items=n)
        while not session.done:
            item = session.next_item()
            session.update(item, answers[item])
            asked.append((user, item, answers[item]))
    log = pd.DataFrame(asked, columns=["user_id", "item_id", "correct"])
    return bank.full_scores(log).loc[test.index]


METHODS = {
    "Random": random_items,
    "Greedy": greedy,
    "`ShortForm`": short_form,
    "Adaptive, `IRT`": adaptive,
}


def measure(name, held_out):
    rows = []
    for seed, train, test in splits(name, held_out):
        truth = test.mean(axis=1).to_numpy()
        for method, estimate in METHODS.items():
            scores, row = estimate(train, test, LENGTHS[name], seed), {"method": method}
            if isinstance(scores, pd.DataFrame):
                scores, low, high = scores.to_numpy().T
                row["coverage"] = np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9))
                row["width"] = np.mean(high - low)
            rows.append(row | {"error": np.abs(scores - truth).mean()})
    return 100 * pd.DataFrame(rows).groupby("method", sort=False).mean()


@pytest.mark.parametrize(
    ("name", "held_out"),
    [("gsm8k-llms", "a fifth"), ("ecpe", "a fifth"), ("gsm8k-llms", "the best 5%")],
)
def test_full_scores(benchmark, name, held_out):
    results = benchmark.pedantic(measure, [name, held_out])
    if held_out == "a fifth":
        assert results.loc["`ShortForm`", "error"] <= results.loc["Greedy", "error"], results
        assert results["coverage"].dropna().between(93, 97).all(), results
    cells = {
        method: f"{error:.2f}" + ("" if np.isnan(width) else f" ({coverage:.1f}%, {width:.1f})")
        for method, (error, coverage, width) in results[["error", "coverage", "width"]].iterrows()
    }
    row = f"{name}, {LENGTHS[name]} items, {held_out} held out"
    benchmark.extra_info.update(table="full scores", row=row, cells=cells)


@pytest.mark.parametrize(
    ("row", "rules"),
    {
        "The best item": {},
        "`top=5`": {"top": 5},
        "`max_exposure=0.2`": {"max_exposure": 0.2},
        "and `exposure_for=(0, 1)`": {"max_exposure": 0.2, "exposure_for": (0, 1)},
    }.items(),
)
@pytest.mark.filterwarnings("ignore:.*past max_exposure")
def test_exposure(benchmark, row, rules):
    bank = fastcf.IRT.from_parameters(fastcf.simulate(1, 300, guess=0.15, random_state=0).items)
    abilities = np.random.default_rng(1).normal(size=20_000)

    def run(shift):
        return fastcf.simulate_tests(bank, abilities + shift, max_items=20, random_state=0, **rules)

    tests, abler = benchmark.pedantic(run, [0]), run(0.5)
    assert tests.items["exposure"].max() <= rules.get("max_exposure", 1) + 0.02
    cells = {
        "Error": f"{tests.rmse:.3f}",
        "Overlap": f"{tests.overlap:.2f}",
        "Highest exposure": f"{tests.items['exposure'].max():.3f}",
        "If users are 0.5 abler": f"{abler.items['exposure'].max():.3f}",
    }
    benchmark.extra_info.update(table="exposure", row=row, cells=cells)
