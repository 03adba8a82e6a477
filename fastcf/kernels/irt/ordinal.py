"""Items with ordered categories: log-probabilities at the nodes, and their derivatives.

Parameters are [slope, intercept 1, intercept 2, ...] by item, and x_j = slope * ability +
intercept j. Item i has the outcomes `offsets[i]:offsets[i + 1]`.

Partial credit (Muraki 1992):  P(k) is proportional to exp(x_1 + ... + x_k).
Graded (Samejima 1969):        P(k or more) = F_k = sigmoid(x_k), with falling intercepts. Then
                               P(k) = F_k (1 - F_k+1) (1 - exp(x_k+1 - x_k)), which never cancels.
"""

import math
from functools import partial

import numpy as np

from fastcf.arrays import Codes, Floats
from fastcf.kernels.irt.binary import Derivatives
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.simd import DOUBLES, Lanes, load, splat, store, total
from fastcf.kernels.runtime.special import exp, log, maximum, minimum
from fastcf.kernels.runtime.threads import even_spans, run

_ITEMS_IN_A_CHUNK = 500


def log_table(
    parameters: Floats, offsets: Codes, graded: bool, nodes: Floats, out: Floats, threads: int
) -> Floats:
    """Write the log-probability of each outcome at each node."""
    spans = even_spans(parameters.shape[1], _ITEMS_IN_A_CHUNK)
    parameters = np.ascontiguousarray(parameters)
    run(partial(_log_table, parameters, offsets, graded, nodes, out), spans, threads)
    return out


def item_derivatives(
    parameters: Floats, offsets: Codes, graded: bool, nodes: Floats, counts: Floats, threads: int
) -> Derivatives:
    """Both families are concave, so minus the Hessian also serves as the Fisher information."""
    size, n_items = parameters.shape
    gradient, observed = np.zeros((size, n_items)), np.zeros((size, size, n_items))
    spans = even_spans(n_items, _ITEMS_IN_A_CHUNK)
    parameters = np.ascontiguousarray(parameters)
    task = partial(_derivatives, parameters, offsets, graded, nodes, counts, gradient, observed)
    run(task, spans, threads)
    return Derivatives(gradient, observed, observed)


@inline
def _logit(parameters: Floats, item: int, step: int, abilities: Lanes) -> Lanes:
    return maximum(minimum(abilities * parameters[0, item] + parameters[step, item], 300.0), -300.0)


@inline
def _gap(parameters: Floats, item: int, category: int) -> float:
    """Between the intercepts on either side of an inner category of a graded item."""
    return max(parameters[category, item] - parameters[category + 1, item], 1e-9)


@inline
def _partial_credit_logs(
    parameters: Floats, item: int, size: int, abilities: Lanes, out: Floats, row: int, node: int
) -> None:
    """Write the log-probabilities of the categories down `out`, from `row`."""
    running = highest = mass = splat(0.0)
    store(out, (row, node), running)
    for k in range(1, size):
        running += _logit(parameters, item, k, abilities)
        highest = maximum(running, highest)
        store(out, (row + k, node), running)
    for k in range(size):
        mass += exp(load(out, (row + k, node)) - highest)
    log_mass = log(mass) + highest
    for k in range(size):
        store(out, (row + k, node), load(out, (row + k, node)) - log_mass)


@kernel
def _log_table(
    parameters: Floats,
    offsets: Codes,
    graded: bool,
    nodes: Floats,
    out: Floats,
    first: int,
    last: int,
) -> None:
    for item in range(first, last):
        row, size = np.int64(offsets[item]), np.int64(offsets[item + 1] - offsets[item])
        for node in range(0, len(nodes), DOUBLES):
            abilities = load(nodes, node)
            if not graded:
                _partial_credit_logs(parameters, item, size, abilities, out, row, node)
                continue
            reached = splat(0.0)  # log F_k, with the gap's term
            for k in range(1, size):
                x = _logit(parameters, item, k, abilities)
                softplus = log(exp(x) + 1.0)
                store(out, (row + k - 1, node), reached - softplus)
                reached = x - softplus
                if k < size - 1:
                    reached += math.log(-math.expm1(-_gap(parameters, item, k)))
            store(out, (row + size - 1, node), reached)


@inline
def _add_slope(gradient: Floats, item: int, j: int, z: Lanes, by_x: Lanes) -> None:
    """Carry a derivative in x_j to the slope and to intercept j."""
    gradient[0, item] += total(by_x * z)
    gradient[j, item] += total(by_x)


@inline
def _add_curvature(observed: Floats, item: int, j: int, k: int, z: Lanes, in_x: Lanes) -> None:
    """Likewise, minus a second derivative in x_j and x_k."""
    mixed = total(in_x * z)
    observed[0, 0, item] += total(in_x * z * z)
    observed[j, 0, item] += mixed
    observed[0, k, item] += mixed
    observed[j, k, item] += total(in_x)


@kernel
def _derivatives(
    parameters: Floats,
    offsets: Codes,
    graded: bool,
    nodes: Floats,
    counts: Floats,
    gradient: Floats,
    observed: Floats,
    first: int,
    last: int,
) -> None:
    reach = np.empty((len(parameters), DOUBLES))  # P(k or more)
    for item in range(first, last):
        row, size = np.int64(offsets[item]), np.int64(offsets[item + 1] - offsets[item])
        for node in range(0, len(nodes), DOUBLES):
            z = load(nodes, node)
            if graded:
                for j in range(1, size):
                    rest = 1.0 / (exp(_logit(parameters, item, j, z)) + 1.0)
                    below, above = load(counts, (row + j - 1, node)), load(counts, (row + j, node))
                    _add_slope(gradient, item, j, z, (above + below) * rest - below)
                    _add_curvature(observed, item, j, j, z, (above + below) * rest * (1.0 - rest))
                continue
            _partial_credit_logs(parameters, item, size, z, reach, 0, 0)
            n = chance = reached = splat(0.0)
            for k in range(size):
                n += load(counts, (row + k, node))
            for j in range(size - 1, 0, -1):
                chance += exp(load(reach, (j, 0)))
                reached += load(counts, (row + j, node))
                store(reach, (j, 0), chance)
                _add_slope(gradient, item, j, z, reached - n * chance)
            for j in range(1, size):
                for k in range(1, size):  # the covariance of reaching j and reaching k
                    both = load(reach, (max(j, k), 0)) * (1.0 - load(reach, (min(j, k), 0)))
                    _add_curvature(observed, item, j, k, z, n * both)
        for k in range(1, size - 1 if graded else 0):  # the terms log(1 - exp(-gap))
            odds, count = 1 / math.expm1(_gap(parameters, item, k)), counts[row + k].sum()
            for j, sign in (k, 1.0), (k + 1, -1.0):
                gradient[j, item] += sign * count * odds
                observed[j, k, item] += sign * count * odds * (1 + odds)
                observed[j, k + 1, item] -= sign * count * odds * (1 + odds)
