"""Measures how far a user's repeated answers to one item are alike. `repeats.py` allows for it."""

import copy
from dataclasses import replace

import numpy as np

from fastcf.arrays import Floats
from fastcf.irt.fit import em
from fastcf.irt.fit.expectation import Sample, Shard, repeat_count
from fastcf.irt.fit.specification import Estimate, Specification
from fastcf.kernels.irt import quadrature

_ROUGH, _MOST_CYCLES, _ROUNDS = 0.02, 30, 3
_STANDARD_ERRORS = 3.0


def repeat_correlation(
    sample: Sample, spec: Specification, start: Estimate
) -> tuple[float, Estimate]:
    """1 less the variance within pairs, as a share of what the model gives. It is 0 if unclear.

    The model is fitted roughly on the way, and that estimate is returned too.
    """
    correlation, estimate = 0.0, start
    for _ in range(_ROUNDS * bool(sample.total(repeat_count, None))):
        family = copy.copy(spec.family)
        family.repeat_correlation = correlation
        trial = replace(spec, family=family)
        estimate = em.fit(sample, trial, estimate, _ROUGH, _MOST_CYCLES, quiet=True).estimate
        found, expected, squares = sample.total(_within_pairs, trial.point(estimate))
        if expected - found <= _STANDARD_ERRORS * np.sqrt(squares):
            break
        correlation = float(1 - found / expected)
    return correlation, estimate


def _within_pairs(shard: Shard) -> Floats:
    """The sum of squares about each pair's mean, the model's value, and their squared gaps."""
    answers, family = shard.answers, shard.point.family
    bounds = np.flatnonzero(~answers.repeats)
    first, sizes, values = bounds[:-1], np.diff(bounds), answers.value.astype(float)
    found = np.add.reduceat(values**2, first) - np.add.reduceat(values, first) ** 2 / sizes
    chances, category = np.exp(shard.table), family.category_of_outcome[:, None]
    variances = family.by_item(chances * category**2) - family.by_item(chances * category) ** 2
    repeated = first[sizes > 1]
    pairs = answers.row[repeated], answers.column[repeated]
    expected = quadrature.expectations(shard.weights, variances, *pairs, shard.threads)
    found, expected = found[sizes > 1], expected * (sizes[sizes > 1] - 1)
    return np.array([found.sum(), expected.sum(), ((found - expected) ** 2).sum()])
