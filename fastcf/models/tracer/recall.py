"""Fits what memory and evidence say of an answer, before any network.

A network alone would confuse time with the number of answers between, and could not carry
forgetting on past the longest pause that it had seen.
"""

import numpy as np

from fastcf.arrays import Array, Singles
from fastcf.kernels.tracing.descent import Examples
from fastcf.kernels.tracing.fading import N_SLOPES, SLOW_UNIT
from fastcf.kernels.tracing.features import CONSTANT, N_BASIC, RATED_LOG_ODDS
from fastcf.kernels.tracing.layout import DAY, Course, Sequences
from fastcf.kernels.tracing.memory import LOG_PAUSE, TIMELY
from fastcf.kernels.tracing.recall import NO_WEIGHTS, Recall, reviews
from fastcf.kernels.tracing.retention import FLOOR
from fastcf.models.tracer.regression import FadingPrior, fit_fading
from fastcf.models.tracer.sequences import sample_of_users

_MOST_ANSWERS, _MOST_ROWS = 200_000, 40_000

# The priors of retention lie between what the first four fifths of two learners' flashcards give.
_SLOPES = np.interp(range(N_SLOPES), [3, 5], [-0.5, -0.8])  # steeper from three hours to a day
_CURVE = FadingPrior(slope=_SLOPES, flattest=-0.35, slope_precision=3.0, bend_precision=10.0)
# By figure: the mean, the standard deviation, and the lowest weight.
_FIGURES = [
    (1.0, 1.5, 0.0),  # form, overall
    (1.0, 1.0, 0.0),  # and in the item's skills
    (4.7, 0.7, -np.inf),  # the constant
    (0.15, 0.2, 0.0),  # strength
    (0.2, 0.2, 0.0),  # the time survived since the last error
    (0.15, 0.2, 0.0),  # age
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
_CONSTANT, _EASINESS = 2, 14  # among those
_REACH_IN_DAYS = 30, 3650
_EVIDENCE = 0.0, 0.2, -np.inf
# In a review, every feature may correct retention a little. This is the precision of its effect for
# one standard deviation. On those flashcards, from 400 to 2,000 did equally well.
_IN_REVIEW = 800.0
_LEAST_VARIANCE = 0.05  # a feature that has hardly varied in a short log may yet do so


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
    # How easy the whole log is says little of later days: a first sitting may be all right answers.
    figures, usual = figures[rows], answers.easiness.mean()
    figures[:, _EASINESS] -= usual
    weights = fit_fading(figures, log_pause, 0.0, answers.correct[rows], prior, floor=FLOOR)[0]
    weights[N_SLOPES + _CONSTANT] -= usual * weights[N_SLOPES + _EASINESS]
    reach = np.quantile(pauses[rows], 0.99) / DAY if rows.any() else 0
    return np.append(weights, np.clip(reach, *_REACH_IN_DAYS)).astype(np.float32)


def fit_recall(
    recall: Recall, examples: Examples, is_free: Array, rng: np.random.Generator
) -> Recall:
    """Given retention, the weights for reviews and for other answers, from the free rows."""
    width = examples.features.shape[1]

    def sample(is_wanted: Array) -> tuple[Singles, Array]:
        rows = np.flatnonzero(is_free & is_wanted)
        rows = rows[rng.random(len(rows)) * len(rows) < _MOST_ROWS]
        return examples.features[rows], examples.correct[rows]

    def weights_of(used: Array, features: Singles, correct: Array, prior: FadingPrior) -> Singles:
        log_pause, offset = features[:, LOG_PAUSE], features[:, RATED_LOG_ODDS]
        weights = np.zeros(N_SLOPES + width, np.float32)
        places = np.r_[:N_SLOPES, N_SLOPES + used]
        weights[places] = fit_fading(features[:, used], log_pause, offset, correct, prior)[0]
        return weights

    is_review = examples.features[:, LOG_PAUSE] > np.log1p(recall.longest_answer)
    used = np.setdiff1d([RATED_LOG_ODDS, CONSTANT, *range(N_BASIC, width)], TIMELY)
    recall = recall._replace(in_practice=weights_of(used, *sample(~is_review), FadingPrior()))
    if not len(recall.retention):
        return recall
    features, correct = sample(is_review)
    used = np.setdiff1d(range(CONSTANT, width), TIMELY)
    # About their means, the features can tell one review from another but cannot move them all.
    centre = features.sum(axis=0) / max(len(correct), 1) * np.isin(range(width), used[1:])
    features = features - centre
    variance = (features[:, used] ** 2).sum(axis=0) / max(len(correct), 1)
    precision = _IN_REVIEW * (variance + _LEAST_VARIANCE)
    prior = FadingPrior(slope_precision=1e6, weight_precision=precision)  # the curve stays as it is
    weights = weights_of(used, features, correct, prior)
    weights[N_SLOPES + CONSTANT] -= weights[N_SLOPES:] @ centre
    return recall._replace(in_review=weights)
