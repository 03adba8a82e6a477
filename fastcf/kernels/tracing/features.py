"""Describes a user's past, as it bears on their next item, in a fixed number of figures.

Features are numbers. Tokens are names, such as "a third try at this item" or "just got that item
wrong", for each of which the network learns a vector. Token 0 is none.
"""

import math
from typing import Any

import numpy as np

from fastcf.arrays import Array, Codes, Singles
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import SINGLES
from fastcf.kernels.runtime.threads import run
from fastcf.kernels.tracing.effects import AUDIENCE, EFFECT, SUPPORT
from fastcf.kernels.tracing.layout import (
    ALL,
    BY_SKILL,
    BY_TRY,
    RETRIES,
    RUN,
    UNANSWERED,
    VISITS,
    Course,
    Sequences,
    Tally,
    new_state,
)
from fastcf.kernels.tracing.ratings import (
    ABILITY_VARIANCE,
    begin_user,
    belief,
    forget,
    forget_user,
    moderated,
    revise,
    sigmoid,
    skill_level,
    skill_share,
    skills_of,
)
from fastcf.kernels.tracing.repeats import IN_A_ROW, Repeat, as_repeat

N_TOKENS = 8
# The features that this module writes. Then come those of `memory.py`.
N_BASIC, N_MEMORY, N_EACH_EVIDENCE, MOST_EVIDENCE = 80, 16, 5, 9
MOST_FEATURES = 144
RATED_LOG_ODDS, CONSTANT = 0, 1  # the first two features
# The others that `describe_item` writes. An item is "harder" than the user's recent ones.
_RATED_CHANCE, _OF_ITEM, _HARDER, _HARDER_IN_SKILLS = 2, 8, 67, 79
ITEM_FEATURES = (
    RATED_LOG_ODDS,
    _RATED_CHANCE,
    *range(_OF_ITEM, _OF_ITEM + 4),
    _HARDER,
    _HARDER_IN_SKILLS,
)

# The columns of `Course.tokens`.
ITEM, SKILL_SET, SKILL, RETRY, AFTER_ITEM, AFTER_SET = 0, 1, 2, 5, 10, 12
MOST_SKILLS, MOST_RETRIES, N_COLUMNS = RETRY - SKILL, AFTER_ITEM - RETRY, AFTER_SET + 2

_SURPRISE_RATES = 1.0, 0.4, 0.12, 0.02
_LONGEST_PACE = 5.0  # as a log of seconds; anything longer is a break


def n_features(is_timed: bool, n_evidence: int) -> int:
    """A whole number of vectors. With no times or evidence, a memory would add nothing."""
    if not (is_timed or n_evidence):
        return N_BASIC
    return N_BASIC + N_MEMORY + SINGLES * math.ceil(N_EACH_EVIDENCE * n_evidence / SINGLES)


def describe_rows(
    answers: Sequences,
    course: Course,
    repeats: Array,
    profile: Singles,
    known: Array,
    width: int,
    longest_answer: float,
    threads: int,
) -> tuple[Singles, Codes]:
    """The basic features and the tokens of each user's rows after their first `known`.

    `profile` has a row for each of those. The features have room for `width` columns.
    """
    features = aligned((len(profile), width), np.float32)
    tokens = np.empty((len(profile), N_TOKENS), np.uint32)
    asked = np.concatenate([[0], np.cumsum(answers.lengths - known)])

    def task(first: int, last: int) -> None:
        users = answers.between(first, last)
        rows, state = slice(asked[first], asked[last]), new_state(course.n_skills)
        out = features[rows], tokens[rows]
        _describe_rows(
            users, course, repeats, profile[rows], known[first:last], longest_answer, state, *out
        )

    run(task, answers.spans(), threads)
    return features, tokens


def final_state(answers: Sequences, course: Course, repeats: Array) -> Array:
    """The state of one user after these answers."""
    state = new_state(course.n_skills)
    _observe_rows(answers, course, repeats, state)
    return state


@inline
def log1p(x: float) -> float:
    return math.log(1.0 + x) if x else 0.0  # quicker than math.log1p, and as good here


@inline
def asked_at(last_time: float, time: float, longest_answer: float) -> float:
    """When a question is taken to have been asked, from its stamp and that of the answer before.

    Most logs stamp an answer when it is given. The pause before it then holds its own thinking
    time, and slow answers are more often wrong. Nobody knows that time when they ask the question,
    so the pause counts only if it is a break: longer than an answer could take.
    """
    return time if time - last_time > longest_answer else last_time


@inline
def time_of(answers: Sequences, row: int) -> float:
    return answers.time[row] if len(answers.time) else 0.0


@inline
def _pace(state: Array, time: float) -> float:
    return min(log1p(time - state[ALL].time), _LONGEST_PACE) if state[ALL].count else 0.0


@inline
def _try_row(in_a_row: int) -> int:
    return min(BY_TRY + in_a_row, BY_SKILL - 1)


@inline
def _continues_run(state: Array, course: Course, item: int) -> bool:
    return course.skill_set[state[RUN].item] == course.skill_set[item]


@subroutine
def _count(tally: Tally, step: int, answer: tuple[Any, ...]) -> None:
    item, sign, time, surprise, easiness, pace = answer
    tally.count += 1
    tally.step, tally.item, tally.time = step, item, time
    tally.streak = tally.streak + sign if tally.streak * sign > 0 else sign
    # A running mean starts as a plain one, which the slow ones shrink towards zero.
    plain, shrunk = 1 / tally.count, 1 / (tally.count + 4)
    for speed, rate in enumerate(_SURPRISE_RATES):
        tally.surprise[speed] += max(rate, shrunk) * (surprise - tally.surprise[speed])
    tally.success += max(0.04, shrunk) * (sign - tally.success)
    tally.easiness += max(0.25, plain) * (easiness - tally.easiness)
    tally.pace += max(0.25, plain) * (pace - tally.pace)


@subroutine
def observe(
    state: Array,
    course: Course,
    item: int,
    easiness: float,
    in_a_row: int,
    time: float,
    correct: int,
) -> None:
    """Move a user's state past an answer, which comes just after `in_a_row` tries at its item."""
    surprise = revise(state, course, item, easiness, correct)
    answer = item, 2 * correct - 1, time, surprise, easiness, _pace(state, time)
    step = np.int64(state[ALL].count)
    if step and not in_a_row:
        last_sign, n_tries = 1 if state[ALL].streak > 0 else -1, step - state[BY_TRY].step
        _count(state[VISITS], step, (item, last_sign, time, math.log(n_tries), easiness, 0.0))
    if not _continues_run(state, course, item):
        forget(state[RUN])
    for row in ALL, RUN, _try_row(in_a_row):
        _count(state[row], step, answer)
    if in_a_row:
        _count(state[RETRIES], step, answer)
    for entry in skills_of(course, item):
        _count(state[BY_SKILL + course.skill[entry]], step, answer)


@inline
def _add(out: Singles, first: int, weight: float, values: tuple[float, ...]) -> int:
    for offset in range(len(values)):
        out[first + offset] += weight * values[offset]
    return first + len(values)


@subroutine
def _outline(tally: Tally, step: int, weight: float, first: int, out: Singles) -> int:
    if tally.count:
        last, quick, _, slow = tally.surprise
        _add(out, first, weight, (last, quick, slow, tally.success))
        streak = math.copysign(log1p(abs(tally.streak)), tally.streak)
        _add(out, first + 4, weight, (log1p(tally.count), log1p(step - tally.step), streak))
    return first + 7


@subroutine
def _summarise(
    tally: Tally, step: int, time: float, weight: float, first: int, out: Singles
) -> int:
    """The outline, and more. The last place is left for `describe_item`."""
    at = _outline(tally, step, weight, first, out)
    if tally.count:
        _add(out, at, weight, (tally.surprise[2], tally.pace))
        _add(out, at + 2, weight, (math.copysign(1.0, tally.streak), log1p(time - tally.time)))
    return at + 5


@inline
def describe_item(
    state: Array, course: Course, item: int, easiness: float, profile: Singles, out: Singles
) -> None:
    """Write the features that differ between new items with the same skills."""
    ability, variance, _, _ = belief(state, course, item)
    log_odds = moderated(ability + easiness, variance)
    out[RATED_LOG_ODDS], out[_RATED_CHANCE] = log_odds, sigmoid(log_odds)
    out[_OF_ITEM], out[_OF_ITEM + 1] = easiness, profile[EFFECT]
    out[_OF_ITEM + 2], out[_OF_ITEM + 3] = log1p(profile[SUPPORT]), profile[AUDIENCE]
    overall = state[ALL]
    out[_HARDER] = overall.easiness - np.float64(easiness) if overall.count else 0.0
    out[_HARDER_IN_SKILLS] = 0.0
    for entry in skills_of(course, item):
        skill = state[BY_SKILL + course.skill[entry]]
        if skill.count:
            harder = skill.easiness - np.float64(easiness)
            out[_HARDER_IN_SKILLS] += skill_share(course, item) * harder


@subroutine
def describe(
    state: Array,
    course: Course,
    item: int,
    easiness: float,
    profile: Singles,
    repeat: Repeat,
    time: float,
    out: Singles,
) -> None:
    """Write the features of an item that comes next, at a time that `asked_at` gave."""
    overall, share = state[ALL], skill_share(course, item)
    tries, n_right, last_answer, lag, in_a_row = repeat
    for feature in range(N_BASIC):
        out[feature] = 0.0

    ability, variance, _, _ = belief(state, course, item)
    weakest, spread = ability, ABILITY_VARIANCE + overall.variance_change
    for entry in skills_of(course, item):
        weakest = min(weakest, skill_level(overall, state[BY_SKILL + course.skill[entry]])[0])
    out[CONSTANT] = 1.0
    of_ratings = variance, weakest - ability, np.float64(overall.level), ability - overall.level
    _add(out, _RATED_CHANCE + 1, 1.0, (*of_ratings, spread))
    at = _add(out, _OF_ITEM + 4, 1.0, (share,))

    success, last_sign = (2 * n_right - tries) / max(tries, 1), 2.0 * last_answer - 1
    of_tries = 1.0, log1p(tries), success, last_sign, log1p(lag)
    at = _add(out, at, 1.0 * (tries > 0), of_tries)
    at = _add(out, at, 1.0, (1.0 * (in_a_row == 1), 1.0 * (in_a_row == 2), log1p(in_a_row)))

    latest = state[RUN]
    of_run = log1p(latest.count), np.float64(latest.surprise[1]), np.float64(latest.surprise[3])
    at = _add(out, at, 1.0 * _continues_run(state, course, item), of_run)
    at = _add(out, at, 1.0, (_pace(state, time),))

    step = np.int64(overall.count)
    for row in BY_TRY + 1, BY_TRY + 2, BY_TRY + 3:
        at = _add(out, at, 1.0, (state[row].surprise[3],))
    # The last is of the try that this one is or, on a first try, of what comes if it fails.
    for row in VISITS, BY_TRY, RETRIES, _try_row(max(in_a_row, 1)):
        at = _outline(state[row], step, 1.0, at, out)
    at = _summarise(overall, step, time, 1.0, at, out)
    for entry in skills_of(course, item):
        _summarise(state[BY_SKILL + course.skill[entry]], step, time, share, at, out)
    describe_item(state, course, item, easiness, profile, out)


@inline
def name_tokens(state: Array, course: Course, item: int, in_a_row: int, out: Codes) -> None:
    """Write the tokens of an item that comes next."""
    for column in range(RETRY):
        out[column] = course.tokens[item, column]
    out[RETRY] = course.tokens[item, RETRY + min(in_a_row, MOST_RETRIES) - 1] if in_a_row else 0
    last, was_right = state[ALL], np.int64(state[ALL].streak > 0)
    out[RETRY + 1] = course.tokens[last.item, AFTER_ITEM + was_right] if last.count else 0
    out[RETRY + 2] = course.tokens[last.item, AFTER_SET + was_right] if last.count else 0


@inline
def observe_row(answers: Sequences, course: Course, repeats: Array, row: int, state: Array) -> None:
    item, correct = np.int64(answers.item[row]), np.int64(answers.correct[row])
    in_a_row = np.int64(repeats[row, IN_A_ROW])
    observe(state, course, item, answers.easiness[row], in_a_row, time_of(answers, row), correct)


@kernel
def _observe_rows(answers: Sequences, course: Course, repeats: Array, state: Array) -> None:
    begin_user(state, answers, 0)
    for row in range(len(answers.item)):
        observe_row(answers, course, repeats, row, state)


@kernel
def _describe_rows(
    answers: Sequences,
    course: Course,
    repeats: Array,
    profile: Singles,
    known: Array,
    longest_answer: float,
    state: Array,
    features: Singles,
    tokens: Codes,
) -> None:
    asked = 0
    for user in range(len(known)):
        begin_user(state, answers, user)
        for row in range(np.int64(answers.start[user]), np.int64(answers.start[user + 1])):
            if row >= answers.start[user] + known[user]:
                item, easiness = np.int64(answers.item[row]), answers.easiness[row]
                repeat = as_repeat(repeats[row])
                time = asked_at(state[ALL].time, time_of(answers, row), longest_answer)
                describe(
                    state, course, item, easiness, profile[asked], repeat, time, features[asked]
                )
                name_tokens(state, course, item, repeat[IN_A_ROW], tokens[asked])
                asked += 1
            if answers.correct[row] != UNANSWERED:
                observe_row(answers, course, repeats, row, state)
        forget_user(state, course, answers, user)
