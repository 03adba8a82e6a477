"""A whole fit: from a blueprint and a sample of answers to a `Calibration`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.irt.fit import (
    allowances,
    cautions,
    em,
    expectation,
    explained_items,
    exposure,
    identification,
    repeat_correlation,
    second_trait,
    thin,
)
from fastcf.irt.fit.allowances import Allowance, Fit
from fastcf.irt.fit.calibration import Blueprint, Calibration, Convergence, LogFacts
from fastcf.irt.fit.expectation import Sample, Shard, census, statistics
from fastcf.irt.fit.raters import estimation
from fastcf.irt.fit.specification import Estimate, Specification
from fastcf.irt.fit.thin import Thinness
from fastcf.irt.model.coding import Coding
from fastcf.irt.model.families import INTERCEPT, SLOPE, Family
from fastcf.irt.model.grid import EDGE
from fastcf.irt.model.population import Background, Census, Normal

_STANDARD = Normal(0.0, 1.0)
_FAR = 4.0  # a bank that is centred further off has next to nothing to ask a standard population
_ENOUGH_TO_SHOW_A_SCALE = 10  # fewer items may merely be very easy, or very hard


class Settings(NamedTuple):
    """What the estimator asks for."""

    learns_slopes: bool
    priors: bool
    population: Normal | None
    tol: float
    max_iter: int
    measures_repeats: bool = True  # not in a bootstrap sample, nor where the E-step does


def calibrate(
    blueprint: Blueprint, coding: Coding, sample: Sample, outcome_counts: Array, settings: Settings
) -> Calibration:
    """Fit, and warn of whatever the answers could not settle. The sample gains any exposure."""
    if not settings.priors:
        blueprint = _without_idle_guesses(blueprint, outcome_counts)
    fit = _unfitted(blueprint, coding, sample, outcome_counts, settings)
    if settings.measures_repeats:
        fit = repeat_correlation.allow_for(fit)
    fit = plain = _oriented(identification.converge(fit), outcome_counts)

    spec, rival, thinness = plain.spec, None, Thinness.none(len(blueprint.items))
    if spec.priors and not spec.unit_is_held:
        fit, rival = second_trait.allow_for(fit, outcome_counts, blueprint.items.ids)
    if spec.free.any() and not spec.population_is_given and (exposed := exposure.with_terms(fit)):
        fit = identification.converge(identification.released(exposed))
    explanation = None
    if blueprint.covariates is not None:
        fit, explanation = explained_items.allow_for(fit, blueprint)
    if spec.priors and not fit.spec.unit_is_held:
        fit, thinness = thin.allow_for(fit)
    if spec.has_unit_spread and not fit.spec.has_unit_spread:
        unit = fit.estimate.population.spreads[spec.census.reference]
        fit = replace(fit, result=fit.result.rescaled(spec.family, 0.0, unit))

    identification.warn_of_the_unit(fit)
    cautions.warn_of_weak_designs(sample, fit.spec, outcome_counts, blueprint.items.ids)
    cautions.warn_of_runaways(blueprint, sample, spec, plain.estimate)
    fit = _with_raters_noted(
        exposure.with_size_noted(_within_the_scale(fit) if spec.priors else fit)
    )
    cautions.warn_of_opposed_items(blueprint, fit.spec, fit.estimate)
    by_item = spec.family.by_item(outcome_counts)
    facts = LogFacts(
        by_item > 0,
        thinness,
        rival,
        allowances.as_array(fit.allowances),
        _items_each(sample, spec, outcome_counts),
        float(np.median(by_item[by_item > 0])) if by_item.any() else 0.0,
    )
    found = _calibration(blueprint, coding, fit.spec, fit.result, _convergence(fit), facts)
    return replace(found, explanation=explanation)


def _oriented(fit: Fit, outcome_counts: Array) -> Fit:
    family = fit.spec.family
    estimate = fit.spec.oriented(fit.estimate, family.by_item(outcome_counts))
    if estimate is fit.estimate:
        return fit
    return replace(fit, result=fit.result.rescaled(family, 0, -1)._replace(estimate=estimate))


def _with_raters_noted(fit: Fit) -> Fit:
    """Their own E-step measures the severities, and how alike two marks of one answer are."""
    if (panel := fit.result.panel) is None:
        return fit
    spread = (
        np.sqrt(np.mean(panel.severity**2 + panel.variance)) / fit.estimate.population.pooled.sd
    )
    correlation = fit.result.repeat_correlation or 0.0
    fit = fit.noting("repeats", Allowance(correlation, weight=float(correlation > 0)))
    return fit.noting("raters", Allowance(spread, spread / np.sqrt(2 * len(panel.ids) - 2), 1.0))


def _items_each(sample: Sample, spec: Specification, outcome_counts: Array) -> float:
    n_pairs = outcome_counts.sum() - sample.total(expectation.repeat_count, None)
    return float(n_pairs / spec.census.heads.sum())


def _unfitted(
    blueprint: Blueprint, coding: Coding, sample: Sample, outcome_counts: Array, settings: Settings
) -> Fit:
    """What is to be estimated, and from where."""
    users = sample.total(census, None, max(len(coding.groups), 1))
    spec = _specify(blueprint, users, outcome_counts, settings)
    start = spec.start(
        outcome_counts, blueprint.given, _first_population(blueprint, spec, settings)
    )
    return Fit(sample, spec, em.Result(start), settings.tol, settings.max_iter, {})


def as_given(blueprint: Blueprint, settings: Settings) -> Calibration:
    """Of a bank whose items are all given, and that has met nobody."""
    counts = np.zeros(blueprint.family.n_outcomes, np.int64)
    spec = _specify(blueprint, Census.of(Background.alike(0), 1), counts, settings)
    estimate = spec.start(counts, blueprint.given, _first_population(blueprint, spec, settings))
    unfitted = Convergence(np.nan, np.nan, np.nan, converged=True, n_iter=0)
    facts = LogFacts.none(len(blueprint.items))
    return _calibration(blueprint, Coding.plain(), spec, em.Result(estimate), unfitted, facts)


def unweighted(calibration: Calibration, shard: Shard) -> Shard:
    """The same answers with each user counted once, under the model that then fits them."""
    if not shard.is_weighted:
        return shard
    background = shard.background._replace(weight=np.ones(shard.answers.n_rows))
    shard = Shard(shard.answers, shard.offsets, background, shard.threads)
    spec = calibration.specification(shard)
    return shard.at(spec.point(em.fit(shard, spec, calibration.estimate, 1e-3, 200, True).estimate))


def _first_population(blueprint: Blueprint, spec: Specification, settings: Settings) -> Normal:
    """The one that was given; or else the standard one, unless the anchors lie far from it."""
    if settings.population is not None or not spec.is_anchored:
        return settings.population or _STANDARD
    given, family = blueprint.given, blueprint.family
    is_step = family.is_intercept & ~np.isnan(given)
    weights = np.broadcast_to(given[SLOPE] ** 2 + 1e-12, given.shape)[is_step]
    centre = float(np.quantile(given[is_step], 0.5, weights=weights, method="inverted_cdf"))
    if abs(centre) < (_FAR if len(weights) >= _ENOUGH_TO_SHOW_A_SCALE else 1.01 * EDGE):
        return _STANDARD
    if spec.population_is_given:
        raise ValueError(
            f"These items' difficulties lie around {centre:.3g}, so their scale cannot be the "
            "default one, on which abilities have mean 0 and standard deviation 1. Pass the "
            "bank's own, as population=(mean, standard deviation)."
        )
    return Normal(centre, 1.0)


def _convergence(fit: Fit) -> Convergence:
    spec, result = fit.spec, fit.result
    if result.change > fit.tol and result.n_iter + estimation.PATIENCE < fit.max_iter:
        warn(
            f"IRT did not converge: parameters still moved by {result.change:.2g} in cycle "
            f"{result.n_iter}, and later cycles did no better. Raters who all but agree do this.",
            ConvergenceWarning,
        )
    elif result.change > fit.tol:
        advice = "use a simpler model" if spec.priors else "use priors or a simpler model"
        warn(
            f"IRT did not converge in max_iter={fit.max_iter} cycles: parameters still moved "
            f"by {result.change:.2g}. Raise max_iter, or {advice}.",
            ConvergenceWarning,
        )
    n_drawn = (
        (1 - found.weight) * spec.family.n_items
        if (found := fit.allowances.get("second_trait"))
        else 0
    )
    n_severities = len(result.panel.ids) - 1 if result.panel else 0
    deviance, n_parameters = -2 * result.log_likelihood, spec.n_parameters + n_severities + n_drawn
    return Convergence(
        result.log_likelihood,
        aic=deviance + 2 * n_parameters,
        bic=deviance + float(np.log(spec.n_users)) * n_parameters,
        converged=bool(result.change <= fit.tol),
        n_iter=result.n_iter,
    )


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
    has_held_slopes = (is_given[SLOPE] & is_estimated).any()  # they set the unit
    scores_only = users.x.shape == (1, 0) and not is_estimated.any()
    return Specification(
        free=free,
        priors=settings.priors,
        is_anchored=bool(is_anchor.any()),
        has_unit_spread=settings.learns_slopes and not (is_anchor.any() or has_held_slopes),
        population_is_given=settings.population is not None or scores_only,
        unit_is_held=False,
        family=family,
        census=users,
    )


def _calibration(
    blueprint: Blueprint,
    coding: Coding,
    spec: Specification,
    result: em.Result,
    end: Convergence,
    facts: LogFacts,
) -> Calibration:
    estimate = result.estimate
    return Calibration(
        items=blueprint.items,
        categories=blueprint.categories,
        families=blueprint.families,
        gains=blueprint.gains,
        given=blueprint.given,
        parameters=np.nan_to_num(estimate.items),
        population=estimate.population,
        prior=estimate.prior,
        coding=coding,
        constraints=spec.constraints,
        convergence=end,
        facts=facts,
        repeat_correlation=result.repeat_correlation or spec.family.repeat_correlation,
        panel=result.panel,
    )


def _without_idle_guesses(blueprint: Blueprint, outcome_counts: Array) -> Blueprint:
    """An item whose answers are all alike has no curve to put a floor under."""
    family = blueprint.family
    is_idle = family.is_guess & family.used & (family.by_item(1 * (outcome_counts > 0)) < 2)
    return replace(
        blueprint, given=np.where(is_idle & np.isnan(blueprint.given), 0, blueprint.given)
    )


def flattest_slopes(family: Family, estimate: Estimate) -> Floats:
    """The flattest slope that keeps each item's mean difficulty within the scale."""
    (mean, spread), items = estimate.population.pooled, estimate.items
    levels = family.is_intercept & family.used
    return np.abs((levels * items).sum(axis=0) / levels.sum(axis=0) + items[SLOPE] * mean) / (
        EDGE * spread
    )


def _within_the_scale(fit: Fit) -> Fit:
    """A difficulty is -intercept / slope, so a slope that is near zero by chance sends it far off.

    Where the answers cannot tell the difference, steepen the slope just enough to bring it back.
    """
    sample, spec, estimate, family = fit.sample, fit.spec, fit.estimate, fit.spec.family
    slope, needed = estimate.items[SLOPE], flattest_slopes(family, estimate)
    if not (far := spec.free[SLOPE] & (np.abs(slope) < needed)).any():
        return fit
    counts = sample.total(statistics, spec.point(estimate)).counts
    nodes, mean = estimate.population.nodes, estimate.population.pooled.mean
    fisher = family.derivatives(estimate.items, nodes, counts, sample.threads).fisher[SLOPE, SLOPE]
    step = np.copysign(needed, slope) - slope
    step = np.where(far & (step**2 * fisher < 1), step, 0)
    items = estimate.items - family.is_intercept * step * mean
    items[SLOPE] += step
    return fit.moved_to(estimate._replace(items=items))
