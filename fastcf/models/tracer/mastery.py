"""Fits mastery to a log, and turns what the kernels report of it into tables."""

import numpy as np
from scipy.special import expit

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.runtime.threads import balanced_spans
from fastcf.kernels.tracing.fading import N_SLOPES
from fastcf.kernels.tracing.layout import Course, Sequences
from fastcf.kernels.tracing.mastery import (
    IS_PRACTISED,
    LOG_ODDS,
    LOG_PAUSE,
    N_ANSWERS,
    N_FIGURES,
    N_LEVELS,
    N_MERITS,
    STREAK,
    VARIANCE,
    Judge,
    lessons,
)
from fastcf.kernels.tracing.repeats import repeats
from fastcf.models.tracer.regression import fit_fading

# `mastered` needs this chance, this many answers in the skill, and the last few of them right.
MASTERED, FEWEST_ANSWERS, RIGHT_IN_A_ROW = 0.85, 3, 2

_MOST_ANSWERS, _MOST_LESSONS = 100_000, 30_000  # which hold its fit to a tenth of the whole


def by_ratings(skill_easiness: Floats) -> Judge:
    """Mastery as the rating in a skill, plus its easiness. A fit starts from this."""
    weights = np.zeros(N_SLOPES + N_FIGURES, np.float32)
    weights[N_SLOPES : N_SLOPES + N_LEVELS] = 1
    return Judge(weights, np.column_stack([skill_easiness, skill_easiness]))


def fit_judge(
    answers: Sequences,
    course: Course,
    skill_easiness: Floats,
    rng: np.random.Generator,
    threads: int,
) -> Judge:
    """`skill_easiness` and the intercepts end with one for a skill that nobody has practised."""
    start = by_ratings(skill_easiness)
    if not course.n_skills:
        return start
    users = rng.permutation(len(answers.lengths))
    answers = answers.of(users[slice(*balanced_spans(answers.lengths[users], _MOST_ANSWERS)[0])])
    figures, skill, row = lessons(answers, course, repeats(*answers[:3]), threads)
    # First meetings with a skill are few, so all are kept. Their own intercepts allow for that.
    is_first = figures[:, IS_PRACTISED] == 0
    kept = np.flatnonzero(is_first | (rng.random(len(row)) * len(row) < _MOST_LESSONS))
    figures, skill, correct = figures[kept], skill[kept], answers.correct[row[kept]]
    log_pause = figures[:, LOG_PAUSE].copy()
    offset, group = (
        figures[:, :N_LEVELS].sum(axis=1) + skill_easiness[skill],
        2 * skill + ~is_first[kept],
    )
    figures[:, LOG_PAUSE] = 1  # the pause acts only through the fade, so its place takes a constant
    # A right answer must never leave a user worse off than a wrong one, whatever comes next.
    lowest = np.where(np.arange(N_FIGURES) < N_MERITS, -start.weights[N_SLOPES:], -np.inf)
    groups = group, start.intercepts.size
    weights, shifts = fit_fading(figures, log_pause, offset, correct, lowest, *groups)
    constant, weights[N_SLOPES + LOG_PAUSE] = weights[N_SLOPES + LOG_PAUSE], 0
    intercepts = start.intercepts + constant + shifts.reshape(-1, 2)
    return Judge((start.weights + weights).astype(np.float32), intercepts)


def mastery_columns(judged: Singles) -> dict[str, Array]:
    """From what the kernels report, whose last axis has the figures of one skill."""
    chance, n_answers = expit(judged[..., LOG_ODDS].astype(float)), judged[..., N_ANSWERS]
    has_shown_it = (n_answers >= FEWEST_ANSWERS) & (judged[..., STREAK] >= RIGHT_IN_A_ROW)
    return {
        "mastery": chance,
        "mastery_se": chance * (1 - chance) * np.sqrt(judged[..., VARIANCE]),
        "n_answers": n_answers.astype(np.int64),
        "mastered": has_shown_it & (chance >= MASTERED),
    }
