"""Where EM starts, and the checks on where it ends."""

import numpy as np
from scipy.special import expit, logit

from fastcf.arrays import Array, Floats
from fastcf.models.irt import em
from fastcf.models.irt.em import GUESS, INTERCEPT, SLOPE, Design, Estimate

_EXTREME = 20.0  # the intercept, in plain maximum likelihood, of an item with one outcome


def start(
    design: Design, given: Floats, rates: Floats, lead: Array, population: Floats
) -> Estimate:
    """Items that match their `rates`. `lead` is each one's right answers less its wrong ones."""
    floor = np.where(design.free[GUESS], expit(em.USUAL_MEAN[GUESS]), design.guess)
    matching = 1.2 * logit(((rates - floor) / (1 - floor)).clip(0.03, 0.999))
    items = np.repeat(em.USUAL_MEAN[:, None], len(rates), axis=1)
    items[INTERCEPT] = np.where(design.free[INTERCEPT], matching, _EXTREME * np.sign(lead))
    fixed = ~np.isnan(given[1])
    items[:2, fixed] = given[0, fixed], -given[0, fixed] * given[1, fixed]
    return Estimate(items, population, em.USUAL_MEAN.copy(), np.log(em.USUAL_SD))


def oriented(estimate: Estimate, design: Design, answer_counts: Array) -> Estimate:
    """The likelihood cannot tell a scale from its mirror image; choose the one that rises."""
    estimate, free = Estimate(*map(np.copy, estimate)), design.free[SLOPE]
    if design.scale == "both" and (estimate.items[SLOPE] * answer_counts)[free].sum() < 0:
        estimate.items[SLOPE, free] *= -1
        estimate.prior_mean[SLOPE] *= -1
    return estimate


def runaways(items: Floats, design: Design, given: Floats) -> Array:
    """Which items have no finite estimate."""
    at_bound = (items >= 0.999 * em.HIGHEST) | (items <= 0.999 * em.LOWEST)
    return np.isnan(given[1]) & (~design.free[INTERCEPT] | at_bound[:GUESS].any(axis=0))
