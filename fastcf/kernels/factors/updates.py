"""Updates one side of a bilinear model, by Gibbs sampling or by least squares.

A user's vector is [factors, bias, 1] and an item's [factors, 1, bias], padded with zeros to whole
vectors, so that an answer's predictor is one dot product. An update has three passes over a chunk
of answers: predictors, residuals, and then each row's normal equations, which are solved or sampled
one coordinate at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcf.arrays import Codes, Rows, Singles, UInt8s
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.normal import (
    LARGEST_SCORE,
    exp_single,
    normal,
    quantile,
    uniform,
    upper_tail,
)
from fastcf.kernels.runtime.simd import (
    SINGLES,
    lane_numbers,
    load,
    load_beside,
    splat,
    store,
    total,
    where,
)
from fastcf.kernels.runtime.special import maximum, minimum
from fastcf.kernels.runtime.threads import Span, balanced_spans, run

_ANSWERS_IN_A_CHUNK = 60_000
_ANSWERS_IN_CACHE = 512
_ROWS_IN_REGISTERS = 8
_LEAST_SQUARES_PASSES = 2
OVERRELAXATION = 0.6  # Adler's: a draw leans to the far side of the mean, which speeds mixing


class Side(NamedTuple):
    """The answers by user or by item, with the vectors of those rows."""

    answers: Rows  # its values are padded, so that a vector can start at any of them
    vectors: Singles
    n_factors: int
    bias_lane: int
    spans: list[Span]
    cost: int  # of an update, in answers of the narrowest width

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The first arguments of `_update`."""
        return *self.answers, self.vectors, self.n_factors, self.bias_lane


def width_for(n_factors: int) -> int:
    return -(-(n_factors + 2) // SINGLES) * SINGLES


def widened(vectors: Singles) -> Singles:
    """An aligned copy of some rows, padded with zeros to whole vectors."""
    wide = aligned((len(vectors), width_for(vectors.shape[1] - 2)), np.float32)
    wide[:, : vectors.shape[1]] = vectors
    return wide


def new_side(answers: Rows, n_factors: int, by_user: bool) -> Side:
    vectors = aligned((answers.n_rows, width_for(n_factors)), np.float32)
    vectors[:, n_factors + by_user] = 1
    padded = answers._replace(value=np.pad(answers.value, (0, SINGLES)))
    costs = (answers.lengths + 15) * (vectors.shape[1] // SINGLES) ** 2
    budget = np.clip(costs.sum() / 1.99, _ANSWERS_IN_A_CHUNK / 4, 4 * _ANSWERS_IN_A_CHUNK)
    return Side(
        padded,
        vectors,
        int(n_factors),
        int(n_factors) + (not by_user),
        balanced_spans(costs, budget),
        int(costs.sum()),
    )


def sample_side(
    side: Side,
    partners: Singles,
    mean: Singles,
    precision: Singles,
    guess: float,
    seed: int,
    threads: int,
) -> float:
    """Draw each row from its conditional in the probit model, under a normal prior by row.

    Return how many right answers were drawn as lucky guesses.
    """
    lucky: dict[int, float] = {}
    arguments = *side.arguments, partners, mean, precision

    def task(first: int, last: int) -> None:
        lucky[first] = _update(*arguments, True, guess, np.uint64(seed), first, last)

    run(task, side.spans, threads)
    return sum(lucky.values())  # whole numbers, so the order does not matter


def solve_side(
    side: Side, partners: Singles, mean: Singles, precision: Singles, threads: int
) -> None:
    """Move each row to the ridge fit of the logistic loss's working residuals, 4 * (y - p)."""
    arguments = *side.arguments, partners, mean, precision
    run(lambda *span: _update(*arguments, False, 0.0, np.uint64(0), *span), side.spans, threads)


@kernel
def draw_residuals(
    values: Singles, count: int, correct: UInt8s, offset: int, guess: float, seed: np.uint64
) -> float:
    """Replace predictors m by draws of z - m, and return the number of lucky guesses.

    The latent z is N(m, 1). An answer is right if z > 0, and otherwise with probability `guess`.
    One uniform draw inverts the distribution of z given the answer.
    """
    lucky, per_guess = splat(np.float32(0)), 1 / max(guess, 1e-9)
    for first in range(0, count, SINGLES):
        m = maximum(minimum(load(values, first), LARGEST_SCORE), -LARGEST_SCORE)
        right = load_beside(correct, offset + first, m) > 0
        tail = upper_tail(m)
        above, below = where(m > 0.0, 1.0 - tail, tail), where(m > 0.0, tail, 1.0 - tail)
        mass = uniform(seed, offset + first) * where(right, above + below * guess, below)
        guessed = right & (mass > above)
        draw = quantile(where(guessed, above + (mass - above) * per_guess, mass))
        store(values, first, where(right, 0.0 - draw, draw))
        lucky = where(guessed & (lane_numbers(np.float32) < count - first), lucky + 1.0, lucky)
    return total(lucky)


@inline
def _working_residuals(values: Singles, count: int, correct: UInt8s, offset: int) -> None:
    for first in range(0, count, SINGLES):
        m = maximum(minimum(load(values, first), 30.0), -30.0)
        wrong = 4.0 / (exp_single(m) + 1.0)
        store(values, first, where(load_beside(correct, offset + first, m) > 0, wrong, wrong - 4.0))


@inline
def _normal_equations(
    partner: Codes, partners: Singles, begin: int, end: int, residuals: Singles, offset: int,
    n_factors: int, gram: Singles,
) -> None:  # fmt: skip
    """Write the Gram matrix's rows for the factors, then the bias's row and the gradient last."""
    for lane in range(0, partners.shape[1], SINGLES):
        for k in range(0, max(n_factors, 1), _ROWS_IN_REGISTERS):
            g0 = g1 = g2 = g3 = g4 = g5 = g6 = g7 = sums = gradient = splat(np.float32(0))
            first = np.uint64(k)
            for entry in range(np.uint64(begin), np.uint64(end)):
                p = partner[entry]
                v = load(partners, (p, lane))
                g0 += v * partners[p, first]
                g1 += v * partners[p, first + np.uint64(1)]
                g2 += v * partners[p, first + np.uint64(2)]
                g3 += v * partners[p, first + np.uint64(3)]
                g4 += v * partners[p, first + np.uint64(4)]
                g5 += v * partners[p, first + np.uint64(5)]
                g6 += v * partners[p, first + np.uint64(6)]
                g7 += v * partners[p, first + np.uint64(7)]
                sums += v
                gradient += v * residuals[entry - np.uint64(offset)]
            for row, values in enumerate((g0, g1, g2, g3, g4, g5, g6, g7)):
                store(gram, (k + row, lane), values)
            store(gram, (len(gram) - 2, lane), sums)
            store(gram, (len(gram) - 1, lane), gradient)


@kernel
def _update(
    start: Codes,
    partner: Codes,
    correct: UInt8s,
    vectors: Singles,
    n_factors: int,
    bias_lane: int,
    partners: Singles,
    mean: Singles,
    precision: Singles,
    sampling: bool,
    guess: float,
    seed: np.uint64,
    first: int,
    last: int,
) -> float:
    width, longest = vectors.shape[1], 0
    for row in range(first, last):
        longest = max(longest, start[row + 1] - start[row])
    values = np.zeros(np.int64(longest) + _ANSWERS_IN_CACHE + SINGLES, np.float32)
    gram, noise = np.empty((width + 2, width), np.float32), np.zeros(width, np.float32)
    bias_row, gradient_row = width, width + 1
    reach = np.float32(1 + OVERRELAXATION if sampling else 1)
    noise_variance = np.float32(1 - OVERRELAXATION**2)
    lucky = 0.0

    while first < last:
        offset, stop = np.int64(start[first]), first
        while stop < last and start[stop] - offset < _ANSWERS_IN_CACHE:
            for entry in range(np.uint64(start[stop]), np.uint64(start[stop + 1])):
                products = load(vectors, (stop, 0)) * load(partners, (partner[entry], 0))
                if width > SINGLES:
                    for lane in range(SINGLES, width, SINGLES):
                        products += load(vectors, (stop, lane)) * load(
                            partners, (partner[entry], lane)
                        )
                values[entry - np.uint64(offset)] = total(products)
            stop += 1
        if sampling:
            lucky += draw_residuals(values, start[stop] - offset, correct, offset, guess, seed)
        else:
            _working_residuals(values, start[stop] - offset, correct, offset)

        for row in range(first, stop):
            _normal_equations(
                partner, partners, start[row], start[row + 1], values, offset, n_factors, gram
            )
            if sampling:
                for lane in range(0, width, SINGLES):
                    store(noise, lane, normal(~seed, row * width + lane))
            for _ in range(1 if sampling else _LEAST_SQUARES_PASSES):
                for index in range(n_factors + 1):
                    k, gram_row = (index, index) if index < n_factors else (bias_lane, bias_row)
                    variance = np.float32(1) / (gram[gram_row, k] + precision[k])
                    pull = precision[k] * (mean[row, k] - vectors[row, k])
                    step = (gram[gradient_row, k] + pull) * (reach * variance)
                    step += noise[k] * np.sqrt(noise_variance * variance)
                    vectors[row, k] += step
                    for lane in range(0, width, SINGLES):
                        left = (
                            load(gram, (gradient_row, lane)) - load(gram, (gram_row, lane)) * step
                        )
                        store(gram, (gradient_row, lane), left)
        first = stop
    return lucky
