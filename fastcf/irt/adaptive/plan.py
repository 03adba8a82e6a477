"""A bank and its rules as the kernels take them, and the cap on exposure.

Each examinee draws, item by item, which ones are open to them: the ineligibility constraints of
van der Linden and Veldkamp (2004). The chances are set beforehand, so sessions share no counts.
With every chance equal to the cap, no item passes it, whoever takes the test.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fastcf.arrays import Array, Floats, Singles
from fastcf.checks import check_memory
from fastcf.data.shares import Share
from fastcf.irt.adaptive.rules import Rules, refuse
from fastcf.irt.fit.expectation import Point
from fastcf.irt.model.grid import EDGE, Grid
from fastcf.kernels.irt import adaptive, quadrature
from fastcf.kernels.runtime.memory import aligned

# Examinees in each round of tuning, of which the fine ones are averaged; and in checking the cap.
_ROUGH_ROUNDS, _FINE_ROUNDS, _CHECK = [1000] * 6, [4000] * 4, 8000
_TRIES = 6


class Tables(NamedTuple):
    """What follows from the model alone."""

    point: Point
    log_table: Floats
    information: Singles
    prior: tuple[float, float]  # of a user with no known background: mean and spread, on the grid
    strata: tuple[Share, ...]  # for a test that is given no skills

    @classmethod
    def of(cls, point: Point, prior: tuple[float, float], strata: tuple[Share, ...]) -> "Tables":
        family, items, population = point
        width = -(-family.n_items // adaptive.BLOCK) * adaptive.BLOCK
        information = aligned((quadrature.N_NODES, width), np.float32)
        values = family.information(items, population.nodes).T * population.grid.unit**2
        # Tiny numbers would slow the products, and huge ones would outweigh a penalty.
        information[:, : family.n_items] = np.nan_to_num(values).clip(1e-20, 1e5)
        return cls(point, family.log_table(items, population.nodes), information, prior, strata)

    @property
    def grid(self) -> Grid:
        return self.point.population.grid


def log_prior(mean: float, spread: float) -> Floats:
    return -(((quadrature.NODES - mean) / spread) ** 2) / 2


def allowed_exposure(cap: float, n_examinees: int) -> float:
    """The highest rate that chance explains, in a sample and in the tuning."""
    return float(cap + 4 * np.sqrt(cap * (1 - cap) * (1 / n_examinees + 1 / sum(_FINE_ROUNDS))))


class Plan:
    """Sessions share one, and never change it."""

    def __init__(self, tables: Tables, rules: Rules, threads: int) -> None:
        rules.check_feasible(tables.point.family.n_items)
        self.tables, self.rules, self.pool = tables, rules, _pool(tables, rules)
        self.log_prior = log_prior(*tables.prior)
        self.eligibility = np.ones(tables.information.shape[1], np.float32)
        if rules.max_exposure is not None and rules.max_exposure < 1:
            self.eligibility[:] = rules.max_exposure
            self._hold_to(rules.max_exposure, threads)

    def simulate(
        self, abilities: Floats, rng: np.random.Generator, threads: int
    ) -> adaptive.Sittings:
        """`abilities` and the estimates are on the grid."""
        seeds = rng.integers(2**64, size=len(abilities), dtype=np.uint64)
        return adaptive.simulate(
            self.pool,
            self.tables.point.family.offsets,
            self.eligibility,
            self.log_prior,
            abilities,
            seeds,
            threads,
        )

    def _hold_to(self, cap: float, threads: int) -> None:
        rng = np.random.default_rng(0)  # fixed, so that every process finds the same chances
        if self.rules.exposure_for is not None:
            self._tune(cap, rng, threads)
        elif not self._may_run_short(cap):
            return
        # Tuning is noisy, and whoever runs short is given items that were held back.
        for _ in range(_TRIES):
            rates = self._exposure(_CHECK, rng, threads)
            if rates.max() <= cap + 0.75 * (allowed_exposure(cap, _CHECK) - cap):
                return
            self.eligibility *= cap / rates.clip(min=cap)
        refuse(
            f"with a max_exposure of {cap:g}, some items would still go to {rates.max():.0%} of "
            "examinees. Raise it, add items, or shorten the test"
        )

    def _may_run_short(self, cap: float) -> bool:
        """Whether an examinee may have too few open items, in all or of some skill."""
        expected = cap * (self.pool.outside == 0).sum(axis=1)
        needed = np.ceil(np.append(self.pool.shares, 1) * self.pool.max_items)
        return bool((expected - 3 * np.sqrt(expected) < needed).any())

    def _tune(self, cap: float, rng: np.random.Generator, threads: int) -> None:
        """Raise the chances of items that few would be asked, as Sympson and Hetter (1985) do."""
        found = []
        for n_examinees in *_ROUGH_ROUNDS, *_FINE_ROUNDS:
            rates = self._exposure(n_examinees, rng, threads).clip(min=1e-9)
            found.append((self.eligibility * cap / rates).clip(cap / 10, 1))
            self.eligibility[:] = found[-1]
        self.eligibility[:] = np.mean(found[-len(_FINE_ROUNDS) :], axis=0)

    def _exposure(self, n_examinees: int, rng: np.random.Generator, threads: int) -> Array:
        mean, spread = self.rules.exposure_for or self.tables.point.population.pooled
        abilities = mean + spread * ndtri((np.arange(n_examinees) + 0.5) / n_examinees)
        on_grid = self.tables.grid.positions(abilities).clip(-EDGE, EDGE)
        asked = self.simulate(on_grid, rng, threads).answers.column
        return np.bincount(asked, minlength=len(self.eligibility)) / n_examinees


def _pool(tables: Tables, rules: Rules) -> adaptive.Pool:
    n_items, unit = tables.point.family.n_items, tables.grid.unit
    shares = rules.shares or tables.strata
    shape = len(shares) + 1, tables.information.shape[1]
    check_memory(4 * shape[0] * shape[1], "A test with this many skills")
    outside = aligned(shape, np.float32)
    outside[:-1] = outside[-1, n_items:] = adaptive.CLOSED
    for row, share in zip(outside, shares, strict=False):
        row[list(share.items)] = 0
    outside[:, list(rules.exclude)] = adaptive.CLOSED
    return adaptive.Pool(
        tables.log_table,
        tables.information,
        outside,
        np.array([share.share for share in shares], float),
        rules.top,
        rules.min_items,
        rules.max_items or n_items,
        stop_variance=-1.0 if rules.stop_se is None else float(rules.stop_se / unit) ** 2,
        cut=np.nan if rules.cut is None else float(tables.grid.positions(rules.cut)),
        margin=float(ndtri((1 + rules.confidence) / 2)),
    )
