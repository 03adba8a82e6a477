"""A test for a second dimension.

Half of the users suggest the weights v under which the items' residuals correlate most. With one
trait, a user's residuals r from their true ability are independent. So for each user in the other
half, the posterior mean of

    (sum of v r) ** 2 - sum of (v r) ** 2

averages to zero, whatever v is and whichever items they met. The halves then swap. Further
dimensions are counted in the same way, with the next weights in turn, while each would pay for
its loadings under BIC.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import ndtr

from fastcf.arrays import Array, Floats
from fastcf.data.grouping import to_csr, without_repeats
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.inference.dependence import residuals
from fastcf.irt.inference.items import TOO_FEW
from fastcf.kernels.runtime.threads import even_spans

_FEWEST_USERS, _FEWEST_ITEMS = 40, 4
_LEVEL = 0.03
_MOST_DIMENSIONS = 12
_NOTICEABLE = 0.05  # a correlation between residuals
_DEVIANCE_PER_SQUARE = 2.0  # of the halves' summed statistics; 1.2 to 1.9 in simulated fits


def second_dimension(shard: Shard, ids: pd.Index) -> dict[str, Any]:
    answers = residuals(shard)
    users = np.flatnonzero(answers.lengths > 1)
    if len(users) < _FEWEST_USERS or len(ids) < _FEWEST_ITEMS or not answers.value.any():
        unknown = dict.fromkeys(["statistic", "p_value", "correlation"], np.nan)
        return unknown | {"n_dimensions": 1, "items": [], "flag": False, "verdict": TOO_FEW}
    item = answers.column.astype(np.int64)
    variances = np.bincount(item, answers.value**2, len(ids)) / np.bincount(
        item, None, len(ids)
    ).clip(1)
    # The floor keeps a few surprises on an almost certain item from deciding the weights.
    scale = variances.clip(0.25 * np.median(variances[item]) + 1e-12) ** -0.5
    matrix = to_csr(answers, len(ids), answers.value * scale[item])
    # Not by turns, since neighbours in a list may have had different forms.
    shuffled = np.random.default_rng(0).permutation(users)
    halves = [np.sort(shuffled[start::2]) for start in (0, 1)]

    def trial(weights: Floats, other: Array) -> tuple[float, float, Floats]:
        products, met = _products(shard, other, weights * scale), abs(matrix[other].sign())
        pairs = ((met @ np.abs(weights)) ** 2 - met @ weights**2).sum()
        error = np.sqrt((products**2).sum())
        return products.sum() / max(error, 1e-12), products.sum() / max(pairs, 1e-12), weights

    trials = map(trial, (_weights(matrix[half], 1)[0] for half in halves), halves[::-1])
    statistic, correlation, weights = max(trials, key=lambda each: each[0])
    p_value = float(min(2 * ndtr(-statistic), 1))
    flag = p_value < _LEVEL
    n_dimensions = 1 + flag
    if flag and (most := min(_MOST_DIMENSIONS, len(ids) // 3)) > 2:
        price = len(ids) * np.log(len(users))
        for pair in zip(*(_weights(matrix[half], most - 1)[1:] for half in halves), strict=True):
            statistics, correlations, _ = zip(*map(trial, pair, halves[::-1]), strict=True)
            is_clear = ndtr(-min(statistics)) < _LEVEL and np.mean(correlations) > _NOTICEABLE / 2
            if not is_clear or _DEVIANCE_PER_SQUARE * sum(statistics) ** 2 < price:
                break
            n_dimensions += 1
    weights = weights * np.sign(weights[np.abs(weights).argmax()])
    apart = np.argsort(-weights, kind="stable")[: flag * (weights > 0.4 * weights.max()).sum()]
    verdict = "a second dimension" if correlation >= _NOTICEABLE else "a slight second dimension"
    return {
        "statistic": float(statistic),
        "p_value": p_value,
        "correlation": float(correlation),
        "n_dimensions": n_dimensions,
        "items": ids[apart].tolist(),
        "flag": flag,
        "verdict": verdict if flag else "no sign of a second dimension",
    }


def _weights(half: csr_array, n: int) -> Floats:
    """The `n` leading eigenvectors of the residuals' products, without the diagonal."""
    diagonal, size = half.power(2).sum(axis=0), half.shape[1]
    # Adding 1 to every eigenvalue changes no eigenvector, and ARPACK fails on a matrix of zeros.
    products = LinearOperator(
        (size, size), lambda v: half.T @ (half @ v) + (1 - diagonal) * v, dtype=float
    )
    start = np.random.default_rng(0).normal(size=size)
    return eigsh(products, n, which="LA", v0=start, tol=1e-3)[1].T[::-1]


def _products(shard: Shard, users: Array, weights: Floats) -> Floats:
    """For each of `users`, the posterior mean that the module's docstring gives."""
    family, category = shard.point.family, shard.point.family.category_of_outcome[:, None]
    expected = family.by_item(np.exp(shard.table) * category)[family.item_of_outcome]
    terms = weights[family.item_of_outcome, None] * (category - expected)
    squares, products = terms**2, np.empty(len(users))
    for span in even_spans(len(users), 10_000):
        chosen = users[slice(*span)]
        answers = without_repeats(shard.answers.select(chosen))
        outcomes = answers._replace(column=family.offsets[answers.column] + answers.value)
        matrix = to_csr(outcomes, family.n_outcomes)
        at_nodes = (matrix @ terms) ** 2 - matrix @ squares
        products[slice(*span)] = np.einsum("uq,uq->u", shard.weights[chosen], at_nodes)
    return products
