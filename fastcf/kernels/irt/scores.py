"""Sums over the answers that standard errors need, of scores under each user's posterior.

A *score* is the derivative of an outcome's log-probability in one of its item's parameters.
`scores` is [outcome * n_parameters + parameter, node].
"""

import math

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Rows
from fastcf.kernels.irt.quadrature import N_NODES, NODES, STEP, dot, read_nodes
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.simd import DOUBLES, lane_numbers, load, splat, store, total
from fastcf.kernels.runtime.sums import summed
from fastcf.kernels.runtime.threads import Span

HIGHEST_DEGREE = 6


def score_products(
    by_user: Rows, spans: list[Span], weights: Floats, scores: Floats, size: int, threads: int
) -> Floats:
    """For each outcome, the sum over its users of the mean score times its transpose."""

    def part(first: int, last: int) -> Floats:
        out = np.zeros((len(scores) // size, size, size))
        _score_products(by_user.start, by_user.column, weights, scores, out, first, last)
        return out

    return summed(part, spans, threads)


def score_coefficients(
    by_user: Rows, weights: Floats, scores: Floats, positions: Array, degrees: Array, span: Span
) -> Floats:
    """Each user's total score, in the polynomials that are orthonormal under their posterior.

    A user gets one row for each degree from 1 to theirs. A score is smooth in the ability, so these
    few rows, times their transpose, give its covariance. `positions` is [outcome, parameter]: the
    column of the result, or -1.
    """
    out = np.zeros((degrees[slice(*span)].sum(), positions.max() + 1))
    _score_coefficients(*by_user[:2], weights, scores, positions, degrees, out, *span)
    return out


@kernel
def _score_products(
    start: Codes,
    outcome: Codes,
    weights: Floats,
    scores: Floats,
    out: Floats,
    first: int,
    last: int,
) -> None:
    size = out.shape[1]
    means = np.empty(size)
    for user in range(first, last):
        posterior = read_nodes(weights, user)
        for entry in range(start[user], start[user + 1]):
            for i in range(size):
                means[i] = dot(posterior, scores, outcome[entry] * size + i)
            for i in range(size):
                for j in range(size):
                    out[outcome[entry], i, j] += means[i] * means[j]


@inline
def _weighted_polynomials(weights: Floats, user: int, degree: int, out: Floats) -> None:
    """Stieltjes's recurrence. Row k + 1 of `out` ends as polynomial k times the weights."""
    for node in range(0, N_NODES, DOUBLES):
        store(out, (0, node), splat(0.0))
        store(out, (1, node), splat(1.0))
    norm = 0.0
    for k in range(1, degree + 1):
        first = second = splat(0.0)
        for node in range(0, N_NODES, DOUBLES):
            z, current = lane_numbers(np.float64) * STEP + NODES[node], load(out, (k, node))
            first += load(weights, (user, node)) * current * current * z
        centre = total(first)
        for node in range(0, N_NODES, DOUBLES):
            z = lane_numbers(np.float64) * STEP + (NODES[node] - centre)
            following = z * load(out, (k, node)) - load(out, (k - 1, node)) * norm
            second += load(weights, (user, node)) * following * following
            store(out, (k + 1, node), following)
        norm = math.sqrt(max(total(second), 1e-12))
        for node in range(0, N_NODES, DOUBLES):
            store(out, (k + 1, node), load(out, (k + 1, node)) * (1 / norm))
    for k in range(2, degree + 2):
        for node in range(0, N_NODES, DOUBLES):
            store(out, (k, node), load(out, (k, node)) * load(weights, (user, node)))


@kernel
def _score_coefficients(
    start: Codes,
    outcome: Codes,
    weights: Floats,
    scores: Floats,
    positions: Array,
    degrees: Array,
    out: Floats,
    first: int,
    last: int,
) -> None:
    basis, size, row = np.empty((HIGHEST_DEGREE + 2, N_NODES)), positions.shape[1], 0
    for user in range(first, last):
        _weighted_polynomials(weights, user, degrees[user], basis)
        for k in range(degrees[user]):
            polynomial = read_nodes(basis, k + 2)
            for entry in range(start[user], start[user + 1]):
                for i in range(size):
                    column, of_outcome = positions[outcome[entry], i], outcome[entry] * size + i
                    if column >= 0:
                        out[row + k, column] += dot(polynomial, scores, of_outcome)
        row += degrees[user]
