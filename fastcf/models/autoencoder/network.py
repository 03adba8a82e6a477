"""The autoencoder's network, its hand-derived gradients and its two optimisers, in NumPy.

    hidden = sigmoid(inputs @ encoder + hidden_bias)
    output = sigmoid(hidden @ decoder.T + output_bias)

An item's row of `items` is [encoder | decoder | output bias], so one gather fetches all that a
step touches.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import to_csr


class Network(NamedTuple):
    items: Floats
    hidden_bias: Floats

    @property
    def n_hidden(self) -> int:
        return len(self.hidden_bias)


def initial_network(n_items: int, n_hidden: int, rng: np.random.Generator) -> Network:
    """Uniform weights within 1 / sqrt(fan-in)."""
    bound = np.repeat([n_items**-0.5, n_hidden**-0.5], [n_hidden, n_hidden + 1])
    return Network(
        rng.uniform(-bound, bound, (n_items, 2 * n_hidden + 1)),
        rng.uniform(-bound[0], bound[0], n_hidden),
    )


def encode(network: Network, inputs: Rows) -> Floats:
    encoder = network.items[:, : network.n_hidden]
    return expit(to_csr(inputs, len(encoder), inputs.value) @ encoder + network.hidden_bias)


def decode(network: Network, hidden: Floats, users: Array, items: Array) -> Floats:
    """The output logits at the given pairs."""
    logits = np.empty(len(users))
    step = 2**16 // network.n_hidden + 1  # the gathered rows stay in cache
    for first in range(0, len(users), step):
        part = slice(first, first + step)
        rows = network.items.take(items[part], axis=0)[:, network.n_hidden :]
        codes = hidden.take(users[part], axis=0)
        logits[part] = np.einsum("ij,ij->i", codes, rows[:, :-1]) + rows[:, -1]
    return logits


def user_gradient(
    rows: Floats, hidden_bias: Floats, answers: Floats, scale: float, out: Floats
) -> tuple[float, Floats]:
    """One user's squared error, and half its gradient in the hidden bias.

    Half its gradient in the weights of the answered items goes to `out`. Those weights are
    `scale * rows`, but for the output biases, which are unscaled.
    """
    n = len(hidden_bias)
    decoder = rows[:, n:-1]
    hidden = expit(scale * (answers @ rows[:, :n]) + hidden_bias)
    scaled_hidden = scale * hidden
    output = expit(decoder @ scaled_hidden + rows[:, -1])
    error = output - answers
    at_output = error * (output - output * output)
    at_hidden = (at_output @ decoder) * (scaled_hidden - scaled_hidden * hidden)
    # Both outer products, and the bias, as one matrix product.
    factors = np.zeros((2, 2 * n + 1))
    factors[0, :n], factors[1, n:-1], factors[1, -1] = at_hidden, hidden, 1.0
    np.dot(np.array([answers, at_output]).T, factors, out=out)
    return error @ error, at_hidden


def sgd_epoch(network: Network, pairs: Rows, order: Array, rate: float, l2: float) -> float:
    """Take one plain gradient step for each user in `order`; return the summed squared error.

    Each step carries an equal share of the penalty l2 / 2 * (|encoder|^2 + |decoder|^2). Its decay
    of every weight is kept as one running scale, so a step still touches only the user's items.
    """
    items, hidden_bias = network
    start, columns = pairs.start.tolist(), pairs.column.astype(np.intp)
    gradients = np.empty((pairs.lengths.max(), items.shape[1]))
    decay, scale, loss = 1 - rate * l2 / len(order), 1.0, 0.0
    for user in order.tolist():
        first, last = start[user], start[user + 1]
        answered, step = columns[first:last], gradients[: last - first]
        rows = items.take(answered, axis=0)
        error, at_hidden = user_gradient(rows, hidden_bias, pairs.value[first:last], scale, step)
        loss += error
        hidden_bias -= 2 * rate * at_hidden
        scale *= decay
        step *= 2 * rate / scale
        if scale != 1:
            step[:, -1] *= scale
        rows -= step
        items[answered] = rows
        if scale < 1e-6:
            items[:, :-1] *= scale
            scale = 1.0
    items[:, :-1] *= scale
    return loss


def batch_gradient(network: Network, inputs: Rows, targets: Rows) -> tuple[float, Network]:
    """The cross-entropy of `targets` given `inputs`, for a batch of users, and its gradient."""
    n, n_items = network.n_hidden, len(network.items)
    hidden = encode(network, inputs)
    logits = decode(network, hidden, targets.row, targets.column)
    loss = np.sum(np.log1p(np.exp(-np.abs(logits))) + logits * ((logits > 0) - targets.value))
    at_output = to_csr(targets, n_items, expit(logits) - targets.value)
    at_hidden = (at_output @ network.items[:, n:-1]) * hidden * (1 - hidden)
    gradient = np.empty_like(network.items)
    gradient[:, :n] = to_csr(inputs, n_items, inputs.value).T @ at_hidden
    gradient[:, n:] = at_output.T @ np.column_stack([hidden, np.ones(len(hidden))])
    return float(loss), Network(gradient, at_hidden.sum(axis=0))


class Adagrad:
    """Adagrad, which leaves the weights of a batch's unanswered items untouched."""

    def __init__(self, network: Network, rate: float) -> None:
        self.network, self.rate = network, rate
        self.squares = Network(*(np.full_like(weights, 0.1) for weights in network))

    def step(self, items: Array, gradient: Network) -> None:
        places: tuple[Array | slice, ...] = items, slice(None)
        for weights, squares, part, where in zip(
            self.network, self.squares, gradient, places, strict=True
        ):
            scratch = np.square(part)  # one buffer: fresh ones this large each cost page faults
            scratch += squares[where]
            squares[where] = scratch
            np.divide(part, np.sqrt(scratch, out=scratch), out=scratch)
            scratch *= self.rate
            weights[where] -= scratch
