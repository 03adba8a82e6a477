"""The updates of the factor models, with the kernels' random streams so that draws can be compared.

`answers` is a sparse [row, partner] matrix that stores each 0/1 answer, repeats and zeros included.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit, ndtr, ndtri

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

OVERRELAXATION = 0.6


def uniform(seed: int, count: int) -> Floats:
    h = (np.arange(count, dtype=np.uint32) + np.uint32(seed % 2**32)) * 0x9E3779B1
    h = (h ^ (h >> 16) ^ np.uint32(seed >> 32)) * 0x85EBCA6B
    h = (h ^ (h >> 13)) * 0xC2B2AE35
    return (((h ^ (h >> 16)) >> 9) + 0.5) * 2.0**-23


def draw_residuals(
    scores: Floats, right: NDArray[np.bool_], guess: float, seed: int
) -> tuple[Floats, int]:
    """Draws of z - score given the answers, and how many right answers were lucky."""
    above = ndtr(scores.clip(-6, 6))
    mass = uniform(seed, len(scores)) * np.where(right, above + (1 - above) * guess, 1 - above)
    lucky = right & (mass > above)
    draws = ndtri(np.where(lucky, above + (mass - above) / max(guess, 1e-9), mass))
    return np.where(right, -draws, draws), int(lucky.sum())


def _scores(answers: csr_array, vectors: Floats, partners: Floats) -> Floats:
    own = vectors.repeat(np.diff(answers.indptr), axis=0)
    return np.einsum("ij,ij->i", own, partners.take(answers.indices, axis=0))


def _normal_equations(
    answers: csr_array, partners: Floats, residuals: Floats
) -> tuple[Floats, Floats]:
    def matrix(values: Floats) -> csr_array:
        return csr_array(
            (values.astype(partners.dtype), answers.indices, answers.indptr), answers.shape
        )

    width = partners.shape[1]
    outer = (partners[:, :, None] * partners[:, None]).reshape(len(partners), -1)
    gram = matrix(np.ones(len(residuals))) @ outer
    return gram.reshape(-1, width, width), matrix(residuals) @ partners


def sample_side(
    answers: csr_array,
    vectors: Floats,
    partners: Floats,
    mean: Floats,
    precision: Floats,
    lanes: list[int],
    guess: float,
    seed: int,
) -> tuple[Floats, int]:
    """The vectors after an overrelaxed Gibbs draw of each of `lanes`, and the lucky guesses."""
    residuals, lucky = draw_residuals(
        _scores(answers, vectors, partners), answers.data > 0, guess, seed
    )
    gram, gradient = _normal_equations(answers, partners, residuals)
    noise = ndtri(uniform(seed ^ (2**64 - 1), vectors.size)).reshape(vectors.shape)
    vectors = vectors.copy()
    for k in lanes:
        pull = gradient[:, k] + precision[k] * (mean[:, k] - vectors[:, k])
        step = _step(pull, gram[:, k, k] + precision[k], noise[:, k]).astype(vectors.dtype)
        vectors[:, k] += step
        gradient -= gram[:, k] * step[:, None]
    return vectors, lucky


def solve_side(
    answers: csr_array,
    vectors: Floats,
    partners: Floats,
    mean: Floats,
    precision: Floats,
    lanes: list[int],
) -> Floats:
    """The vectors after two passes of coordinate descent on the logistic loss's quadratic bound."""
    residuals = 4 * (answers.data - expit(_scores(answers, vectors, partners)))
    gram, gradient = _normal_equations(answers, partners, residuals)
    vectors = vectors.copy()
    for k in 2 * lanes:
        pull = gradient[:, k] + precision[k] * (mean[:, k] - vectors[:, k])
        step = pull / (gram[:, k, k] + precision[k])
        vectors[:, k] += step
        gradient -= gram[:, k] * step[:, None]
    return vectors


def _step(pull: Floats, precision: Floats, noise: Floats) -> Floats:
    return (1 + OVERRELAXATION) * pull / precision + noise * np.sqrt(
        (1 - OVERRELAXATION**2) / precision
    )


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
    shift = _step(pull, of_rows * len(residuals) + 1, noise)
    residuals, weights = residuals - shift, weights.copy()
    noise = ndtri(uniform(seeds[3], weights.size)).reshape(weights.shape)
    for feature, weight in enumerate(weights):
        entries = slice(*features.indptr[feature : feature + 2])
        rows, values = features.indices[entries], features.data[entries]
        held = residuals[rows]
        pull = of_rows * (values @ held) - of_weights * weight
        step = _step(pull, of_rows * (values @ values) + of_weights, noise[feature])
        weight += step
        residuals[rows] = held - values[:, None] * step
    return residuals, centre + shift, weights, of_rows


def average_chances(
    users: Floats, items: Floats, guess: Floats, user: Integers, item: Integers
) -> Floats:
    """The mean and standard deviation of P(correct), from vectors as [row, lane, draw]."""
    out = np.empty((2, len(user)))
    for first in range(0, len(user), 128):  # pieces that stay in cache
        part = slice(first, first + 128)
        chances = guess + (1 - guess) * ndtr(
            np.einsum("pld,pld->pd", users[user[part]], items[item[part]])
        )
        out[:, part] = chances.mean(axis=1), chances.std(axis=1)
    return out
