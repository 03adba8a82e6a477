"""Cronbach's alpha, for any log."""

from typing import Any, NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.data.grouping import to_csr
from fastcf.irt.fit.expectation import Point, Sample, Shard, weighted_outcome_counts


class Consistency(NamedTuple):
    alpha: float
    evidence: float  # of a common trait, in standard errors
    without_item: Floats  # alpha, with each item left out in turn


def consistency(sample: Sample, point: Point, scores: Floats) -> Consistency:
    """alpha = k c / (v + (k - 1) c), for a record of the mean length k.

    v is the variance of an answer about its item's mean, and c the covariance of two by one user.
    """
    family, counts = point.family, sample.total(_independent_counts, point)
    n_answers = family.by_item(counts)
    means = family.by_item(counts * scores) / n_answers.clip(1e-300)
    deviations = scores - means[family.item_of_outcome]
    n_users, with_others = sample.total(_with_other_answers, point, deviations)
    n_pairs, products = map(family.by_item, (with_others[:, 0], with_others[:, 1] * deviations))
    squares = family.by_item(counts * deviations**2)
    whole = n_answers.sum(), squares.sum(), n_pairs.sum(), products.sum()
    parts = n_answers, squares, 2 * n_pairs, 2 * products  # a pair is counted from both its items
    alpha, correlation = _alpha(n_users, *whole)
    without = _alpha(n_users, *(total - part for total, part in zip(whole, parts, strict=True)))[0]
    return Consistency(
        float(alpha), float(np.nan_to_num(correlation) * np.sqrt(whole[2] / 2)), without
    )


def _alpha(n_users: float, n_answers: Any, squares: Any, n_pairs: Any, products: Any) -> Any:
    """And the correlation of two answers."""
    with np.errstate(invalid="ignore", divide="ignore"):
        k, v, c = n_answers / n_users, squares / n_answers, products / n_pairs
        is_defined = (n_pairs > 1e-6) & (v > 1e-12) & (v + (k - 1) * c > 1e-9 * v)
        return np.where(is_defined, [k * c / (v + (k - 1) * c), c / v], np.nan)


def _independent_counts(shard: Shard) -> Array:
    return weighted_outcome_counts(shard.independent())


def _with_other_answers(shard: Shard, deviations: Floats) -> tuple[float, Floats]:
    """The users; and by outcome, the count and the sum of its users' other deviations."""
    shard = shard.independent()
    met, weight = to_csr(shard.by_user, shard.n_outcomes), shard.background.weight
    by_user = np.column_stack([shard.answers.lengths, met @ deviations]) * weight[:, None]
    own = weighted_outcome_counts(shard)[:, None] * np.column_stack(
        [np.ones_like(deviations), deviations]
    )
    return float(weight[shard.active].sum()), met.T @ by_user - own
