"""One user's next answer, with the code that serves many at once."""

from typing import Any

import numpy as np

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.tracing.features import (
    N_TOKENS,
    RATED_LOG_ODDS,
    describe,
    name_tokens,
    observe,
)
from fastcf.kernels.tracing.layout import ALL, Course
from fastcf.kernels.tracing.memory import recall, remember
from fastcf.kernels.tracing.network import N_HIDDEN, N_TOP, SUREST, Networks, correct_batch
from fastcf.kernels.tracing.ratings import sigmoid
from fastcf.kernels.tracing.repeats import (
    HORIZON,
    IN_A_ROW,
    LAG,
    LAST_ANSWER,
    N_RIGHT,
    NEVER,
    TRIES,
    Repeat,
)

# A session's record of an item is a `Repeat` as of just after its last try, with that try's step in
# place of the lag, and then its memory if the model keeps one.
N_REPEAT = len(NEVER)


@inline
def _repeat(state: Array, record: Floats) -> Any:
    """What `repeats` would give."""
    lag = np.int64(state[ALL].count - record[LAG])
    if not record[TRIES] or lag > HORIZON:
        return NEVER
    tries, n_right, last = (
        np.int64(record[TRIES]),
        np.int64(record[N_RIGHT]),
        np.int64(record[LAST_ANSWER]),
    )
    return tries, n_right, last, lag, np.int64(record[IN_A_ROW]) if lag == 1 else 0


@inline
def _locate(course: Course, easiness: Singles, item: int, repeat: Repeat) -> tuple[int, int]:
    """An item's slot, and its place in the course. Any item past the last counts as the last."""
    slot = min(2 * item, len(easiness) - 2) + (repeat[TRIES] > 0)
    return slot, min(item, len(course.tokens) - 1)


@kernel
def next_chance(
    state: Array,
    notes: Floats,
    course: Course,
    networks: Networks,
    easiness: Singles,
    profile: Singles,
    recall_weights: Singles,
    item: int,
    record: Floats,
    time: float,
) -> float:
    repeat, width = _repeat(state, record), networks.scaling.shape[1]
    slot, place = _locate(course, easiness, item, repeat)
    features, tokens = np.empty((1, width), np.float32), np.empty((1, N_TOKENS), np.uint32)
    describe(state, course, place, easiness[slot], profile[slot], repeat, time, features[0])
    if len(record) > N_REPEAT:
        recall(record[N_REPEAT:], notes, course, place, recall_weights, time, features[0])
    name_tokens(state, course, place, repeat[IN_A_ROW], tokens[0])
    inputs, hidden = np.empty((1, width), np.float32), np.empty((1, N_HIDDEN), np.float32)
    top, out = np.empty((1, N_TOP), np.float32), np.zeros(1)
    correct_batch(networks, features, tokens, inputs, hidden, top, out)
    return sigmoid(min(max(features[0, RATED_LOG_ODDS] + out[0], -SUREST), SUREST))


@kernel
def each_chance(
    state: Array,
    notes: Floats,
    course: Course,
    networks: Networks,
    easiness: Singles,
    profile: Singles,
    recall_weights: Singles,
    items: Array,
    records: Floats,
    places: Array,
    times: Floats,
) -> Floats:
    """`next_chance` of several items, each with its place in `records` and its time."""
    out = np.empty(len(items))
    for at in range(len(items)):
        out[at] = next_chance(
            state, notes, course, networks, easiness, profile, recall_weights, items[at],
            records[places[at]], times[at],
        )  # fmt: skip
    return out


@kernel
def take_answer(
    state: Array,
    notes: Floats,
    course: Course,
    easiness: Singles,
    item: int,
    record: Floats,
    time: float,
    correct: int,
    evidence: Singles,
) -> None:
    repeat, step = _repeat(state, record), state[ALL].count
    slot, place = _locate(course, easiness, item, repeat)
    observe(state, course, place, easiness[slot], repeat[IN_A_ROW], time, correct)
    if len(record) > N_REPEAT:
        remember(record[N_REPEAT:], notes, course, place, time, correct, evidence)
    record[TRIES], record[N_RIGHT] = repeat[TRIES] + 1, repeat[N_RIGHT] + correct
    record[LAST_ANSWER], record[LAG], record[IN_A_ROW] = correct, step, repeat[IN_A_ROW] + 1
