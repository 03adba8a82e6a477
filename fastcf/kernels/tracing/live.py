"""One user's next answer, with the code that serves many at once."""

from typing import Any

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.tracing.features import (
    N_TOKENS,
    RATED_LOG_ODDS,
    asked_at,
    describe,
    name_tokens,
    observe,
)
from fastcf.kernels.tracing.layout import ALL, Course
from fastcf.kernels.tracing.network import (
    N_HIDDEN,
    N_TOP,
    SUREST,
    correct_batch,
)
from fastcf.kernels.tracing.ratings import sigmoid
from fastcf.kernels.tracing.recall import (
    Recall,
    is_strange_to_networks,
    recall,
    rests_on_retention,
    take_in,
)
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
from fastcf.kernels.tracing.retention import N_HISTORY, retained

# A session's record of an item is a `Repeat` as of just after its last try, with that try's step in
# place of the lag, and then its memory if the model keeps one.
N_REPEAT = len(NEVER)

Model = Any  # a `Predictor`, as the kernels' annotations name it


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
def locate(course: Course, easiness: Singles, item: int, repeat: Repeat) -> tuple[int, int]:
    """An item's slot, and its place in the course. Any item past the last counts as the last."""
    slot = min(2 * item, len(easiness) - 2) + (repeat[TRIES] > 0)
    return slot, min(item, len(course.tokens) - 1)


@inline
def as_chance(log_odds: float) -> float:
    return sigmoid(min(max(log_odds, -SUREST), SUREST))


@subroutine
def prepare(
    state: Array,
    notes: Floats,
    model: Model,
    item: int,
    record: Floats,
    time: float,
    features: Singles,
    tokens: Codes,
) -> tuple[bool, float]:
    """Whether the log odds are settled with no network, and those. If not, write its input."""
    course, weights, repeat = model.course, model.recall, _repeat(state, record)
    slot, place = locate(course, model.easiness, item, repeat)
    memory, time = record[N_REPEAT:], asked_at(state[ALL].time, time, weights.longest_answer)
    if len(memory) and rests_on_retention(memory, weights, state[ALL].time, time):
        return True, retained(memory, notes, course, place, weights.retention, time)
    describe(
        state, course, place, model.easiness[slot], model.profile[slot], repeat, time, features
    )
    if len(memory):
        recall(memory, notes, course, place, weights, time, features)
    name_tokens(state, course, place, repeat[IN_A_ROW], tokens)
    return is_strange_to_networks(course, place, weights), np.float64(features[RATED_LOG_ODDS])


@kernel
def next_chance(
    state: Array, notes: Floats, model: Model, item: int, record: Floats, time: float
) -> float:
    width = model.networks.scaling.shape[1]
    features, tokens = np.empty((1, width), np.float32), np.empty((1, N_TOKENS), np.uint32)
    is_settled, log_odds = prepare(state, notes, model, item, record, time, features[0], tokens[0])
    if is_settled:
        return as_chance(log_odds)
    inputs, hidden = np.empty((1, width), np.float32), np.empty((1, N_HIDDEN), np.float32)
    top, out = np.empty((1, N_TOP), np.float32), np.zeros(1)
    correct_batch(model.networks, features, tokens, inputs, hidden, top, out)
    return as_chance(features[0, RATED_LOG_ODDS] + out[0])


@kernel
def take_answer(
    state: Array,
    notes: Floats,
    course: Course,
    easiness: Singles,
    weights: Recall,
    item: int,
    record: Floats,
    time: float,
    correct: int,
    evidence: Singles,
) -> None:
    """A late answer comes last, with no pause. Its item's memory still fades from its own time."""
    repeat, step, memory = _repeat(state, record), state[ALL].count, record[N_REPEAT:]
    slot, place = locate(course, easiness, item, repeat)
    latest = max(time, state[ALL].time) if step else time
    observe(state, course, place, easiness[slot], repeat[IN_A_ROW], latest, correct)
    if len(memory):
        history = np.empty(N_HISTORY + 2 * len(evidence), np.float32)
        take_in(
            memory, notes, course, place, weights, easiness[slot], time, correct, evidence, history
        )
    record[TRIES], record[N_RIGHT] = repeat[TRIES] + 1, repeat[N_RIGHT] + correct
    record[LAST_ANSWER], record[LAG], record[IN_A_ROW] = correct, step, repeat[IN_A_ROW] + 1
