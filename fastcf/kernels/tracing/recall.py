"""Takes users' memories through their answers, for the kernels of `memory` and `retention`."""

from typing import Any, NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.simd import SINGLES, load, splat, total
from fastcf.kernels.runtime.threads import run
from fastcf.kernels.tracing.fading import N_SLOPES, fall
from fastcf.kernels.tracing.features import (
    N_BASIC,
    RATED_LOG_ODDS,
    SKILL_SET,
    asked_at,
    log1p,
    time_of,
)
from fastcf.kernels.tracing.layout import UNANSWERED, Course, Sequences
from fastcf.kernels.tracing.memory import (
    COUNT,
    LAST_TIME,
    LOG_PAUSE,
    OWN,
    describe_memory,
    new_memories,
    new_notes,
    remember,
)
from fastcf.kernels.tracing.ratings import skills_of
from fastcf.kernels.tracing.retention import (
    N_FORMS,
    consolidate,
    correct_offset,
    forms,
    n_figures,
    note_slowness,
    retained,
)

NO_WEIGHTS = np.zeros(0, np.float32)


class Recall(NamedTuple):
    """What a model has learned of memory. Weights that it has no use for are NO_WEIGHTS."""

    retention: Singles  # see `retention.py`
    # As `faded` takes them: what the features add to retention in a review, or else to the ratings.
    in_review: Singles
    in_practice: Singles
    longest_answer: float  # a longer pause is a break, and starts a new sitting


NO_RECALL = Recall(NO_WEIGHTS, NO_WEIGHTS, NO_WEIGHTS, 0.0)


class _Room(NamedTuple):
    """For the memories of one user at a time."""

    place: Codes  # by row: its item's memory, among those of the items that these users meet
    memories: Floats
    histories: Singles  # by memory: the figures from which its durability was set
    notes: Floats


def recall_rows(
    answers: Sequences,
    course: Course,
    weights: Recall,
    known: Array,
    features: Singles,
    threads: int,
) -> Floats:
    """Add memory and evidence to the `features` of each user's rows after their first `known`.

    Return the log odds of each row that no network may correct, and NaN for the others. The
    answers' items may lie past the course.
    """
    settled = np.full(len(features), np.nan)
    if features.shape[1] == N_BASIC:
        return settled
    asked = np.concatenate([[0], np.cumsum(answers.lengths - known)])

    def task(first: int, last: int) -> None:
        users, rows = answers.between(first, last), slice(asked[first], asked[last])
        room = _room(users, course)
        _recall_rows(users, course, weights, known[first:last], room, features[rows], settled[rows])

    run(task, answers.spans(), threads)
    return settled


def reviews(answers: Sequences, course: Course, longest_answer: float) -> tuple[Singles, Floats]:
    """What `retention` is fitted to: each row's figures, and the pause since its item was last met.

    Both are zeros at a first meeting.
    """
    width = n_figures(answers.evidence.shape[1])
    figures, pauses = np.zeros((len(answers.item), width), np.float32), np.zeros(len(answers.item))
    unfitted = Recall(
        np.zeros(N_SLOPES + width + 1, np.float32), NO_WEIGHTS, NO_WEIGHTS, longest_answer
    )
    _reviews(answers, course, unfitted, _room(answers, course), figures, pauses)
    return figures, pauses


def final_memories(answers: Sequences, course: Course, weights: Recall) -> tuple[Floats, Floats]:
    """One user's memories, by ascending item, and their notes, after these answers."""
    room = _room(answers, course)
    _remember_rows(answers, course, weights, room)
    return room.memories, room.notes


def add_recall(features: Singles, weights: Recall) -> None:
    """For features that `recall_rows` wrote with only the weights of retention."""
    _add_recall(features, weights)


def _room(answers: Sequences, course: Course) -> _Room:
    items = answers.item[answers.start[0] : answers.start[-1]]
    is_met = np.zeros(int(items.max(initial=0)) + 1, bool)
    is_met[items] = True
    n_met, n_evidence = int(is_met.sum()), answers.evidence.shape[1]
    return _Room(
        (is_met.cumsum(dtype=np.uint32) - np.uint32(1))[items],
        new_memories(n_met, n_evidence),
        np.zeros((n_met, n_figures(n_evidence) - N_FORMS), np.float32),
        new_notes(course.n_skills, n_evidence),
    )


@inline
def rests_on_retention(memory: Floats, weights: Recall, last_time: float, time: float) -> bool:
    """Whether an item is met again at the start of a sitting, when the last one no longer tells."""
    is_break = time - last_time > weights.longest_answer
    return is_break and len(weights.retention) > 0 and memory[COUNT] > 0


@inline
def is_strange_to_networks(course: Course, item: int, weights: Recall) -> bool:
    """Whether an item has no skills, in a timed log whose items all but always had some.

    The networks would read its lack of pauses in any skill as something that they have seen.
    """
    is_untagged = course.n_skills > 0 and len(skills_of(course, item)) == 0
    return is_untagged and course.tokens[item, SKILL_SET] == 0 and len(weights.retention) > 0


@inline
def is_review(log_pause: Any, weights: Recall) -> Any:
    """Whether an item was last met so long ago that retention tells more than the ratings do."""
    return len(weights.retention) > 0 and log_pause > log1p(weights.longest_answer)


@subroutine
def recall(
    memory: Floats,
    notes: Floats,
    course: Course,
    item: int,
    weights: Recall,
    time: float,
    out: Singles,
) -> None:
    """Write the features of memory and evidence, and the log odds from which the networks start."""
    describe_memory(memory, notes, course, item, time, out)
    if is_review(out[LOG_PAUSE], weights):
        out[RATED_LOG_ODDS] = retained(memory, notes, course, item, weights.retention, time)
    add_to_log_odds(weights, out)


@inline
def add_to_log_odds(weights: Recall, features: Singles) -> None:
    log_pause = features[LOG_PAUSE]
    fitted = weights.in_review if is_review(log_pause, weights) else weights.in_practice
    if len(fitted):
        terms = splat(np.float32(0))  # as in `faded`, but these features come in whole vectors
        for at in range(0, len(features), SINGLES):
            terms += load(fitted, N_SLOPES + at) * load(features, at)
        features[RATED_LOG_ODDS] += fall(fitted, log_pause) + total(terms)


@subroutine
def take_in(
    memory: Floats,
    notes: Floats,
    course: Course,
    item: int,
    weights: Recall,
    easiness: float,
    time: float,
    correct: int,
    evidence: Singles,
    history: Singles,
) -> None:
    """Move a memory and the notes past an answer. `history` is room for `consolidate`."""
    retention = weights.retention
    if len(retention):
        note_slowness(memory, notes, time, weights.longest_answer)
    if memory[COUNT]:
        time = max(time, memory[LAST_TIME])  # a session may be told of it late
        if is_review(log1p(time - memory[LAST_TIME]), weights):
            correct_offset(notes, retained(memory, notes, course, item, retention, time), correct)
    remember(memory, notes, course, item, time, correct, evidence)
    if len(retention):
        consolidate(memory, notes, course, item, easiness, retention, history)


@inline
def _item_of(answers: Sequences, course: Course, row: int) -> Any:
    return min(np.int64(answers.item[row]), len(course.tokens) - 1)


@subroutine
def _take_row(answers: Sequences, course: Course, weights: Recall, room: _Room, row: int) -> None:
    place, correct = room.place[row - answers.start[0]], np.int64(answers.correct[row])
    take_in(
        room.memories[place], room.notes, course, _item_of(answers, course, row), weights,
        answers.easiness[row], time_of(answers, row), correct, answers.evidence[row],
        room.histories[place],
    )  # fmt: skip


@subroutine
def _forget_user(answers: Sequences, course: Course, room: _Room, user: int) -> None:
    room.notes[OWN] = 0
    for row in range(np.int64(answers.start[user]), np.int64(answers.start[user + 1])):
        room.memories[room.place[row - answers.start[0]]] = 0
        for entry in skills_of(course, _item_of(answers, course, row)):
            room.notes[1 + course.skill[entry]] = 0


@kernel
def _remember_rows(answers: Sequences, course: Course, weights: Recall, room: _Room) -> None:
    for row in range(len(room.place)):
        _take_row(answers, course, weights, room, row)


@kernel
def _recall_rows(
    answers: Sequences,
    course: Course,
    weights: Recall,
    known: Array,
    room: _Room,
    features: Singles,
    settled: Floats,
) -> None:
    asked, notes = 0, room.notes
    for user in range(len(known)):
        first, last_time = np.int64(answers.start[user]), -np.inf
        for row in range(first, np.int64(answers.start[user + 1])):
            if row >= first + known[user]:
                item = _item_of(answers, course, row)
                memory = room.memories[room.place[row - answers.start[0]]]
                time = asked_at(last_time, time_of(answers, row), weights.longest_answer)
                recall(memory, notes, course, item, weights, time, features[asked])
                if rests_on_retention(memory, weights, last_time, time):
                    settled[asked] = retained(memory, notes, course, item, weights.retention, time)
                elif is_strange_to_networks(course, item, weights):
                    settled[asked] = features[asked, RATED_LOG_ODDS]
                asked += 1
            if answers.correct[row] != UNANSWERED:
                _take_row(answers, course, weights, room, row)
                last_time = time_of(answers, row)
        _forget_user(answers, course, room, user)


@kernel
def _reviews(
    answers: Sequences,
    course: Course,
    weights: Recall,
    room: _Room,
    figures: Singles,
    pauses: Floats,
) -> None:
    for user in range(len(answers.start) - 1):
        for row in range(np.int64(answers.start[user]), np.int64(answers.start[user + 1])):
            place = room.place[row]
            if room.memories[place, COUNT]:
                pauses[row] = time_of(answers, row) - room.memories[place, LAST_TIME]
                item = _item_of(answers, course, row)
                figures[row, 0], figures[row, 1] = forms(room.notes, course, item)
                for at in range(room.histories.shape[1]):
                    figures[row, N_FORMS + at] = room.histories[place, at]
            _take_row(answers, course, weights, room, row)
        _forget_user(answers, course, room, user)


@kernel
def _add_recall(features: Singles, weights: Recall) -> None:
    for row in range(len(features)):
        add_to_log_odds(weights, features[row])
