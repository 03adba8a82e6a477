"""Updates one side of a bilinear model, by Gibbs sampling or by least squares.

A user's vector is [factors, bias, 1] and an item's [factors, 1, bias], padded with zeros to whole
vectors, so that an answer's predictor is one dot product. An update has three passes over a piece
of answers: predictors, residuals, and then each row's normal equations, which are solved or sampled
one coordinate at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from fastcf.arrays import Codes, Rows, Singles, UInt8s
from fastcf.kernels.factors.residuals import draw_residuals, working_residuals
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.normal import normal
from fastcf.kernels.runtime.simd import SINGLES, load, prefetch, splat, store, total
from fastcf.kernels.runtime.threads import Span, balanced_spans, run

_ANSWERS_IN_A_CHUNK = 60_000
_ANSWERS_IN_CACHE = 256  # their partners' vectors take 16 KB
_NEXT_PIECE = np.uint64(_ANSWERS_IN_CACHE)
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


@inline
def _predict(
    vector: Singles,
    partner: Codes,
    partners: Singles,
    begin: int,
    end: int,
    out: Singles,
    offset: int,
) -> None:
    own = load(vector, 0)
    for entry in range(np.uint64(begin), np.uint64(end)):
        products = own * load(partners, (partner[entry], 0))
        if len(vector) > SINGLES:
            for lane in range(SINGLES, len(vector), SINGLES):
                products += load(vector, lane) * load(partners, (partner[entry], lane))
        out[entry - np.uint64(offset)] = total(products)


@inline
def _add_to_equations(
    partner: Codes, partners: Singles, begin: int, end: int, residuals: Singles, offset: int,
    n_factors: int, gram: Singles,
) -> None:  # fmt: skip
    """Add some answers to `gram`: sum of q q' by factor, then sum of q, then sum of residual * q.

    A pass keeps at most six vectors of sums, which is what sixteen registers of 32 bytes hold.
    """
    entries, width = range(np.uint64(begin), np.uint64(end)), partners.shape[1]
    final = np.uint64(len(partner) - 1)
    for lane in range(0, width, SINGLES):
        g0, g1 = load(gram, (0, lane)), load(gram, (1, lane))
        g2, g3 = load(gram, (2, lane)), load(gram, (3, lane))
        sums, gradient = load(gram, (width, lane)), load(gram, (width + 1, lane))
        for entry in entries:
            p = partner[entry]
            q = load(partners, (p, lane))
            # This pass waits on arithmetic, so it has time to fetch for the next piece.
            prefetch(partners, (partner[min(entry + _NEXT_PIECE, final)], lane))
            g0, g1 = g0 + q * partners[p, 0], g1 + q * partners[p, 1]
            g2, g3 = g2 + q * partners[p, 2], g3 + q * partners[p, 3]
            sums, gradient = sums + q, gradient + q * residuals[entry - np.uint64(offset)]
        for row, values in enumerate((g0, g1, g2, g3)):
            store(gram, (row, lane), values)
        store(gram, (width, lane), sums)
        store(gram, (width + 1, lane), gradient)

        for k in range(4, n_factors, 5):
            first = np.uint64(min(k, width - 5))  # the last five may overlap the ones before
            g0 = g1 = g2 = g3 = g4 = splat(np.float32(0))
            for entry in entries:
                p = partner[entry]
                q = load(partners, (p, lane))
                g0 += q * partners[p, first]
                g1 += q * partners[p, first + np.uint64(1)]
                g2 += q * partners[p, first + np.uint64(2)]
                g3 += q * partners[p, first + np.uint64(3)]
                g4 += q * partners[p, first + np.uint64(4)]
            for n, more in enumerate((g0, g1, g2, g3, g4)):
                at = min(k, width - 5) + n, lane
                if at[0] >= k:
                    store(gram, at, load(gram, at) + more)


@inline
def _move(
    vector: Singles, n_factors: int, bias_lane: int, gram: Singles, mean: Singles,
    precision: Singles, noise: Singles, sampling: bool,
) -> None:  # fmt: skip
    """Move each coordinate in turn to the mode of its normal conditional, or draw it from there.

    An overrelaxed draw goes a share a past the mode, with 1 - a * a of the conditional's variance.
    """
    width, reach = len(vector), np.float32(1 + OVERRELAXATION if sampling else 1)
    for index in range(n_factors + 1):
        k, row = (index, index) if index < n_factors else (bias_lane, width)
        variance = np.float32(1) / (gram[row, k] + precision[k])
        step = (gram[width + 1, k] + precision[k] * (mean[k] - vector[k])) * (reach * variance)
        step += noise[k] * np.sqrt(np.float32(1 - OVERRELAXATION**2) * variance)
        vector[k] += step
        for lane in range(0, width, SINGLES):  # the residuals fall by step * q[k]
            gradient = load(gram, (width + 1, lane)) - load(gram, (row, lane)) * step
            store(gram, (width + 1, lane), gradient)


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
    """Update the rows from `first` to `last`, reading their answers a piece at a time."""
    width, lucky = vectors.shape[1], 0.0
    values = np.zeros(_ANSWERS_IN_CACHE + SINGLES, np.float32)
    gram, noise = np.zeros((width + 2, width), np.float32), np.zeros(width, np.float32)
    row, stop = first, np.int64(start[first])
    while row < last:
        offset, stop = stop, min(stop + _ANSWERS_IN_CACHE, np.int64(start[last]))
        ahead = row
        while ahead < last and start[ahead] < stop:
            begin, end = max(start[ahead], offset), min(start[ahead + 1], stop)
            _predict(vectors[ahead], partner, partners, begin, end, values, offset)
            ahead += 1
        if sampling:
            lucky += draw_residuals(values, stop - offset, correct, offset, guess, seed)
        else:
            working_residuals(values, stop - offset, correct, offset)

        while row < last:
            begin, end = max(start[row], offset), min(start[row + 1], stop)
            _add_to_equations(partner, partners, begin, end, values, offset, n_factors, gram)
            if start[row + 1] > stop:
                break  # the row goes on in the next piece
            if sampling:
                for lane in range(0, width, SINGLES):
                    store(noise, lane, normal(~seed, row * width + lane))
            for _ in range(1 if sampling else _LEAST_SQUARES_PASSES):
                _move(
                    vectors[row], n_factors, bias_lane, gram, mean[row], precision, noise, sampling
                )
            for k in range(width + 2):
                for lane in range(0, width, SINGLES):
                    store(gram, (k, lane), splat(np.float32(0)))
            row += 1
    return lucky
