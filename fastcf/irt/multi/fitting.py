"""Maximises the marginal likelihood by L-BFGS, and learns the priors on the way."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.ids import Vocabulary
from fastcf.irt.fit.expectation import Sample
from fastcf.irt.model.categories import Categories
from fastcf.irt.multi import sums
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.parameters import LARGEST, Parameters
from fastcf.irt.multi.priors import Priors
from fastcf.irt.multi.rotation import readable
from fastcf.irt.multi.start import first_guess
from fastcf.irt.multi.steps import Steps
from fastcf.irt.multi.structure import BY_SKILLS, Structure

_NARROWEST_CATEGORY = 1e-3
_ROUGH_STEPS = 4, 4, 4  # in each round, after which the units and the priors are renewed
_PRIOR_UPDATES = 3  # in each round
# The inverse of a sum of few products is too large, which would widen the priors. Each item's is
# taken to have this many answers more, as chosen on simulated thin logs and Eedi's validation file.
_FEW_ANSWERS = 9
# About their mean, where items have several skills, which the answers then barely tell apart. It
# was chosen on held-out answers of the fraction subtraction test.
_SPREAD_OF_CORRELATIONS = 0.15
_WINDOW = 4  # steps, over which the gain is held against the tolerance


def fit(
    sample: Sample,
    items: Vocabulary,
    structure: Structure,
    categories: Categories,
    has_priors: bool,
    tol: float,
    max_iter: int,
) -> MultiCalibration:
    n_users, counts = sample.total(sums.census, None, int(categories.sizes.max()))
    at = first_guess(sample, structure, categories, counts)
    objective = _Objective(sample, n_users, counts, Priors.first(at, has_priors), has_priors)
    # A large test's gain is spread over many parameters, none of which then moves much.
    least_gain, n_iter = tol * max(1, at.is_used.sum() / 100) ** 1.5, 0
    for round_, n_steps in enumerate([*_ROUGH_STEPS[: None if has_priors else 1], max_iter]):
        information = sample.total(sums.item_information, None, at)
        for _ in range(_PRIOR_UPDATES * (has_priors and round_ > 0)):
            at, objective = _with_learned_priors(at, objective, information)
        precision = information + objective.priors.precision(at)
        at, taken, converged = objective.maximise(
            at, precision, min(n_steps, max_iter - n_iter), least_gain
        )
        n_iter += taken
    if not converged:
        warn(
            f"The fit stopped after {n_iter:,} steps, still improving. Raise max_iter.",
            ConvergenceWarning,
        )
    parameters, axes = readable(at)
    facts = n_users, counts, n_iter, converged
    return MultiCalibration(items, parameters, axes, objective.priors, *facts)


def log_likelihood(
    sample: Sample, at: Parameters, n_users: int, counts: Array
) -> tuple[float, Floats, Floats]:
    """With its gradients in the items' table and in the correlations."""
    value, gradient, products = sample.total(sums.likelihood, None, at)
    of_widths, pull = _widths(at, counts)
    inverse = at.for_kernels.prior_precision
    value += of_widths + n_users * np.linalg.slogdet(inverse)[1] / 2
    return float(value), gradient + pull, (inverse @ products @ inverse - n_users * inverse) / 2


def _with_learned_priors(
    at: Parameters, objective: "_Objective", information: Floats
) -> tuple[Parameters, "_Objective"]:
    """One update of the priors, and Newton's step for what that does to each item."""
    information = information * (1 + _FEW_ANSWERS / objective.counts.sum(axis=1))[:, None, None]
    covariance = np.linalg.inv(information + objective.priors.precision(at))
    priors = objective.priors.learned(at, covariance)
    pull = objective.priors.cost(at)[1] - priors.cost(at)[1]
    step = np.linalg.solve(information + priors.precision(at), pull[..., None])[..., 0]
    table = at.table + step.clip(-1, 1) * at.is_used
    return replace(at, table=table), objective._replace(priors=priors)


class _Objective(NamedTuple):
    sample: Sample
    n_users: int
    counts: Array
    priors: Priors
    has_priors: bool

    def cost(self, at: Parameters) -> tuple[float, Floats, Floats]:
        value, of_table, of_correlations = log_likelihood(
            self.sample, at, self.n_users, self.counts
        )
        cost, pull = self.priors.cost(at)
        if self.has_priors:  # Lewandowski, Kurowicka and Joe's, with a shape of 1.5
            value += np.linalg.slogdet(at.correlations)[1] / 2
            of_correlations = of_correlations + at.for_kernels.prior_precision / 2
        if self.has_priors and at.structure.kind == BY_SKILLS and at.n_slopes > 1:
            is_pair = ~np.eye(len(at.correlations), dtype=bool)
            departures = (at.correlations - at.correlations[is_pair].mean()) * is_pair
            value -= (departures**2).sum() / (2 * _SPREAD_OF_CORRELATIONS) ** 2
            of_correlations = of_correlations - departures / (2 * _SPREAD_OF_CORRELATIONS**2)
        return cost - value, (pull - of_table) * at.is_used, -of_correlations

    def maximise(
        self, start: Parameters, precision: Floats, n_steps: int, least_gain: float
    ) -> tuple[Parameters, int, bool]:
        if n_steps <= 0:
            return start, 0, False
        steps = Steps(start, precision, self.n_users)

        def cost(x: Floats) -> tuple[float, Floats]:
            value, of_table, of_correlations = self.cost(steps.point(x))
            return value, steps.gradient(x, of_table, of_correlations)

        costs: list[float] = []

        def watch(intermediate_result: Any) -> None:
            costs.append(intermediate_result.fun)
            if len(costs) > _WINDOW and costs[-_WINDOW - 1] - costs[-1] < least_gain:
                raise StopIteration

        options = {"maxiter": n_steps, "maxcor": 20, "ftol": 0, "gtol": 1e-3, "maxls": 8}
        x = np.zeros(steps.size)
        found = minimize(cost, x, jac=True, method="L-BFGS-B", callback=watch, options=options)
        return steps.point(found.x), len(costs), len(costs) < n_steps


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
