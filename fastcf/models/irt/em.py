"""Fits items by accelerated EM.

Each cycle takes a Newton step in every item, re-estimates the population, and moves the scale back
to its standard. That last move (parameter expansion) removes EM's slowest mode on long records.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import transpose
from fastcf.kernels.irt import quadrature
from fastcf.kernels.irt.binary import Derivatives, item_derivatives, log_table
from fastcf.models.irt import blocks
from fastcf.models.irt.acceleration import Anderson
from fastcf.progress import track

# Rows of every array below: slope, intercept, logit of the guess.
SLOPE, INTERCEPT, GUESS = range(3)
LOWEST, HIGHEST = np.array([[-12.0], [-40.0], [-12.0]]), np.array([[12.0], [40.0], [3.0]])
_LONGEST_STEP = np.array([[1.0], [2.0], [1.0]])
_SPREAD_RANGE = 0.02, 10.0  # of the population

# What is believed about the items' priors before any data: their means, how far off those may be,
# their standard deviations, and how many items that belief is worth.
USUAL_MEAN = np.array([1.0, 0.0, -1.7])
_MEAN_UNCERTAINTY = np.array([1.0, 3.0, 1.0])
USUAL_SD = np.array([0.5, 1.5, 0.5])
_SD_CONFIDENCE = np.array([2.0, 2.0, 10.0])


class Estimate(NamedTuple):
    """All that EM iterates on."""

    items: Floats  # [3, item]
    population: Floats  # mean and standard deviation of ability
    prior_mean: Floats
    prior_log_sd: Floats

    def flat(self) -> Floats:
        return np.concatenate([part.ravel() for part in self])

    @classmethod
    def from_flat(cls, values: Floats) -> "Estimate":
        return cls(values[:-8].reshape(3, -1), values[-8:-6], values[-6:-3], values[-3:])


@dataclass(frozen=True)
class Design:
    """What is estimated, and what is held."""

    free: Array  # [3, item]
    guess: Floats  # where it is not free
    priors: bool
    scale: str  # which of the population's moments are conventions: "both", "mean" or "neither"
    population_is_given: bool

    @property
    def n_population_parameters(self) -> int:
        """How many are estimated: the spread comes first, then the mean."""
        return 0 if self.population_is_given else ["both", "mean", "neither"].index(self.scale)

    def curves(self, items: Floats) -> Floats:
        """Slope, intercept and guess, as the kernels take them."""
        guess = np.where(self.free[GUESS], expit(items[GUESS]), self.guess)
        return np.stack([items[SLOPE], items[INTERCEPT], guess])


class Result(NamedTuple):
    estimate: Estimate
    log_likelihood: float
    n_iter: int
    change: float


def as_cells(answers: Rows) -> Rows:
    return answers._replace(column=2 * answers.column + answers.value)


def nodes_of(population: Floats) -> Floats:
    return population[0] + population[1] * quadrature.NODES


class Expectation:
    """The E-step on one set of answers, with its buffers."""

    def __init__(self, answers: Rows, n_items: int, threads: int) -> None:
        by_user = as_cells(answers)
        by_tile = transpose(*quadrature.tiled(by_user, 2 * n_items))
        self.cells = quadrature.plan_cells(by_user, by_tile, 2 * n_items)
        self.threads, self.active = threads, answers.lengths > 0
        self.table = quadrature.node_array(2 * n_items)
        self.counts = quadrature.node_array(2 * n_items)
        self.weights = quadrature.node_array(answers.n_rows)

    def run(self, curves: Floats, nodes: Floats) -> Floats:
        """Fill the buffers. Return each user's log-likelihood, and standard mean and variance."""
        cells, threads = self.cells, self.threads
        log_table(curves, nodes, self.table, threads)
        summary = quadrature.posteriors(
            cells.by_user, cells.user_spans, self.table, self.weights, threads
        )
        quadrature.expected_counts(cells, self.weights, self.counts, threads)
        return summary


def fit(step: Expectation, design: Design, start: Estimate, tol: float, max_iter: int) -> Result:
    """Iterate until a plain cycle moves no parameter by more than `tol`."""
    accelerator, estimate = Anderson(), start
    fallback, last_size, last_likelihood = None, np.inf, -np.inf
    for iteration in track(range(1, max_iter + 1), "IRT", total=0):
        update, log_likelihood, precision = _cycle(step, design, estimate)
        move = update.flat() - estimate.flat()
        result = Result(estimate, log_likelihood, iteration, float(np.abs(move).max()))
        if result.change <= tol:
            break
        residual = move * np.sqrt(precision)
        size = float(np.sqrt(np.einsum("i,i", residual, residual)))
        # Learned priors move the objective, so with them only the residual can judge a leap.
        worse = size > 2 * last_size if design.priors else log_likelihood < last_likelihood - 1e-4
        if fallback is not None and (worse or not np.isfinite(size)):
            accelerator.forget()
            estimate, fallback = fallback, None
            continue
        last_size, last_likelihood = size, log_likelihood
        leap = accelerator.propose(update.flat(), residual) - update.flat()
        fallback = update if leap.any() else None
        estimate = _bounded(Estimate.from_flat(update.flat() + leap.clip(-1, 1)), design)
    return result


def _cycle(step: Expectation, design: Design, old: Estimate) -> tuple[Estimate, float, Floats]:
    """One EM update, the log-likelihood before it, and the rough precision of each parameter."""
    nodes = nodes_of(old.population)
    log_likelihoods, means, variances = step.run(design.curves(old.items), nodes)
    derivatives = item_derivatives(design.curves(old.items), nodes, step.counts, step.threads)
    items = _improve_items(step, design, old, derivatives)

    laplace = _Laplace(step, design, old, derivatives.fisher) if design.priors else None

    population, n_users = old.population, step.active.sum()
    if not design.population_is_given:
        population = _population(old.population, means[step.active], variances[step.active], design)
        if laplace and design.scale == "neither":
            population[1] *= np.exp(laplace.pull_on_spread() / (2 * n_users + 4))
    if design.scale != "neither":
        shift = population[0] * design.free[INTERCEPT]
        stretch = np.where(design.free[SLOPE], population[1], 1.0)
        items = np.stack(
            [items[SLOPE] * stretch, items[INTERCEPT] + items[SLOPE] * shift, items[GUESS]]
        )
        population = np.array([0.0, 1.0 if design.scale == "both" else population[1]])

    update = Estimate(items, population, old.prior_mean, old.prior_log_sd)
    if laplace:
        variance = laplace.covariance[blocks.DIAGONAL]
        update = _learn_priors(update, variance, laplace.pull_on_prior_means(), design.free)
    precision = np.concatenate([
        (derivatives.fisher[blocks.DIAGONAL].clip(min=0) + prior_precision(old, design)).ravel(),
        np.full(2, len(means)),
        np.full(6, 1.0),
    ])  # fmt: skip
    return _bounded(update, design), float(log_likelihoods.sum()), precision


def prior_precision(estimate: Estimate, design: Design) -> Floats:
    """[3, 1], and zero without priors."""
    return design.priors * np.exp(-2 * estimate.prior_log_sd)[:, None]


def _improve_items(step: Expectation, design: Design, old: Estimate, at_old: Derivatives) -> Floats:
    """A Newton step in each item, halved where it is long and does not climb."""
    precision, centre = prior_precision(old, design), old.prior_mean[:, None]
    gradient = at_old.gradient - precision * (old.items - centre)
    at_bound = np.where(gradient > 0, old.items >= HIGHEST, old.items <= LOWEST)
    free = design.free & ~at_bound
    inverse, definite = blocks.invert(at_old.observed, precision + 1e-9, free)
    if not definite.all():
        inverse = np.where(
            definite, inverse, blocks.invert(at_old.fisher, precision + 1e-9, free)[0]
        )
    move = blocks.multiply(inverse, gradient)
    move /= (np.abs(move) / _LONGEST_STEP).max(axis=0).clip(min=1)

    def objective(items: Floats, table: Floats, chosen: Array) -> Floats:
        counts = step.counts.reshape(len(design.guess), -1)[chosen]
        penalty = (precision * design.free * (items - centre) ** 2).sum(axis=0)[chosen] / 2
        return np.einsum("ij,ij->i", counts, table.reshape(counts.shape)) - penalty

    doubtful = np.flatnonzero(np.abs(move).max(axis=0) > 0.3)
    for _ in range(8):
        if not len(doubtful):
            break
        before = objective(old.items, step.table.reshape(len(design.guess), -1)[doubtful], doubtful)
        trial, table = old.items + move, quadrature.node_array(2 * len(doubtful))
        log_table(design.curves(trial)[:, doubtful], nodes_of(old.population), table, step.threads)
        doubtful = doubtful[objective(trial, table, doubtful) < before]
        move[:, doubtful] /= 2
    return old.items + move


def _population(old: Floats, means: Floats, variances: Floats, design: Design) -> Floats:
    """The moments of the users' pooled posteriors. A prior adds two standard users."""
    extra = 2 * design.priors
    abilities = old[0] + old[1] * means
    mean = abilities.sum() / (len(means) + extra)
    squares = ((abilities - mean) ** 2).sum() + old[1] ** 2 * variances.sum() + extra
    return np.array([mean, np.sqrt(squares / (len(means) + extra))])


class _Laplace:
    """Slopes of -log det(information) / 2, the term that integrating over the items adds.

    Without it the modes alone decide. On sparse data they drive the guess to zero, and stretch an
    anchored scale so that the free items' slopes can shrink.
    """

    _NUDGE = 1e-4

    def __init__(self, step: Expectation, design: Design, at: Estimate, fisher: Floats) -> None:
        self.step, self.design, self.at, self.fisher = step, design, at, fisher
        self.precision = prior_precision(at, design)
        self.covariance = blocks.invert(fisher, self.precision, design.free)[0]

    def pull_on_prior_means(self) -> Floats:
        pull = np.zeros(3)
        for kind in SLOPE, GUESS:
            if self.design.free[kind].any():
                move = self._NUDGE * self.precision[kind] * self.covariance[:, kind]
                pull[kind] = self._slope(self.at.items + move, self.at.population)
        return pull

    def pull_on_spread(self) -> float:
        """In the logarithm of the population's standard deviation."""
        return self._slope(self.at.items, self.at.population * [1, 1 + self._NUDGE])

    def _slope(self, items: Floats, population: Floats) -> float:
        curves, nodes = self.design.curves(items), nodes_of(population)
        moved = item_derivatives(curves, nodes, self.step.counts, self.step.threads).fisher
        return -np.einsum("ijk,ijk", self.covariance, moved - self.fisher) / (2 * self._NUDGE)


def _learn_priors(estimate: Estimate, variance: Floats, occam: Floats, free: Array) -> Estimate:
    """Empirical Bayes under a Laplace approximation to each item, by MacKay's fixed point."""
    precision = np.exp(-2 * estimate.prior_log_sd)
    determined = (free * (1 - precision[:, None] * variance).clip(0, 1)).sum(axis=1)
    gaps = free * (estimate.items - estimate.prior_mean[:, None])
    pull = precision * gaps.sum(axis=1) + (USUAL_MEAN - estimate.prior_mean) / _MEAN_UNCERTAINTY**2
    # The scale pins the slopes and intercepts, so they cannot follow their means as guesses do.
    resisting = np.append(free[:GUESS].sum(axis=1), determined[GUESS])
    shift = ((pull + occam) / (precision * resisting + _MEAN_UNCERTAINTY**-2)).clip(-0.3, 0.3)
    spread = ((gaps**2).sum(axis=1) + _SD_CONFIDENCE * USUAL_SD**2) / (determined + _SD_CONFIDENCE)
    return estimate._replace(
        prior_mean=estimate.prior_mean + shift, prior_log_sd=np.log(spread) / 2
    )


def _bounded(estimate: Estimate, design: Design) -> Estimate:
    items = np.where(design.free, estimate.items.clip(LOWEST, HIGHEST), estimate.items)
    mean, spread = estimate.population
    if not design.population_is_given:
        spread = np.clip(spread, *_SPREAD_RANGE)
    log_sd = estimate.prior_log_sd.clip(-4, 3)
    return Estimate(items, np.array([mean, spread]), estimate.prior_mean, log_sd)
