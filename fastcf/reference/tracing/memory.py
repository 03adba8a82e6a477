"""The features of memory and evidence. Every row is answered and asked."""

from typing import Any

import numpy as np

from fastcf.reference.tracing.features import times_asked
from fastcf.reference.tracing.ratings import steps

LONG_PAUSE = 3600.0


def recall_rows(answers: Any, course: Any, longest_answer: float, watch: Any = None) -> Any:
    """`watch` is shown each step, with its pairs of user and item and their memories after it."""
    (n_rows, n_columns), n_users = answers.evidence.shape, len(answers.start) - 1
    user = np.arange(n_users).repeat(np.diff(answers.start))
    pair = np.unique(user * (answers.item.max() + 1.0) + answers.item, return_inverse=True)[1]
    memories, of_items = np.zeros((13, n_rows)), np.zeros((2, n_rows, n_columns))
    reviews, of_users = np.zeros((2, n_users)), np.zeros((2, n_users, n_columns))
    of_skills = np.zeros((n_users, course.n_skills, n_columns))
    memory_features, evidence_features = np.zeros((n_rows, 16)), np.zeros((n_rows, n_columns, 5))
    asked = times_asked(answers, longest_answer)
    for step in steps(answers, course):
        users, rows, pairs = step.users, step.rows, pair[step.rows]
        time = answers.time[rows] if len(answers.time) else 0.0
        count, last_time, first_time, last_pause, strength, successes, lapses, *rest = memories[
            :, pairs
        ]
        last_review, first_answer, quick, slow, streak, errors = rest
        met = count > 0
        pause = met * (asked[rows] - last_time)
        spacing = pause / (pause + LONG_PAUSE)
        logs = np.log1p([strength / LONG_PAUSE, last_pause, (last_time - first_time) / LONG_PAUSE])
        memory_features[rows] = np.column_stack([
            np.log1p(pause), spacing, pause / (pause + strength + LONG_PAUSE), met, *logs,
            np.log1p(successes), np.log1p(lapses), last_review, first_answer, quick, slow,
            np.sign(streak) * np.log1p(np.abs(streak)), np.log1p(errors),
            met * reviews[:, users].sum(axis=0),
        ])  # fmt: skip
        in_skills = np.reshape(
            [step.mean(each) for each in of_skills[step.skills].T], (n_columns, len(rows))
        )
        evidence_features[rows] = np.dstack([*of_items[:, pairs], *of_users[:, users], in_skills.T])

        right, values = 1.0 * answers.correct[rows], answers.evidence[rows]
        sign, pause = 2 * right - 1, met * (time - last_time)
        spacing = pause / (pause + LONG_PAUSE)
        memories[:, pairs] = np.broadcast_arrays(
            *(count + 1, time, np.where(met, first_time, time), pause),
            np.where(right, strength + pause, 0.2 * strength),
            *(successes + right * spacing, lapses + (1 - right) * spacing),
            *(last_review + spacing * (sign - last_review), np.where(met, first_answer, sign)),
            *(quick + 0.5 * (sign - quick), slow + 0.2 * (sign - slow)),
            *(sign + np.where(streak * sign > 0, streak, 0), errors * (1 - spacing) + 1 - right),
        )
        reviews[:, users] += [[0.1], [0.01]] * spacing * (sign - reviews[:, users])
        of_items[0, pairs] = of_users[0, users] = values
        of_items[1, pairs] += np.maximum(0.4, 1 / (count + 1))[:, None] * (
            values - of_items[1, pairs]
        )
        of_users[1, users] += 0.15 * (values - of_users[1, users])
        of_skills[step.skills] += 0.4 * (values[step.answer] - of_skills[step.skills])
        if watch:
            watch(step, pairs, memories[:, pairs], of_items[:, pairs], reviews[1, users])
    return np.hstack([memory_features, evidence_features.reshape(n_rows, -1)])
