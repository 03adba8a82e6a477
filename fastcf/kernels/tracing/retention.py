"""The chance of recalling an item at a later sitting.

    curve    = FLOOR + (1 - FLOOR) * sigmoid(durability + form + the fall since the last try)
    log odds = logit(curve) + the user's offset

Durability is set at each answer, from the item's own history. Form is how far the user's answers
have beaten an average user's, in the long run and lately in the item's skills. The offset makes up
for what the curve has got wrong of this user's reviews. None of them follows the ups and downs of
one sitting, so the curve holds for weeks ahead, as a scheduler needs.
"""

import math

import numpy as np

from fastcf.arrays import Floats, Singles
from fastcf.kernels.runtime.jit import inline, subroutine
from fastcf.kernels.tracing.fading import N_SLOPES, SLOW_UNIT, fall
from fastcf.kernels.tracing.features import log1p
from fastcf.kernels.tracing.layout import DAY, Course
from fastcf.kernels.tracing.memory import (
    COUNT,
    DURABILITY,
    ERRORS,
    FIRST_TIME,
    FORM,
    INFORMATION,
    LAPSES,
    LAST_PAUSE,
    LAST_TIME,
    LATEST,
    N_FIELDS,
    N_SEEN,
    OFFSET,
    OWN,
    PACE,
    RECENT_ERRORS,
    SLOW_REVIEWS,
    SLOWNESS,
    STREAK,
    STRENGTH,
    SUCCESSES,
    SURVIVED,
)
from fastcf.kernels.tracing.ratings import sigmoid, skill_share, skills_of

# The weights are the slopes, then those of the two forms, and then those of the history's figures.
# The last value and the running mean of each column of evidence end the figures. The weights end
# with the log's reach: the days of its longest pauses.
N_FORMS, N_HISTORY = 2, 14

FLOOR = 0.15  # a guess, or a trace that lingers: forgetting slows as recall gets low
# Form is a mean that starts from so many answers at 0. In a skill, it follows the latest ones.
_PRIOR_ANSWERS, _SKILL_RATE = 8, 0.05
# Of the log of an answer's seconds: the rates of the user's mean and of the item's departure from
# it, and the largest departure that counts. On validation cards, half the item's rate did as well.
_PACE_RATE, _SLOWNESS_RATE, _SLOWEST = 0.01, 0.3, 2.5
# Whatever the weights say, a review moves durability its own way by this much, in log odds.
_LEAST_CHANGE = 0.05
# The offset's variances, at the start and of the step after each review. Chosen on validation
# stretches of two learners' flashcards, where more drift helped the next card and hurt forecasts.
_OFFSET_VARIANCE, _OFFSET_DRIFT = 0.2, 3e-5
# Weeks of reviews cannot vouch for years. Recall is taken to reach 0.9 within the log's reach, plus
# so many times what the item has survived since its last error.
_VOUCHED, _MOST_GROWTH = math.log((0.9 - FLOOR) / 0.1), 2


def n_figures(n_evidence: int) -> int:
    return N_FORMS + N_HISTORY + 2 * n_evidence


@subroutine
def describe_history(memory: Floats, notes: Floats, easiness: float, out: Singles) -> None:
    """Just after an answer. Each figure but the first is signed so that more is better."""
    for at, value in enumerate((
        1.0,
        log1p(memory[STRENGTH] / DAY),
        log1p(memory[SURVIVED] / DAY),
        log1p((memory[LAST_TIME] - memory[FIRST_TIME]) / DAY),
        log1p(memory[SUCCESSES]),
        log1p(memory[COUNT]),
        -log1p(memory[ERRORS]),
        -log1p(memory[RECENT_ERRORS]),
        -log1p(memory[LAPSES]),
        -1.0 * (memory[ERRORS] > 0),
        -1.0 * (memory[STREAK] < 0),
        -memory[SLOWNESS],
        np.float64(easiness),
        notes[OWN, SLOW_REVIEWS],
    )):  # fmt: skip
        out[at] = value
    for at in range(len(memory) - N_FIELDS):
        out[N_HISTORY + at] = memory[N_FIELDS + at]


@inline
def note_slowness(memory: Floats, notes: Floats, time: float, longest_answer: float) -> None:
    """An item that took this user longer than others do is less well known, even if it was right.

    The time taken is the pause before the answer. Where a log stamps questions, it earns no weight.
    """
    own = notes[OWN]
    if own[N_SEEN] and 0 <= time - own[LATEST] <= longest_answer:
        pace = log1p(time - own[LATEST])
        own[PACE] += (max(_PACE_RATE, 1 / own[N_SEEN]) if own[PACE] else 1.0) * (pace - own[PACE])
        slowness = min(max(pace - own[PACE], -_SLOWEST), _SLOWEST)
        mean = memory[SLOWNESS] + _SLOWNESS_RATE * (slowness - memory[SLOWNESS])
        memory[SLOWNESS] = np.float32(mean)
    own[LATEST] = max(time, own[LATEST]) if own[N_SEEN] else time


@subroutine
def consolidate(
    memory: Floats,
    notes: Floats,
    course: Course,
    item: int,
    easiness: float,
    weights: Singles,
    history: Singles,
) -> None:
    """Set the durability of a memory that has just taken an answer. `history` gets its figures."""
    is_right = memory[STREAK] > 0
    describe_history(memory, notes, easiness, history)
    durability = 0.0
    for at in range(len(history)):
        durability += weights[N_SLOPES + N_FORMS + at] * history[at]
    if memory[COUNT] > 1 and is_right:
        spacing = memory[LAST_PAUSE] / (memory[LAST_PAUSE] + DAY)  # cramming earns nothing
        durability = max(durability, memory[DURABILITY] + _LEAST_CHANGE * spacing)
    elif memory[COUNT] > 1:
        durability = min(durability, memory[DURABILITY] - _LEAST_CHANGE)
    memory[DURABILITY] = np.float32(durability)  # which halves its size in a stored state

    surprise = is_right - sigmoid(easiness)
    _note_form(notes[OWN], surprise, 0.0)
    for entry in skills_of(course, item):
        _note_form(notes[1 + course.skill[entry]], surprise, _SKILL_RATE)


@inline
def _note_form(note: Floats, surprise: float, least_rate: float) -> None:
    note[N_SEEN] += 1
    note[FORM] += max(1 / (note[N_SEEN] + _PRIOR_ANSWERS), least_rate) * (surprise - note[FORM])


@inline
def forms(notes: Floats, course: Course, item: int) -> tuple[float, float]:
    """The user's form overall, and in the item's skills."""
    in_skills = 0.0
    for entry in skills_of(course, item):
        in_skills += skill_share(course, item) * notes[1 + course.skill[entry], FORM]
    return notes[OWN, FORM], in_skills


@subroutine
def retained(
    memory: Floats, notes: Floats, course: Course, item: int, weights: Singles, time: float
) -> float:
    """The log odds of an item that the user has met."""
    overall, in_skills = forms(notes, course, item)
    level = memory[DURABILITY] + weights[N_SLOPES] * overall + weights[N_SLOPES + 1] * in_skills
    pause = time - memory[LAST_TIME]
    longest = weights[len(weights) - 1] * DAY + _MOST_GROWTH * memory[SURVIVED]
    excess = max(level + fall(weights, log1p(longest / SLOW_UNIT)) - _VOUCHED, 0.0)
    level -= excess * min(pause / longest, 1.0) ** 2  # so that shorter pauses keep their chances
    odds = math.exp(level + fall(weights, log1p(pause / SLOW_UNIT)))
    return math.log((odds + FLOOR) / (1 - FLOOR)) + notes[OWN, OFFSET]


@inline
def correct_offset(notes: Floats, log_odds: float, correct: int) -> None:
    """A step of an extended Kalman filter, after a review that `retained` gave these log odds."""
    chance = sigmoid(log_odds)
    variance = 1 / (1 / _OFFSET_VARIANCE + notes[OWN, INFORMATION] + chance * (1 - chance))
    notes[OWN, OFFSET] += variance * (correct - chance)
    notes[OWN, INFORMATION] = max(1 / (variance + _OFFSET_DRIFT) - 1 / _OFFSET_VARIANCE, 0.0)
