"""Maximises the marginal likelihood by L-BFGS, and learns the priors on the way."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.irt.model.item_covariates import ITEM_LEVEL, Explanation, slope_unit
from fastcf.irt.model.population import Census
from fastcf.irt.multi import habits, sums
from fastcf.irt.multi.calibration import MultiCalibration, MultiPlan
from fastcf.irt.multi.parameters import LARGEST, Parameters
from fastcf.irt.multi.population import explained_covariance
from fastcf.irt.multi.priors import Priors
from fastcf.irt.multi.records import Source
from fastcf.irt.multi.rotation import readable
from fastcf.irt.multi.start import first_guess
from fastcf.irt.multi.steps import Steps
from fastcf.irt.multi.structure import BY_SKILLS
from fastcf.irt.multi.sums import Gradient

_NARROWEST_CATEGORY = 1e-3
_ROUGH_STEPS = 4  # in each round, after which the units and the priors are renewed
_ROUNDS, _ROUNDS_FOR_HABITS = 3, 7
_PRIOR_UPDATES = 3  # in each round
# The inverse of a sum of few products is too large, which would widen the priors. Each item's is
# taken to have this many answers more, as chosen on simulated thin logs and Eedi's validation file.
_FEW_ANSWERS = 9
# About their mean, where items have several skills, which the answers then barely tell apart. It
# was chosen on held-out answers of the fraction subtraction test.
_SPREAD_OF_CORRELATIONS = 0.15
_WINDOW = 4  # steps, over which the gain is held against the tolerance


def fit(
    source: Source, plan: MultiPlan, has_priors: bool, tol: float, max_iter: int
) -> MultiCalibration:
    items, structure, categories, coding, sampling, panel, covariates, has_retries = plan
    census = source.total(sums.census, max(len(coding.groups), 1))
    counts = source.total(sums.counts, (len(items), int(categories.sizes.max())))
    at = replace(first_guess(source, structure, categories, counts, census), panel=panel)
    objective = _Objective(source, census, counts, Priors.first(at, has_priors), has_priors)
    has_habits = panel is not None or source.total(habits.n_repeats) > 0
    n_rounds = _ROUNDS_FOR_HABITS if has_habits else _ROUNDS if has_priors else 1
    # A large test's gain is spread over many parameters, none of which then moves much.
    least_gain, n_iter = tol * max(1, at.is_used.sum() / 100) ** 1.5, 0
    for round_, n_steps in enumerate([*[_ROUGH_STEPS] * n_rounds, max_iter]):
        at = habits.learned(source, at) if has_habits else at
        if has_habits or (sampling.is_weighted and not round_):
            objective = objective._replace(counts=source.total(sums.counts, counts.shape, at))
        information = source.total(sums.item_information, at)
        if covariates is not None and has_priors and round_ == n_rounds - 1:
            departures = _explained(at, objective.priors, information, plan)[1][ITEM_LEVEL]
            objective = objective._replace(priors=objective.priors._replace(departures=departures))
        for _ in range(_PRIOR_UPDATES * (has_priors and round_ > 0)):
            at, objective = _with_learned_priors(at, objective, information)
        precision = information + objective.priors.precision(at)
        at, taken, converged = objective.maximise(
            at, precision, min(n_steps, max_iter - n_iter), least_gain
        )
        at, n_iter = at.measured_from(at.population.means[census.reference]), n_iter + taken
    if not converged:
        warn(
            f"The fit stopped after {n_iter:,} steps, still improving. Raise max_iter.",
            ConvergenceWarning,
        )
    parameters, axes = readable(at)
    explanation = (
        None
        if covariates is None
        else _explained(parameters, objective.priors, information, plan)[0]
    )
    ending = int(census.heads.sum()), counts, n_iter, converged
    explained = explained_covariance(parameters.population, census)
    return MultiCalibration(
        items, parameters, axes, objective.priors._replace(departures=0.0), *ending, coding,
        sampling, explained, has_retries, explanation,
    )  # fmt: skip


def _explained(
    at: Parameters, priors: Priors, information: Floats, plan: MultiPlan
) -> tuple[Explanation, Floats]:
    """At a mode the answers pull as hard as the prior, so a Newton step on them alone undoes it."""
    steps = 1.0 * at.is_level
    noise = 1 / np.einsum("ij,ijk,ik->i", steps, information, steps).clip(min=1e-6)
    levels = at.levels + noise * (priors.cost(at)[1] * steps).sum(axis=1)
    unit, of_slopes = (
        slope_unit(at.slopes),
        information.diagonal(axis1=1, axis2=2)[:, : at.n_slopes],
    )
    of_slopes = np.where(at.structure.is_used, 1 / (unit**2 * of_slopes).clip(min=1e-6), np.inf)
    measured, noise = np.vstack([levels, at.slopes.T / unit]), np.vstack([noise, of_slopes.T])
    return Explanation.learn(plan.covariates, plan.items, measured, noise, threads=1)


def log_likelihood(
    source: Source, at: Parameters, n_users: float, counts: Array
) -> tuple[float, Gradient]:
    """`counts` has what the answers in each category are worth."""
    value, gradient = source.total(sums.likelihood, at)
    of_widths, pull = _widths(at, counts)
    inverse = at.for_kernels.prior_precision
    value += of_widths + n_users * np.linalg.slogdet(inverse)[1] / 2
    of_correlations = (inverse @ gradient.correlations @ inverse - n_users * inverse) / 2
    return float(value), gradient._replace(
        table=gradient.table + pull, correlations=of_correlations
    )


def _with_learned_priors(
    at: Parameters, objective: "_Objective", information: Floats
) -> tuple[Parameters, "_Objective"]:
    """One update of the priors, and Newton's step for what that does to each item."""
    information = (
        information * (1 + _FEW_ANSWERS / objective.counts.sum(axis=1).clip(min=1))[:, None, None]
    )
    covariance = np.linalg.inv(information + objective.priors.precision(at))
    priors = objective.priors.learned(at, covariance)
    pull = objective.priors.cost(at)[1] - priors.cost(at)[1]
    step = np.linalg.solve(information + priors.precision(at), pull[..., None])[..., 0]
    table = at.table + step.clip(-1, 1) * at.is_used
    return replace(at, table=table), objective._replace(priors=priors)


class _Stuck(Exception):
    """Even a short step downhill gains nothing: the gradient is mostly propagation error."""


class _Objective(NamedTuple):
    source: Source
    census: Census
    counts: Array
    priors: Priors
    has_priors: bool

    def cost(self, at: Parameters) -> tuple[float, Gradient]:
        value, found = log_likelihood(self.source, at, self.census.n.sum(), self.counts)
        of_correlations, (cost, pull) = found.correlations, self.priors.cost(at)
        if self.has_priors:  # Lewandowski, Kurowicka and Joe's, with a shape of 1.5
            value += np.linalg.slogdet(at.correlations)[1] / 2
            of_correlations = of_correlations + at.for_kernels.prior_precision / 2
        if self.has_priors and at.structure.kind == BY_SKILLS and at.n_slopes > 1:
            is_pair = ~np.eye(len(at.correlations), dtype=bool)
            departures = (at.correlations - at.correlations[is_pair].mean()) * is_pair
            value -= (departures**2).sum() / (2 * _SPREAD_OF_CORRELATIONS) ** 2
            of_correlations = of_correlations - departures / (2 * _SPREAD_OF_CORRELATIONS**2)
        of_population, of_regression, of_spreads = at.population.cost()
        of_severity = at.severity / (at.panel.spread**2 if at.panel else 1)
        return float(cost + of_population + of_severity @ at.severity / 2 - value), Gradient(
            (pull - found.table) * at.is_used,
            -of_correlations,
            of_regression - found.regression,
            of_spreads - found.log_spreads,
            of_severity - found.severity,
        )

    def maximise(
        self, start: Parameters, precision: Floats, n_steps: int, least_gain: float
    ) -> tuple[Parameters, int, bool]:
        if n_steps <= 0:
            return start, 0, False
        steps = Steps(start, precision, self.census)

        first_value, at_start = self.cost(steps.point(origin := np.zeros(steps.size)))
        first = steps.gradient(origin, at_start)
        stride = np.linalg.norm(first) / 2 + 1e-12  # L-BFGS first tries a step of length 1
        latest, best = [first_value], origin

        def cost(x: Floats) -> tuple[float, Floats]:
            nonlocal best
            value, gradient = first_value, first
            if x.any():
                value, found = self.cost(steps.point(stride * x))
                gradient = steps.gradient(stride * x, found)
                best = x.copy() if value < min(latest) else best
                latest.append(value)
            if np.argmin(latest) < len(latest) - 2 and value - min(latest) < least_gain / 4:
                raise _Stuck
            # Past this, a search would only chase the propagation's own error.
            is_still = len(latest) > 3 and np.ptp(latest[-4:]) < least_gain / 4
            is_flat = gradient @ gradient < least_gain / 10
            return value, stride * gradient * (not (is_flat or is_still))

        costs: list[float] = []

        def watch(intermediate_result: Any) -> None:
            costs.append(intermediate_result.fun)
            if len(costs) > _WINDOW and costs[-_WINDOW - 1] - costs[-1] < least_gain:
                raise StopIteration

        options = {"maxiter": n_steps, "maxcor": 20, "ftol": 0, "gtol": 0, "maxls": 8}
        with suppress(_Stuck):
            minimize(cost, origin, jac=True, method="L-BFGS-B", callback=watch, options=options)
        return steps.point(stride * best), len(costs), len(costs) < n_steps


def _widths(at: Parameters, counts: Array) -> tuple[float, Floats]:
    """The likelihood's factors 1 - exp(b[k + 1] - b[k]), in logs, and their gradient.

    They keep the intercepts in order. A step past that meets a steep parabola, and not a NaN.
    """
    n_between, gap = counts[:, 1:-1] * at.has_intercept[:, 1:], -np.diff(at.intercepts)
    safe = gap.clip(_NARROWEST_CATEGORY, LARGEST)
    slope, excess = 1 / np.expm1(safe), np.minimum(gap - _NARROWEST_CATEGORY, 0)
    value = n_between * (np.log(-np.expm1(-safe)) + slope * excess - (slope * excess) ** 2 / 2)
    pull = np.diff(n_between * slope * (1 - slope * excess), prepend=0, append=0)
    return float(value.sum()), np.pad(pull, ((0, 0), (at.n_slopes, 0)))
