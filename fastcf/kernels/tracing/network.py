"""A small network that corrects the ratings' log odds.

    hidden     = relu(inputs @ first + the sum of the tokens' vectors)
    top        = relu(hidden @ second + bias)
    correction = top @ last + inputs @ direct

The inputs are the features, clipped and standardised. A row's result does not depend on the rows
that it is computed with.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import SINGLES, load, splat, store, total
from fastcf.kernels.runtime.special import maximum, minimum
from fastcf.kernels.runtime.threads import even_spans, run
from fastcf.kernels.tracing.features import MOST_FEATURES, N_TOKENS

N_HIDDEN, N_TOP = 64, 32
BATCH = 128
SUREST = 15.0  # the largest log odds that are given out, so that no chance rounds to 0 or 1

WEIGHTS = np.dtype(
    [
        ("second", np.float32, (N_HIDDEN, N_TOP)),
        ("bias", np.float32, N_TOP),
        ("last", np.float32, N_TOP),
        ("direct", np.float32, MOST_FEATURES),
        ("first", np.float32, (MOST_FEATURES, N_HIDDEN)),  # last, since its end may be unused
    ]
)
N_WEIGHTS = WEIGHTS.itemsize // 4
Weights = Any  # one record, as the kernels' annotations name it

LOW, HIGH, CENTRE, SCALE = range(4)  # the rows of `scaling`


class Networks(NamedTuple):
    """Networks whose corrections are averaged."""

    weights: Array  # of WEIGHTS, by network
    vectors: Singles  # [network, token, hidden]; those of token 0 are zeros
    scaling: Singles  # [4, feature]


def corrections(networks: Networks, features: Singles, tokens: Codes, threads: int) -> Floats:
    """The mean correction of each row."""
    out = np.zeros(len(features))

    def task(first: int, last: int) -> None:
        rows = slice(first, last)
        _corrections(networks, features[rows], tokens[rows], *layers(features.shape[1]), out[rows])

    run(task, even_spans(len(out), 64 * BATCH), threads)
    return out


def layers(n_features: int) -> tuple[Singles, ...]:
    """Room for the inputs, hidden and top layers of a batch."""
    return tuple(aligned((BATCH, width), np.float32) for width in (n_features, N_HIDDEN, N_TOP))


@inline
def multiply(left: Singles, right: Singles, n_rows: int, depth: int, out: Singles) -> None:
    """out[:n_rows] = left[:n_rows, :depth] @ right[:depth], four rows by two vectors at a time.

    Unless `n_rows` is 1, `left` and `out` need room for it to be rounded up to a multiple of four.
    """
    if n_rows == 1:  # as in a session, where a second row would double the work
        for column in range(0, right.shape[1], 2 * SINGLES):
            a = b = splat(np.float32(0))
            for k in range(depth):
                a += load(right, (k, column)) * left[0, k]
                b += load(right, (k, column + SINGLES)) * left[0, k]
            store(out, (0, column), a)
            store(out, (0, column + SINGLES), b)
        return
    for row in range(0, n_rows, 4):
        for column in range(0, right.shape[1], 2 * SINGLES):
            a = b = c = d = e = f = g = h = splat(np.float32(0))
            for k in range(depth):
                near, far = load(right, (k, column)), load(right, (k, column + SINGLES))
                a, b = a + near * left[row, k], b + far * left[row, k]
                c, d = c + near * left[row + 1, k], d + far * left[row + 1, k]
                e, f = e + near * left[row + 2, k], f + far * left[row + 2, k]
                g, h = g + near * left[row + 3, k], h + far * left[row + 3, k]
            store(out, (row, column), a)
            store(out, (row, column + SINGLES), b)
            store(out, (row + 1, column), c)
            store(out, (row + 1, column + SINGLES), d)
            store(out, (row + 2, column), e)
            store(out, (row + 2, column + SINGLES), f)
            store(out, (row + 3, column), g)
            store(out, (row + 3, column + SINGLES), h)


@subroutine
def standardise(scaling: Singles, features: Singles, out: Singles) -> None:
    for at in range(0, len(features), SINGLES):
        above = maximum(load(features, at), load(scaling, (LOW, at)))
        clipped = minimum(above, load(scaling, (HIGH, at)))
        store(out, at, (clipped - load(scaling, (CENTRE, at))) * load(scaling, (SCALE, at)))


@subroutine
def forward(
    weights: Weights,
    vectors: Singles,
    tokens: Codes,
    inputs: Singles,
    hidden: Singles,
    top: Singles,
    out: Floats,
) -> None:
    """Fill the layers of `len(out)` rows, and add their corrections to `out`."""
    n_rows = len(out)
    multiply(inputs, weights.first, n_rows, inputs.shape[1], hidden)
    for row in range(n_rows):
        for at in range(0, N_HIDDEN, SINGLES):
            units = load(hidden, (row, at))
            for place in range(N_TOKENS):
                units += load(vectors, (tokens[row, place], at))
            store(hidden, (row, at), maximum(units, 0.0))
    multiply(hidden, weights.second, n_rows, N_HIDDEN, top)
    for row in range(n_rows):
        terms = splat(np.float32(0))
        for at in range(0, N_TOP, SINGLES):
            units = maximum(load(top, (row, at)) + load(weights.bias, at), 0.0)
            store(top, (row, at), units)
            terms += units * load(weights.last, at)
        for at in range(0, inputs.shape[1], SINGLES):
            terms += load(inputs, (row, at)) * load(weights.direct, at)
        out[row] += total(terms)


@subroutine
def correct_batch(
    networks: Networks,
    features: Singles,
    tokens: Codes,
    inputs: Singles,
    hidden: Singles,
    top: Singles,
    out: Floats,
) -> None:
    """Put the mean corrections in `out`, which holds zeros."""
    for row in range(len(out)):
        standardise(networks.scaling, features[row], inputs[row])
    for each in range(len(networks.weights)):
        forward(networks.weights[each], networks.vectors[each], tokens, inputs, hidden, top, out)
    for row in range(len(out)):
        out[row] /= len(networks.weights)


@kernel
def _corrections(
    networks: Networks,
    features: Singles,
    tokens: Codes,
    inputs: Singles,
    hidden: Singles,
    top: Singles,
    out: Floats,
) -> None:
    for first in range(0, len(out), BATCH):
        rows = slice(first, first + BATCH)
        correct_batch(networks, features[rows], tokens[rows], inputs, hidden, top, out[rows])
