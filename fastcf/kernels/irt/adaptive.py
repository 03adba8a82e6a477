"""Adaptive tests. A live session and a simulation take the same steps, through the same code.

Abilities are in the units of `quadrature`'s grid. The next item is the one with the highest *gain*:
its Fisher information averaged over the posterior, plus a penalty that is 0 if it is free to be
asked, CLOSED if it never may be, and far below any information if the exposure cap holds it back.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Rows, Singles, UInt8s, Words
from fastcf.kernels.irt.quadrature import (
    N_NODES,
    STENCIL,
    add_nodes,
    read_nodes,
    weigh,
    write_nodes,
    write_stencil,
)
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.normal import uniform
from fastcf.kernels.runtime.simd import (
    DOUBLES,
    SINGLES,
    lane_numbers,
    largest,
    load,
    lowest_bit,
    splat,
    store,
    to_bits,
    where,
)
from fastcf.kernels.runtime.special import maximum
from fastcf.kernels.runtime.threads import even_spans, run

CLOSED = -np.inf
HELD_BACK = -1e6
OVER, USED_UP = -1, -2  # in place of the next item: a stopping rule is met, or no item is left
BLOCK = 4 * SINGLES  # rows by item are padded to a multiple of this
LOGS, WEIGHTS = range(2)
PENALTIES, GAINS = range(2)

_SLIGHT = 1e-4  # a node with less weight is left out of the mean information
_TESTS_IN_A_CHUNK = 125


class Pool(NamedTuple):
    """A bank and its rules, which all examinees share."""

    log_table: Floats  # [outcome, node]
    information: Singles  # [node, item]
    outside: Singles  # [skill, item]: CLOSED unless it is of that skill. The last row is for any
    shares: Floats  # by skill
    top: int
    min_items: int
    max_items: int
    stop_variance: float
    cut: float
    margin: float  # in standard errors, from the cut


class Examinee(NamedTuple):
    by_node: Floats  # the posterior's LOGS and WEIGHTS
    by_item: Singles  # PENALTIES and GAINS
    counts: Floats  # of the items asked in each skill


class Sittings(NamedTuple):
    answers: Rows  # each examinee's items and categories, in the order asked
    means: Floats
    variances: Floats


def new_examinee(pool: Pool) -> Examinee:
    by_item = np.zeros((2, pool.outside.shape[1]), np.float32)
    return Examinee(np.empty((2, N_NODES)), by_item, np.zeros(len(pool.shares)))


def simulate(
    pool: Pool,
    offsets: Codes,
    eligibility: Singles,
    prior: Floats,
    abilities: Floats,
    seeds: Words,
    threads: int,
) -> Sittings:
    """A whole test for each examinee. `prior` is the log density at the nodes."""
    start, moments = np.zeros(len(abilities) + 1, np.uint32), np.empty((2, len(abilities)))
    spans, parts = even_spans(len(abilities), _TESTS_IN_A_CHUNK), {}

    def task(first: int, last: int) -> None:
        room = (last - first) * pool.max_items
        out = np.empty(room, np.uint32), np.empty(room, np.uint8)
        used = _simulate(
            pool,
            new_examinee(pool),
            offsets,
            eligibility,
            prior,
            abilities,
            seeds,
            *out,
            start[1:],
            moments,
            first,
            last,
        )
        parts[first] = [part[:used].copy() for part in out]

    run(task, spans, threads)
    items, categories = map(np.concatenate, zip(*(parts[first] for first, _ in spans), strict=True))
    return Sittings(Rows(start.cumsum(dtype=np.uint32), items, categories), *moments)


@inline
def _draw(seed: np.uint64, position: int) -> float:
    return largest(where(lane_numbers(np.float32) < 0.5, uniform(seed, position), 0.0))


@inline
def _write_information(information: Singles, by_node: Floats, by_item: Singles) -> None:
    """Write each item's mean information as its gain. A posterior spans few nodes."""
    low, high = 0, N_NODES
    while abs(by_node[WEIGHTS, low]) < _SLIGHT:
        low += 1
    while abs(by_node[WEIGHTS, high - 1]) < _SLIGHT:
        high -= 1
    for item in range(0, by_item.shape[1], BLOCK):
        a = b = c = d = splat(np.float32(0))  # four sums, so that none waits for another
        for node in range(low, high):
            weight = np.float32(by_node[WEIGHTS, node])
            a += load(information, (node, item)) * weight
            b += load(information, (node, item + SINGLES)) * weight
            c += load(information, (node, item + 2 * SINGLES)) * weight
            d += load(information, (node, item + 3 * SINGLES)) * weight
        store(by_item, (GAINS, item), a)
        store(by_item, (GAINS, item + SINGLES), b)
        store(by_item, (GAINS, item + 2 * SINGLES), c)
        store(by_item, (GAINS, item + 3 * SINGLES), d)


@subroutine
def _best(by_item: Singles, outside: Singles, skill: int) -> tuple[int, float]:
    """The first of a skill's items with the highest gain after penalties, and that gain."""
    highest = splat(np.float32(CLOSED))
    for item in range(0, by_item.shape[1], SINGLES):
        penalty = load(by_item, (PENALTIES, item)) + load(outside, (skill, item))
        highest = maximum(load(by_item, (GAINS, item)) + penalty, highest)
    gain = largest(highest)
    for item in range(0, by_item.shape[1] if gain > CLOSED else 0, SINGLES):
        penalty = load(by_item, (PENALTIES, item)) + load(outside, (skill, item))
        found = to_bits(load(by_item, (GAINS, item)) + penalty == gain)
        if found:
            return item + lowest_bit(found), gain
    return USED_UP, gain


@inline
def _neediest_skill(pool: Pool, examinee: Examinee, n_asked: int) -> int:
    """The one furthest behind its share that has an item left (Kingsbury and Zara 1989)."""
    chosen, most = len(pool.shares), 1e-9
    for skill in range(len(pool.shares)):
        behind = pool.shares[skill] * (n_asked + 1) - examinee.counts[skill]
        if behind > most and _best(examinee.by_item, pool.outside, skill)[0] != USED_UP:
            chosen, most = skill, behind + 1e-9
    return chosen


@subroutine
def _pick(pool: Pool, examinee: Examinee, n_asked: int, seed: np.uint64) -> int:
    """One of the `top` items by the gains as they stand, which it spoils."""
    by_item, skill = examinee.by_item, _neediest_skill(pool, examinee, n_asked)
    item = _best(by_item, pool.outside, skill)[0]
    if pool.top > 1 and item != USED_UP:
        for _ in range(int(_draw(seed, by_item.shape[1] + n_asked) * pool.top)):
            by_item[GAINS, item] = CLOSED
            runner_up, gain = _best(by_item, pool.outside, skill)
            if gain < HELD_BACK / 2:
                break
            item = runner_up
    return item


@subroutine
def _advance(
    pool: Pool, examinee: Examinee, basis: Floats, n_asked: int, seed: np.uint64
) -> tuple[int, float, float]:
    """The next item, or why there is none; and the posterior's mean and variance."""
    _, mean, variance = weigh(examinee.by_node, basis, examinee.by_node, WEIGHTS)
    is_precise = variance <= pool.stop_variance
    is_clear = abs(mean - pool.cut) >= pool.margin * math.sqrt(variance)
    if n_asked >= pool.max_items or (n_asked >= pool.min_items and (is_precise or is_clear)):
        return OVER, mean, variance
    _write_information(pool.information, examinee.by_node, examinee.by_item)
    return _pick(pool, examinee, n_asked, seed), mean, variance


@inline
def _record(pool: Pool, examinee: Examinee, item: int, outcome: int) -> None:
    logs = add_nodes(read_nodes(examinee.by_node, LOGS), read_nodes(pool.log_table, outcome))
    write_nodes(examinee.by_node, LOGS, logs)
    examinee.by_item[PENALTIES, item] = CLOSED
    for skill in range(len(pool.shares)):
        examinee.counts[skill] += pool.outside[skill, item] == 0


@inline
def _hold_back(eligibility: Singles, by_item: Singles, seed: np.uint64) -> None:
    """Draw which items an examinee may see. If those run out, the nearest misses come next."""
    for item in range(0, len(eligibility), SINGLES):
        ratio = uniform(seed, item) / load(eligibility, item)
        store(by_item, (PENALTIES, item), where(ratio < 1.0, 0.0, ratio * HELD_BACK))


@kernel
def hold_back(eligibility: Singles, by_item: Singles, seed: int) -> None:
    _hold_back(eligibility, by_item, np.uint64(seed))


@kernel
def take_answer(
    pool: Pool, examinee: Examinee, item: int, outcome: int, n_asked: int, seed: int
) -> tuple[int, float, float]:
    """Take in an answer, unless `item` is negative, and advance. `n_asked` counts it."""
    if item >= 0:
        _record(pool, examinee, item, outcome)
    return _advance(pool, examinee, np.empty((STENCIL, DOUBLES)), n_asked, np.uint64(seed))


@kernel
def pick(pool: Pool, examinee: Examinee, n_asked: int, seed: int) -> int:
    return _pick(pool, examinee, n_asked, np.uint64(seed))


@kernel
def _simulate(
    pool: Pool,
    examinee: Examinee,
    offsets: Codes,
    eligibility: Singles,
    prior: Floats,
    abilities: Floats,
    seeds: Words,
    items: Codes,
    categories: UInt8s,
    lengths: Array,
    moments: Floats,
    first: int,
    last: int,
) -> int:
    basis, stencil, used = np.empty((STENCIL, DOUBLES)), np.empty(STENCIL), 0
    for user in range(first, last):
        seed, node = seeds[user], write_stencil(abilities[user], stencil)
        for each in range(N_NODES):
            examinee.by_node[LOGS, each] = prior[each]
        examinee.counts.fill(0)
        _hold_back(eligibility, examinee.by_item, seed)
        for n_asked in range(pool.max_items + 1):
            item, mean, variance = _advance(pool, examinee, basis, n_asked, seed)
            if item < 0:
                lengths[user], moments[0, user], moments[1, user] = n_asked, mean, variance
                break
            # An examinee's luck goes by item, so that two designs can be compared on equal terms.
            luck, outcome = _draw(seed, 2 * len(eligibility) + item), np.int64(offsets[item])
            while outcome < offsets[item + 1] - 1:
                log_chance = 0.0
                for k in range(STENCIL):
                    log_chance += stencil[k] * pool.log_table[outcome, node + k]
                luck -= math.exp(log_chance)
                if luck < 0:
                    break
                outcome += 1
            _record(pool, examinee, item, outcome)
            items[used], categories[used] = item, outcome - offsets[item]
            used += 1
    return used
