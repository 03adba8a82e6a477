"""Adds guessing to a model that lacks it, for checks that would otherwise blame the wrong thing.

Without a floor, a weak user's lucky answers look unusual, and a hard item looks easier for the
weaker of two groups.
"""

from dataclasses import replace

import numpy as np

from fastcf.irt.fit import em
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.expectation import Point, Shard
from fastcf.irt.fit.specification import Estimate
from fastcf.irt.model.families import GUESS, INTERCEPT
from fastcf.irt.model.families.binary import USUAL_GUESS, Binary

# A low floor under every item fits better than none wherever there is guessing worth allowing for.
_TRIAL_FLOOR, _CLEAR_GAIN = 0.1, 2.0
_ROUGH, _CLOSE, _MOST_CYCLES = 1e-2, 1e-3, 200


def with_guessing(calibration: Calibration, shard: Shard) -> Point | None:
    """A 3PL for the training answers, if they are right or wrong and clearly call for one."""
    spec, family = calibration.specification(shard), calibration.family
    has_floors = family.is_guess & (calibration.given != 0)
    if (family.sizes > 2).any() or has_floors.any() or not spec.free[INTERCEPT].all():
        return None

    def fit(floor: float, start: Estimate, tol: float) -> tuple[em.Result, Point]:
        floored = Binary(np.full(family.n_items, floor))
        free = np.vstack([spec.free[:GUESS], np.isnan(floored.guess)])
        priors = spec.priors or np.isnan(floor)
        trial = replace(spec, family=floored, free=free, priors=bool(priors))
        result = em.fit(shard, trial, start, tol, _MOST_CYCLES, quiet=True)
        return result, trial.point(result.estimate)

    plain, (_, items, population) = shard.log_likelihood, shard.point
    items = np.vstack([items[:GUESS], np.full(family.n_items, USUAL_GUESS)])
    result = fit(_TRIAL_FLOOR, Estimate(items, population, calibration.prior), _ROUGH)[0]
    if result.log_likelihood - plain < _CLEAR_GAIN:
        return None
    return fit(np.nan, result.estimate, _CLOSE)[1]
