"""Adaptive tests beside catsim's, and their kernel beside its NumPy reference."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fastcf
from bench.races import Race, race
from fastcf.arrays import Floats
from fastcf.irt.adaptive.rules import Rules
from fastcf.kernels.irt import adaptive
from fastcf.kernels.irt.quadrature import NODES
from fastcf.reference.irt import adaptive as plain

N_ITEMS, LENGTH = 300, 20
N_LIVE, N_SIMULATED = 300, 1000


@cache
def bank() -> pd.DataFrame:
    return fastcf.simulate(1, N_ITEMS, guess=0.15, random_state=0).items


def abilities(n: int) -> Floats:
    return np.random.default_rng(1).normal(size=n)


def catsim_parts() -> tuple[Any, ...]:
    """Its bank, then its usual way to start, choose, estimate and stop."""
    pytest.importorskip("catsim")
    from catsim import estimation, initialization, item_bank, selection, stopping

    columns = bank()[["discrimination", "difficulty", "guess"]].assign(ceiling=1.0)
    return (
        item_bank.ItemBank(columns.to_numpy()),
        initialization.FixedPointInitializer(0.0),
        selection.MaxInfoSelector(),
        estimation.NumericalSearchEstimator(),
        stopping.TestLengthStopper(max_items=LENGTH),
    )


def no_worse(truth: Floats) -> Callable[[Any, Any], str]:
    def check(*estimates: Any) -> str:
        ours, theirs = (np.sqrt(np.mean((np.array(each) - truth) ** 2)) for each in estimates)
        assert ours <= theirs
        return f"error {ours:.3f} against {theirs:.3f}"

    return check


@race("adaptive", f"{N_LIVE} live sessions", "catsim", slow=True)
def live() -> Race:
    items, _, selector, estimator, _ = catsim_parts()
    model, truth = fastcf.IRT.from_parameters(bank()), abilities(N_LIVE)
    a, b, guess = bank()[["discrimination", "difficulty", "guess"]].to_numpy().T
    chances = guess + (1 - guess) * expit(a * (truth[:, None] - b))
    sheets = (np.random.default_rng(2).random(chances.shape) < chances).astype(int).tolist()

    def ours(sheet: list[int]) -> float:
        session = model.session(max_items=LENGTH)
        while not session.done:
            item = session.next_item()
            session.update(item, sheet[item])
        return session.ability

    def theirs(sheet: list[int]) -> float:
        asked, answers, ability = [], [], 0.0
        while len(asked) < LENGTH:
            given = {"item_bank": items, "administered_items": asked, "est_theta": ability}
            asked.append(selector.select(**given))
            answers.append(bool(sheet[asked[-1]]))
            ability = estimator.estimate(response_vector=answers, **given)
        return ability

    return Race(
        lambda _: list(map(ours, sheets)),
        lambda: list(map(theirs, sheets)),
        no_worse(truth),
        lambda: theirs(sheets[0]),
    )


@race("adaptive", f"`simulate_tests`, {N_SIMULATED:,} users", "catsim", slow=True)
def simulated() -> Race:
    items, *parts = catsim_parts()
    from catsim.simulation import Simulator

    model, truth = fastcf.IRT.from_parameters(bank()), abilities(N_SIMULATED)

    def ours(threads: int) -> pd.Series:
        rules = {"max_items": LENGTH, "random_state": 0, "n_jobs": threads}
        return fastcf.simulate_tests(model, truth, **rules).users["ability"]

    def theirs(truth: Floats = truth) -> list[float]:
        simulator = Simulator(items, truth)
        simulator.simulate(*parts)
        return simulator.latest_estimations

    return Race(ours, theirs, no_worse(truth), lambda: theirs(truth[:3]))


@race("kernels", "Adaptive tests, 5,000 of 20 items from 300", "NumPy")
def kernel() -> Race:
    model, truth = fastcf.IRT.from_parameters(bank()), abilities(5000)
    plan, (family, items, _) = model.examiner_.plan(Rules(LENGTH)), model.calibration_.point
    seeds = np.random.default_rng(0).integers(2**64, size=len(truth), dtype=np.uint64)
    given = plan.pool, family.offsets, plan.eligibility, plan.log_prior

    def by_numpy() -> Any:
        return plain.simulate(*given, NODES, np.exp(family.log_table(items, truth).T), seeds)

    def check(ours: Any, theirs: Any) -> None:
        """A near tie between two items can go either way."""
        assert np.isclose(ours.means, theirs[2], atol=1e-5).mean() > 0.95

    return Race(lambda threads: adaptive.simulate(*given, truth, seeds, threads), by_numpy, check)
