"""Centres each item's prior on what its covariates and the other items say of it."""

from dataclasses import replace

import numpy as np

from fastcf.arrays import Floats
from fastcf.irt.fit import identification
from fastcf.irt.fit.allowances import Fit
from fastcf.irt.fit.calibration import Blueprint
from fastcf.irt.fit.expectation import statistics
from fastcf.irt.model.families import INTERCEPT, SLOPE
from fastcf.irt.model.item_covariates import Explanation

_NEGLIGIBLE = 1e-3  # a variance of the priors' centres, in logits


def allow_for(fit: Fit, blueprint: Blueprint) -> tuple[Fit, Explanation]:
    spec, (family, items, population) = fit.spec, fit.point
    explanation, (of_levels, of_slopes) = Explanation.learn(
        blueprint.covariates, blueprint.items, *_measurements(fit), fit.sample.threads
    )
    centred = family.is_intercept * of_levels
    centred[SLOPE] = of_slopes * np.abs(items[SLOPE]).mean()
    # Where the unit is held, each item's prior follows its takers, who say more than covariates.
    if not spec.priors or spec.unit_is_held or centred.var(axis=1).max() < _NEGLIGIBLE:
        return fit, explanation
    spec = replace(spec, departures=family.rescaled(centred, -population.pooled.mean, 1))
    return identification.converge(identification.released(replace(fit, spec=spec))), explanation


def _measurements(fit: Fit) -> tuple[Floats, Floats]:
    """Each item's level at the mean ability, and its slope against the others'; and their noise.

    Each is a Newton step from the item's mode on its own answers alone, which undoes its prior.
    """
    sample, spec, (family, items, population) = fit.sample.unrated(), fit.spec, fit.point
    counts, origin = sample.total(statistics, fit.point).counts, population.pooled.mean
    items = family.rescaled(items, origin, 1)
    gradient, _, fisher = family.derivatives(
        items, population.nodes - origin, counts, sample.threads
    )
    steps, unit = 1.0 * (family.is_intercept & family.used), np.abs(items[SLOPE]).mean()
    modes = np.array([(steps * items).sum(axis=0) / steps.sum(axis=0), items[SLOPE] / unit])
    pulls = np.array([(steps * gradient).sum(axis=0), unit * gradient[SLOPE]])
    information = np.array(
        [np.einsum("ik,ijk,jk->k", steps, fisher, steps), unit**2 * fisher[SLOPE, SLOPE]]
    )
    is_silent = (information < 1e-6) | family.is_extreme(items)
    noise = np.where(is_silent, np.inf, 1 / information.clip(min=1e-6))
    is_held = ~spec.free[[INTERCEPT, SLOPE]] & ~family.is_extreme(items)
    return modes + np.where(is_held | is_silent, 0, pulls / information.clip(min=1e-6)), np.where(
        is_held, 0, noise
    )
