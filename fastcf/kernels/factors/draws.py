"""Posterior draws of vectors, kept in a byte a number, and predictions averaged over them."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Int8s, Singles
from fastcf.kernels.runtime.jit import kernel
from fastcf.kernels.runtime.normal import distribution
from fastcf.kernels.runtime.simd import SINGLES, convert, load, load_beside, splat, total
from fastcf.kernels.runtime.threads import even_spans, run

_PAIRS_IN_A_CHUNK = 2048


class Draws(NamedTuple):
    """A vector is `levels[row, :, draw] * step[:, draw]`. Draws come in multiples of sixteen."""

    levels: Int8s
    step: Singles

    def read(self, draw: int, rows: Array | slice = slice(None)) -> Singles:
        return self.levels[rows, :, draw] * self.step[:, draw]


def to_levels(values: Array, step: Singles | float) -> Int8s:
    return np.rint(values / step).clip(-127, 127).astype(np.int8)


def average_chances(
    users: Draws, items: Draws, guess: Singles, user: Array, item: Array, threads: int
) -> Floats:
    """The mean and the standard deviation over the draws of each pair's P(correct): [2, pair]."""
    out = np.empty((2, len(user)))
    pairs = user.astype(np.uint32), item.astype(np.uint32)
    arguments = users.levels, items.levels, users.step * items.step, guess, *pairs, out
    spans = even_spans(len(user), _PAIRS_IN_A_CHUNK)
    run(lambda first, last: _average_chances(*arguments, first, last), spans, threads)
    return out


@kernel
def _average_chances(
    users: Int8s,
    items: Int8s,
    step: Singles,
    guess: Singles,
    user: Codes,
    item: Codes,
    out: Floats,
    first: int,
    last: int,
) -> None:
    n_lanes, n_draws = step.shape
    for pair in range(first, last):
        u, i = user[pair], item[pair]
        sums = squares = splat(np.float32(0))
        for draw in range(0, n_draws, SINGLES):
            score = splat(np.float32(0))
            for lane in range(n_lanes):
                of_user = convert(load_beside(users, (u, lane, draw), score), np.float32)
                of_item = convert(load_beside(items, (i, lane, draw), score), np.float32)
                score += of_user * of_item * load(step, (lane, draw))
            chance = load(guess, draw) + (1.0 - load(guess, draw)) * distribution(score)
            sums, squares = sums + chance, squares + chance * chance
        mean = np.float64(total(sums)) / n_draws
        out[0, pair], out[1, pair] = mean, np.sqrt(max(total(squares) / n_draws - mean * mean, 0.0))
