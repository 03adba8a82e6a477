"""A small network that corrects the ratings' log odds."""

from typing import Any

import numpy as np


def standardise(scaling: Any, features: Any) -> Any:
    low, high, centre, scale = scaling
    return (features.clip(low, high) - centre) * scale


def forward(weights: Any, vectors: Any, tokens: Any, inputs: Any) -> tuple[Any, Any, Any]:
    """The hidden and top layers, and the corrections."""
    width = inputs.shape[1]
    hidden = np.maximum(inputs @ weights["first"][:width] + vectors[tokens].sum(axis=1), 0)
    top = np.maximum(hidden @ weights["second"] + weights["bias"], 0)
    return hidden, top, top @ weights["last"] + inputs @ weights["direct"][:width]


def corrections(networks: Any, features: Any, tokens: Any) -> Any:
    members, out = list(zip(networks.weights, networks.vectors, strict=True)), np.zeros(len(tokens))
    for first in range(0, len(out), 1024):  # so that the layers stay in the cache
        rows = slice(first, first + 1024)
        inputs = standardise(networks.scaling, features[rows])
        out[rows] = np.mean([forward(*each, tokens[rows], inputs)[2] for each in members], axis=0)
    return out
