"""Adaptive tests on a plain grid of abilities, for all examinees at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcf.reference.factors.updates import uniform

Array = NDArray[Any]


def simulate(
    pool: Any,
    offsets: Array,
    eligibility: Array,
    prior: Array,
    nodes: Array,
    true_chances: Array,
    seeds: Array,
) -> tuple[Array, Array, Array, Array]:
    """The items and categories as [examinee, step] with -1 after the end, the means and variances.

    `true_chances` is [examinee, outcome].
    """
    n, width, first_outcomes = len(seeds), len(eligibility), offsets.astype(np.int64)
    draws = np.array([uniform(int(seed), 3 * width) for seed in seeds]).reshape(n, 3, width)
    ratios = (draws[:, 0] / eligibility).astype(np.float32)
    penalties = np.where(ratios < 1, np.float32(0), np.float32(-1e6) * ratios)
    reached = np.pad(true_chances.cumsum(axis=1), [(0, 0), (1, 0)])
    logs, counts = np.tile(prior, (n, 1)), np.zeros((n, len(pool.shares)))
    items, categories = np.full((2, n, pool.max_items), -1)
    means, variances, going = np.empty(n), np.empty(n), np.arange(n)
    in_skill = pool.outside[:-1] == 0
    for step in range(pool.max_items + 1):
        weights = np.exp(logs[going] - logs[going].max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        means[going] = mean = weights @ nodes
        variances[going] = variance = weights @ nodes**2 - mean**2
        is_clear = np.abs(mean - pool.cut) >= pool.margin * np.sqrt(variance)
        stops = (step >= pool.min_items) & (is_clear | (variance <= pool.stop_variance))
        going, weights = going[~stops], weights[~stops]
        if step == pool.max_items or not len(going):
            break
        gains = weights.astype(np.float32) @ pool.information + penalties[going]
        gains += pool.outside[_neediest(pool, gains, counts[going], step)]
        chosen = _one_of_the_best(gains, pool.top, draws[going, 1, step])
        luck = draws[going, 2, chosen] + reached[going, first_outcomes[chosen]]
        sizes, category = np.diff(first_outcomes)[chosen], np.zeros(len(going), np.int64)
        for k in range(1, sizes.max()):
            category += (k < sizes) & (
                reached[going, first_outcomes[chosen] + np.minimum(k, sizes)] <= luck
            )
        items[going, step], categories[going, step] = chosen, category
        logs[going] += pool.log_table[first_outcomes[chosen] + category]
        penalties[going, chosen] = -np.inf
        counts[going] += in_skill[:, chosen].T
    return items, categories, means, variances


def _neediest(pool: Any, gains: Array, counts: Array, step: int) -> Array:
    """Each examinee's skill, or -1 for any."""
    if not len(pool.shares):
        return np.array([-1])
    has_items = np.isfinite(gains) @ (pool.outside[:-1] == 0).T
    behind = np.where(has_items, pool.shares * (step + 1) - counts, 0).round(8)
    return np.where(behind.max(axis=1) > 0, behind.argmax(axis=1), -1)


def _one_of_the_best(gains: Array, top: int, draws: Array) -> Array:
    if top == 1:
        return gains.argmax(axis=1)
    best = np.argsort(-gains, axis=1, kind="stable")[:, :top]
    n_free = (np.take_along_axis(gains, best, axis=1) > -5e5).sum(axis=1)
    return best[np.arange(len(best)), np.minimum((draws * top).astype(int), n_free - 1).clip(0)]
