"""A running estimate of each user's ability. All users take their n-th answer together."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

ABILITY_VARIANCE, ABILITY_DRIFT = 0.7, 0.003
SKILL_VARIANCE, SKILL_DRIFT = 0.3, 0.005


class Step(NamedTuple):
    """One answer each of some users, and an entry for each skill of each of those answers."""

    users: Any
    rows: Any
    share: Any  # of each of an answer's skills
    answer: Any  # by entry
    skills: tuple[Any, Any]  # by entry: the user and the skill

    def mean(self, by_entry: Any) -> Any:
        return self.share * np.bincount(self.answer, by_entry, len(self.users))


def steps(answers: Any, course: Any) -> Iterator[Step]:
    lengths, n_skills = np.diff(answers.start), np.diff(course.skill_start).astype(int)
    for position in range(lengths.max()):
        users = np.flatnonzero(lengths > position)
        rows = answers.start[users] + position
        counts = n_skills[answers.item[rows]]
        answer = np.arange(len(rows)).repeat(counts)
        firsts = course.skill_start[answers.item[rows]] - (counts.cumsum() - counts)
        skill = course.skill[np.arange(len(answer)) + firsts[answer]]
        yield Step(users, rows, 1 / counts.clip(min=1), answer, (users[answer], skill))


class Ratings:
    def __init__(self, prior: Any, n_skills: int) -> None:
        n_users = len(prior)
        self.ability, self.variance = (prior + np.array([0, ABILITY_VARIANCE])).T
        self.level, self.coupling = np.zeros((2, n_users, n_skills))
        self.spread = np.full((n_users, n_skills), SKILL_VARIANCE)

    def belief(self, step: Step) -> tuple[Any, Any, Any, Any]:
        loading = 1 + step.mean(self.coupling[step.skills])
        own = step.share * step.mean(self.spread[step.skills])
        mean = step.mean(self.level[step.skills]) + loading * self.ability[step.users]
        return mean, loading**2 * self.variance[step.users] + own, loading, own

    def revise(self, step: Step, easiness: Any, correct: Any) -> Any:
        mean, variance, loading, own = self.belief(step)
        chance = expit((mean + easiness) / np.sqrt(1 + np.pi / 8 * variance))
        surprise, noise = correct - chance, 1 / (chance * (1 - chance))

        before, covariance = self.ability[step.users], loading * self.variance[step.users]
        after = before + covariance / (variance + noise) * surprise * noise
        self.ability[step.users] = after
        self.variance[step.users] += ABILITY_DRIFT - covariance**2 / (variance + noise)

        each, skills = step.answer, step.skills
        loosened = (ABILITY_DRIFT / self.variance[step.users])[each]
        covariance = step.share[each] * self.spread[skills]
        gain = covariance / (own + noise)[each]
        coupling = (self.coupling[skills] - gain * loading[each]).clip(min=-1)
        moved = gain * (surprise * noise)[each] + (self.coupling[skills] - coupling) * before[each]
        self.level[skills] += moved + loosened * coupling * after[each]
        self.coupling[skills] = (1 - loosened) * coupling
        self.spread[skills] += SKILL_DRIFT - gain * covariance
        return surprise

    def levels(self, users: Any) -> Any:
        loading = 1 + self.coupling[users]
        mean = self.level[users] + loading * self.ability[users, None]
        return np.stack([mean, loading**2 * self.variance[users, None] + self.spread[users]], -1)


def abilities(answers: Any, course: Any) -> Any:
    ratings, out = Ratings(answers.prior, course.n_skills), np.empty(len(answers.item))
    for step in steps(answers, course):
        out[step.rows] = ratings.belief(step)[0]
        ratings.revise(step, answers.easiness[step.rows], answers.correct[step.rows])
    return out
