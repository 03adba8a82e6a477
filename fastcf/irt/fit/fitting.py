"""A whole fit: from a blueprint and a sample of answers to a `Calibration`."""

from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.irt.fit import booklets, cautions, em, expectation, identification, second_trait, thin
from fastcf.irt.fit.calibration import Blueprint, Calibration, Convergence, LogFacts
from fastcf.irt.fit.expectation import Sample, Shard, census, statistics
from fastcf.irt.fit.raters import estimation
from fastcf.irt.fit.repeat_correlation import repeat_correlation
from fastcf.irt.fit.specification import Estimate, Specification
from fastcf.irt.fit.thin import Thinness
from fastcf.irt.model.covariates import Coding
from fastcf.irt.model.families import INTERCEPT, SLOPE, Family
from fastcf.irt.model.grid import EDGE
from fastcf.irt.model.population import Background, Census, Normal, Population

S = TypeVar("S", bound=Sample)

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


class _Fit(NamedTuple):
    """Each step of `calibrate` takes one, and may return a better one."""

    sample: Sample
    coding: Coding
    spec: Specification
    result: em.Result


def calibrate(
    blueprint: Blueprint, coding: Coding, sample: S, outcome_counts: Array, settings: Settings
) -> tuple[Calibration, S]:
    """Fit, and warn of whatever the answers could not settle. The users may come back in groups."""
    blueprint, spec, start = _set_out(blueprint, coding, sample, outcome_counts, settings)
    if settings.measures_repeats:
        correlation, start = repeat_correlation(sample, spec, start)
        if correlation:
            blueprint = replace(blueprint, repeat_correlation=correlation)
            spec = replace(spec, family=blueprint.family)

    result, spec = identification.fit(sample, spec, start, settings.tol, settings.max_iter)
    estimate = spec.oriented(result.estimate, spec.family.by_item(outcome_counts))
    if estimate is not result.estimate:
        result = result.rescaled(spec.family, 0, -1)._replace(estimate=estimate)
    fit, rival = _Fit(sample, coding, spec, result), None
    has_one_group = not len(coding.groups) and not len(coding.terms)
    may_change = spec.priors and not spec.unit_is_held
    if may_change and second_trait.is_measured(sample, spec, estimate, outcome_counts):
        rival, fit = estimate.items, _with_equal_slopes(fit, blueprint, outcome_counts, settings)
    if has_one_group and not (spec.population_is_given or spec.unit_is_held):
        fit = _by_booklet(fit, settings)
    thinness = Thinness.none(len(blueprint.items))
    if may_change:
        result, thinness = thin.refit(
            fit.sample, fit.spec, fit.result, settings.tol, settings.max_iter
        )
        fit = fit._replace(result=result)
    if fit.spec is not spec:
        fit = _on_the_usual_scale(fit, spec, is_pooled=has_one_group)

    sample, (_, coding, spec, result) = cast(S, fit.sample), fit
    if spec.priors:
        result = _within_the_scale(sample, spec, result)
    if result.repeat_correlation is not None:
        blueprint = replace(blueprint, repeat_correlation=result.repeat_correlation)
    cautions.warn_of_weak_designs(sample, spec, outcome_counts, blueprint.items.ids)
    cautions.warn_of_runaways(blueprint, sample, spec, fit.result.estimate)
    cautions.warn_of_opposed_items(blueprint, spec, result.estimate)
    facts = LogFacts(
        spec.family.by_item(outcome_counts) > 0,
        thinness,
        rival,
        _items_each(sample, spec, outcome_counts),
    )
    ending = _convergence(spec, result, settings)
    calibration = _calibration(blueprint, coding, spec, result.estimate, ending, facts)
    return replace(calibration, panel=result.panel), sample


def _items_each(sample: Sample, spec: Specification, outcome_counts: Array) -> float:
    n_pairs = outcome_counts.sum() - sample.total(expectation.repeat_count, None)
    return float(n_pairs / spec.census.heads.sum())


def _set_out(
    blueprint: Blueprint, coding: Coding, sample: Sample, outcome_counts: Array, settings: Settings
) -> tuple[Blueprint, Specification, Estimate]:
    """What is to be estimated, and from where."""
    if not settings.priors:
        blueprint = _without_idle_guesses(blueprint, outcome_counts)
    users = sample.total(census, None, max(len(coding.groups), 1))
    spec = _specify(blueprint, users, outcome_counts, settings)
    population = _first_population(blueprint, spec, settings)
    return blueprint, spec, spec.start(outcome_counts, blueprint.given, population)


def as_given(blueprint: Blueprint, settings: Settings) -> Calibration:
    """Of a bank whose items are all given, and that has met nobody."""
    counts = np.zeros(blueprint.family.n_outcomes, np.int64)
    spec = _specify(blueprint, Census.of(Background.alike(0), 1), counts, settings)
    estimate = spec.start(counts, blueprint.given, _first_population(blueprint, spec, settings))
    unfitted = Convergence(np.nan, np.nan, np.nan, converged=True, n_iter=0)
    facts = LogFacts.none(len(blueprint.items))
    return _calibration(blueprint, Coding.plain(), spec, estimate, unfitted, facts)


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


def _with_equal_slopes(
    fit: _Fit, blueprint: Blueprint, outcome_counts: Array, settings: Settings
) -> _Fit:
    """Then an ability rises with every right answer."""
    n_falling = (fit.result.estimate.items[SLOPE] < 0).sum()
    warn(
        f"The strongest pattern in these answers is not ability: it helps on some items and harms "
        f"on {n_falling:,} others, as a taste for one option would. So that ability follows right "
        "answers, all items get one discrimination. items_['second_trait'] has that pattern."
    )
    spec = _specify(
        blueprint, fit.spec.census, outcome_counts, settings._replace(learns_slopes=False)
    )
    start = spec.start(outcome_counts, blueprint.given, _STANDARD)
    result = em.fit(fit.sample, spec, start, settings.tol, settings.max_iter)
    return fit._replace(spec=spec, result=result)


def _by_booklet(fit: _Fit, settings: Settings) -> _Fit:
    sample, coding, spec, result = fit
    point, n_answers = (
        spec.point(result.estimate),
        sample.total(expectation.outcome_counts, None).sum(),
    )
    is_complete = n_answers == spec.n_users * spec.family.n_items
    if is_complete or identification.targeting(sample, point) <= 0:
        return fit
    if (found := sample.of_one_shard(booklets.find, point)) is None:
        return fit
    sample, n_booklets = sample.regrouped(found.assign), len(found.means)
    spec = replace(spec, census=sample.total(census, None, n_booklets))
    spreads = np.full(n_booklets, point.population.pooled.sd)
    population = Population.of(found.means, spreads, np.zeros(0), spec.census)
    start = spec.on_convention(result.estimate._replace(population=population))
    names = pd.Index([f"booklet {k + 1}" for k in range(n_booklets)], dtype=object)
    result = em.fit(sample, spec, start, settings.tol, settings.max_iter)
    return _Fit(sample, coding._replace(groups=names), spec, result)


def _on_the_usual_scale(fit: _Fit, asked: Specification, is_pooled: bool) -> _Fit:
    """That of the model that was `asked` for. Groups that nobody named count as one."""
    estimate = fit.result.estimate
    if asked.is_anchored:
        return fit
    population, reference = estimate.population, asked.census.reference
    origin, unit = population.pooled if is_pooled else (0.0, population.spreads[reference])
    unit = unit if asked.has_unit_spread else 1.0
    return fit._replace(result=fit.result.rescaled(asked.family, origin, unit))


def _convergence(spec: Specification, result: em.Result, settings: Settings) -> Convergence:
    if result.change > settings.tol and result.n_iter + estimation.PATIENCE < settings.max_iter:
        warn(
            f"IRT did not converge: parameters still moved by {result.change:.2g} in cycle "
            f"{result.n_iter}, and later cycles did no better. Raters who all but agree do this.",
            ConvergenceWarning,
        )
    elif result.change > settings.tol:
        advice = "use a simpler model" if spec.priors else "use priors or a simpler model"
        warn(
            f"IRT did not converge in max_iter={settings.max_iter} cycles: parameters still moved "
            f"by {result.change:.2g}. Raise max_iter, or {advice}.",
            ConvergenceWarning,
        )
    n_severities = len(result.panel.ids) - 1 if result.panel else 0
    deviance, n_parameters = -2 * result.log_likelihood, spec.n_parameters + n_severities
    return Convergence(
        result.log_likelihood,
        aic=deviance + 2 * n_parameters,
        bic=deviance + float(np.log(spec.n_users)) * n_parameters,
        converged=bool(result.change <= settings.tol),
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
    estimate: Estimate,
    end: Convergence,
    facts: LogFacts,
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
        facts=facts,
        repeat_correlation=blueprint.repeat_correlation,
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
    return em.rescored(sample, spec, result._replace(estimate=estimate._replace(items=items)))
