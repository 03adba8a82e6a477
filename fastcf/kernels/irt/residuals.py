"""How each answer sits against the model, summed by item and by user. Any item family will do.

`answers` holds each user's items and categories, and item i has the outcomes
`offsets[i]:offsets[i + 1]` of `table`, which is the log-probability at each node.
"""

from functools import partial

import numpy as np

from fastcf.arrays import Codes, Floats, Rows, Singles, UInt8s
from fastcf.kernels.irt.quadrature import (
    N_NODES,
    NODES,
    STENCIL,
    STEP,
    dot,
    node_array,
    read_nodes,
    write_stencil,
)
from fastcf.kernels.runtime.jit import kernel
from fastcf.kernels.runtime.simd import DOUBLES, lane_numbers, load, store, total
from fastcf.kernels.runtime.special import exp, maximum
from fastcf.kernels.runtime.sums import summed
from fastcf.kernels.runtime.threads import Span, run

# The columns of `fit_sums`. The last three give the person-fit statistic of Drasgow et al. (1985).
SQUARE, VARIANCE, STANDARDISED, SURPRISE, SURPRISE_VARIANCE, SURPRISE_SKEW = range(6)


def fit_sums(
    answers: Rows, spans: list[Span], offsets: Codes, table: Floats, abilities: Floats, threads: int
) -> tuple[Floats, Floats, Singles]:
    """At each user's ability, in the grid's units: sums by item, sums by user, and the residuals.

    The sums are of the squared residual, its variance and their ratio; then of the answer's
    log-probability less its mean, and the second and third moments of that.
    """
    by_user, residuals = np.zeros((answers.n_rows, 6)), np.empty(len(answers.value), np.float32)
    most_outcomes = int(answers.lengths.max(initial=0)) * int(np.diff(offsets).max())

    def part(first: int, last: int) -> Floats:
        by_item = np.zeros((len(offsets) - 1, 6))
        room = np.zeros(most_outcomes + DOUBLES), np.empty(most_outcomes + DOUBLES)
        _fit_sums(
            *answers, offsets, table, abilities, by_item, by_user, residuals, room, first, last
        )
        return by_item

    return summed(part, spans, threads), by_user, residuals


def rest_sums(
    answers: Rows, spans: list[Span], offsets: Codes, table: Floats, weights: Floats, threads: int
) -> Floats:
    """By outcome, over users with other answers: 1, r, r ** 2, m and m ** 2.

    r is the user's share of the marks on their other answers, and m their posterior mean without
    this one, which is the posterior divided by the answer's probability.
    """
    removal = _removal(table)

    def part(first: int, last: int) -> Floats:
        out = np.zeros((len(table), 5))
        _rest_sums(*answers, offsets, removal, weights, out, first, last)
        return out

    return summed(part, spans, threads)


def rest_forecasts(
    answers: Rows,
    spans: list[Span],
    offsets: Codes,
    table: Floats,
    weights: Floats,
    asked: Floats,
    threads: int,
) -> Floats:
    """For each answer, the means of `asked[item]` under the posterior without it: [answer, row].

    `asked` is [item, row, node].
    """
    removal, rows = _removal(table), np.ascontiguousarray(asked).reshape(-1, N_NODES)
    out = np.empty((len(answers.value), asked.shape[1]))
    run(partial(_rest_forecasts, *answers, offsets, removal, weights, rows, out), spans, threads)
    return out


def _removal(table: Floats) -> Floats:
    return np.exp(-table.clip(min=-100), out=node_array(len(table)))


@kernel
def _fit_sums(
    start: Codes,
    item: Codes,
    category: UInt8s,
    offsets: Codes,
    table: Floats,
    abilities: Floats,
    by_item: Floats,
    by_user: Floats,
    residuals: Singles,
    room: tuple[Floats, Floats],
    first: int,
    last: int,
) -> None:
    basis, (logs, chances) = np.empty(STENCIL), room
    for user in range(first, last):
        # The chances of all the user's categories come first, so that they are taken on vectors.
        node, at = write_stencil(abilities[user], basis), 0
        for entry in range(start[user], start[user + 1]):
            for row in range(offsets[item[entry]], offsets[item[entry] + 1]):
                logs[at] = min(total(load(table, (row, node)) * load(basis, 0)), 0.0)
                at += 1
        for lane in range(0, at, DOUBLES):
            store(chances, lane, exp(maximum(load(logs, lane), -100.0)))
        at = 0
        for entry in range(start[user], start[user + 1]):
            given = np.int64(category[entry])
            mass = step = square = log_mean = log_square = log_cube = 0.0
            log_given = logs[at + given]
            for k in range(np.int64(offsets[item[entry] + 1] - offsets[item[entry]])):
                log_chance, chance = logs[at], chances[at]
                at += 1
                mass, step = mass + chance, step + chance * (given - k)
                square += chance * (given - k) ** 2
                log_mean += chance * log_chance
                log_square += chance * log_chance**2
                log_cube += chance * log_chance**3
            scale = 1 / mass
            residuals[entry] = residual = step * scale
            variance = max(square * scale - residual**2, 1e-15)
            log_mean *= scale
            second = log_square * scale - log_mean**2
            third = log_cube * scale - 3 * log_mean * second - log_mean**3
            terms = (
                residual**2,
                variance,
                residual**2 / variance,
                log_given - log_mean,
                second,
                third,
            )
            for k in range(len(terms)):
                by_item[item[entry], k] += terms[k]
                by_user[user, k] += terms[k]


@kernel
def _rest_sums(
    start: Codes,
    item: Codes,
    category: UInt8s,
    offsets: Codes,
    removal: Floats,
    weights: Floats,
    out: Floats,
    first: int,
    last: int,
) -> None:
    moments = np.empty((1, N_NODES))
    for user in range(first, last):
        if start[user + 1] - start[user] < 2:
            continue
        for node in range(0, N_NODES, DOUBLES):
            z = lane_numbers(np.float64) * STEP + NODES[node]
            store(moments, (0, node), load(weights, (user, node)) * z)
        posterior, weighted_nodes = read_nodes(weights, user), read_nodes(moments, 0)
        marks = most = 0.0
        for entry in range(start[user], start[user + 1]):
            marks += category[entry]
            most += offsets[item[entry] + 1] - offsets[item[entry]] - 1
        for entry in range(start[user], start[user + 1]):
            row = offsets[item[entry]]
            outcome, top = row + category[entry], offsets[item[entry] + 1] - row - 1
            rest = (marks - category[entry]) / (most - top)
            mass = max(dot(posterior, removal, outcome), 1.0)
            mean = min(max(dot(weighted_nodes, removal, outcome) / mass, -7.0), 7.0)
            terms = 1.0, rest, rest * rest, mean, mean * mean
            for k in range(len(terms)):
                out[outcome, k] += terms[k]


@kernel
def _rest_forecasts(
    start: Codes,
    item: Codes,
    category: UInt8s,
    offsets: Codes,
    removal: Floats,
    weights: Floats,
    asked: Floats,
    out: Floats,
    first: int,
    last: int,
) -> None:
    without, size = np.empty((1, N_NODES)), out.shape[1]
    for user in range(first, last):
        for entry in range(start[user], start[user + 1]):
            outcome = offsets[item[entry]] + category[entry]
            scale = 1 / max(dot(read_nodes(weights, user), removal, outcome), 1.0)
            for node in range(0, N_NODES, DOUBLES):
                store(
                    without, (0, node), load(weights, (user, node)) * load(removal, (outcome, node))
                )
            for k in range(size):
                out[entry, k] = dot(read_nodes(without, 0), asked, item[entry] * size + k) * scale
