"""Fits mastery to a log, and turns what the kernels report of it into tables."""

import numpy as np
from scipy.special import expit

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.tracing.fading import N_SLOPES, SLOW_UNIT
from fastcf.kernels.tracing.layout import DAY, Course, Sequences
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
from fastcf.models.tracer.regression import FadingPrior, fit_fading
from fastcf.models.tracer.sequences import sample_of_users

# `mastered` needs this chance, this many answers in the skill, and the last few of them right.
MASTERED, FEWEST_ANSWERS, RIGHT_IN_A_ROW = 0.85, 3, 2

_MOST_ANSWERS, _MOST_LESSONS = 100_000, 30_000  # which hold its fit to a tenth of the whole
_FEWEST_LESSONS = 1000  # on simulated logs, 300 and 3,000 did as well
_EVERY_ANSWER = -1.0  # as the longest answer, it makes each answer a sitting

# A skill that is left alone fades, though a log may be too short or too busy to show it: those who
# come back after months have often been taught meanwhile. So from a day on the prior is a slow
# fall, which from three weeks on is never under 0.1 for each unit of log time.
_DAYS = SLOW_UNIT * np.expm1(np.arange(N_SLOPES)) / DAY  # at which each slope starts
_FADING = FadingPrior(slope=-0.2 * (_DAYS > 1), flattest=-0.1 * (_DAYS > 20))


def by_ratings(skill_easiness: Floats) -> Judge:
    """Mastery as the rating in a skill, plus its easiness. A fit starts from this."""
    weights = np.zeros(N_SLOPES + N_FIGURES, np.float32)
    weights[N_SLOPES : N_SLOPES + N_LEVELS] = 1
    return Judge(weights, np.column_stack([skill_easiness, skill_easiness]))


def fit_judge(
    answers: Sequences,
    course: Course,
    skill_easiness: Floats,
    longest_answer: float,
    rng: np.random.Generator,
    threads: int,
) -> Judge:
    """`skill_easiness` and the intercepts end with one for a skill that nobody has practised."""
    start = by_ratings(skill_easiness)
    if not course.n_skills:
        return start
    answers = sample_of_users(answers, _MOST_ANSWERS, rng)
    figures, skill, row = _chosen_lessons(answers, course, longest_answer, rng, threads)
    correct, is_practised = answers.correct[row], figures[:, IS_PRACTISED] > 0
    log_pause = figures[:, LOG_PAUSE].copy()
    offset = figures[:, :N_LEVELS].sum(axis=1) + skill_easiness[skill]
    figures[:, LOG_PAUSE] = 1  # the pause acts only through the fade, so its place takes a constant
    # A right answer must never leave a user worse off than a wrong one, whatever comes next.
    lowest = np.where(np.arange(N_FIGURES) < N_MERITS, -start.weights[N_SLOPES:], -np.inf)
    prior, group = _FADING._replace(lowest=lowest), 2 * skill + is_practised
    weights, shifts = fit_fading(
        figures, log_pause, offset, correct, prior, group, start.intercepts.size
    )
    constant, weights[N_SLOPES + LOG_PAUSE] = weights[N_SLOPES + LOG_PAUSE], 0
    intercepts = start.intercepts + constant + shifts.reshape(-1, 2)
    return Judge((start.weights + weights).astype(np.float32), intercepts)


def _chosen_lessons(
    answers: Sequences,
    course: Course,
    longest_answer: float,
    rng: np.random.Generator,
    threads: int,
) -> tuple[Array, ...]:
    """Those that open sittings. Where they are few, or there are no times, other answers serve."""
    seen = repeats(*answers[:3])

    def sample(longest: float, most: int, with_first_meetings: bool) -> tuple[Array, ...]:
        figures, skill, row = lessons(answers, course, seen, longest, threads)
        # First meetings with a skill are few, so all are kept. Their own intercepts allow for that.
        is_drawn = rng.random(len(row)) * len(row) < most
        kept = np.where(figures[:, IS_PRACTISED] == 0, with_first_meetings, is_drawn)
        return figures[kept], skill[kept], row[kept]

    if not len(answers.time):
        return sample(_EVERY_ANSWER, _MOST_LESSONS, True)
    openings = sample(longest_answer, _MOST_LESSONS, True)
    if (n_lacking := _FEWEST_LESSONS - int(openings[0][:, IS_PRACTISED].sum())) <= 0:
        return openings
    others = sample(_EVERY_ANSWER, n_lacking, False)
    return tuple(map(np.concatenate, zip(openings, others, strict=True)))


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
