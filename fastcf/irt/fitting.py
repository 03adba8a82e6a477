"""A whole fit: from a blueprint and a sample of answers to a `Calibration`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.irt import em, identification
from fastcf.irt.calibration import Blueprint, Calibration, Convergence
from fastcf.irt.covariates import Coding
from fastcf.irt.expectation import Sample, census, statistics
from fastcf.irt.families import INTERCEPT, SLOPE, Family
from fastcf.irt.grid import EDGE
from fastcf.irt.population import Background, Census, Normal
from fastcf.irt.specification import Estimate, Specification

_STANDARD = Normal(0.0, 1.0)


class Settings(NamedTuple):
    """What the estimator asks for."""

    learns_slopes: bool
    priors: bool
    population: Normal | None
    tol: float
    max_iter: int


def calibrate(
    blueprint: Blueprint, coding: Coding, sample: Sample, outcome_counts: Array, settings: Settings
) -> Calibration:
    """Fit, and warn of whatever the answers could not settle."""
    if not settings.priors:
        blueprint = _without_idle_guesses(blueprint, outcome_counts)
    users = sample.total(census, None, max(len(coding.groups), 1))
    spec = _specify(blueprint, users, outcome_counts, settings)
    start = spec.start(outcome_counts, blueprint.given, settings.population or _STANDARD)
    result, spec = identification.fit(sample, spec, start, settings.tol, settings.max_iter)
    estimate = spec.oriented(result.estimate, spec.family.by_item(outcome_counts))
    result = result._replace(estimate=estimate)
    if spec.priors:
        result = _within_the_scale(sample, spec, result)
    identification.warn_of_weak_designs(sample, spec, outcome_counts, blueprint.items.ids)
    _warn_of_runaways(blueprint, sample, spec, estimate)
    if result.change > settings.tol:
        advice = "use a simpler model" if spec.priors else "use priors or a simpler model"
        warn(
            f"IRT did not converge in max_iter={settings.max_iter} cycles: parameters still moved "
            f"by {result.change:.2g}. Raise max_iter, or {advice}.",
            ConvergenceWarning,
        )
    deviance = -2 * result.log_likelihood
    convergence = Convergence(
        result.log_likelihood,
        aic=deviance + 2 * spec.n_parameters,
        bic=deviance + float(np.log(spec.n_users)) * spec.n_parameters,
        converged=bool(result.change <= settings.tol),
        n_iter=result.n_iter,
    )
    return _calibration(blueprint, coding, spec, result.estimate, convergence)


def as_given(blueprint: Blueprint, settings: Settings) -> Calibration:
    """Of a bank whose items are all given, and that has met nobody."""
    counts = np.zeros(blueprint.family.n_outcomes, np.int64)
    spec = _specify(blueprint, Census.of(Background.alike(0), 1), counts, settings)
    estimate = spec.start(counts, blueprint.given, settings.population or _STANDARD)
    unfitted = Convergence(np.nan, np.nan, np.nan, converged=True, n_iter=0)
    return _calibration(blueprint, Coding.plain(), spec, estimate, unfitted)


def _specify(
    blueprint: Blueprint, users: Census, outcome_counts: Array, settings: Settings
) -> Specification:
    family, is_given = blueprint.family, ~np.isnan(blueprint.given)
    counts, is_anchor = family.by_item(outcome_counts), is_given[INTERCEPT]
    if is_anchor.any() and counts.any() and not counts[is_anchor].any():
        raise ValueError("None of the items in fixed_items has an answer. Do their ids match?")
    varies = family.by_item(1 * (outcome_counts > 0)) > 1
    is_estimated = ~is_anchor & (varies | settings.priors)
    free = family.used & is_estimated & ~is_given
    free[SLOPE] &= settings.learns_slopes
    scores_only = users.x.shape == (1, 0) and not is_estimated.any()
    return Specification(
        free=free,
        priors=settings.priors,
        is_anchored=bool(is_anchor.any()),
        has_unit_spread=settings.learns_slopes and not is_anchor.any(),
        population_is_given=settings.population is not None or scores_only,
        unit_is_held=False,
        family=family,
        census=users,
    )


def _calibration(
    blueprint: Blueprint, coding: Coding, spec: Specification, estimate: Estimate, end: Convergence
) -> Calibration:
    return Calibration(
        items=blueprint.items,
        categories=blueprint.categories,
        families=blueprint.families,
        given=blueprint.given,
        parameters=np.nan_to_num(estimate.items),
        population=estimate.population,
        prior=estimate.prior,
        coding=coding,
        constraints=spec.constraints,
        convergence=end,
    )


def _without_idle_guesses(blueprint: Blueprint, outcome_counts: Array) -> Blueprint:
    """An item whose answers are all alike has no curve to put a floor under."""
    family = blueprint.family
    is_idle = family.is_guess & family.used & (family.by_item(1 * (outcome_counts > 0)) < 2)
    return replace(
        blueprint, given=np.where(is_idle & np.isnan(blueprint.given), 0, blueprint.given)
    )


def _warn_of_runaways(
    blueprint: Blueprint, sample: Sample, spec: Specification, estimate: Estimate
) -> None:
    item_ids = blueprint.items.ids
    copies = identification.warn_of_copied_items(sample, spec, estimate, item_ids)
    is_unbounded = ~spec.free[INTERCEPT] | spec.family.runs_away(estimate.items)
    if (runaway := is_unbounded & np.isnan(blueprint.given[INTERCEPT]) & ~copies).any():
        warn(
            f"{runaway.sum():,} items have no finite estimate, such as "
            f"{item_ids[runaway].tolist()[0]!r}: their answers are all alike, or split "
            "the users perfectly. They are held at a large value; see items_['flag']."
            + ("" if spec.priors else " priors=True gives them finite estimates."),
            ConvergenceWarning,
        )


def flattest_slopes(family: Family, estimate: Estimate) -> Floats:
    """The flattest slope that keeps each item's mean difficulty within the scale."""
    (mean, spread), items = estimate.population.pooled, estimate.items
    levels = family.is_intercept & family.used
    return np.abs((levels * items).sum(axis=0) / levels.sum(axis=0) + items[SLOPE] * mean) / (
        EDGE * spread
    )


def _within_the_scale(sample: Sample, spec: Specification, result: em.Result) -> em.Result:
    """A difficulty is -intercept / slope, so a slope that is near zero by chance sends it far off.

    Where the answers cannot tell the difference, steepen the slope just enough to bring it back.
    """
    estimate, family = result.estimate, spec.family
    slope, needed = estimate.items[SLOPE], flattest_slopes(family, estimate)
    if not (far := spec.free[SLOPE] & (np.abs(slope) < needed)).any():
        return result
    counts = sample.total(statistics, spec.point(estimate)).counts
    nodes, mean = estimate.population.nodes, estimate.population.pooled.mean
    fisher = family.derivatives(estimate.items, nodes, counts, sample.threads).fisher[SLOPE, SLOPE]
    step = np.copysign(needed, slope) - slope
    step = np.where(far & (step**2 * fisher < 1), step, 0)
    items = estimate.items - family.is_intercept * step * mean
    items[SLOPE] += step
    estimate = estimate._replace(items=items)
    log_likelihood = sample.total(statistics, spec.point(estimate)).log_likelihood
    return result._replace(estimate=estimate, log_likelihood=log_likelihood)
