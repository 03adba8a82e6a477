"""A test for a second dimension.

With one trait, residuals are uncorrelated, or slightly negatively so. Half of the users suggest the
weights v under which the residuals r correlate most. For each user in the other half,

    (sum of v r) ** 2 - sum of (v r) ** 2

then has a mean of at most zero, whatever v is and whichever items they met. The halves swap too.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import ndtr

from fastcf.arrays import Floats
from fastcf.models.irt.checks.dependence import residuals
from fastcf.models.irt.diagnostics import TOO_FEW
from fastcf.models.irt.expectation import Shard

_FEWEST_USERS, _FEWEST_ITEMS = 40, 4
_LEVEL = 0.05
_NOTICEABLE = 0.05  # a correlation between residuals


def second_dimension(shard: Shard, ids: pd.Index) -> dict[str, Any]:
    answers = residuals(shard)
    users = np.flatnonzero(answers.lengths > 1)
    if len(users) < _FEWEST_USERS or len(ids) < _FEWEST_ITEMS or not answers.value.any():
        unknown = dict.fromkeys(["statistic", "p_value", "correlation"], np.nan)
        return unknown | {"items": [], "flag": False, "verdict": TOO_FEW}
    item = answers.column.astype(np.int64)
    variances = np.bincount(item, answers.value**2, len(ids)) / np.bincount(
        item, None, len(ids)
    ).clip(1)
    # The floor keeps a few surprises on an almost certain item from deciding the weights.
    values = (
        answers.value / np.sqrt(variances.clip(0.25 * np.median(variances[item]) + 1e-12))[item]
    )
    matrix = csr_array((values, item, answers.start.astype(np.int64)), (answers.n_rows, len(ids)))
    # Not by turns, since neighbours in a list may have had different forms.
    shuffled = np.random.default_rng(0).permutation(users)
    halves = [matrix[np.sort(shuffled[start::2])] for start in (0, 1)]

    trials = [_test(_weights(one), other) for one, other in (halves, halves[::-1])]
    statistic, correlation, weights = max(trials, key=lambda trial: trial[0])
    p_value = float(min(2 * ndtr(-statistic), 1))
    flag = p_value < _LEVEL
    weights = weights * np.sign(weights[np.abs(weights).argmax()])
    apart = np.argsort(-weights, kind="stable")[: flag * (weights > 0.4 * weights.max()).sum()]
    verdict = "a second dimension" if correlation >= _NOTICEABLE else "a slight second dimension"
    return {
        "statistic": statistic,
        "p_value": p_value,
        "correlation": correlation,
        "items": ids[apart].tolist(),
        "flag": flag,
        "verdict": verdict if flag else "no sign of a second dimension",
    }


def _weights(half: csr_array) -> Floats:
    """The leading eigenvector of the residuals' products, without the diagonal."""
    diagonal, size = half.power(2).sum(axis=0), half.shape[1]
    # Adding 1 to every eigenvalue changes no eigenvector, and ARPACK fails on a matrix of zeros.
    products = LinearOperator(
        (size, size), lambda v: half.T @ (half @ v) + (1 - diagonal) * v, dtype=float
    )
    start = np.random.default_rng(0).normal(size=size)
    return eigsh(products, 1, which="LA", v0=start, tol=1e-3)[1][:, 0]


def _test(weights: Floats, half: csr_array) -> tuple[float, float, Floats]:
    """The statistic in standard errors, and the correlation that it amounts to."""
    products = (half @ weights) ** 2 - half.power(2) @ weights**2
    met = abs(half.sign())
    pairs = ((met @ np.abs(weights)) ** 2 - met @ weights**2).sum()
    error = np.sqrt((products**2).sum())
    return (
        float(products.sum() / max(error, 1e-12)),
        float(products.sum() / max(pairs, 1e-12)),
        weights,
    )
