"""Draws of abilities from their posteriors, whatever their shape."""

import numpy as np

from fastcf.arrays import Floats
from fastcf.kernels.irt.quadrature import N_NODES
from fastcf.kernels.runtime.jit import kernel
from fastcf.kernels.runtime.simd import DOUBLES, lane_numbers, largest, load, splat, store, total
from fastcf.kernels.runtime.special import exp, maximum
from fastcf.kernels.runtime.threads import even_spans, run

_USERS_IN_A_CHUNK = 2500


def posterior_quantiles(
    log_likelihoods: Floats, means: Floats, spreads: Floats, shares: Floats, threads: int
) -> Floats:
    """For each user, the place below which that share of their posterior lies.

    `log_likelihoods` is [user, step], and step k stands for the places from k to k + 1. Each user's
    prior is normal, with its mean and spread in the same units.
    """
    out = np.empty(len(shares))
    spans = even_spans(len(out), _USERS_IN_A_CHUNK)
    run(
        lambda *span: _quantiles(log_likelihoods, means, spreads, shares, out, *span),
        spans,
        threads,
    )
    return out


@kernel
def _quantiles(
    log_likelihoods: Floats,
    means: Floats,
    spreads: Floats,
    shares: Floats,
    out: Floats,
    first: int,
    last: int,
) -> None:
    mass, parts = np.empty(N_NODES), np.empty(N_NODES // DOUBLES)
    for user in range(first, last):
        highest, precision = splat(-np.inf), 1 / spreads[user] ** 2
        for step in range(0, N_NODES, DOUBLES):
            gap = lane_numbers(np.float64) + (step + 0.5 - means[user])
            logs = load(log_likelihoods, (user, step)) - gap * gap * (precision / 2)
            highest = maximum(logs, highest)
            store(mass, step, logs)
        peak, whole = largest(highest), 0.0
        for part in range(len(parts)):
            weights = exp(load(mass, part * DOUBLES) - peak)
            store(mass, part * DOUBLES, weights)
            parts[part] = total(weights)
            whole += parts[part]
        left, part = shares[user] * whole, 0
        while part < len(parts) - 1 and left > parts[part]:
            left, part = left - parts[part], part + 1
        step = part * DOUBLES
        while step < (part + 1) * DOUBLES - 1 and left > mass[step]:
            left, step = left - mass[step], step + 1
        out[user] = step + min(left / mass[step], 1.0)
