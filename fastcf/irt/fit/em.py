"""Fits items and their population by EM (Bock and Aitkin 1981), for any item family.

A cycle has five steps:

1. E-step: the expected number of answers in each outcome at each node.
2. One Newton step in each item, on those counts and its prior.
3. The population that best fits the users' posteriors.
4. The priors that best fit the items.
5. A move of the whole scale back to its convention. This is parameter expansion (Liu, Rubin and
   Wu 1998), which removes EM's slowest mode on long records.
"""

from typing import NamedTuple, Self

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.fit import rough
from fastcf.irt.fit.acceleration import Accelerator
from fastcf.irt.fit.blocks import invert
from fastcf.irt.fit.expectation import Point, Sample, Statistics, statistics
from fastcf.irt.fit.raters.panel import Panel
from fastcf.irt.fit.specification import Estimate, Specification
from fastcf.irt.model import population as populations
from fastcf.irt.model.families import SLOPE, Family, priors
from fastcf.irt.model.families.priors import NUDGE, ItemPriors
from fastcf.irt.model.population import Population
from fastcf.kernels.irt.binary import Derivatives
from fastcf.progress import track

_SAFE_STEP = 0.3  # a shorter Newton step is taken on trust
_NEAR = 1e-3  # after a cycle that moves less, the next is likely to be the last
_MOST_ROUGH_CYCLES = 30
_MARKS_TO_A_LOGIT = 12  # under "pcm", essays out of 40 and 100 spread users by 0.3 and 0.12


class Result(NamedTuple):
    estimate: Estimate
    log_likelihood: float = np.nan
    n_iter: int = 0
    change: float = np.inf
    panel: Panel | None = None
    repeat_correlation: float | None = None  # if the E-step measures it

    def rescaled(self, family: Family, origin: float, unit: float) -> Self:
        """The same model, with abilities measured from `origin` in `unit`s."""
        panel = self.panel and self.panel.rescaled(unit)
        return self._replace(estimate=self.estimate.rescaled(family, origin, unit), panel=panel)


class EStep:
    """The exact E-step, and the hooks by which others differ from it.

    One may have *nuisance* parameters of its own, which are accelerated with the estimate.
    """

    is_exact = True  # whether a fit may stop on its latest cycle
    patience = 0  # if not 0, the fit ends with its stillest cycle, so many cycles after it
    nuisance = nuisance_precision = np.empty(0)

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    def cycle(self, spec: Specification, old: Estimate) -> "Cycle":
        expected = self.sample.total(statistics, spec.point(old))
        return Cycle(spec, old, expected, self.sample.threads)

    def learn(self) -> tuple[Floats, float]:
        """Better nuisance parameters, and how far anything else of its own moved in the cycle."""
        return self.nuisance, 0.0

    def move_on(self, nuisance: Floats, change: float) -> None:
        """To the next cycle, after one that moved this far."""

    def record(self, result: Result) -> Result:
        """With what it has learned itself, as of the latest cycle."""
        return result

    def finish(self, spec: Specification, result: Result, is_latest: bool) -> Result:
        return result

    def log_likelihood(self, spec: Specification, result: Result) -> float:
        return self.sample.total(statistics, spec.point(result.estimate)).log_likelihood


class _RoughAtFirst(EStep):
    """Quick cycles, until the end is near. See `rough.py`."""

    def __init__(self, sample: Sample, n_rough: int, tol: float) -> None:
        super().__init__(sample)
        self._n_left, self._near, self.is_exact = n_rough, max(tol, _NEAR), n_rough <= 0

    def cycle(self, spec: Specification, old: Estimate) -> "Cycle":
        if self.is_exact:
            return super().cycle(spec, old)
        point = spec.point(coarse := old._replace(population=rough.on_fewer_nodes(old.population)))
        expected = self.sample.total(rough.statistics, None, point)
        return Cycle(spec, coarse, expected, self.sample.threads)

    def move_on(self, nuisance: Floats, change: float) -> None:
        self._n_left -= 1
        self.is_exact |= self._n_left <= 0 or change <= self._near


def fit(
    sample: Sample,
    spec: Specification,
    start: Estimate,
    tol: float,
    max_iter: int,
    quiet: bool = False,
) -> Result:
    """Iterate until an exact cycle moves no parameter by more than `tol`."""
    e_step: EStep = sample.e_step or _RoughAtFirst(
        sample, min(_MOST_ROUGH_CYCLES, max_iter - 1) * rough.pays(sample, spec.family), tol
    )
    accelerator = Accelerator(objective_is_fixed=not (spec.priors or len(e_step.nuisance)))
    estimate, result = start, Result(start)
    for iteration in track(range(1, max_iter + 1), "IRT", total=0, show=False if quiet else None):
        cycle, point = e_step.cycle(spec, estimate), np.append(estimate.flat(), e_step.nuisance)
        nuisance, drift = e_step.learn()
        update = np.append(cycle.update().flat(), nuisance)
        change = max(float(np.abs(update - point).max()), drift)
        if not e_step.patience or change < result.change:
            result = e_step.record(Result(estimate, cycle.log_likelihood, iteration, change))
        if (change <= tol and e_step.is_exact) or iteration > result.n_iter + e_step.patience:
            break
        weights = np.sqrt(np.append(cycle.precision(), e_step.nuisance_precision))
        point = accelerator.next(point, update, weights, cycle.log_likelihood)
        n_own = len(point) - len(nuisance)
        estimate = spec.nearest(point[:n_own], start)
        e_step.move_on(point[n_own:], change)
    return e_step.finish(spec, result, is_latest=result.n_iter == iteration)


def rescored(sample: Sample, spec: Specification, result: Result) -> Result:
    """With the log-likelihood that its estimate has under this specification."""
    e_step = sample.e_step or EStep(sample)
    return result._replace(log_likelihood=e_step.log_likelihood(spec, result))


def newton_step(
    point: Point, counts: Floats, derivatives: Derivatives, prior: ItemPriors, threads: int
) -> Floats:
    """Better items: a Newton step in each, halved where it is long and does not climb."""
    family, items, population = point
    nodes = population.nodes
    gradient, precision = derivatives.gradient + prior.gradient(items), prior.precision()
    at_bound = np.where(gradient > 0, items >= family.highest, items <= family.lowest)
    free = prior.free & ~at_bound
    inverse, log_determinant = invert(derivatives.observed + precision, free)
    if (indefinite := np.isnan(log_determinant)).any():  # Fisher scoring always points uphill
        inverse = np.where(indefinite, invert(derivatives.fisher + precision, free).blocks, inverse)
    move = np.einsum("ijk,jk->ik", inverse, gradient)
    move /= (np.abs(move) / family.longest_step).max(axis=0).clip(min=1)

    def objective(trial: Floats, chosen: Array) -> Floats:
        part = family.select(chosen)
        table = part.log_table(trial[:, chosen], nodes, threads)
        likelihood = part.by_item(np.einsum("cq,cq->c", counts[family.outcomes_of(chosen)], table))
        return likelihood + prior.log_density(trial)[chosen]

    invalid = (family.made_valid(items + move) != items + move).any(axis=0)
    doubtful = np.flatnonzero((np.abs(move).max(axis=0) > _SAFE_STEP) | invalid | family.is_long)
    before = objective(items, doubtful) if len(doubtful) else np.empty(0)
    for _ in range(8):
        if not len(doubtful):
            break
        fell = objective(family.made_valid(items + move), doubtful) < before
        doubtful, before = doubtful[fell], before[fell]
        move[:, doubtful] /= 2
    return family.made_valid(items + move)


class Cycle:
    """The rest of one cycle from `old`, given what the E-step `expected`."""

    def __init__(
        self, spec: Specification, old: Estimate, expected: Statistics, threads: int
    ) -> None:
        self.spec, self.old, self.threads = spec, old, threads
        self.point = spec.point(old)
        self.counts, self.log_likelihood, self.ability_sums = expected
        self.derivatives = self._derivatives(old.items, old.population.nodes)
        prior = old.prior if spec.priors else None
        self.priors = ItemPriors(
            prior, spec.family, old.population, self.counts, spec.free, spec.departures
        )
        if spec.priors:  # of each item's posterior, by Laplace's approximation
            information = self.derivatives.fisher + self.priors.precision()
            self.covariance = invert(information, spec.free).blocks

    def update(self) -> Estimate:
        spec, prior = self.spec, self.old.prior
        items = newton_step(self.point, self.counts, self.derivatives, self.priors, self.threads)
        if spec.priors:
            prior = priors.learn(
                prior, self.priors, items, self.covariance, self._laplace_slope, spec.n_users
            )
        estimate = spec.on_convention(Estimate(items, self._population(), prior))
        return spec.nearest(estimate.flat(), self.old)

    def precision(self) -> Floats:
        """Roughly, of each number in the estimate, to weigh one's move against another's."""
        of_items = np.einsum("iik->ik", self.derivatives.fisher).clip(min=0) + self.priors.weight
        of_population = Population.rough_precision(self.spec.census)
        return np.concatenate([of_items.ravel(), of_population, np.ones_like(self.old.prior)])

    def _population(self) -> Population:
        spec, old, census = self.spec, self.old.population, self.spec.census
        if spec.population_is_given:
            return old
        logit = 1 / self.old.prior.typical_slope if spec.has_unit_spread else 1.0
        if not spec.free[SLOPE].any():
            marks = spec.family.sizes * np.abs(self.old.items[SLOPE]).clip(max=1)
            logit = _MARKS_TO_A_LOGIT / max(marks.mean(), _MARKS_TO_A_LOGIT)
        new = populations.maximise(old, census, self.ability_sums, spec.priors, logit)
        if spec.unit_is_held and not spec.has_unit_spread:
            return new.with_spreads(new.spreads / new.spreads[census.reference], census)
        if spec.priors and spec.is_anchored:
            pull = self._laplace_slope(of_nodes=NUDGE * (old.nodes - old.grid.centre))
            stretch = np.exp(np.clip(pull / (2 * spec.n_users + 4), -1, 1))
            return new.with_spreads(new.spreads * stretch, census)
        return new

    def _laplace_slope(
        self, of_items: Floats | float = 0.0, of_nodes: Floats | float = 0.0
    ) -> float:
        """The slope of -log det(information) / 2, along a nudge of the items or of the nodes.

        Integrating over the items adds that term to the log posterior at their modes. Without it,
        sparse data drives the items to wherever their answers say most of them, and stretches an
        anchored scale.
        """
        nudged = self._derivatives(self.old.items + of_items, self.old.population.nodes + of_nodes)
        change = nudged.fisher - self.derivatives.fisher
        covariance = self.spec.family.beyond_blur(self.covariance)
        return -float(np.einsum("ijk,ijk", covariance, change)) / (2 * NUDGE)

    def _derivatives(self, items: Floats, nodes: Floats) -> Derivatives:
        return self.spec.family.derivatives(items, nodes, self.counts, self.threads)
