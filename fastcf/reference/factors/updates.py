"""The updates of the factor models, with the kernels' random streams so that draws can be compared.

`answers` is a sparse [row, partner] matrix that stores each 0/1 answer, repeats and zeros included.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit, ndtr, ndtri

Floats = NDArray[np.floating]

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
        step = overrelaxed_step(pull, gram[:, k, k] + precision[k], noise[:, k]).astype(
            vectors.dtype
        )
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


def overrelaxed_step(pull: Floats, precision: Floats, noise: Floats) -> Floats:
    return (1 + OVERRELAXATION) * pull / precision + noise * np.sqrt(
        (1 - OVERRELAXATION**2) / precision
    )
