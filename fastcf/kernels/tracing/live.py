"""One user's next answer, with the code that `describe_rows` and `corrections` use for many."""

import numpy as np

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.tracing.features import (
    N_FEATURES,
    N_TOKENS,
    RATED_LOG_ODDS,
    describe,
    name_tokens,
    observe,
)
from fastcf.kernels.tracing.layout import Course
from fastcf.kernels.tracing.network import N_HIDDEN, N_TOP, SUREST, Networks, correct_batch
from fastcf.kernels.tracing.ratings import sigmoid
from fastcf.kernels.tracing.repeats import IN_A_ROW, TRIES, Repeat, as_repeat


@inline
def _locate(course: Course, easiness: Singles, item: int, repeat: Repeat) -> tuple[int, int]:
    """An item's slot, and its place in the course. Any item past the last counts as the last."""
    slot = min(2 * item, len(easiness) - 2) + (repeat[TRIES] > 0)
    return slot, min(item, len(course.tokens) - 1)


@kernel
def next_chance(
    state: Array,
    course: Course,
    networks: Networks,
    easiness: Singles,
    evidence: Singles,
    item: int,
    repeat: Repeat,
    time: float,
) -> float:
    slot, place = _locate(course, easiness, item, repeat)
    features, tokens = np.empty((1, N_FEATURES), np.float32), np.empty((1, N_TOKENS), np.uint32)
    describe(state, course, place, easiness[slot], evidence[slot], repeat, time, features[0])
    name_tokens(state, course, place, repeat[IN_A_ROW], tokens[0])
    inputs, hidden = np.zeros((2, N_FEATURES), np.float32), np.empty((2, N_HIDDEN), np.float32)
    top, out = np.empty((2, N_TOP), np.float32), np.zeros(1)
    correct_batch(networks, features, tokens, inputs, hidden, top, out)
    return sigmoid(min(max(features[0, RATED_LOG_ODDS] + out[0], -SUREST), SUREST))


@kernel
def each_chance(
    state: Array,
    course: Course,
    networks: Networks,
    easiness: Singles,
    evidence: Singles,
    items: Array,
    repeats: Array,
    time: float,
) -> Floats:
    """`next_chance` of several items. `repeats` is by item."""
    out = np.empty(len(items))
    for position, item in enumerate(items):
        repeat = as_repeat(repeats[item])
        out[position] = next_chance(state, course, networks, easiness, evidence, item, repeat, time)
    return out


@kernel
def take_answer(
    state: Array,
    course: Course,
    easiness: Singles,
    item: int,
    repeat: Repeat,
    time: float,
    correct: int,
) -> None:
    slot, place = _locate(course, easiness, item, repeat)
    observe(state, course, place, easiness[slot], repeat[IN_A_ROW], time, correct)
