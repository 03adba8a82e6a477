"""Fits what memory and evidence say of an answer, before any network.

A network alone would confuse time with the number of answers between, and could not carry
forgetting on past the longest pause that it had seen.
"""

import numpy as np

from fastcf.arrays import Array, Singles
from fastcf.kernels.tracing.descent import Examples
from fastcf.kernels.tracing.fading import N_SLOPES, SLOW_UNIT
from fastcf.kernels.tracing.features import CONSTANT, N_BASIC, RATED_LOG_ODDS
from fastcf.kernels.tracing.layout import Course, Sequences
from fastcf.kernels.tracing.memory import LOG_PAUSE, TIMELY
from fastcf.kernels.tracing.recall import NO_WEIGHTS, Recall, reviews
from fastcf.kernels.tracing.retention import FLOOR
from fastcf.models.tracer.regression import Prior, fit_fading
from fastcf.models.tracer.sequences import sample_of_users

_MOST_ANSWERS, _MOST_ROWS = 200_000, 40_000

# The priors of retention lie between what the first four fifths of two learners' flashcards give.
_SLOPES = np.interp(range(N_SLOPES), [3, 5], [-0.5, -0.8])  # steeper from three hours to a day
_CURVE = Prior(slope=_SLOPES, flattest=-0.25, slope_precision=3.0, bend_precision=10.0)
# By figure: the mean, the standard deviation, and the lowest weight.
_FIGURES = [
    (1.0, 1.5, 0.0),  # form, overall
    (1.0, 1.0, 0.0),  # and in the item's skills
    (4.3, 0.7, -np.inf),  # the constant
    (0.3, 0.2, 0.0),  # strength
    (0.2, 0.2, 0.0),  # age
    (0.4, 0.4, 0.0),  # spaced successes
    (0.4, 0.4, 0.0),  # answers
    (0.7, 0.5, 0.0),  # errors
    (0.5, 0.4, 0.0),  # recent errors
    (0.1, 0.3, 0.0),  # lapses
    (0.3, 0.3, 0.0),  # there has been any error
    (0.7, 0.4, 0.0),  # the last answer was wrong
    (0.4, 0.5, 0.0),  # slowness
    (0.3, 0.4, 0.0),  # the item's easiness
    (0.3, 0.5, 0.0),  # the user's recent reviews
]
_EVIDENCE = 0.0, 0.2, -np.inf
# In a review, every feature may correct retention a little. This is the precision of its effect for
# one standard deviation. On those flashcards, from 400 to 2,000 did equally well.
_IN_REVIEW = 800.0


def fit_retention(
    answers: Sequences, course: Course, longest_answer: float, rng: np.random.Generator
) -> Singles:
    if not len(answers.time):
        return NO_WEIGHTS
    answers = sample_of_users(answers, _MOST_ANSWERS, rng)
    figures, pauses = reviews(answers, course, longest_answer)
    rows = pauses > longest_answer
    of_evidence = [_EVIDENCE] * 2 * answers.evidence.shape[1]
    mean, spread, lowest = np.array(_FIGURES + of_evidence).T
    prior = _CURVE._replace(weight=mean, weight_precision=spread**-2, lowest=lowest)
    log_pause = np.log1p(pauses[rows] / SLOW_UNIT).astype(np.float32)
    weights = fit_fading(figures[rows], log_pause, 0.0, answers.correct[rows], prior, floor=FLOOR)[
        0
    ]
    return weights.astype(np.float32)


def fit_recall(
    recall: Recall, examples: Examples, is_free: Array, rng: np.random.Generator
) -> Recall:
    """Given retention, the weights for reviews and for other answers, from the free rows."""
    width = examples.features.shape[1]

    def sample(is_wanted: Array) -> tuple[Singles, Array]:
        rows = np.flatnonzero(is_free & is_wanted)
        rows = rows[rng.random(len(rows)) * len(rows) < _MOST_ROWS]
        return examples.features[rows], examples.correct[rows]

    def weights_of(used: Array, features: Singles, correct: Array, prior: Prior) -> Singles:
        log_pause, offset = features[:, LOG_PAUSE], features[:, RATED_LOG_ODDS]
        weights = np.zeros(N_SLOPES + width, np.float32)
        places = np.r_[:N_SLOPES, N_SLOPES + used]
        weights[places] = fit_fading(features[:, used], log_pause, offset, correct, prior)[0]
        return weights

    is_review = examples.features[:, LOG_PAUSE] > np.log1p(recall.longest_answer)
    used = np.setdiff1d([RATED_LOG_ODDS, CONSTANT, *range(N_BASIC, width)], TIMELY)
    recall = recall._replace(in_practice=weights_of(used, *sample(~is_review), Prior()))
    if not len(recall.retention):
        return recall
    features, correct = sample(is_review)
    used = np.setdiff1d(range(CONSTANT, width), TIMELY)
    variance = features[:, used].var(axis=0) if len(correct) else 0.0
    precision = _IN_REVIEW * variance + np.where(used == CONSTANT, 0.01, Prior().weight_precision)
    prior = Prior(slope_precision=1e6, weight_precision=precision)  # the curve stays as it is
    return recall._replace(in_review=weights_of(used, features, correct, prior))
