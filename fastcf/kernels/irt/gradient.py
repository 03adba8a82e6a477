"""The gradient and log-likelihood of one-parameter IRT with guessing, over sparse answers.

With r = exp(difficulty - ability), P(correct) = (1 + guess * r) / (1 + r). Exponentials are taken
once per user and per item, and multiplied per answer. Parameters are [member, user or item], and
each member weighs an answer by its count.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Codes, Floats, Rows, UInt8s
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.simd import (
    DOUBLES,
    Lanes,
    any_lane,
    convert,
    gather,
    lane_numbers,
    load_beside,
    splat,
    total,
    where,
)
from fastcf.kernels.runtime.special import log_of_parts, split
from fastcf.kernels.runtime.threads import Span, balanced_spans, run

_ANSWERS_IN_A_CHUNK = 250_000
_LARGEST_PARAMETER = 150.0  # keeps the product of four exponentials finite


class GroupedAnswers(NamedTuple):
    """The answers grouped by user or by item, padded so that a vector can start at any of them."""

    answers: Rows
    counts: UInt8s
    own_guess: Floats
    partner_guess: Floats  # empty unless guessing differs within a row
    by_user: bool
    spans: list[Span]


def group_answers(answers: Rows, counts: UInt8s, guess: Floats, by_user: bool) -> GroupedAnswers:
    varies = by_user and guess.min() != guess.max()
    return GroupedAnswers(
        Rows(
            answers.start, np.pad(answers.column, (0, DOUBLES)), np.pad(answers.value, (0, DOUBLES))
        ),
        np.ascontiguousarray(np.pad(counts, ((0, 0), (0, DOUBLES)))),
        np.full(answers.n_rows, guess[0]) if by_user else guess.copy(),
        guess.copy() if varies else np.empty(0),
        by_user,
        balanced_spans((answers.lengths + DOUBLES) * len(counts), _ANSWERS_IN_A_CHUNK),
    )


def irt_gradient(side: GroupedAnswers, ability: Floats, difficulty: Floats, threads: int) -> Floats:
    """The gradient of the log-likelihood in the abilities or in the difficulties, by `side`."""
    arguments = _arguments(side, ability, difficulty)
    out = np.empty_like(ability if side.by_user else difficulty)
    run(lambda first, last: _gradient(*arguments, first, last, out), side.spans, threads)
    return out if side.by_user else -out


def irt_scores(side: GroupedAnswers, ability: Floats, difficulty: Floats, threads: int) -> Floats:
    """Each member's log-likelihood, and its number of answers predicted rightly: [2, member]."""
    arguments = _arguments(side, ability, difficulty)
    out = np.empty((2, len(ability), side.answers.n_rows))
    run(lambda first, last: _scores(*arguments, first, last, out), side.spans, threads)
    return out.sum(axis=2)


def _arguments(side: GroupedAnswers, ability: Floats, difficulty: Floats) -> tuple[object, ...]:
    users = np.exp(-ability.clip(-_LARGEST_PARAMETER, _LARGEST_PARAMETER))
    items = np.exp(difficulty.clip(-_LARGEST_PARAMETER, _LARGEST_PARAMETER))
    own, partners = (users, items) if side.by_user else (items, users)
    return *side.answers, side.counts, side.own_guess, side.partner_guess, own, partners


@inline
def _weights(counts: UInt8s, member: int, entry: int, stop: int) -> Lanes:
    lanes = lane_numbers(np.float64)
    weights = convert(load_beside(counts, (member, entry), lanes), np.float64)
    return where(lanes < stop - entry, weights, 0.0)


@kernel
def _gradient(
    start: Codes,
    partner: Codes,
    correct: UInt8s,
    counts: UInt8s,
    own_guess: Floats,
    partner_guess: Floats,
    own: Floats,
    partners: Floats,
    first: int,
    last: int,
    out: Floats,
) -> None:
    for member in range(len(counts)):
        table = partners[member]
        for row in range(first, last):
            gradient, guess, stop = splat(0.0), splat(own_guess[row]), np.int64(start[row + 1])
            for entry in range(np.int64(start[row]), stop, DOUBLES):
                r = gather(table, partner, entry) * own[member, row]
                if len(partner_guess):
                    guess = gather(partner_guess, partner, entry)
                lucky, plain = guess * r + 1.0, r + 1.0
                # correct / lucky - 1 / plain, with one division
                residual = where(load_beside(correct, entry, r) > 0, plain, 0.0) - lucky
                gradient += _weights(counts, member, entry, stop) * (residual / (lucky * plain))
            out[member, row] = total(gradient)


@kernel
def _scores(
    start: Codes,
    partner: Codes,
    correct: UInt8s,
    counts: UInt8s,
    own_guess: Floats,
    partner_guess: Floats,
    own: Floats,
    partners: Floats,
    first: int,
    last: int,
    out: Floats,
) -> None:
    for member in range(len(counts)):
        table = partners[member]
        for row in range(first, last):
            # The likelihood is kept as a product, so that a row needs only one logarithm.
            mantissa, twos, hits = splat(1.0), splat(0.0), splat(0.0)
            guess, stop = splat(own_guess[row]), np.int64(start[row + 1])
            for entry in range(np.int64(start[row]), stop, DOUBLES):
                r = gather(table, partner, entry) * own[member, row]
                if len(partner_guess):
                    guess = gather(partner_guess, partner, entry)
                right, wrong = guess * r + 1.0, r - guess * r
                is_right = load_beside(correct, entry, r) > 0
                weights = _weights(counts, member, entry, stop)
                chance = where(is_right, right, wrong) / (r + 1.0)
                hits += where(is_right ^ (right < wrong), weights, 0.0)
                while any_lane(weights > 0):
                    mantissa, more = split(mantissa * where(weights > 0, chance, 1.0))
                    twos, weights = twos + more, weights - 1.0
            out[0, member, row] = total(log_of_parts(mantissa, twos))
            out[1, member, row] = total(hits)
