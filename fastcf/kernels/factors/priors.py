"""Gibbs sampling of the hierarchical prior on one side's vectors.

In each lane, a row is normal about `centre + features @ weights`, and the weights are normal about
zero. Both precisions have gamma priors, so given n values x a precision is
Gamma(SHAPE + n / 2, rate + sum of x * x / 2). The centre and each weight have normal conditionals.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Codes, Singles
from fastcf.kernels.bootstrap.counts import random_word
from fastcf.kernels.factors.updates import OVERRELAXATION
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.normal import gamma, normal
from fastcf.kernels.runtime.simd import SINGLES, Lanes, load, prefetch, splat, sqrt, store

SHAPE = 3.0
_AHEAD = np.uint64(256)  # entries; the next feature's rows load while this one's are written


class Features(NamedTuple):
    """The rows that hold each feature. It has the value `scale[row]` there, and 0 elsewhere."""

    start: Codes
    holder: Codes
    scale: Singles


@inline
def _draw_precision(values: Singles, lane: int, rate: float, seed: np.uint64) -> Lanes:
    squares = splat(np.float32(0))
    for row in range(len(values)):
        squares += load(values, (row, lane)) * load(values, (row, lane))
    return gamma(SHAPE + len(values) / 2, seed, lane) / (squares * 0.5 + rate)


@inline
def _step(pull: Lanes, precision: Lanes, noise: Lanes) -> Lanes:
    """An overrelaxed move within a normal conditional whose log-density has the slope `pull`."""
    variance = 1.0 / precision
    return pull * variance * (1 + OVERRELAXATION) + noise * sqrt(variance * (1 - OVERRELAXATION**2))


@kernel
def sample_prior(
    vectors: Singles,
    mean: Singles,
    centre: Singles,
    precision: Singles,
    row_rate: float,
    start: Codes,
    holder: Codes,
    scale: Singles,
    weights: Singles,
    weight_rate: float,
    seed: int,
) -> None:
    """Draw the precisions, the centre and one set of features' weights; keep `mean` up to date."""
    (n_rows, width), final = vectors.shape, np.uint64(len(holder) - 1)
    residuals = mean  # for the length of this call
    for lane in range(0, width, SINGLES):
        sums = splat(np.float32(0))
        for row in range(n_rows):
            residual = load(vectors, (row, lane)) - load(mean, (row, lane))
            store(residuals, (row, lane), residual)
            sums += residual
        of_rows = _draw_precision(residuals, lane, row_rate, random_word(np.uint64(seed), 0))
        of_weights = _draw_precision(weights, lane, weight_rate, random_word(np.uint64(seed), 1))
        store(precision, lane, of_rows)

        old = load(centre, lane)
        noise = normal(random_word(np.uint64(seed), 2), lane)
        shift = _step(of_rows * sums - old, of_rows * n_rows + 1.0, noise)
        store(centre, lane, old + shift)

        # In units of its row's scale, a residual falls by just the step of each of its features.
        for row in range(n_rows):
            store(residuals, (row, lane), (load(residuals, (row, lane)) - shift) * (1 / scale[row]))
        for feature in range(len(weights)):
            entries = range(np.uint64(start[feature]), np.uint64(start[feature + 1]))
            slope, squares = splat(np.float32(0)), np.float32(0)
            for entry in entries:
                square = scale[holder[entry]] * scale[holder[entry]]
                slope += load(residuals, (holder[entry], lane)) * square
                squares += square
            old = load(weights, (feature, lane))
            noise = normal(np.uint64(seed), feature * width + lane)
            step = _step(of_rows * slope - of_weights * old, of_rows * squares + of_weights, noise)
            store(weights, (feature, lane), old + step)
            for entry in entries:
                at = holder[entry], lane
                store(residuals, at, load(residuals, at) - step)
                prefetch(residuals, (holder[min(entry + _AHEAD, final)], lane))

        for row in range(n_rows):
            residual = load(residuals, (row, lane)) * scale[row]
            store(mean, (row, lane), load(vectors, (row, lane)) - residual)
