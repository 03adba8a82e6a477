"""The score on all of a bank's items, from the answers to some."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import warn
from fastcf.data.grouping import group, pair_means, row_sums, to_csr
from fastcf.data.responses import Responses
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.inference.outsiders import allowing_for_outsiders, readiness
from fastcf.irt.model.families import SLOPE
from fastcf.kernels.irt import quadrature

TAILS = np.array([0.025, 0.975])
# Chosen on adaptive tests of 50 items from legalbench, tasks, gsm, ifeval, musr and five.
_TRUST_IN_FACTORS, _LEAST_OWN_LUCK = 0.5, 0.3
_FLATTERY = 16.0  # in answers. An item that was picked for its slope has less than it seemed to
_UNSEEN_FACTORS = 0.1


class Curves(NamedTuple):
    """Each item's marks. Tables are [item, node]."""

    nodes: Floats
    scores: Floats  # by outcome
    means: Floats
    spreads: Floats
    pulls: Floats  # the root of its information, with the sign of its slope
    lowest: Floats
    highest: Floats
    step: float  # the usual gap between two scores
    n_answers: float  # on which a typical item was fitted, or 0 if that is not known

    @classmethod
    def of(cls, calibration: Calibration) -> Self:
        (family, items, population), categories = calibration.point, calibration.categories
        chances, scores, worth = calibration.chances, categories.scores, categories.scores[:, None]
        means = family.by_item(chances * worth)
        variances = family.by_item(chances * (worth - means[family.item_of_outcome]) ** 2)
        pulls = np.sqrt(family.information(items, population.nodes)) * np.sign(
            items[SLOPE, :, None]
        )
        step = float(np.median(np.diff(scores)[family.category_of_outcome[1:] > 0]))
        return cls(
            population.nodes,
            scores,
            means,
            np.sqrt(variances),
            pulls,
            categories.minima,
            categories.maxima,
            step,
            calibration.facts.answers_to_an_item,
        )


def full_scores(
    curves: Curves,
    shard: Shard,
    responses: Responses,
    items: Array,
    loadings: Floats,
    fitted_range: Floats,
) -> pd.DataFrame:
    """`shard` has the posteriors of the users in `responses`, and `items` its items' codes."""
    users, n_items = responses.users.ids, len(curves.means)
    # The marks themselves, since a category may stand for a band of them.
    marks = pair_means(group(responses.user, items, responses.score, len(users), n_items))
    estimates = estimate(curves, marks, shard.weights, loadings)
    width, lowest = curves.highest - curves.lowest, curves.lowest[marks.column]
    asked, gained = row_sums(marks, width[marks.column]), row_sums(marks, marks.value - lowest)
    expected = _at_answers(curves.means, marks, shard.weights)
    # Whatever the model misses on the asked items, it is taken to miss on the rest.
    missed = row_sums(marks, marks.value - expected) * (1 / asked - 1 / width.sum())
    mixed, is_outside = allowing_for_outsiders(
        estimates,
        estimates[0] + missed,
        marks.lengths,
        n_items,
        fitted_range,
        readiness(marks.lengths),
    )
    mixed = mixed.clip(gained / width.sum(), 1 - (asked - gained) / width.sum())
    return interval_table(mixed, is_outside, users, fitted_range)


def score_range(shard: Shard, curves: Curves) -> Floats:
    """Of these users' full scores."""
    marks = pair_means(shard.answers._replace(value=curves.scores[shard.by_user.column]))
    shares = estimate(curves, marks, shard.weights, np.zeros(0))[0, shard.active]
    return outer_percents(shares.min(), shares.max())


def outer_percents(lowest: float, highest: float) -> Floats:
    """A range of shares, rounded outwards so that its ends are nobody's own."""
    return np.array([np.floor(100 * lowest + 1e-9), np.ceil(100 * highest - 1e-9)]) / 100


def estimate(curves: Curves, marks: Rows, weights: Floats, loadings: Floats) -> Floats:
    """Each user's score, low and high, as shares. `marks` has no repeats.

    The marks of the asked items are known. Those of the rest vary for three reasons: doubt about
    the ability, each answer's own luck, and luck that clusters of items share.
    """
    asked = to_csr(marks, len(curves.means))

    def of_the_rest(by_item: Floats) -> Floats:
        return by_item.sum(axis=0) - asked @ by_item

    def expected(by_node: Floats) -> Floats:
        return np.einsum("un,un->u", weights, by_node)

    at_nodes = of_the_rest(curves.means)
    mean = expected(at_nodes)
    gaps = at_nodes - mean[:, None]
    variance = expected(gaps**2 + of_the_rest(curves.spreads**2)).clip(min=0)
    if loadings.size:
        variance += _shared_luck(curves, marks, weights, loadings, expected(gaps * curves.nodes))
    if curves.n_answers:  # the items are estimates
        doubt = _FLATTERY / curves.n_answers + _UNSEEN_FACTORS * bool(loadings.size)
        variance *= (1 + doubt * _pickedness(curves, marks, weights)) ** 2
        if loadings.size:
            mean += _TRUST_IN_FACTORS * _from_factors(curves, marks, weights, loadings)

    least = of_the_rest(curves.lowest)
    room = of_the_rest(curves.highest - curves.lowest).clip(min=0)
    gained = (mean - least).clip(0, room)
    low, high = _quantiles(gained, variance, room, curves.step)
    sure = row_sums(marks, marks.value) + least - curves.lowest.sum()
    totals = sure + np.stack([gained, np.minimum(low, gained), np.maximum(high, gained)])
    return (totals / (curves.highest - curves.lowest).sum()).clip(0, 1)


def interval_table(
    estimates: Floats, is_outside: Array, users: pd.Index, fitted: Floats
) -> pd.DataFrame:
    is_outside = is_outside | (estimates[0] < fitted[0] - 1e-9) | (estimates[0] > fitted[1] + 1e-9)
    if is_outside.any():
        warn(
            f"{is_outside.sum():,} of {len(users):,} users, such as "
            f"{users[is_outside].tolist()[0]!r}, may lie outside the range of full scores that was "
            f"fitted, {fitted[0]:.2f} to {fitted[1]:.2f}. The column outside marks them, and their "
            "scores are less sure."
        )
    table = pd.DataFrame(estimates.T, users.rename("user_id"), ["score", "low", "high"])
    return table.assign(outside=is_outside)


def _at_answers(table: Floats, marks: Rows, weights: Floats) -> Floats:
    """From [item, node] to its posterior mean for each answer."""
    return quadrature.expectations(weights, np.ascontiguousarray(table), marks.row, marks.column, 1)


def _pickedness(curves: Curves, marks: Rows, weights: Floats) -> Floats:
    """From 0 for items like the bank's, to 1 for those that tell this user twice as much."""
    information = curves.pulls**2
    asked = row_sums(marks, _at_answers(information, marks, weights)) / marks.lengths.clip(min=1)
    return (asked / (weights @ information.mean(axis=0)).clip(min=1e-12) - 1).clip(0, 1)


def _from_factors(curves: Curves, marks: Rows, weights: Floats, loadings: Floats) -> Floats:
    """The marks that the rest should gain, by a regression on the luck that items share."""
    (n_items, size), own = loadings.shape, (1 - (loadings**2).sum(axis=1)).clip(min=_LEAST_OWN_LUCK)
    means, spreads = (_at_answers(each, marks, weights) for each in (curves.means, curves.spreads))
    least = 0.2 * (curves.highest - curves.lowest)[marks.column]  # or one surprise would decide
    luck, scaled = (marks.value - means) / spreads.clip(min=least), loadings / own[:, None]
    products = to_csr(marks, n_items) @ (scaled[:, :, None] * loadings[:, None]).reshape(
        n_items, -1
    )
    precision = products.reshape(-1, size, size) + np.eye(size)
    factors = np.linalg.solve(precision, (to_csr(marks, n_items, luck) @ scaled)[..., None])[..., 0]
    of_the_rest = (
        weights @ (curves.spreads.T @ loadings) - to_csr(marks, n_items, spreads) @ loadings
    )
    return (factors * of_the_rest).sum(axis=1)


def _shared_luck(
    curves: Curves, marks: Rows, weights: Floats, loadings: Floats, leverage: Floats
) -> Floats:
    """The variance that correlations between items add to the error.

    Luck of one standard deviation on an unasked item raises the truth by its spread. On an asked
    one it raises the estimate by its pull times `leverage`, which is the posterior covariance of
    the ability and the unasked marks. With those effects h, this is the sum over i != j of
    h[i] h[j] correlation[i, j].
    """
    spreads, pulls = (_at_answers(each, marks, weights) for each in (curves.spreads, curves.pulls))
    effects, shared, n_items = (
        -leverage[marks.row] * pulls,
        (loadings**2).sum(axis=1),
        len(loadings),
    )
    by_factor = weights @ (curves.spreads.T @ loadings)
    by_factor += to_csr(marks, n_items, effects - spreads) @ loadings
    own = weights @ (shared @ curves.spreads**2)
    own += to_csr(marks, n_items, effects**2 - spreads**2) @ shared
    return ((by_factor**2).sum(axis=1) - own).clip(min=0)


def _quantiles(mean: Floats, variance: Floats, room: Floats, step: float) -> Floats:
    """Of marks from 0 to `room`, by the beta distribution with these moments.

    Each mark is spread over one step, so that an interval can take in the first and the last.
    """
    width = room + step
    centre = (mean + step / 2) / width
    size = (centre * (1 - centre) * width**2 / (variance + step**2 / 12) - 1).clip(min=0.01)
    shares = betaincinv(centre * size, (1 - centre) * size, TAILS[:, None])
    return (shares * width - step / 2).clip(0, room)
