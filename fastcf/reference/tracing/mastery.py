"""The figures behind mastery, for each sitting's first answer in each skill."""

from typing import Any

import numpy as np

from fastcf.reference.tracing.features import (
    ALL,
    BY_SKILL,
    COUNT,
    MEANS,
    STEP,
    STREAK,
    TIME,
    describe_rows,
)


def lessons(answers: Any, course: Any, repeats: Any, longest_answer: float) -> tuple[Any, Any, Any]:
    parts, n_users = [], len(answers.start) - 1
    time = answers.time if len(answers.time) else np.zeros(len(answers.item))
    # Each user's overall tally and ability when their sitting began, and that time.
    opening, level_then, began = np.zeros((n_users, 11)), np.zeros(n_users), np.zeros(n_users)

    def watch(position: int, step: Any, ratings: Any, tallies: Any) -> None:
        last_time = tallies[step.users, ALL, TIME]
        is_fresh = (time[step.rows] - last_time > longest_answer) | (position == 0)
        back = step.users[is_fresh]
        opening[back], level_then[back] = tallies[back, ALL], ratings.ability[back]
        began[back] = (time[step.rows] if longest_answer >= 0 else last_time)[is_fresh]

        (users, skills), rows = step.skills, step.rows[step.answer]
        own, overall, ability = tallies[users, BY_SKILL + skills], opening[users], level_then[users]
        count, last, means, all_means = (
            own[:, COUNT],
            np.sign(own[:, STREAK]),
            own[:, MEANS].T,
            overall[:, MEANS].T,
        )
        used, fresh, experience = count > 0, count == 0, np.log1p(overall[:, COUNT])
        kept = fresh | (own[:, STEP] < overall[:, COUNT])
        lag = used * kept * (overall[:, COUNT] - own[:, STEP] - 1)
        pause = used * kept * (began[users] - own[:, TIME])
        is_current = used & (lag == 0)
        level = ratings.level[step.skills] + (1 + ratings.coupling[step.skills]) * ability
        figures = (
            *(used * level, fresh * ability, used * ability),
            *(last, last / (1 + lag), last * np.log1p(np.abs(own[:, STREAK])), *means[1:5]),
            *(is_current * means[1], *all_means[1:4], used * all_means[4], fresh * all_means[4]),
            *(used, np.log1p(pause / 600), np.log1p(count), used / count.clip(min=1)),
            *(is_current, np.log1p(lag), means[5], all_means[5], experience, fresh * experience),
        )
        parts.append((np.column_stack(figures)[kept], skills[kept], rows[kept]))

    describe_rows(answers, course, repeats, np.zeros((len(answers.item), 3)), 0.0, watch)
    figures, skills, rows = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    return figures[order], skills[order], rows[order].astype(int)
