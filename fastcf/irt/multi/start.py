"""Where a fit starts: slopes from the items' covariances, and intercepts to match."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import logit

from fastcf.arrays import Array, Floats
from fastcf.irt.model.categories import Categories
from fastcf.irt.model.population import Census
from fastcf.irt.multi import sums
from fastcf.irt.multi.parameters import LOGISTIC_SCALE, Parameters
from fastcf.irt.multi.population import MultiPopulation
from fastcf.irt.multi.records import Source
from fastcf.irt.multi.structure import BY_SKILLS, EXPLORATORY, GENERAL, Structure

Product = Callable[[Array], Floats]  # of the items' covariances with some vectors

_POWER_STEPS = 8


def first_guess(
    source: Source, structure: Structure, categories: Categories, counts: Array, census: Census
) -> Parameters:
    n, category = counts.sum(axis=1), np.arange(counts.shape[1])
    centre = counts @ category / n
    scale = 1 / np.sqrt((counts @ category**2 - n * centre**2).clip(0) + 1)
    times = partial(source.total, sums.covariance_times, centre, scale)
    slopes = (_components if structure.kind == EXPLORATORY else _signed)(times, structure)

    has_category = category < categories.sizes[:, None]
    reach = (counts + 0.5 * has_category)[:, ::-1].cumsum(axis=1)[:, ::-1]
    marginal = logit((reach[:, 1:] / reach[:, :1]).clip(1e-9)) * has_category[:, 1:]
    intercepts = marginal * np.sqrt(1 + (slopes**2).sum(axis=1, keepdims=True) / LOGISTIC_SCALE**2)
    identity = np.eye(0 if structure.kind == GENERAL else structure.size)
    correlations = identity + (1 - identity) * 0.3 * (structure.kind == BY_SKILLS)
    return Parameters(
        structure,
        categories,
        np.hstack([slopes, intercepts]),
        correlations,
        MultiPopulation.standard(structure, census),
    )


def _components(times: Product, structure: Structure) -> Floats:
    """The leading eigenvectors, scaled so that the first has slopes of about 1."""
    n_items, size = structure.dimension.shape
    vectors: Array = np.random.default_rng(0).normal(size=(n_items, min(size + 4, n_items)))
    for _ in range(_POWER_STEPS):
        vectors = np.linalg.qr(times(vectors) + vectors)[0]  # shifted, so that none is negative
    values, turn = np.linalg.eigh(vectors.T @ times(vectors))
    values, vectors = values[::-1][:size], (vectors @ turn)[:, ::-1][:, :size]
    lengths = np.sqrt(n_items * (values / (abs(values[0]) + 1e-9)).clip(0.01))
    return (vectors * np.where(vectors.sum(axis=0) < 0, -lengths, lengths)).clip(-2, 2)


def _signed(times: Product, structure: Structure) -> Floats:
    """Slopes of about 1, which are negative for an item that runs against most of its skill's."""
    vectors = np.ones((len(structure.dimension), 1))
    if structure.kind == BY_SKILLS:
        vectors = structure.spread_out(np.ones(structure.dimension.shape))
    members = vectors > 0
    for _ in range(_POWER_STEPS // 2):
        vectors = members * (times(vectors) + vectors)
        vectors /= np.linalg.norm(vectors, axis=0).clip(1e-12)
    agreement = (vectors * np.where(vectors.sum(axis=0) < 0, -1, 1)).sum(axis=1)
    is_reversed = agreement < -0.5 / np.sqrt(members @ members.sum(axis=0))
    return (np.where(is_reversed, -1, 1) / np.sqrt(structure.n_slopes))[:, None] * structure.is_used
