"""Fits items and their population by EM (Bock and Aitkin 1981), for any item family.

A cycle has five steps:

1. E-step: the expected number of answers in each cell at each node.
2. One Newton step in each item, on those counts and its prior.
3. The population that best fits the users' posteriors.
4. The priors that best fit the items.
5. A move of the whole scale back to its convention. This is parameter expansion (Liu, Rubin and
   Wu 1998), which removes EM's slowest mode on long records.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.kernels.irt.binary import Derivatives
from fastcf.kernels.irt.blocks import invert
from fastcf.models.irt import population as populations
from fastcf.models.irt import priors
from fastcf.models.irt.acceleration import Accelerator
from fastcf.models.irt.design import HIGHEST, LOWEST, Design, Estimate
from fastcf.models.irt.expectation import Point, Sample, Statistics, statistics
from fastcf.models.irt.families import GUESS, SLOPE
from fastcf.models.irt.priors import ItemPriors
from fastcf.progress import track

_LONGEST_STEP = np.array([1.0, 2.0, 1.0])  # by kind of parameter
_SAFE_STEP = 0.3  # a shorter Newton step is taken on trust
_NUDGE = 1e-4


class Result(NamedTuple):
    estimate: Estimate
    log_likelihood: float
    n_iter: int
    change: float


def fit(
    sample: Sample, design: Design, start: Estimate, tol: float, max_iter: int, quiet: bool = False
) -> Result:
    """Iterate until a plain cycle moves no parameter by more than `tol`."""
    accelerator, estimate = Accelerator(objective_is_fixed=not design.priors), start
    for iteration in track(range(1, max_iter + 1), "IRT", total=0, show=False if quiet else None):
        cycle = _Cycle(sample, design, estimate)
        point, update = estimate.flat(), cycle.update().flat()
        change = float(np.abs(update - point).max())
        result = Result(estimate, cycle.log_likelihood, iteration, change)
        if change <= tol:
            break
        weights = np.sqrt(cycle.precision())
        estimate = design.bounded(
            accelerator.next(point, update, weights, cycle.log_likelihood), start
        )
    return result


def newton_step(
    point: Point, counts: Floats, derivatives: Derivatives, prior: ItemPriors, threads: int
) -> Floats:
    """Better items: a Newton step in each, halved where it is long and does not climb."""
    family, items, population = point
    kinds, nodes = family.kinds[:, None], population.nodes
    gradient, precision = derivatives.gradient + prior.gradient(items), prior.precision()
    at_bound = np.where(gradient > 0, items >= HIGHEST[kinds], items <= LOWEST[kinds])
    free = prior.free & ~at_bound
    inverse, log_determinant = invert(derivatives.observed + precision, free)
    if (indefinite := np.isnan(log_determinant)).any():  # Fisher scoring always points uphill
        inverse = np.where(indefinite, invert(derivatives.fisher + precision, free).blocks, inverse)
    move = np.einsum("ijk,jk->ik", inverse, gradient)
    move /= (np.abs(move) / _LONGEST_STEP[kinds]).max(axis=0).clip(min=1)

    def objective(trial: Floats, chosen: Array) -> Floats:
        part = family.select(chosen)
        table = part.log_table(trial[:, chosen], nodes, threads)
        likelihood = part.by_item(np.einsum("cq,cq->c", counts[family.cells_of(chosen)], table))
        return likelihood + prior.log_density(trial)[chosen]

    invalid = (family.made_valid(items + move) != items + move).any(axis=0)
    doubtful = np.flatnonzero((np.abs(move).max(axis=0) > _SAFE_STEP) | invalid)
    before = objective(items, doubtful) if len(doubtful) else np.empty(0)
    for _ in range(8):
        if not len(doubtful):
            break
        fell = objective(family.made_valid(items + move), doubtful) < before
        doubtful, before = doubtful[fell], before[fell]
        move[:, doubtful] /= 2
    return family.made_valid(items + move)


class _Cycle:
    """One cycle from `old`. Making it runs the E-step."""

    def __init__(self, sample: Sample, design: Design, old: Estimate) -> None:
        self.design, self.old, self.threads = design, old, sample.threads
        self.point = design.point(old)
        self.statistics: Statistics = sample.total(statistics, self.point)
        self.counts, self.log_likelihood = self.statistics[:2]
        self.derivatives = self._derivatives(old.items, old.population.nodes)
        prior = old.prior if design.priors else None
        self.priors = ItemPriors(prior, self.point, self.counts, design.free)
        if design.priors:  # of each item's posterior, by Laplace's approximation
            information = self.derivatives.fisher + self.priors.precision()
            self.covariance = invert(information, design.free).blocks

    def update(self) -> Estimate:
        design, old = self.design, self.old
        items = newton_step(self.point, self.counts, self.derivatives, self.priors, self.threads)
        prior = old.prior
        if design.priors:
            occam, n_users = self._pull_on_means(), design.census.n.sum()
            prior = priors.learn(prior, self.priors, items, self.covariance, occam, n_users)
        means, spreads, coefficients = self._population()

        if design.scale != "neither":
            origin = means[design.reference]
            unit = spreads[design.reference] if design.scale == "both" else 1.0
            items = items + design.family.is_intercept * (items[SLOPE] * origin)
            items[SLOPE] *= unit
            means, spreads, coefficients = (
                (means - origin) / unit,
                spreads / unit,
                coefficients / unit,
            )
            prior = prior.rescaled(origin, unit) if design.priors else prior
        if design.unit_is_held:
            prior = prior.with_held_slopes()
        flat = np.concatenate([items.ravel(), means, spreads, coefficients, prior.flat()])
        return design.bounded(flat, old)

    def precision(self) -> Floats:
        """Roughly, of each number in the estimate, to weigh one's move against another's."""
        n = self.design.census.n
        of_items = np.einsum("iik->ik", self.derivatives.fisher).clip(min=0) + self.priors.weight
        of_terms = np.einsum("gii->i", self.design.census.xx)
        return np.concatenate([of_items.ravel(), n, n, of_terms, np.ones(7)])

    def _population(self) -> tuple[Floats, Floats, Floats]:
        design, old = self.design, self.old.population
        if design.population_is_given:
            return old[:3]
        mean, log_sd, _ = self.old.prior
        logit = 1 / np.hypot(mean[SLOPE], np.exp(log_sd[SLOPE])) if design.scale == "both" else 1.0
        means, spreads, coefficients = populations.maximise(
            old, design.census, self.statistics.moments, design.priors, design.is_rare, logit
        )
        if design.unit_is_held and design.scale == "mean":
            spreads = spreads / spreads[design.reference]
        elif design.priors and design.scale == "neither":
            pull = self._occam(self.old.items, old.nodes + _NUDGE * (old.nodes - old.grid[0]))
            spreads = spreads * np.exp(np.clip(pull / (2 * design.census.n.sum() + 4), -1, 1))
        return means, spreads, coefficients

    def _pull_on_means(self) -> Floats:
        """Through the items' modes, which follow their prior's mean as far as it binds them."""
        pull, kinds = np.zeros(3), self.design.family.kinds
        for kind in SLOPE, GUESS:
            if self.design.free[kinds == kind].any():
                row = int(np.argmax(kinds == kind))
                move = _NUDGE * self.priors.weight[row] * self.covariance[:, row]
                pull[kind] = self._occam(self.old.items + move, self.old.population.nodes)
        return pull

    def _occam(self, items: Floats, nodes: Floats) -> float:
        """The slope of -log det(information) / 2 towards a nudged point.

        Integrating over the items adds that term to the log posterior at their modes. Without it,
        sparse data drives the guess to zero, and stretches an anchored scale so that the free
        items' slopes can shrink.
        """
        change = self._derivatives(items, nodes).fisher - self.derivatives.fisher
        return -float(np.einsum("ijk,ijk", self.covariance, change)) / (2 * _NUDGE)

    def _derivatives(self, items: Floats, nodes: Floats) -> Derivatives:
        return self.design.family.derivatives(items, nodes, self.counts, self.threads)
