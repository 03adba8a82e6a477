"""One user's chances on many items at once, as `live.next_chance` gives them but for rounding.

Items that are new to the user and have the same skills share nearly all of their features. So these
are worked out once, and folded into a bias of networks that take only the rest.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles
from fastcf.kernels.runtime.jit import kernel, subroutine
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import SINGLES, load, store
from fastcf.kernels.runtime.threads import even_spans, run
from fastcf.kernels.tracing.features import (
    ITEM_FEATURES,
    N_BASIC,
    N_TOKENS,
    RATED_LOG_ODDS,
    describe_item,
    name_tokens,
)
from fastcf.kernels.tracing.live import Model, as_chance, locate, prepare
from fastcf.kernels.tracing.network import (
    BATCH,
    N_HIDDEN,
    N_WEIGHTS,
    WEIGHTS,
    Networks,
    correct_batch,
    forward,
    layers,
    standardise,
)
from fastcf.kernels.tracing.recall import add_to_log_odds, is_strange_to_networks
from fastcf.kernels.tracing.repeats import NEVER

UNMET = 0  # the place of the record, all zeros, that stands for any item not yet met
_MET = -1  # in place of a set of skills
_BIAS = len(ITEM_FEATURES)  # the narrow networks' last input, which is 1


class _Batch(NamedTuple):
    """For a batch."""

    features: Singles
    tokens: Codes
    inputs: Singles
    hidden: Singles
    top: Singles
    narrow_inputs: Singles
    narrow_weights: Array
    waiting: Array  # by row of the features: its place among the items
    corrections: Floats


class _Asked(NamedTuple):
    """By item, but for the user's records."""

    items: Array
    places: Array
    times: Floats
    kinds: Array
    records: Floats


def each_chance(
    state: Array,
    notes: Floats,
    model: Model,
    items: Array,
    records: Floats,
    places: Array,
    times: Floats,
    threads: int,
) -> Floats:
    """Each item has its place in `records`, and its time. Those not yet met must share one time."""
    skill_set = model.course.skill_set.take(items, mode="clip").astype(np.int32)
    kinds = np.where(places == UNMET, skill_set, _MET)
    # On 16 bits this is a radix sort. Kinds that then clash only make for shorter batches.
    order = kinds.astype(np.int16).argsort(kind="stable")
    asked, out = _Asked(items, places, times, kinds, records), np.empty(len(items))

    def task(first: int, last: int) -> None:
        _each_chance(state, notes, model, asked, order[first:last], _room(model.networks), out)

    run(task, even_spans(len(out), 64 * BATCH), threads)
    return out


def _room(networks: Networks) -> _Batch:
    width = networks.scaling.shape[1]
    narrow = aligned((len(networks.weights) * N_WEIGHTS,), np.float32)
    narrow[:] = networks.weights.view(np.float32)
    inputs, hidden, top = layers(width)
    return _Batch(
        aligned((BATCH, width), np.float32), np.empty((BATCH, N_TOKENS), np.uint32), inputs, hidden,
        top, aligned((BATCH, SINGLES), np.float32), narrow.view(WEIGHTS), np.empty(BATCH, np.int64),
        np.empty(BATCH),
    )  # fmt: skip


@subroutine
def _describe_alike(state: Array, model: Model, items: Array, batch: Array, room: _Batch) -> None:
    """The rows after the first, from it."""
    course, easiness, profile, weights = model.course, model.easiness, model.profile, model.recall
    for row in range(1, len(batch)):
        slot, place = locate(course, easiness, items[batch[row]], NEVER)
        features, room.waiting[row] = room.features[row], batch[row]
        for at in range(0, len(features), SINGLES):
            store(features, at, load(room.features, (0, at)))
        describe_item(state, course, place, easiness[slot], profile[slot], features)
        if len(features) > N_BASIC:
            add_to_log_odds(weights, features)
        name_tokens(state, course, place, 0, room.tokens[row])


@subroutine
def _correct_alike(networks: Networks, room: _Batch, out: Floats) -> None:
    """`correct_batch`, for rows that differ only in ITEM_FEATURES."""
    for row in range(len(out)):
        standardise(networks.scaling, room.features[row], room.inputs[0])
        for narrow, wide in enumerate(ITEM_FEATURES):
            room.narrow_inputs[row, narrow], room.inputs[0, wide] = room.inputs[0, wide], 0
        room.narrow_inputs[row, _BIAS] = 1
    shared = room.inputs[0]
    for each in range(len(networks.weights)):
        whole, weights = networks.weights[each], room.narrow_weights[each]
        for narrow, wide in enumerate(ITEM_FEATURES):
            weights.direct[narrow] = whole.direct[wide]
            for at in range(0, N_HIDDEN, SINGLES):
                store(weights.first, (narrow, at), load(whole.first, (wide, at)))
        weights.direct[_BIAS] = 0
        for wide in range(len(shared)):
            weights.direct[_BIAS] += shared[wide] * whole.direct[wide]
        for at in range(0, N_HIDDEN, SINGLES):
            bias = load(whole.first, (0, at)) * shared[0]
            for wide in range(1, len(shared)):
                bias += load(whole.first, (wide, at)) * shared[wide]
            store(weights.first, (_BIAS, at), bias)
        vectors = networks.vectors[each]
        forward(weights, vectors, room.tokens, room.narrow_inputs, room.hidden, room.top, out)
    for row in range(len(out)):
        out[row] /= len(networks.weights)


@subroutine
def _batch_chances(
    state: Array,
    notes: Floats,
    model: Model,
    asked: _Asked,
    batch: Array,
    room: _Batch,
    out: Floats,
) -> None:
    """Of items of one kind."""
    place, n_rows = locate(model.course, model.easiness, asked.items[batch[0]], NEVER)[1], 0
    is_strange = is_strange_to_networks(model.course, place, model.recall)
    are_alike = asked.kinds[batch[0]] != _MET and not is_strange
    for at in batch[:1] if are_alike else batch:
        record, features = asked.records[asked.places[at]], room.features[n_rows]
        item, time, tokens = asked.items[at], asked.times[at], room.tokens[n_rows]
        is_settled, log_odds = prepare(state, notes, model, item, record, time, features, tokens)
        if not is_settled:
            room.waiting[n_rows] = at
            n_rows += 1
        else:
            out[at] = as_chance(log_odds)
    corrections = room.corrections[: len(batch) if are_alike else n_rows]
    corrections[:] = 0
    if are_alike:
        _describe_alike(state, model, asked.items, batch, room)
        _correct_alike(model.networks, room, corrections)
    else:
        correct_batch(
            model.networks,
            room.features,
            room.tokens,
            room.inputs,
            room.hidden,
            room.top,
            corrections,
        )
    for row in range(len(corrections)):
        out[room.waiting[row]] = as_chance(room.features[row, RATED_LOG_ODDS] + corrections[row])


@kernel
def _each_chance(
    state: Array,
    notes: Floats,
    model: Model,
    asked: _Asked,
    order: Array,
    room: _Batch,
    out: Floats,
) -> None:
    first, kinds = 0, asked.kinds
    for last in range(1, len(order) + 1):
        if last == len(order) or last - first == BATCH or kinds[order[last]] != kinds[order[first]]:
            _batch_chances(state, notes, model, asked, order[first:last], room, out)
            first = last
