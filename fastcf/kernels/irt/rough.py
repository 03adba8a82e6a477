"""A rough E-step, on half as many nodes as `quadrature` and in single precision.

The nodes fill two vectors, the low and the high. Tables are [half, outcome, node], and each half
has a pass of its own, so that a pass keeps to an eighth as much memory as an exact table takes.
"""

import math

import numpy as np

from fastcf.arrays import Codes, Floats, Rows, Singles
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.normal import exp_single
from fastcf.kernels.runtime.simd import SINGLES, lane_numbers, largest, load, splat, store, total
from fastcf.kernels.runtime.special import maximum
from fastcf.kernels.runtime.sums import summed
from fastcf.kernels.runtime.threads import balanced_spans

_STEP = 0.3
NODES = _STEP * (np.arange(2 * SINGLES) - SINGLES + 0.5)  # in standard deviations
_LOG_MASS = math.log(np.exp(-(NODES**2) / 2).sum())
_NEGLIGIBLE = -40.0  # log units below the peak. Lesser weights could be subnormal, which is slow


def expectation(
    by_user: Rows, table: Floats, priors: Floats, sampling_weights: Floats, threads: int
) -> tuple[Floats, Floats]:
    """The expected counts, and each user's log-likelihood, mean and variance.

    The arguments and results are laid out as in `quadrature`, but at these `NODES`.
    """
    halves = aligned((2, len(table), SINGLES), np.float32)
    halves[:] = table.reshape(-1, 2, SINGLES).swapaxes(0, 1)
    summary, sampling_weights = np.empty((3, by_user.n_rows)), np.array(sampling_weights)

    def part(first: int, last: int) -> Floats:
        weights = aligned((2, last - first, SINGLES), np.float32)
        counts = aligned(halves.shape, np.float32)
        _expectation(
            by_user.start,
            by_user.column,
            halves,
            priors,
            sampling_weights,
            weights,
            counts,
            summary,
            first,
            last,
        )
        return counts

    # Each span has enough answers to pay for counts of its own.
    spans = balanced_spans(by_user.lengths + 10, max(300_000, 50 * len(table)))
    counts = summed(part, spans, threads).swapaxes(0, 1)
    return counts.astype(float, order="C").reshape(table.shape), summary


@inline
def _weigh(
    weights: Singles, row: int, mean: float, spread: float, sampling_weight: float
) -> tuple[float, float, float]:
    """Turn log-likelihoods into posterior weights; return the log mass, mean and variance."""
    low_nodes = lane_numbers(np.float32) * _STEP + NODES[0]
    high_nodes = low_nodes + SINGLES * _STEP
    curvature = 0.5 / (spread * spread)
    low = load(weights, (0, row, 0)) - (low_nodes - mean) * (low_nodes - mean) * curvature
    high = load(weights, (1, row, 0)) - (high_nodes - mean) * (high_nodes - mean) * curvature
    peak = largest(maximum(low, high))
    low = exp_single(maximum(low - peak, _NEGLIGIBLE))
    high = exp_single(maximum(high - peak, _NEGLIGIBLE))
    mass = total(low + high)
    store(weights, (0, row, 0), low * (sampling_weight / mass))
    store(weights, (1, row, 0), high * (sampling_weight / mass))

    centre = total(low * low_nodes + high * high_nodes) / mass
    low_gaps, high_gaps = low_nodes - centre, high_nodes - centre
    variance = total(low * low_gaps * low_gaps + high * high_gaps * high_gaps) / mass
    return peak + math.log(mass / spread) - _LOG_MASS, centre, variance


@kernel
def _expectation(
    start: Codes,
    outcome: Codes,
    table: Singles,
    priors: Floats,
    sampling_weights: Floats,
    weights: Singles,
    counts: Singles,
    summary: Floats,
    first: int,
    last: int,
) -> None:
    for half in range(2):
        for user in range(first, last):
            logs = splat(np.float32(0))
            for entry in range(start[user], start[user + 1]):
                logs += load(table, (half, outcome[entry], 0))
            store(weights, (half, user - first, 0), logs)
    for user in range(first, last):
        own = user if priors.shape[1] > 1 else 0
        summary[0, user], summary[1, user], summary[2, user] = _weigh(
            weights, user - first, priors[0, own], priors[1, own], sampling_weights[user]
        )
    for half in range(2):
        for user in range(first, last):
            own_weights = load(weights, (half, user - first, 0))
            for entry in range(start[user], start[user + 1]):
                place = half, outcome[entry], 0
                store(counts, place, load(counts, place) + own_weights)
