"""Trains one network on the log loss.

The weights take AdamW steps (Loshchilov and Hutter), one for each batch, and a running average of
them is what predicts. The tokens' vectors take plain gradient steps, so that a rare token's vector
stays near zero, which is the shrinkage that it needs. Adam would move it as far as a common one.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles, UInt8s
from fastcf.kernels.runtime.jit import kernel, subroutine
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import SINGLES, load, prefetch, sqrt, store, where
from fastcf.kernels.tracing.features import MOST_FEATURES, N_TOKENS, RATED_LOG_ODDS
from fastcf.kernels.tracing.network import (
    BATCH,
    N_HIDDEN,
    N_TOP,
    N_WEIGHTS,
    WEIGHTS,
    Weights,
    forward,
    layers,
    multiply,
    standardise,
)
from fastcf.kernels.tracing.ratings import sigmoid

CURRENT, AVERAGE, MOMENTUM, SQUARES = range(4)  # the rows of `Trainee.weights`

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.995, 1e-4
_TINY = 1e-12  # added to gradients, so that a dead unit's moments never decay to slow subnormals


class Examples(NamedTuple):
    features: Singles
    tokens: Codes
    correct: UInt8s


class Trainee(NamedTuple):
    """A network in training."""

    weights: Singles  # [4, weight]
    vectors: Singles  # [token, hidden]
    n_steps: Array  # one integer


class Rates(NamedTuple):
    weights: float
    decay: float  # the share of the weights that each step takes away
    averaging: float  # the share of the average that each step replaces
    vectors: Singles  # by token


def train(
    trainee: Trainee, examples: Examples, order: Array, scaling: Singles, rates: Rates
) -> None:
    """Learn from the rows in `order`, a batch at a time."""
    gradient = aligned((N_WEIGHTS,), np.float32)
    # The same memory twice: by layer for backpropagation, and flat for Adam.
    by_layer = trainee.weights[CURRENT].view(WEIGHTS), gradient.view(WEIGHTS)
    width = examples.features.shape[1]
    used = gradient[: N_WEIGHTS - (MOST_FEATURES - width) * N_HIDDEN]
    _train(trainee, examples, order, scaling, rates, used, *by_layer, *layers(width))


@subroutine
def _backward_from_output(
    weights: Weights, errors: Floats, inputs: Singles, top: Singles, gradient: Weights
) -> None:
    """Find the gradients of `last`, `direct` and `bias`, and replace `top` with its own."""
    for row in range(len(errors)):
        error = np.float32(errors[row])
        for at in range(0, N_TOP, SINGLES):
            units = load(top, (row, at))
            blame = where(units > 0.0, load(weights.last, at) * error, 0.0)
            store(top, (row, at), blame)
            store(gradient.last, at, load(gradient.last, at) + units * error)
            store(gradient.bias, at, load(gradient.bias, at) + blame)
        for at in range(0, inputs.shape[1], SINGLES):
            store(gradient.direct, at, load(gradient.direct, at) + load(inputs, (row, at)) * error)


@subroutine
def _step_vectors(vectors: Singles, rates: Singles, tokens: Codes, blame: Singles) -> None:
    for token in tokens:
        if token:
            for at in range(0, N_HIDDEN, SINGLES):
                moved = load(vectors, (token, at)) - load(blame, at) * rates[token]
                store(vectors, (token, at), moved)


@subroutine
def _step_weights(weights: Singles, gradient: Singles, rates: Rates, n_steps: int) -> None:
    """Take a step, and clear the gradient. The momentum starts low, which serves as a warm-up."""
    rate, kept = rates.weights * math.sqrt(1 - _BETA_2**n_steps), 1 - rates.decay
    averaging = max(rates.averaging, 4 / (n_steps + 3))  # the random start is soon forgotten
    for at in range(0, len(gradient), SINGLES):
        slope = load(gradient, at) + _TINY
        momentum = load(weights, (MOMENTUM, at)) * _BETA_1 + slope * (1 - _BETA_1)
        squares = load(weights, (SQUARES, at)) * _BETA_2 + slope * slope * (1 - _BETA_2)
        current = load(weights, (CURRENT, at)) * kept - momentum * rate / (sqrt(squares) + _EPSILON)
        average = load(weights, (AVERAGE, at))
        store(weights, (CURRENT, at), current)
        store(weights, (AVERAGE, at), average + (current - average) * averaging)
        store(weights, (MOMENTUM, at), momentum)
        store(weights, (SQUARES, at), squares)
        store(gradient, at, slope * 0.0)


@subroutine
def _prefetch_example(examples: Examples, row: int) -> None:
    """Rows come in random order, so each would otherwise keep the processor waiting on memory."""
    for at in range(0, examples.features.shape[1], SINGLES):
        prefetch(examples.features, (row, at))
    prefetch(examples.tokens, (row, 0))
    prefetch(examples.correct, row)


@kernel
def _train(
    trainee: Trainee,
    examples: Examples,
    order: Array,
    scaling: Singles,
    rates: Rates,
    flat_gradient: Singles,
    weights_by_layer: Array,
    gradient_by_layer: Array,
    inputs: Singles,
    hidden: Singles,
    top: Singles,
) -> None:
    weights, gradient = weights_by_layer[0], gradient_by_layer[0]
    tokens, outputs = np.empty((BATCH, N_TOKENS), np.uint32), np.empty(BATCH)
    blame, turned = np.empty_like(hidden), np.empty((N_TOP, N_HIDDEN), np.float32)
    for first in range(0, len(order), BATCH):
        rows = order[first : first + BATCH]
        n_rows, errors = len(rows), outputs[: len(rows)]
        for row in range(n_rows):
            standardise(scaling, examples.features[rows[row]], inputs[row])
            errors[row] = examples.features[rows[row], RATED_LOG_ODDS]
            for place in range(N_TOKENS):
                tokens[row, place] = examples.tokens[rows[row], place]
                for at in range(0, N_HIDDEN, SINGLES):
                    prefetch(trainee.vectors, (tokens[row, place], at))
        forward(weights, trainee.vectors, tokens, inputs, hidden, top, errors)
        for row in range(n_rows):
            errors[row] = sigmoid(errors[row]) - examples.correct[rows[row]]

        _backward_from_output(weights, errors, inputs, top, gradient)
        multiply(hidden.T, top, N_HIDDEN, n_rows, gradient.second)
        for unit in range(N_HIDDEN):
            for above in range(N_TOP):
                turned[above, unit] = weights.second[unit, above]
        multiply(top, turned, n_rows, N_TOP, blame)
        for row in range(n_rows):
            for at in range(0, N_HIDDEN, SINGLES):
                active = load(hidden, (row, at)) > 0.0
                store(blame, (row, at), where(active, load(blame, (row, at)), 0.0))
            _step_vectors(trainee.vectors, rates.vectors, tokens[row], blame[row])
            if first + BATCH + row < len(order):
                _prefetch_example(examples, order[first + BATCH + row])
        multiply(inputs.T, blame, inputs.shape[1], n_rows, gradient.first)

        trainee.n_steps[0] += 1
        _step_weights(trainee.weights, flat_gradient, rates, trainee.n_steps[0])
