"""One user's next answer, with the code that `describe_rows` and `corrections` use for many."""

import numpy as np

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.runtime.jit import kernel
from fastcf.kernels.tracing.features import (
    N_FEATURES,
    N_TOKENS,
    RATED_LOG_ODDS,
    describe,
    name_tokens,
    observe,
)
from fastcf.kernels.tracing.layout import Course
from fastcf.kernels.tracing.network import N_HIDDEN, N_TOP, Networks, correct_batch
from fastcf.kernels.tracing.repeats import IN_A_ROW, TRIES, Repeat, as_repeat


@kernel
def next_log_odds(
    state: Array,
    course: Course,
    networks: Networks,
    easiness: Singles,
    evidence: Singles,
    cell: int,
    item: int,
    repeat: Repeat,
    time: float,
) -> float:
    features, tokens = np.empty((1, N_FEATURES), np.float32), np.empty((1, N_TOKENS), np.uint32)
    describe(state, course, item, easiness[cell], evidence[cell], repeat, time, features[0])
    name_tokens(state, course, item, repeat[IN_A_ROW], tokens[0])
    inputs, hidden = np.zeros((2, N_FEATURES), np.float32), np.empty((2, N_HIDDEN), np.float32)
    top, out = np.empty((2, N_TOP), np.float32), np.zeros(1)
    correct_batch(networks, features, tokens, inputs, hidden, top, out)
    return features[0, RATED_LOG_ODDS] + out[0]


@kernel
def each_log_odds(
    state: Array,
    course: Course,
    networks: Networks,
    easiness: Singles,
    evidence: Singles,
    items: Array,
    repeats: Array,
    time: float,
) -> Floats:
    """`next_log_odds` of several items. `repeats` is by item."""
    out = np.empty(len(items))
    for position, item in enumerate(items):
        repeat = as_repeat(repeats[item])
        cell, on_course = 2 * item + (repeat[TRIES] > 0), min(item, len(course.tokens) - 1)
        out[position] = next_log_odds(
            state, course, networks, easiness, evidence, cell, on_course, repeat, time
        )
    return out


@kernel
def take_answer(
    state: Array,
    course: Course,
    easiness: Singles,
    cell: int,
    item: int,
    in_a_row: int,
    time: float,
    correct: int,
) -> None:
    observe(state, course, item, easiness[cell], in_a_row, time, correct)
