"""Mastery: the chance of the next sitting's first question in a skill, whichever that may be.

It is a logistic regression on the user's ratings and recent answers, and it fades with the time
since they practised the skill. It is fitted to the questions that the log really served next.
"""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.threads import run
from fastcf.kernels.tracing.fading import SLOW_UNIT, faded
from fastcf.kernels.tracing.features import log1p, observe_row, time_of
from fastcf.kernels.tracing.layout import ALL, BY_SKILL, Course, Sequences, Tally, new_state
from fastcf.kernels.tracing.ratings import begin_user, forget_user, skill_level, skills_of

# The first figures are the rating, in a skill that has been practised and in one that has not.
# They and the others before N_MERITS rise with right answers.
N_FIGURES, N_LEVELS, N_MERITS = 26, 2, 16
IS_PRACTISED, LOG_PAUSE = N_MERITS, N_MERITS + 1
# What is reported of a skill: the log odds, their variance, the answers, and the streak.
LOG_ODDS, VARIANCE, N_ANSWERS, STREAK = range(4)


class Judge(NamedTuple):
    weights: Singles  # as `faded` takes them
    intercepts: Floats  # [skill, whether it has been practised]


def lessons(
    answers: Sequences, course: Course, repeats: Array, longest_answer: float, threads: int
) -> tuple[Singles, Codes, Array]:
    """For each sitting's first answer in each skill: the figures, the skill and the answer's row.

    The figures are as they stood when the sitting began. With a `longest_answer` below 0, each
    answer is a sitting of its own, and has no pause.
    """
    n_skills = np.diff(course.skill_start)[answers.item]
    first = np.append(0, n_skills.cumsum(dtype=np.int64))[answers.start]
    figures, skills = np.empty((first[-1], N_FIGURES), np.float32), np.empty(first[-1], np.uint32)
    is_opening = np.zeros(first[-1], bool)

    def task(low: int, high: int) -> None:
        users, own = answers.between(low, high), slice(first[low], first[high])
        out = figures[own], skills[own], is_opening[own]
        _lessons(users, course, repeats, longest_answer, new_state(course.n_skills), *out)

    run(task, answers.spans(), threads)
    rows = np.arange(len(n_skills)).repeat(n_skills)
    return figures[is_opening], skills[is_opening], rows[is_opening]


def judge_users(
    answers: Sequences, course: Course, repeats: Array, judge: Judge, times: Floats, threads: int
) -> Singles:
    """[user, skill, 4], after each user's answers and at their time in `times`."""
    out = np.empty((len(times), len(judge.intercepts), 4), np.float32)

    def task(first: int, last: int) -> None:
        users, state = answers.between(first, last), new_state(len(judge.intercepts))
        _judge(users, course, repeats, judge, times[first:last], False, state, out[first:last])

    run(task, answers.spans(), threads)
    return out


def judge_rows(
    answers: Sequences, course: Course, repeats: Array, judge: Judge, times: Floats
) -> Singles:
    """[row, skill, 4], after each of one user's answers and at its time in `times`."""
    out = np.empty((len(times), len(judge.intercepts), 4), np.float32)
    _judge(answers, course, repeats, judge, times, True, new_state(len(judge.intercepts)), out)
    return out


@subroutine
def _describe(overall: Tally, skill: Tally, time: float, out: Singles) -> None:
    used, fresh = 1.0 * (skill.count > 0), 1.0 * (skill.count == 0)
    lag = np.int64(overall.count) - np.int64(skill.step) - 1 if skill.count else 0
    last, is_current, experience = (
        np.sign(skill.streak) * 1.0,
        used * (lag == 0),
        log1p(overall.count),
    )
    for at, value in enumerate((
        used * skill_level(overall, skill)[0],
        fresh * overall.level,
        used * overall.level,
        last,
        last / (1 + lag),
        last * log1p(abs(skill.streak)),
        np.float64(skill.surprise[1]),
        np.float64(skill.surprise[2]),
        np.float64(skill.surprise[3]),
        np.float64(skill.success),
        is_current * skill.surprise[1],
        np.float64(overall.surprise[1]),
        np.float64(overall.surprise[2]),
        np.float64(overall.surprise[3]),
        used * overall.success,
        fresh * overall.success,
        used,
        log1p((time - skill.time) / SLOW_UNIT) if skill.count and time > skill.time else 0.0,
        log1p(skill.count),
        used / max(skill.count, 1),
        is_current,
        log1p(lag),
        np.float64(skill.easiness),
        np.float64(overall.easiness),
        experience,
        fresh * experience,
    )):  # fmt: skip
        out[at] = value


@inline
def _judge_skills(state: Array, judge: Judge, time: float, figures: Singles, out: Singles) -> None:
    for skill in range(len(out)):
        tally = state[BY_SKILL + skill]
        _describe(state[ALL], tally, time, figures)
        intercept = judge.intercepts[skill, np.int64(tally.count > 0)]
        out[skill, LOG_ODDS] = intercept + faded(judge.weights, figures, figures[LOG_PAUSE])
        out[skill, VARIANCE] = skill_level(state[ALL], tally)[1]
        out[skill, N_ANSWERS], out[skill, STREAK] = tally.count, tally.streak


@kernel
def judge_state(state: Array, judge: Judge, time: float) -> Singles:
    """[skill, 4], for one user."""
    out = np.empty((len(judge.intercepts), 4), np.float32)
    _judge_skills(state, judge, time, np.empty(N_FIGURES, np.float32), out)
    return out


@kernel
def _judge(
    answers: Sequences,
    course: Course,
    repeats: Array,
    judge: Judge,
    times: Floats,
    every_row: bool,
    state: Array,
    out: Singles,
) -> None:
    figures = np.empty(N_FIGURES, np.float32)
    for user in range(len(answers.start) - 1):
        begin_user(state, answers, user)
        for row in range(np.int64(answers.start[user]), np.int64(answers.start[user + 1])):
            observe_row(answers, course, repeats, row, state)
            if every_row:
                _judge_skills(state, judge, times[row], figures, out[row])
        if not every_row:
            _judge_skills(state, judge, times[user], figures, out[user])
        forget_user(state, course, answers, user)


@kernel
def _lessons(
    answers: Sequences,
    course: Course,
    repeats: Array,
    longest_answer: float,
    state: Array,
    figures: Singles,
    skills: Codes,
    is_opening: Array,
) -> None:
    at, before, began = 0, state[: ALL + 1].copy(), 0.0  # the overall tally before this sitting
    for user in range(len(answers.start) - 1):
        begin_user(state, answers, user)
        for row in range(np.int64(answers.start[user]), np.int64(answers.start[user + 1])):
            time, last_time = time_of(answers, row), state[ALL].time
            if not state[ALL].count or time - last_time > longest_answer:
                before[ALL], began = state[ALL], time if longest_answer >= 0 else last_time
            for entry in skills_of(course, np.int64(answers.item[row])):
                skills[at], tally = course.skill[entry], state[BY_SKILL + course.skill[entry]]
                is_opening[at] = not tally.count or tally.step < before[ALL].count
                if is_opening[at]:
                    _describe(before[ALL], tally, began, figures[at])
                at += 1
            observe_row(answers, course, repeats, row, state)
        forget_user(state, course, answers, user)
