"""The figures behind mastery, for each skill of each answer just before it."""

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


def lessons(answers: Any, course: Any, repeats: Any) -> tuple[Any, Any, Any]:
    parts = []

    def watch(position: int, step: Any, ratings: Any, tallies: Any) -> None:
        (users, skills), rows = step.skills, step.rows[step.answer]
        own, overall, ability = (
            tallies[users, BY_SKILL + skills],
            tallies[users, ALL],
            ratings.ability[users],
        )
        count, last, means, all_means = (
            own[:, COUNT],
            np.sign(own[:, STREAK]),
            own[:, MEANS].T,
            overall[:, MEANS].T,
        )
        used, fresh, experience = count > 0, count == 0, np.full(len(rows), np.log1p(position))
        lag = used * (position - own[:, STEP] - 1)
        pause = used * (answers.time[rows] - own[:, TIME]) if len(answers.time) else 0 * lag
        is_current = used & (lag == 0)
        level = ratings.level[step.skills] + (1 + ratings.coupling[step.skills]) * ability
        figures = (
            *(used * level, fresh * ability, used * ability),
            *(last, last / (1 + lag), last * np.log1p(np.abs(own[:, STREAK])), *means[1:5]),
            *(is_current * means[1], *all_means[1:4], used * all_means[4], fresh * all_means[4]),
            *(used, np.log1p(pause / 600), np.log1p(count), used / count.clip(min=1)),
            *(is_current, np.log1p(lag), means[5], all_means[5], experience, fresh * experience),
        )
        parts.append((np.column_stack(figures), skills, rows))

    describe_rows(answers, course, repeats, np.zeros((len(answers.item), 3)), watch)
    figures, skills, rows = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    return figures[order], skills[order], rows[order].astype(int)
