"""The Gibbs draw of the hierarchical prior, with the kernel's random streams."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from fastcf.reference.factors.updates import Floats, overrelaxed_step, uniform


def _precision(values: Floats, rate: float, seed: int) -> Floats:
    shape, noise = 3 + len(values) / 2, ndtri(uniform(seed, values.shape[1]))
    gamma = shape * (1 - 1 / (9 * shape) + noise / np.sqrt(9 * shape)) ** 3
    return gamma / (rate + (values**2).sum(axis=0) / 2)


def sample_prior(
    residuals: Floats,
    centre: Floats,
    features: csr_array,
    weights: Floats,
    rates: tuple[float, float],
    seeds: list[int],
) -> tuple[Floats, Floats, Floats, Floats]:
    """The residuals, centre, weights and precision after one draw. `features` is [feature, row]."""
    of_rows, of_weights = (
        _precision(residuals, rates[0], seeds[0]),
        _precision(weights, rates[1], seeds[1]),
    )
    pull, noise = of_rows * residuals.sum(axis=0) - centre, ndtri(uniform(seeds[2], len(centre)))
    shift = overrelaxed_step(pull, of_rows * len(residuals) + 1, noise)
    residuals, weights = residuals - shift, weights.copy()
    noise = ndtri(uniform(seeds[3], weights.size)).reshape(weights.shape)
    for feature, weight in enumerate(weights):
        entries = slice(*features.indptr[feature : feature + 2])
        rows, values = features.indices[entries], features.data[entries]
        held = residuals[rows]
        pull = of_rows * (values @ held) - of_weights * weight
        step = overrelaxed_step(pull, of_rows * (values @ values) + of_weights, noise[feature])
        weight += step
        residuals[rows] = held - values[:, None] * step
    return residuals, centre + shift, weights, of_rows
