"""The chance of recalling an item at a later sitting. Every row is answered and asked."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from fastcf.reference.tracing.fading import N_SLOPES, faded
from fastcf.reference.tracing.features import times_asked
from fastcf.reference.tracing.memory import recall_rows

DAY, FLOOR = 86_400.0, 0.15


def retained(answers: Any, course: Any, weights: Any, longest_answer: float) -> tuple[Any, Any]:
    """Each row's figures, and its log odds when it is asked. Both are zeros at a first meeting."""
    n_rows, n_users = len(answers.item), len(answers.start) - 1
    asked, slopes = times_asked(answers, longest_answer), weights[:N_SLOPES]
    figures, log_odds = np.zeros((n_rows, len(weights) - N_SLOPES - 1)), np.zeros(n_rows)
    histories = np.zeros((n_rows, figures.shape[1] - 2))  # by pair, as the next five are
    durability, errors, last_time, survived, slowness = np.zeros((5, n_rows))
    gaps = np.diff(answers.time, prepend=0).clip(min=0) if len(answers.time) else np.zeros(n_rows)
    offset, pace, variance = np.zeros(n_users), np.zeros(n_users), np.full(n_users, 0.2)
    own_form, skill_form = np.zeros((2, n_users)), np.zeros((2, n_users, course.n_skills))

    def fall(seconds: Any) -> Any:
        return faded(slopes, np.empty((len(seconds), 0)), np.log1p(seconds.clip(min=0) / 600))

    def watch(step: Any, pairs: Any, memories: Any, evidence: Any, recent_reviews: Any) -> None:
        users, rows = step.users, step.rows
        count, time, first_time, pause, strength, successes, lapses, *_, recent_errors = memories
        met, right, easiness = count > 1, 1.0 * answers.correct[rows], answers.easiness[rows]
        forms = np.column_stack([own_form[1, users], step.mean(skill_form[1][step.skills])])
        figures[rows] = met[:, None] * np.hstack([forms, histories[pairs]])
        level = durability[pairs] + forms @ weights[N_SLOPES : N_SLOPES + 2]
        longest = weights[-1] * DAY + 2 * survived[pairs]
        excess = (level + fall(longest) - logit((0.9 - FLOOR) / (1 - FLOOR))).clip(min=0)

        def after(seconds: Any) -> Any:
            curve = level + fall(seconds) - excess * np.minimum(seconds / longest, 1) ** 2
            return logit(FLOOR + (1 - FLOOR) * expit(curve)) + offset[users]

        when_asked, when_given = after(met * (asked[rows] - last_time[pairs])), after(pause)
        log_odds[rows] = met * when_asked

        is_review = pause > longest_answer
        chance, reviewers = expit(when_given[is_review]), users[is_review]
        narrowed = 1 / (1 / variance[reviewers] + chance * (1 - chance))
        offset[reviewers] += narrowed * (right[is_review] - chance)
        variance[reviewers] = np.minimum(narrowed + 3e-5, 0.2)

        n_seen, gap = own_form[0, users], gaps[rows]
        is_timed = (n_seen > 0) & (gap <= longest_answer)
        rate = np.where(pace[users], np.maximum(0.01, 1 / n_seen.clip(min=1)), 1)
        pace[users] += is_timed * rate * (np.log1p(gap) - pace[users])
        departure = (np.log1p(gap) - pace[users]).clip(-2.5, 2.5)
        slowness[pairs] += is_timed * 0.3 * (departure - slowness[pairs])

        errors[pairs] += 1 - right
        survived[pairs] = right * (survived[pairs] + pause)
        merits = np.log1p(
            [strength / DAY, survived[pairs] / DAY, (time - first_time) / DAY, successes, count]
        )
        faults = np.log1p([errors[pairs], recent_errors, lapses])
        histories[pairs] = np.column_stack([
            np.ones(len(rows)), *merits, *-faults, -1.0 * (errors[pairs] > 0), right - 1,
            -slowness[pairs], easiness, recent_reviews,
            evidence.transpose(1, 2, 0).reshape(len(rows), -1),
        ])  # fmt: skip
        fitted, before = histories[pairs] @ weights[N_SLOPES + 2 : -1], durability[pairs]
        grown = np.maximum(fitted, before + 0.05 * pause / (pause + DAY))
        moved = np.where(right, grown, np.minimum(fitted, before - 0.05))
        durability[pairs], last_time[pairs] = np.where(met, moved, fitted), time
        surprise = right - expit(easiness)
        _note(own_form, (users,), surprise, 0.0)
        _note(skill_form, step.skills, surprise[step.answer], 0.05)

    recall_rows(answers, course, longest_answer, watch)
    return figures, log_odds


def _note(counts_and_forms: Any, which: Any, surprise: Any, least_rate: float) -> None:
    count, form = counts_and_forms
    count[which] += 1
    form[which] += np.maximum(1 / (count[which] + 8), least_rate) * (surprise - form[which])
