"""A user's memory of each item, and what else their answers showed.

As in FSRS and half-life regression, a memory has a strength, which is a time. A success adds the
pause that it survived, so spaced practice builds far more than massed practice, and a lapse takes
most of it away. Times are in the model's own seconds: see `models/tracer/clock.py`.
"""

import math

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.threads import run
from fastcf.kernels.tracing.fading import faded
from fastcf.kernels.tracing.features import (
    N_BASIC,
    N_EACH_EVIDENCE,
    N_MEMORY,
    RATED_LOG_ODDS,
    log1p,
)
from fastcf.kernels.tracing.layout import UNANSWERED, Course, Sequences
from fastcf.kernels.tracing.ratings import skill_share, skills_of

# A memory is a row of numbers, all 0 for an item never met. A "review" is a try after a long pause.
# Then come the last value and a running mean of each column of evidence.
(
    COUNT, LAST_TIME, FIRST_TIME, LAST_PAUSE, STRENGTH, SUCCESSES, LAPSES, LAST_REVIEW,
    FIRST_ANSWER, QUICK, SLOW, STREAK, RECENT_ERRORS, N_FIELDS,
) = range(14)  # fmt: skip

# A user's notes have a row of their own, and then a row for each skill. Their own starts with two
# running means of how their reviews went.
OWN, N_REVIEW_MEANS = 0, 2

LOG_PAUSE = N_BASIC  # the feature along which a memory fades
# The features that follow from the time of asking, which only the fade may make use of.
TIMELY = LOG_PAUSE, LOG_PAUSE + 1, LOG_PAUSE + 2

# Not fitted, but checked on a validation stretch of the flashcards.
_LONG_PAUSE = 3600.0  # half of a try after this pause counts as a review
_KEPT_BY_A_LAPSE = 0.2
_REVIEW_RATES, _EVIDENCE_RATES = (0.1, 0.01), (0.15, 0.4, 0.4)  # of the user, a skill, an item


def new_memories(n_items: int, n_evidence: int) -> Floats:
    return np.zeros((n_items, N_FIELDS + 2 * n_evidence))


def new_notes(n_skills: int, n_evidence: int) -> Floats:
    return np.zeros((1 + n_skills, N_REVIEW_MEANS + 2 * n_evidence))


def are_sound(memories: Floats, latest: float) -> bool:
    """Whether `recall` can take the logs that it needs."""
    met = memories[memories[:, COUNT] != 0]
    amounts = met[:, [LAST_PAUSE, STRENGTH, SUCCESSES, LAPSES, RECENT_ERRORS]]
    is_in_order = (met[:, FIRST_TIME] <= met[:, LAST_TIME]) & (met[:, LAST_TIME] <= latest)
    return bool((amounts >= 0).all() and is_in_order.all())


def recall_rows(
    answers: Sequences,
    course: Course,
    weights: Singles,
    known: Array,
    features: Singles,
    threads: int,
) -> None:
    """Add memory and evidence to the `features` of each user's rows after their first `known`.

    The answers' items may lie past the course.
    """
    if features.shape[1] == N_BASIC:
        return
    asked = np.concatenate([[0], np.cumsum(answers.lengths - known)])

    def task(first: int, last: int) -> None:
        users, out = answers.between(first, last), features[asked[first] : asked[last]]
        _recall_rows(users, course, weights, known[first:last], *_room(users, course), out)

    run(task, answers.spans(), threads)


def final_memories(answers: Sequences, course: Course) -> tuple[dict[int, Floats], Floats]:
    """One user's memories by item, and their notes, after these answers."""
    place, memories, notes = _room(answers, course)
    _remember_rows(answers, course, place, memories, notes)
    return dict(zip(answers.item.tolist(), memories[place], strict=True)), notes


def add_recall(features: Singles, weights: Singles) -> None:
    """For features that `recall_rows` wrote with no weights."""
    _add_recall(features, weights)


def _room(answers: Sequences, course: Course) -> tuple[Codes, Floats, Floats]:
    """Each row's place among memories of only the items that these users meet; those; and notes."""
    items, n_evidence = (
        answers.item[answers.start[0] : answers.start[-1]],
        answers.evidence.shape[1],
    )
    is_met = np.zeros(int(items.max(initial=0)) + 1, bool)
    is_met[items] = True
    place = (is_met.cumsum(dtype=np.uint32) - np.uint32(1))[items]
    return (
        place,
        new_memories(int(is_met.sum()), n_evidence),
        new_notes(course.n_skills, n_evidence),
    )


@inline
def _spacing(pause: float) -> float:
    return pause / (pause + _LONG_PAUSE)


@subroutine
def remember(
    memory: Floats,
    notes: Floats,
    course: Course,
    item: int,
    time: float,
    correct: int,
    evidence: Singles,
) -> None:
    """Move an item's memory, and the user's notes, past an answer."""
    sign, count = 2.0 * correct - 1, memory[COUNT] + 1
    if count == 1:
        memory[FIRST_TIME], memory[FIRST_ANSWER] = time, sign
    else:
        pause = time - memory[LAST_TIME]
        spacing = _spacing(pause)
        memory[STRENGTH] = (
            memory[STRENGTH] + pause if correct else _KEPT_BY_A_LAPSE * memory[STRENGTH]
        )
        memory[SUCCESSES if correct else LAPSES] += spacing
        memory[LAST_PAUSE] = pause
        memory[LAST_REVIEW] += spacing * (sign - memory[LAST_REVIEW])
        memory[RECENT_ERRORS] *= 1 - spacing
        for mean, rate in enumerate(_REVIEW_RATES):
            notes[OWN, mean] += rate * spacing * (sign - notes[OWN, mean])
    memory[COUNT], memory[LAST_TIME] = count, time
    memory[RECENT_ERRORS] += 1 - correct
    memory[QUICK] += 0.5 * (sign - memory[QUICK])
    memory[SLOW] += 0.2 * (sign - memory[SLOW])
    memory[STREAK] = memory[STREAK] + sign if memory[STREAK] * sign > 0 else sign

    of_user, of_skill, of_item = _EVIDENCE_RATES
    for column in range(len(evidence)):
        value, last, at = evidence[column], N_FIELDS + 2 * column, N_REVIEW_MEANS + 2 * column
        memory[last], notes[OWN, at] = value, value
        memory[last + 1] += max(of_item, 1 / count) * (value - memory[last + 1])
        notes[OWN, at + 1] += of_user * (value - notes[OWN, at + 1])
        for entry in skills_of(course, item):
            row = 1 + course.skill[entry]
            notes[row, at] += of_skill * (value - notes[row, at])


@subroutine
def recall(
    memory: Floats,
    notes: Floats,
    course: Course,
    item: int,
    weights: Singles,
    time: float,
    out: Singles,
) -> None:
    """Write the features of memory and evidence, and add what they say to the rated log odds."""
    for at in range(N_BASIC, len(out)):
        out[at] = 0.0
    if memory[COUNT]:
        pause, streak = time - memory[LAST_TIME], memory[STREAK]
        for at, value in enumerate((
            log1p(pause),
            _spacing(pause),
            pause / (pause + memory[STRENGTH] + _LONG_PAUSE),  # how overdue it is
            1.0,
            log1p(memory[STRENGTH] / _LONG_PAUSE),
            log1p(memory[LAST_PAUSE]),
            log1p((memory[LAST_TIME] - memory[FIRST_TIME]) / _LONG_PAUSE),
            log1p(memory[SUCCESSES]),
            log1p(memory[LAPSES]),
            memory[LAST_REVIEW],
            memory[FIRST_ANSWER],
            memory[QUICK],
            memory[SLOW],
            math.copysign(log1p(abs(streak)), streak),
            log1p(memory[RECENT_ERRORS]),
            notes[OWN, 0] + notes[OWN, 1],
        )):  # fmt: skip
            out[N_BASIC + at] = value
    for column in range((len(memory) - N_FIELDS) // 2):
        first = N_BASIC + N_MEMORY + N_EACH_EVIDENCE * column
        last, at = N_FIELDS + 2 * column, N_REVIEW_MEANS + 2 * column
        out[first], out[first + 1] = memory[last], memory[last + 1]
        out[first + 2], out[first + 3] = notes[OWN, at], notes[OWN, at + 1]
        for entry in skills_of(course, item):
            out[first + 4] += skill_share(course, item) * notes[1 + course.skill[entry], at]
    if len(weights):
        out[RATED_LOG_ODDS] += faded(weights, out, out[LOG_PAUSE])


@inline
def _time_of(answers: Sequences, row: int) -> float:
    return answers.time[row] if len(answers.time) else 0.0


@kernel
def _remember_rows(
    answers: Sequences, course: Course, place: Codes, memories: Floats, notes: Floats
) -> None:
    for row in range(len(place)):
        item, time = min(answers.item[row], len(course.tokens) - 1), _time_of(answers, row)
        memory, correct = memories[place[row]], np.int64(answers.correct[row])
        remember(memory, notes, course, item, time, correct, answers.evidence[row])


@kernel
def _recall_rows(
    answers: Sequences,
    course: Course,
    weights: Singles,
    known: Array,
    place: Codes,
    memories: Floats,
    notes: Floats,
    features: Singles,
) -> None:
    asked, origin = 0, np.int64(answers.start[0])
    for user in range(len(known)):
        first, end = np.int64(answers.start[user]), np.int64(answers.start[user + 1])
        for row in range(first, end):
            item = min(answers.item[row], len(course.tokens) - 1)
            time = _time_of(answers, row)
            memory, correct = memories[place[row - origin]], np.int64(answers.correct[row])
            if row >= first + known[user]:
                recall(memory, notes, course, item, weights, time, features[asked])
                asked += 1
            if correct != UNANSWERED:
                remember(memory, notes, course, item, time, correct, answers.evidence[row])
        notes[OWN] = 0
        for row in range(first, end):
            memories[place[row - origin]] = 0
            if answers.evidence.shape[1]:
                for entry in skills_of(course, min(answers.item[row], len(course.tokens) - 1)):
                    notes[1 + course.skill[entry]] = 0


@kernel
def _add_recall(features: Singles, weights: Singles) -> None:
    for row in features:
        row[RATED_LOG_ODDS] += faded(weights, row, row[LOG_PAUSE])
