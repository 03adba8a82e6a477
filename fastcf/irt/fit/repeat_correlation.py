"""Measures how far a user's repeated answers to one item are alike. `repeats.py` allows for it."""

from dataclasses import replace

import numpy as np

from fastcf.arrays import Floats
from fastcf.irt.fit.allowances import Allowance, Fit
from fastcf.irt.fit.expectation import Shard, repeat_count
from fastcf.kernels.irt import quadrature
from fastcf.numerics import ramp

_ROUGH, _MOST_CYCLES, _ROUNDS = 0.02, 30, 3
_CLEAR = 2.0, 4.0  # standard errors


def allow_for(fit: Fit) -> Fit:
    """The correlation is 1 less the variance within pairs, as a share of what the model gives."""
    for _ in range(_ROUNDS * bool(fit.sample.total(repeat_count, None))):
        fit = fit.run(tol=_ROUGH, cycles=_MOST_CYCLES)
        found, expected, squares = fit.sample.total(_within_pairs, fit.point) + 1e-12
        correlation, error = 1 - found / expected, np.sqrt(squares) / expected
        weight = ramp(correlation / error, *_CLEAR)
        spec = replace(fit.spec, family=fit.spec.family.with_repeats(weight * correlation))
        fit = replace(fit, spec=spec).noting("repeats", Allowance(correlation, error, weight))
        if not weight:
            break
    return fit


def _within_pairs(shard: Shard) -> Floats:
    """The sum of squares about each pair's mean, the model's value, and their squared gaps."""
    answers, family = shard.answers, shard.point.family
    repeats = answers.repeats
    repeated = np.flatnonzero(repeats[:-1] | repeats[1:])  # often few of the answers
    first, values = np.flatnonzero(~repeats[repeated]), answers.value[repeated].astype(float)
    sizes = np.diff(first, append=len(repeated))
    found = np.add.reduceat(values**2, first) - np.add.reduceat(values, first) ** 2 / sizes
    chances, category = np.exp(shard.table), family.category_of_outcome[:, None]
    variances = family.by_item(chances * category**2) - family.by_item(chances * category) ** 2
    pairs = answers.row[repeated[first]], answers.column[repeated[first]]
    expected = quadrature.expectations(shard.weights, variances, *pairs, shard.threads)
    expected *= sizes - 1
    return np.array([found.sum(), expected.sum(), ((found - expected) ** 2).sum()])
