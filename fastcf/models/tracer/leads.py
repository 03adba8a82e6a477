"""What covariates say of users and items: the *lead* of each over an average one, in log odds.

Networks learn from features that must not hold the answers which they predict. So a user's lead
comes from the other users. An item's comes from the other items, and for training also from the
answers of other folds of users.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from fastcf.arrays import Array, Floats, Singles
from fastcf.covariates.regression import Explainer, Forecast, Regression
from fastcf.data.responses import Responses
from fastcf.kernels.tracing.layout import Sequences
from fastcf.kernels.tracing.ratings import ABILITY_VARIANCE

_FOLDS = 5
_FIRST_ANSWERS = 40  # of a user, which show where they began
_USUAL_VARIANCE = 0.5  # of a lead. Measurements hardly depend on it
_NARROWEST = 0.15  # the least share of a prior's variance that covariates leave


class Explainers(NamedTuple):
    """Either is None if the model has no such covariates."""

    of_users: Explainer | None
    of_items: Explainer | None  # of those with answers

    @classmethod
    def of(cls, by_user: Any, by_item: Any, answers: Responses, threads: int) -> Self:
        return cls(
            None
            if by_user is None
            else Explainer.of(by_user, answers.users, "covariates", threads),
            None
            if by_item is None
            else Explainer.of(by_item, answers.items, "item_covariates", threads),
        )


class ItemLeads(NamedTuple):
    regression: Regression  # for first tries, and for retries
    by_slot: Singles  # [slot, everybody's answers or those apart from a fold]
    fold: Array  # by user, counted from 1
    left: float  # of the usual prior's variance, which is 1, for the items' own effects


def starting_ratings(forecast: Forecast, regression: Regression) -> Singles:
    """As `Sequences.prior` has them."""
    left = (forecast.variance / regression.total).clip(_NARROWEST, 1.5)
    return np.hstack([forecast.mean, ABILITY_VARIANCE * (left - 1)], dtype=np.float32)


def of_users(explainer: Explainer, answers: Sequences) -> tuple[Regression, Singles]:
    """And each user's starting rating. The answers have their easiness."""
    lengths = answers.lengths.clip(max=_FIRST_ANSWERS)
    user = np.arange(len(lengths)).repeat(lengths)
    rows = np.arange(len(user)) + (answers.start[:-1] - lengths.cumsum() + lengths)[user]
    chance = expit(answers.easiness[rows])
    totals = _totals(user, len(lengths), answers.correct[rows], chance)
    leads, information = _measured(totals)
    # Answers whose chances differ move less with a lead than their one rate would.
    response = np.bincount(user, chance * (1 - chance)) / (totals[2] * (1 - totals[2] / totals[0]))
    found = explainer.explain((leads / response.clip(0.3))[:, None], 1 / (information * response))
    return found.regression, starting_ratings(found.priors, found.regression)


def of_items(
    explainer: Explainer,
    answers: Sequences,
    slot: Array,
    ability: Singles,
    counted: Array,
    rng: np.random.Generator,
) -> ItemLeads:
    """The answers have the easiness of their skills. Users who are not `counted` make a last fold,
    which no fold learns from."""
    n_slots = 2 * len(explainer.design.dense)
    fold = np.where(counted, rng.permutation(len(counted)) % _FOLDS, _FOLDS)
    cell = slot.astype(np.intp) * (_FOLDS + 1) + fold.repeat(answers.lengths)
    totals = _totals(
        cell, n_slots * (_FOLDS + 1), answers.correct, expit(answers.easiness + ability)
    )
    apart = 1 - np.eye(_FOLDS + 1)
    apart[_FOLDS] = 0
    leads, information = _measured(
        totals.reshape(3, n_slots, -1) @ np.column_stack([np.ones(_FOLDS + 1), apart])
    )
    # One regression serves all the folds, if each measurement counts by its share of the weight.
    weights = information / (1 + _USUAL_VARIANCE * information)
    found, by_slot = [], np.empty(leads.shape, np.float32)
    for tries in slice(0, None, 2), slice(1, None, 2):
        own = weights[tries]
        shares = own / own[:, :1] * own[:, 0].sum() / own.sum(axis=0)
        found.append(
            explainer.explain(leads[tries] * shares, 1 / information[tries, 0], n_learned=1)
        )
        by_slot[tries] = found[-1].priors.mean + found[-1].regression.intercept
    regression = Regression.beside([each.regression for each in found])
    left = np.median(found[0].priors.variance[:, 0]) / min(regression.total[0], 1)
    return ItemLeads(regression, by_slot, fold + 1, float(np.clip(left, _NARROWEST, 1)))


def _totals(code: Array, size: int, correct: Array, chance: Array) -> Floats:
    """The answers, the right ones, and how many of those were expected."""
    return np.array([np.bincount(code, each, size) for each in (None, correct, chance)])


def _measured(totals: Floats) -> tuple[Floats, Floats]:
    """Each lead from its own answers, and its precision: a Newton step from a shrunk estimate."""
    n, right, expected = totals.clip(min=0)
    rate = (expected / n.clip(min=1)).clip(1e-4, 1 - 1e-4)
    more_right, more_wrong = 1 + _USUAL_VARIANCE * np.array(
        [right * (1 - rate), (n - right) * rate]
    )
    shrunk = np.log(more_right / more_wrong)
    chance = expit(logit(rate) + shrunk)
    information = (n * chance * (1 - chance)).clip(min=1e-9)
    return shrunk + (right - n * chance) / information, information
