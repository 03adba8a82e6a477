"""A running estimate of a user's ability, overall and in each skill.

An item's log odds are its easiness, plus the overall ability, plus the mean of its skills'
departures from that ability. All start normal and take a random step after each answer. This is
an extended Kalman filter of them, as in Glicko: an answer acts as a normal observation with
precision p(1 - p).

A full covariance matrix would cost the square of the skills. Instead the departures are held to be
independent given the ability, each normal with mean `level + coupling * ability`. So a user who
has practised one skill is known well in that skill, and still loosely in general.
"""

import math
from typing import Any

import numpy as np

from fastcf.arrays import Array, Singles
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.threads import run
from fastcf.kernels.tracing.layout import ALL, BY_SKILL, Course, Sequences, Tally, new_state

# Variances, of the start and of a step. Chosen on users held out of four tutors' training logs,
# where halving or doubling one moved the AUC by about 0.001.
ABILITY_VARIANCE, ABILITY_DRIFT = 0.7, 0.003
SKILL_VARIANCE, SKILL_DRIFT = 0.3, 0.005


def abilities(answers: Sequences, course: Course, threads: int) -> Singles:
    """The user's ability in each row's skills, before its answer."""
    out = np.empty(len(answers.item), np.float32)

    def task(first: int, last: int) -> None:
        _abilities(answers.between(first, last), course, new_state(course.n_skills), out)

    run(task, answers.spans(), threads)
    return out


@inline
def skills_of(course: Course, item: int) -> Any:
    return range(np.int64(course.skill_start[item]), np.int64(course.skill_start[item + 1]))


@inline
def skill_share(course: Course, item: int) -> float:
    return 1 / max(len(skills_of(course, item)), 1)


@inline
def skill_level(overall: Tally, skill: Tally) -> tuple[float, float]:
    """The mean and variance of the ability in one skill."""
    loading = 1.0 + skill.coupling
    shared = loading**2 * (ABILITY_VARIANCE + overall.variance_change)
    return skill.level + loading * overall.level, shared + SKILL_VARIANCE + skill.variance_change


@subroutine
def belief(state: Array, course: Course, item: int) -> tuple[float, float, float, float]:
    """The mean and variance of the ability in an item's skills.

    Then its loading on the overall ability, and the part of its variance that the skills bring.
    """
    share, level, loading, own_variance = skill_share(course, item), 0.0, 1.0, 0.0
    for entry in skills_of(course, item):
        skill = state[BY_SKILL + course.skill[entry]]
        level += share * skill.level
        loading += share * skill.coupling
        own_variance += share**2 * (SKILL_VARIANCE + skill.variance_change)
    variance = loading**2 * (ABILITY_VARIANCE + state[ALL].variance_change) + own_variance
    return level + loading * state[ALL].level, variance, loading, own_variance


@inline
def moderated(log_odds: float, variance: float) -> float:
    """The log odds of the mean chance, when the log odds are normal (MacKay's approximation)."""
    return log_odds / math.sqrt(1 + math.pi / 8 * variance)


@inline
def sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


@subroutine
def revise(state: Array, course: Course, item: int, easiness: float, correct: int) -> float:
    """Move the ratings by an answer. Return the surprise: the answer minus its chance."""
    overall, share = state[ALL], skill_share(course, item)
    mean, variance, loading, own_variance = belief(state, course, item)
    chance = sigmoid(moderated(mean + easiness, variance))
    surprise, precision = correct - chance, chance * (1 - chance)

    before, spread = overall.level, ABILITY_VARIANCE + overall.variance_change
    gain = loading * spread / (1 + precision * variance)
    after, spread = before + gain * surprise, spread * (1 - gain * loading * precision)
    overall.level, overall.variance_change = after, spread + ABILITY_DRIFT - ABILITY_VARIANCE
    loosened = ABILITY_DRIFT / (spread + ABILITY_DRIFT)  # the skills do not share in that step

    for entry in skills_of(course, item):
        skill = state[BY_SKILL + course.skill[entry]]
        spread = SKILL_VARIANCE + skill.variance_change
        gain = share * spread / (1 + precision * own_variance)
        # Below -1, a right answer in one skill would lower another.
        coupling = max(skill.coupling - gain * precision * loading, -1.0)
        skill.level += gain * surprise + (skill.coupling - coupling) * before
        skill.level += loosened * coupling * after
        skill.coupling = (1 - loosened) * coupling
        skill.variance_change += SKILL_DRIFT - gain * share * spread * precision
    return surprise


@inline
def forget(tally: Tally) -> None:
    tally.count = tally.streak = 0
    tally.success = tally.easiness = tally.pace = 0.0
    tally.level = tally.variance_change = tally.coupling = 0.0
    for speed in range(len(tally.surprise)):
        tally.surprise[speed] = 0.0


@inline
def begin_user(state: Array, answers: Sequences, user: int) -> None:
    state[ALL].level, state[ALL].variance_change = answers.prior[user, 0], answers.prior[user, 1]


@subroutine
def forget_user(state: Array, course: Course, answers: Sequences, user: int) -> None:
    """Make the state new again, at a cost that follows the answers and not the skills."""
    for row in range(BY_SKILL):
        forget(state[row])
    for row in range(answers.start[user], answers.start[user + 1]):
        for entry in skills_of(course, np.int64(answers.item[row])):
            forget(state[BY_SKILL + course.skill[entry]])


@kernel
def _abilities(answers: Sequences, course: Course, state: Array, out: Singles) -> None:
    for user in range(len(answers.start) - 1):
        begin_user(state, answers, user)
        for row in range(answers.start[user], answers.start[user + 1]):
            item, correct = np.int64(answers.item[row]), np.int64(answers.correct[row])
            out[row] = belief(state, course, item)[0]
            revise(state, course, item, answers.easiness[row], correct)
        forget_user(state, course, answers, user)
