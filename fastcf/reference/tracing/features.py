"""Describes each user's past, as it bears on their next item. Every row is answered and asked."""

from typing import Any

import numpy as np
from scipy.special import expit

from fastcf.reference.tracing.ratings import Ratings, Step, steps

ALL, RUN, RETRIES, VISITS, BY_TRY, BY_SKILL = 0, 1, 2, 3, 4, 8
COUNT, STEP, TIME, STREAK, MEANS = 0, 1, 2, 3, slice(4, 11)

# Of the running means: four of the surprise, then success, easiness and pace.
_RATES = np.array([1.0, 0.4, 0.12, 0.02, 0.04, 0.25, 0.25])
_PRIOR_COUNTS = np.array([4, 4, 4, 4, 4, 0, 0])


def times_asked(answers: Any, longest_answer: float) -> Any:
    """The time of the answer before, unless a break comes between."""
    time = answers.time if len(answers.time) else np.zeros(len(answers.item))
    is_later, before = ~np.isin(np.arange(len(time)), answers.start), np.roll(time, 1)
    return np.where(is_later & (time - before <= longest_answer), before, time)


def describe_rows(
    answers: Any, course: Any, repeats: Any, profile: Any, longest_answer: float, watch: Any = None
) -> tuple[Any, Any]:
    """The basic features, and the tokens. `watch` is shown the users' states before each step."""
    n_users, n_rows = len(answers.start) - 1, len(answers.item)
    ratings = Ratings(answers.prior, course.n_skills)
    tallies = np.zeros((n_users, BY_SKILL + course.n_skills, 11))
    time = answers.time if len(answers.time) else np.zeros(n_rows)
    is_later = ~np.isin(np.arange(n_rows), answers.start)
    pace = np.log1p(np.diff(time, prepend=0) * is_later).clip(max=5)
    asked = times_asked(answers, longest_answer)
    in_run = is_later & (np.diff(course.skill_set[answers.item].astype(int), prepend=0) == 0)

    features = np.empty((n_rows, 80), np.float32)
    features[:, 8:12] = np.column_stack([answers.easiness, profile])
    features[:, 10], features[:, 24] = np.log1p(features[:, 10]), pace * (asked == time)
    features[:, 13:21] = _of_tries(*repeats.T)
    for position, step in enumerate(steps(answers, course)):
        users, rows, each = step.users, step.rows, step.answer
        skills, easiness = (step.skills[0], BY_SKILL + step.skills[1]), answers.easiness[rows]
        now = np.column_stack([np.full(len(rows), position), asked[rows], easiness])
        in_a_row = repeats[rows, 4].clip(max=3)
        if watch:
            watch(position, step, ratings, tallies)
        tallies[users[~in_run[rows]], RUN] = 0

        features[rows, :8], features[rows, 12] = _of_ratings(ratings, step, easiness), step.share
        run = tallies[users, RUN]
        features[rows, 21:24] = np.column_stack([np.log1p(run[:, COUNT]), run[:, [5, 7]]])
        features[rows, 25:28] = tallies[users, BY_TRY + 1 : BY_SKILL, 7]
        kinds = VISITS, BY_TRY, RETRIES, BY_TRY + in_a_row.clip(min=1)
        outlines = [_outline(tallies[users, kind], now) for kind in kinds]
        overall = _summary(tallies[users, ALL], now)
        of_skills = [step.mean(column) for column in _summary(tallies[skills], now[each]).T]
        features[rows, 28:] = np.column_stack([*outlines, overall, *of_skills])

        surprise = ratings.revise(step, easiness, answers.correct[rows])
        sign = 2.0 * answers.correct[rows] - 1
        seen = np.column_stack([now[:, 0], time[rows], *[surprise] * 4, sign, easiness, pace[rows]])
        if position:
            moved = in_a_row == 0
            visit, n_tries = seen[moved], position - tallies[users[moved], BY_TRY, STEP]
            visit[:, 2:6] = np.log(n_tries)[:, None]
            visit[:, 6] = np.sign(tallies[users[moved], ALL, STREAK])
            _count(tallies, (users[moved], VISITS), visit)
        for kind in ALL, RUN, BY_TRY + in_a_row:
            _count(tallies, (users, kind), seen)
        _count(tallies, (users[in_a_row > 0], RETRIES), seen[in_a_row > 0])
        _count(tallies, skills, seen[each])
    return features, _tokens(answers, course, repeats[:, 4], is_later)


def _of_ratings(ratings: Ratings, step: Step, easiness: Any) -> Any:
    ability, variance, _, _ = ratings.belief(step)
    log_odds, weakest = (ability + easiness) / np.sqrt(1 + np.pi / 8 * variance), ability.copy()
    overall, spread = ratings.ability[step.users], ratings.variance[step.users]
    shared = (1 + ratings.coupling[step.skills]) * overall[step.answer]
    np.minimum.at(weakest, step.answer, ratings.level[step.skills] + shared)
    chances = log_odds, np.ones_like(log_odds), expit(log_odds), variance
    return np.column_stack([*chances, weakest - ability, overall, ability - overall, spread])


def _of_tries(tries: Any, n_right: Any, last_answer: Any, lag: Any, in_a_row: Any) -> Any:
    met, success = tries > 0, (2 * n_right - tries) / tries.clip(min=1)
    earlier = met, np.log1p(tries), success, met * (2 * last_answer - 1), np.log1p(lag)
    return np.column_stack([*earlier, in_a_row == 1, in_a_row == 2, np.log1p(in_a_row)])


def _outline(tally: Any, now: Any) -> Any:
    count, streak = tally[:, COUNT], tally[:, STREAK]
    logs = np.log1p([count, (now[:, 0] - tally[:, STEP]) * (count > 0), np.abs(streak)])
    return np.column_stack([tally[:, MEANS][:, [0, 1, 3, 4]], *logs[:2], np.sign(streak) * logs[2]])


def _summary(tally: Any, now: Any) -> Any:
    used, means = tally[:, COUNT] > 0, tally[:, MEANS]
    lag, change = np.log1p((now[:, 1] - tally[:, TIME]) * used), (means[:, 5] - now[:, 2]) * used
    return np.column_stack(
        [_outline(tally, now), means[:, [2, 6]], np.sign(tally[:, STREAK]), lag, change]
    )


def _count(tallies: Any, which: tuple[Any, Any], seen: Any) -> None:
    tally, sign = tallies[which], seen[:, 6]
    tally[:, COUNT] += 1
    tally[:, [STEP, TIME]] = seen[:, :2]
    tally[:, STREAK] = sign + np.where(tally[:, STREAK] * sign > 0, tally[:, STREAK], 0)
    rates = np.maximum(_RATES, 1 / (tally[:, [COUNT]] + _PRIOR_COUNTS))
    tally[:, MEANS] += rates * (seen[:, 2:] - tally[:, MEANS])
    tallies[which] = tally


def _tokens(answers: Any, course: Any, in_a_row: Any, is_later: Any) -> Any:
    retry = course.tokens[answers.item, 4 + in_a_row.clip(max=5)] * (in_a_row > 0)
    before, was_right = np.roll(answers.item, 1), np.roll(answers.correct, 1)
    after = [course.tokens[before, column + was_right] * is_later for column in (10, 12)]
    return np.column_stack([course.tokens[answers.item, :5], retry, *after])
