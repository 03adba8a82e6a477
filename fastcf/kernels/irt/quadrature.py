"""The E-step of marginal IRT: posteriors over a grid of abilities, and sums against them.

An *outcome* is an item with one of its categories, numbered offset[item] + category. Tables are
[outcome, node]. Each user's prior is normal, with a mean and a spread in the grid's units.

A long record gives a posterior narrower than the grid's step, but its logarithm is still a smooth
function. So the logarithm is interpolated onto a grid as fine as that user needs, and the fine
weights are carried back to the nodes by the same interpolation. The result integrates any smooth
function accurately, at the cost of the coarse grid. Some of its weights are negative.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Rows
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import (
    DOUBLES,
    Lanes,
    lane_numbers,
    largest,
    load,
    splat,
    store,
    total,
)
from fastcf.kernels.runtime.special import exp, maximum
from fastcf.kernels.runtime.threads import Span, balanced_spans, even_spans, run

N_NODES = 8 * DOUBLES
_HALF = N_NODES // 2
STEP = 0.2
NODES = STEP * (np.arange(N_NODES) - (N_NODES - 1) / 2)  # in standard deviations
STANDARD = np.array([[0.0], [1.0]])  # one prior for all users
NARROW = 0.9 * STEP  # above this spread, the plain grid errs by less than 1e-6

_LOG_MASS = math.log(np.exp(-(NODES**2) / 2).sum())
STENCIL = DOUBLES
LAGRANGE = np.array(
    [1 / math.prod(k - j for j in range(STENCIL) if j != k) for k in range(STENCIL)]
)
_NEGLIGIBLE = 30.0  # log units below the peak
_ANSWERS_IN_A_CHUNK = 100_000
_PAIRS_IN_A_CHUNK = 10_000
_SMALLEST_TILE = 64  # users: 32 KB of weights
_ANSWERS_IN_A_VISIT = 10  # pays for an outcome's sums; of 5 to 40, the best with 512 KB of cache

NodeValues = tuple[Lanes, ...]


class Outcomes(NamedTuple):
    """The answers as each outcome's users in each tile of users.

    A tile's weights stay in cache while every outcome is visited.
    """

    by_tile: Rows  # its rows are numbered tile * n_outcomes + outcome
    sizes: Array  # the answers in each outcome
    outcome_spans: list[Span]


def user_spans(by_user: Rows) -> list[Span]:
    return balanced_spans(by_user.lengths + 30, _ANSWERS_IN_A_CHUNK)


def tiled(by_user: Rows, n_outcomes: int) -> tuple[Rows, int]:
    """The table whose transpose is `Outcomes.by_tile`, and its number of columns."""
    n_users, n_answers = by_user.n_rows, len(by_user.column)
    tile = max(_ANSWERS_IN_A_VISIT * n_outcomes * n_users // max(n_answers, 1), _SMALLEST_TILE)
    offset = (np.arange(n_users) // tile * n_outcomes).astype(np.uint32)
    columns = by_user.column + offset.repeat(by_user.lengths)
    return by_user._replace(column=columns), int(offset[-1]) + n_outcomes


def plan_outcomes(by_user: Rows, by_tile: Rows, n_outcomes: int) -> Outcomes:
    sizes = by_tile.lengths.reshape(-1, n_outcomes).sum(axis=0)
    # Each span of outcomes reads every user's weights, so there are few of them.
    budget = max(_ANSWERS_IN_A_CHUNK, sizes.sum() / 4 if by_user.n_rows < 50_000 else 10**6)
    spans = balanced_spans(sizes, min(budget * 1.001, 4 * 10**6))
    return Outcomes(by_tile, sizes, spans)


def posteriors(
    by_user: Rows,
    spans: list[Span],
    table: Floats,
    weights: Floats,
    threads: int,
    priors: Floats = STANDARD,
) -> Floats:
    """Write each user's posterior `weights`; return their log-likelihood, mean and variance.

    `priors` is [mean or spread, user], or has one column for all.
    """
    summary = np.empty((3, by_user.n_rows))

    def task(first: int, last: int) -> None:
        _posteriors(by_user.start, by_user.column, table, priors, weights, summary, first, last)
        if (summary[2, first:last] < NARROW**2).any():  # so that short tests never compile this
            _narrow_posteriors(weights, summary, first, last)

    run(task, spans, threads)
    return summary


def expected_counts(outcomes: Outcomes, weights: Floats, out: Floats, threads: int) -> None:
    """Write the sum of its users' weights for each outcome."""
    start, users, _ = outcomes.by_tile
    run(
        lambda *span: _expected_counts(start, users, weights, out, *span),
        outcomes.outcome_spans,
        threads,
    )


def expectations(weights: Floats, table: Floats, users: Array, rows: Array, threads: int) -> Floats:
    """For each pair, the mean of `table[row]` under the posterior `weights[user]`."""
    out = np.empty(len(users))
    pairs = users.astype(np.uint32), rows.astype(np.uint32)
    run(
        lambda first, last: _expectations(weights, table, *pairs, out, first, last),
        even_spans(len(out), _PAIRS_IN_A_CHUNK),
        threads,
    )
    return out


def forecasts(
    in_order: Rows, table: Floats, asked: Floats, logs_before: Floats, threads: int
) -> Floats:
    """For each entry, the mean of `asked[value]` given only the outcomes before it in its row.

    `logs_before` is each user's log posterior at the start, up to a constant.
    """
    out = np.empty(len(in_order.column))
    spans = balanced_spans(in_order.lengths, _PAIRS_IN_A_CHUNK)
    run(lambda *span: _forecasts(*in_order, table, asked, logs_before, out, *span), spans, threads)
    return out


def node_array(n_rows: int) -> Floats:
    return aligned((n_rows, N_NODES), np.float64)


@inline
def read_nodes(table: Floats, row: int) -> NodeValues:
    return (
        load(table, (row, 0)), load(table, (row, 8)), load(table, (row, 16)),
        load(table, (row, 24)), load(table, (row, 32)), load(table, (row, 40)),
        load(table, (row, 48)), load(table, (row, 56)),
    )  # fmt: skip


@inline
def add_nodes(a: NodeValues, b: NodeValues) -> NodeValues:
    return (
        a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3],
        a[4] + b[4], a[5] + b[5], a[6] + b[6], a[7] + b[7],
    )  # fmt: skip


@inline
def write_nodes(table: Floats, row: int, values: NodeValues) -> None:
    for part in range(8):
        store(table, (row, part * DOUBLES), values[part])


@inline
def _add_rows(
    table: Floats,
    rows: Codes,
    begin: int,
    end: int,
    node: int,
    out: Floats,
    source: int,
    target: int,
) -> None:
    """out[target] = out[source] + the sum of table[rows[begin:end]], on half of the nodes.

    The sums of a half fit the registers of a CPU with 32-byte vectors, and those of a whole do not.
    """
    a, b = load(out, (source, node)), load(out, (source, node + 8))
    c, d = load(out, (source, node + 16)), load(out, (source, node + 24))
    for entry in range(begin, end):
        row = rows[entry]
        a, b = a + load(table, (row, node)), b + load(table, (row, node + 8))
        c, d = c + load(table, (row, node + 16)), d + load(table, (row, node + 24))
    for part, sums in enumerate((a, b, c, d)):
        store(out, (target, node + part * DOUBLES), sums)


@inline
def _normalise(weights: Floats, user: int) -> tuple[float, float, float]:
    """Scale a row to sum to one; return its former sum, its mean and its variance."""
    mass = first = second = splat(0.0)
    for node in range(0, N_NODES, DOUBLES):
        weight, z = load(weights, (user, node)), lane_numbers(np.float64) * STEP + NODES[node]
        mass, first, second = mass + weight, first + weight * z, second + weight * z * z
    scale = 1 / total(mass)
    for node in range(0, N_NODES, DOUBLES):
        store(weights, (user, node), load(weights, (user, node)) * scale)
    mean = total(first) * scale
    return total(mass), mean, total(second) * scale - mean * mean


@subroutine
def _refine(logs: Floats, basis: Floats, weights: Floats) -> float:
    """Write unscaled weights for a narrow posterior; return the log of their unit."""
    peak = 0
    for node in range(N_NODES):
        weights[node] = 0.0
        peak = node if logs[node] > logs[peak] else peak
    centre = min(max(peak, 1), N_NODES - 2)
    slope = (logs[centre + 1] - logs[centre - 1]) / 2
    curvature = max(2 * logs[centre] - logs[centre + 1] - logs[centre - 1], 1.0)
    top = logs[peak] + (slope * slope / (2 * curvature) if centre == peak else 0.0)
    n_points = DOUBLES * int(min(1.2 * math.sqrt(curvature) / DOUBLES + 1, 1024.0))

    for left in range(N_NODES - 1):
        if max(logs[left], logs[left + 1]) < logs[peak] - _NEGLIGIBLE:
            continue
        first = min(max(left - STENCIL // 2 + 1, 0), N_NODES - STENCIL)
        for point in range(0, n_points, DOUBLES):
            t = (lane_numbers(np.float64) + (point + 0.5)) / n_points + (left - first)
            product, value = splat(1.0), splat(0.0)
            for k in range(STENCIL):
                store(basis, (k, 0), product * LAGRANGE[k])
                product *= t - k
            product = splat(1.0)
            for k in range(STENCIL - 1, -1, -1):
                store(basis, (k, 0), load(basis, (k, 0)) * product)
                value += load(basis, (k, 0)) * (logs[first + k] - top)
                product *= t - k
            fine = exp(value)
            for k in range(STENCIL):
                weights[first + k] += total(fine * load(basis, (k, 0)))
    return top - math.log(n_points)


@inline
def write_stencil(ability: float, basis: Floats) -> int:
    """Write the Lagrange weights of the nodes around `ability`; return the first of them."""
    position = min(max((ability - NODES[0]) / STEP, 0.0), N_NODES - 1.0)
    first = min(max(int(position) - STENCIL // 2 + 1, 0), N_NODES - STENCIL)
    for k in range(STENCIL):
        basis[k] = LAGRANGE[k]
        for j in range(STENCIL):
            basis[k] *= position - first - j if j != k else 1.0
    return first


@inline
def write_prior(logs: Floats, row: int, mean: float, spread: float) -> None:
    constant = -math.log(spread) - _LOG_MASS
    for node in range(0, N_NODES, DOUBLES):
        z = (lane_numbers(np.float64) * STEP + (NODES[node] - mean)) * (1 / spread)
        store(logs, (row, node), constant - z * z * 0.5)


@inline
def _weigh_plainly(logs: Floats, weights: Floats, user: int) -> tuple[float, float, float]:
    """Like `weigh`, for a posterior that is not narrow."""
    highest = load(logs, (0, 0))
    for node in range(DOUBLES, N_NODES, DOUBLES):
        highest = maximum(load(logs, (0, node)), highest)
    unit = largest(highest)
    for node in range(0, N_NODES, DOUBLES):
        store(weights, (user, node), exp(load(logs, (0, node)) - unit))
    mass, mean, variance = _normalise(weights, user)
    return unit + math.log(mass), mean, variance


@inline
def weigh(logs: Floats, basis: Floats, weights: Floats, user: int) -> tuple[float, float, float]:
    """Write the weights of the log posterior `logs[0]`; return its log mass, mean and variance."""
    log_mass, mean, variance = _weigh_plainly(logs, weights, user)
    if variance < NARROW**2:
        unit = _refine(logs[0], basis, weights[user])
        mass, mean, variance = _normalise(weights, user)
        log_mass = unit + math.log(mass)
    return log_mass, mean, max(variance, 1e-12)


@inline
def dot(values: NodeValues, table: Floats, row: int) -> float:
    """The product of `values` and a row, summed over the nodes."""
    a, b = values, read_nodes(table, row)
    even = a[0] * b[0] + a[2] * b[2] + a[4] * b[4] + a[6] * b[6]
    odd = a[1] * b[1] + a[3] * b[3] + a[5] * b[5] + a[7] * b[7]
    return total(even + odd)


@kernel
def _posteriors(
    start: Codes,
    outcome: Codes,
    table: Floats,
    priors: Floats,
    weights: Floats,
    summary: Floats,
    first: int,
    last: int,
) -> None:
    """A narrow posterior is left in `weights` as its logarithm, for `_narrow_posteriors`."""
    logs = np.empty((2, N_NODES))
    for user in range(first, last):
        if user == first or priors.shape[1] > 1:
            own = user if priors.shape[1] > 1 else 0
            write_prior(logs, 1, priors[0, own], priors[1, own])
        for node in range(0, N_NODES, _HALF):
            _add_rows(table, outcome, start[user], start[user + 1], node, logs, 1, 0)
        summary[0, user], summary[1, user], summary[2, user] = _weigh_plainly(logs, weights, user)
        if summary[2, user] < NARROW**2:
            for node in range(0, N_NODES, DOUBLES):
                store(weights, (user, node), load(logs, (0, node)))


@kernel
def _narrow_posteriors(weights: Floats, summary: Floats, first: int, last: int) -> None:
    logs, basis = np.empty((1, N_NODES)), np.empty((STENCIL, DOUBLES))
    for user in range(first, last):
        if summary[2, user] < NARROW**2:
            write_nodes(logs, 0, read_nodes(weights, user))
            summary[0, user], summary[1, user], summary[2, user] = weigh(logs, basis, weights, user)


@kernel
def _forecasts(
    start: Codes,
    outcome: Codes,
    row: Codes,
    table: Floats,
    asked: Floats,
    logs_before: Floats,
    out: Floats,
    first: int,
    last: int,
) -> None:
    logs, basis = np.empty((1, N_NODES)), np.empty((STENCIL, DOUBLES))
    weights = np.empty((1, N_NODES))
    for user in range(first, last):
        write_nodes(logs, 0, read_nodes(logs_before, user))
        for entry in range(start[user], start[user + 1]):
            weigh(logs, basis, weights, 0)
            out[entry] = dot(read_nodes(weights, 0), asked, row[entry])
            write_nodes(logs, 0, add_nodes(read_nodes(logs, 0), read_nodes(table, outcome[entry])))


@kernel
def _expected_counts(
    start: Codes, user: Codes, weights: Floats, out: Floats, first: int, last: int
) -> None:
    for outcome in range(first, last):
        for node in range(0, N_NODES, DOUBLES):
            store(out, (outcome, node), splat(0.0))
    for first_row in range(0, len(start) - 1, len(out)):
        for node in range(0, N_NODES, _HALF):
            for outcome in range(first, last):
                row = first_row + outcome
                _add_rows(weights, user, start[row], start[row + 1], node, out, outcome, outcome)


@kernel
def _expectations(
    weights: Floats, table: Floats, users: Codes, rows: Codes, out: Floats, first: int, last: int
) -> None:
    for pair in range(first, last):
        out[pair] = dot(read_nodes(weights, users[pair]), table, rows[pair])
