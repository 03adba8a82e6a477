"""Full scores from few items, for users held out of real data: error, and coverage."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

import fastcf
from bench import data
from fastcf.numerics import wilson_interval

N_SPLITS, LENGTH = 10, 50
FILES = {
    name: f"benchmarks/{name}.csv.gz" for name in ("ifeval", "musr", "gsm", "five", "legalbench")
}
FILES |= {"gsm8k-llms": "gsm8k-llms/responses.csv"}

pytestmark = pytest.mark.filterwarnings("ignore:.*may lie outside")


@cache
def sheet(name):
    folder, file = FILES[name].split("/")
    log = fastcf.read_responses(data.folder(folder) / file)
    return log.pivot(index="user_id", columns="item_id", values="correct").dropna().astype(float)


def long(table):
    return table.stack().rename("correct").reset_index()


def splits(name, is_beyond):
    """Half of the users to fit, and 30% to test: the worst and the best, or any."""
    table = sheet(name)
    for seed in range(N_SPLITS):
        rng = np.random.default_rng(seed)
        order = (
            np.argsort(table.mean(axis=1), kind="stable")
            if is_beyond
            else rng.permutation(len(table))
        )
        yield rng, table.iloc[order[: len(table) // 2]], table.iloc[order[-int(0.3 * len(table)) :]]


def short_form(train, test, rng, **settings):
    form = fastcf.ShortForm(LENGTH, random_state=rng, **settings).fit(long(train))
    return form.full_scores(long(test[form.items_]))


def irt(train, test, rng):
    return (
        fastcf.IRT()
        .fit(long(train))
        .full_scores(long(test.sample(LENGTH, axis=1, random_state=rng)))
    )


def adaptive(train, test, rng):
    bank, rows = fastcf.IRT().fit(long(train)).without_users(), []
    for user, answers in test.to_dict("index").items():
        session = bank.session(max_items=LENGTH)
        while not session.done:
            item = session.next_item()
            session.update(item, int(answers[item]))
            rows.append((user, item, answers[item]))
    return bank.full_scores(pd.DataFrame(rows, columns=["user_id", "item_id", "correct"]))


METHODS = {
    "`ShortForm`": short_form,
    "`extrapolate=False`": partial(short_form, extrapolate=False),
    "`IRT`, random items": irt,
    "`IRT`, adaptive": adaptive,
}


def measure(name, is_beyond):
    rows = []
    for rng, train, test in splits(name, is_beyond):
        truth = test.mean(axis=1).to_numpy()
        random = np.array(
            [test.sample(LENGTH, axis=1, random_state=rng).mean(axis=1) for _ in range(50)]
        )
        wilson = np.diff(wilson_interval(random, LENGTH, 1.96), axis=0).mean()
        for method, estimate in METHODS.items():
            scores, low, high = estimate(train, test, rng).loc[test.index, :"high"].to_numpy().T
            rows.append({
                "method": method,
                "error": np.abs(scores - truth).mean(),
                "random": np.abs(random - truth).mean(),
                "coverage": np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9)),
                "width": np.mean(high - low) / wilson,
            })  # fmt: skip
    return pd.DataFrame(rows).groupby("method", sort=False).mean()


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("where", ["beyond", "within"])
def test_full_scores(benchmark, name, where):
    results = benchmark.pedantic(measure, [name, where == "beyond"])
    assert results["error"].iloc[0] < results["random"].iloc[0], results
    cells = {"Random": f"{100 * results['random'].iloc[0]:.1f}"} | {
        method: f"{row.error / row.random:.2f} ({row.coverage:.0%}, {row.width:.2f})"
        for method, row in results.iterrows()
    }
    benchmark.extra_info.update(table="full scores", row=f"{name}, {where}", cells=cells)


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
