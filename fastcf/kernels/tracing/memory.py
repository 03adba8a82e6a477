"""A user's memory of each item, and what else their answers showed.

As in FSRS and half-life regression, a memory has a strength, which is a time. A success adds the
pause that it survived, so spaced practice builds far more than massed practice, and a lapse takes
most of it away. These figures serve within a sitting, and `retention.py` carries a memory past
one. Times are in the model's own seconds: see `models/tracer/clock.py`.
"""

import math

import numpy as np

from fastcf.arrays import Floats, Singles
from fastcf.kernels.runtime.jit import inline, subroutine
from fastcf.kernels.tracing.features import (
    N_BASIC,
    N_EACH_EVIDENCE,
    N_MEMORY,
    log1p,
)
from fastcf.kernels.tracing.layout import Course
from fastcf.kernels.tracing.ratings import skill_share, skills_of

# A memory is a row of numbers, all 0 for an item never met. A try is "spaced" after a long pause.
# Then come the last value and a running mean of each column of evidence.
(
    COUNT, LAST_TIME, FIRST_TIME, LAST_PAUSE, STRENGTH, SUCCESSES, LAPSES, LAST_REVIEW,
    FIRST_ANSWER, QUICK, SLOW, STREAK, RECENT_ERRORS, ERRORS, SURVIVED, SLOWNESS, DURABILITY,
    N_FIELDS,
) = range(18)  # fmt: skip

# A user's notes have a row of their own, and then a row for each skill. Their own starts with two
# running means of how their reviews went. The next six are of `retention.py`, and then come the
# means of the evidence.
OWN = 0
QUICK_REVIEWS, SLOW_REVIEWS, N_SEEN, FORM, OFFSET, INFORMATION, LATEST, PACE, N_NOTES = range(9)

LOG_PAUSE = N_BASIC  # the feature along which a memory fades
# The features that follow from the time of asking, which only the fade may make use of.
TIMELY = LOG_PAUSE, LOG_PAUSE + 1, LOG_PAUSE + 2

# Not fitted, but checked on a validation stretch of the flashcards.
LONG_PAUSE = 3600.0  # a try after this pause counts as half spaced
_KEPT_BY_A_LAPSE = 0.2
_REVIEW_RATES, _EVIDENCE_RATES = (0.1, 0.01), (0.15, 0.4, 0.4)  # of the user, a skill, an item


def new_memories(n_items: int, n_evidence: int) -> Floats:
    return np.zeros((n_items, N_FIELDS + 2 * n_evidence))


def new_notes(n_skills: int, n_evidence: int) -> Floats:
    return np.zeros((1 + n_skills, N_NOTES + 2 * n_evidence))


def are_sound(memories: Floats, latest: float) -> bool:
    """Whether `recall` can take the logs that it needs."""
    fields = memories.T
    amounts = fields[
        [COUNT, LAST_PAUSE, STRENGTH, SUCCESSES, LAPSES, RECENT_ERRORS, ERRORS, SURVIVED]
    ]
    is_in_order = (fields[FIRST_TIME] <= fields[LAST_TIME]) & (fields[LAST_TIME] <= latest)
    return bool((amounts >= 0).all() and (is_in_order | (fields[COUNT] == 0)).all())


@inline
def spacing_of(pause: float) -> float:
    return pause / (pause + LONG_PAUSE)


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
        spacing = spacing_of(pause)
        memory[STRENGTH] = (
            memory[STRENGTH] + pause if correct else _KEPT_BY_A_LAPSE * memory[STRENGTH]
        )
        memory[SURVIVED] = correct * (memory[SURVIVED] + pause)  # since the last error
        memory[SUCCESSES if correct else LAPSES] += spacing
        memory[LAST_PAUSE] = pause
        memory[LAST_REVIEW] += spacing * (sign - memory[LAST_REVIEW])
        memory[RECENT_ERRORS] *= 1 - spacing
        for mean, rate in enumerate(_REVIEW_RATES):
            notes[OWN, mean] += rate * spacing * (sign - notes[OWN, mean])
    memory[COUNT], memory[LAST_TIME] = count, time
    memory[RECENT_ERRORS] += 1 - correct
    memory[ERRORS] += 1 - correct
    memory[QUICK] += 0.5 * (sign - memory[QUICK])
    memory[SLOW] += 0.2 * (sign - memory[SLOW])
    memory[STREAK] = memory[STREAK] + sign if memory[STREAK] * sign > 0 else sign

    of_user, of_skill, of_item = _EVIDENCE_RATES
    for column in range(len(evidence)):
        value, last, at = evidence[column], N_FIELDS + 2 * column, N_NOTES + 2 * column
        memory[last], notes[OWN, at] = value, value
        memory[last + 1] += max(of_item, 1 / count) * (value - memory[last + 1])
        notes[OWN, at + 1] += of_user * (value - notes[OWN, at + 1])
        for entry in skills_of(course, item):
            row = 1 + course.skill[entry]
            notes[row, at] += of_skill * (value - notes[row, at])


@subroutine
def describe_memory(
    memory: Floats, notes: Floats, course: Course, item: int, time: float, out: Singles
) -> None:
    """Write the features of memory and evidence."""
    for at in range(N_BASIC, len(out)):
        out[at] = 0.0
    if memory[COUNT]:
        pause, streak = time - memory[LAST_TIME], memory[STREAK]
        for at, value in enumerate((
            log1p(pause),
            spacing_of(pause),
            pause / (pause + memory[STRENGTH] + LONG_PAUSE),  # how overdue it is
            1.0,
            log1p(memory[STRENGTH] / LONG_PAUSE),
            log1p(memory[LAST_PAUSE]),
            log1p((memory[LAST_TIME] - memory[FIRST_TIME]) / LONG_PAUSE),
            log1p(memory[SUCCESSES]),
            log1p(memory[LAPSES]),
            memory[LAST_REVIEW],
            memory[FIRST_ANSWER],
            memory[QUICK],
            memory[SLOW],
            math.copysign(log1p(abs(streak)), streak),
            log1p(memory[RECENT_ERRORS]),
            notes[OWN, QUICK_REVIEWS] + notes[OWN, SLOW_REVIEWS],
        )):  # fmt: skip
            out[N_BASIC + at] = value
    for column in range((len(memory) - N_FIELDS) // 2):
        first = N_BASIC + N_MEMORY + N_EACH_EVIDENCE * column
        last, at = N_FIELDS + 2 * column, N_NOTES + 2 * column
        out[first], out[first + 1] = memory[last], memory[last + 1]
        out[first + 2], out[first + 3] = notes[OWN, at], notes[OWN, at + 1]
        for entry in skills_of(course, item):
            out[first + 4] += skill_share(course, item) * notes[1 + course.skill[entry], at]
