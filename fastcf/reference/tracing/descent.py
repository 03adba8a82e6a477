"""Trains one network on the log loss."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from fastcf.reference.tracing.network import forward, standardise

BATCH = 128


def gradients(weights: Any, vectors: Any, batch: Any, scaling: Any) -> tuple[dict[str, Any], Any]:
    """Of the summed log loss: by layer, and in the sum of each row's vectors."""
    features, tokens, correct = batch
    inputs = standardise(scaling, features)
    hidden, top, correction = forward(weights, vectors, tokens, inputs)
    error = expit(features[:, 0] + correction) - correct
    of_top = np.outer(error, weights["last"]) * (top > 0)
    of_hidden = of_top @ weights["second"].T * (hidden > 0)
    inputs = np.pad(inputs, ((0, 0), (0, len(weights["direct"]) - inputs.shape[1])))
    return {
        "first": inputs.T @ of_hidden,
        "second": hidden.T @ of_top,
        "bias": of_top.sum(axis=0),
        "last": error @ top,
        "direct": error @ inputs,
    }, of_hidden


def train(trainee: Any, examples: Any, order: Any, scaling: Any, rates: Any, layout: Any) -> None:
    """`layout` is the dtype that divides flat weights into layers."""
    (current, average, momentum, squares), vectors, n_steps = trainee
    for first in range(0, len(order), BATCH):
        batch = [part[order[first : first + BATCH]] for part in examples]
        by_layer, of_hidden = gradients(current.view(layout)[0], vectors, batch, scaling)

        used, which = np.unique(batch[1].ravel(), return_inverse=True)
        starts = np.arange(0, len(which) + 1, batch[1].shape[1])
        uses = csr_array(((rates.vectors[used] * (used > 0))[which], which, starts))
        vectors[used] -= uses.T @ of_hidden

        n_steps += 1
        gradient = np.concatenate([by_layer[name].ravel() for name in layout.names])
        momentum += 0.1 * (gradient - momentum)
        squares += 0.005 * (gradient**2 - squares)
        rate = float(rates.weights * np.sqrt(1 - 0.995 ** n_steps[0]))
        current -= rates.decay * current + rate * momentum / (np.sqrt(squares) + 1e-4)
        average += float(max(rates.averaging, 4 / (n_steps[0] + 3))) * (current - average)
