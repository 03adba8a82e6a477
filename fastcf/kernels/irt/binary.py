"""Right/wrong items: log-probabilities at the nodes, and their derivatives.

Parameters are [slope, intercept, guess] by item. With x = slope * ability + intercept,
P(correct) = (guess + e^x) / (1 + e^x). Derivatives in the guess are taken in its logit.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Floats
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.simd import DOUBLES, Lanes, load, splat, store, total
from fastcf.kernels.runtime.special import exp, log, maximum, minimum
from fastcf.kernels.runtime.threads import even_spans, run

_ITEMS_IN_A_CHUNK = 500


class Derivatives(NamedTuple):
    """Of each item's expected log-likelihood. The item is the last axis."""

    gradient: Floats
    observed: Floats  # minus the Hessian
    fisher: Floats


def log_table(parameters: Floats, nodes: Floats, out: Floats, threads: int) -> Floats:
    """Write log P(wrong) and log P(correct) at each node, in the rows 2 * item and 2 * item + 1."""
    parameters = np.ascontiguousarray(parameters)
    spans = even_spans(parameters.shape[1], 2 * _ITEMS_IN_A_CHUNK)
    run(lambda first, last: _log_table(parameters, nodes, out, first, last), spans, threads)
    return out


def item_derivatives(
    parameters: Floats, nodes: Floats, counts: Floats, threads: int
) -> Derivatives:
    n_items = parameters.shape[1]
    parameters = np.ascontiguousarray(parameters)
    out = np.empty((3, n_items)), np.empty((3, 3, n_items)), np.empty((3, 3, n_items))
    spans = even_spans(n_items, 2 * _ITEMS_IN_A_CHUNK)
    run(
        lambda first, last: _derivatives(parameters, nodes, counts, *out, first, last),
        spans,
        threads,
    )
    return Derivatives(*out)


@kernel
def _log_table(parameters: Floats, nodes: Floats, out: Floats, first: int, last: int) -> None:
    for item in range(first, last):
        slope, intercept, guess = parameters[0, item], parameters[1, item], parameters[2, item]
        log_no_guess = np.log1p(-guess)
        wrong, right = 2 * item, 2 * item + 1
        # One function a loop: its steps wait on each other, so the CPU must overlap many nodes.
        for node in range(0, len(nodes), DOUBLES):
            x = maximum(minimum(load(nodes, node) * slope + intercept, 300.0), -300.0)
            store(out, (wrong, node), exp(x))
            store(out, (right, node), x)
        for node in range(0, len(nodes) if guess else 0, DOUBLES):
            store(out, (right, node), log(load(out, (wrong, node)) + guess))
        for node in range(0, len(nodes), DOUBLES):
            softplus = log(load(out, (wrong, node)) + 1.0)
            store(out, (wrong, node), log_no_guess - softplus)
            store(out, (right, node), load(out, (right, node)) - softplus)


@inline
def _add_terms(
    sums: tuple[Lanes, ...], z: Lanes, xx: Lanes, xg: Lanes, gg: Lanes
) -> tuple[Lanes, ...]:
    """Add second derivatives in x and the guess to the upper triangle over all three parameters."""
    return (
        sums[0] + xx * z * z, sums[1] + xx * z, sums[2] + xg * z,
        sums[3] + xx, sums[4] + xg, sums[5] + gg,
    )  # fmt: skip


@inline
def _write_symmetric(out: Floats, item: int, sums: tuple[Lanes, ...]) -> None:
    term = 0
    for row in range(3):
        for column in range(row, 3):
            out[row, column, item] = out[column, row, item] = total(sums[term])
            term += 1


@kernel
def _derivatives(
    parameters: Floats,
    nodes: Floats,
    counts: Floats,
    gradient: Floats,
    observed: Floats,
    fisher: Floats,
    first: int,
    last: int,
) -> None:
    for item in range(first, last):
        slope, intercept, g = parameters[0, item], parameters[1, item], parameters[2, item]
        by_slope = by_intercept = by_guess = zero = splat(0.0)
        curvature = information = (zero, zero, zero, zero, zero, zero)
        for node in range(0, len(nodes), DOUBLES):
            z = load(nodes, node)
            wrong, right = load(counts, (2 * item, node)), load(counts, (2 * item + 1, node))
            odds = exp(z * slope + intercept)
            unknown, inverse = 1.0 / (odds + 1.0), 1.0 / (odds + g)
            known, earned, lucky = odds * unknown, odds * inverse, g * inverse
            n = right + wrong
            by_x = right * (unknown - lucky) - wrong * known
            by_slope, by_intercept = by_slope + by_x * z, by_intercept + by_x
            by_guess += right * lucky * (1 - g) - wrong * g

            mixed = right * earned * lucky
            in_guess = (right * lucky + wrong) * (g * (1 - g)) - mixed * (1 - g) ** 2
            in_x = n * known * unknown - mixed
            curvature = _add_terms(curvature, z, in_x, mixed * (1 - g), in_guess)
            misses = n * (1 - g) * inverse  # n * P(wrong) / P(correct)
            information = _add_terms(
                information, z, misses * known * known, misses * known * g, misses * (g * g)
            )
        gradient[0, item], gradient[1, item] = total(by_slope), total(by_intercept)
        gradient[2, item] = total(by_guess)
        _write_symmetric(observed, item, curvature)
        _write_symmetric(fisher, item, information)
