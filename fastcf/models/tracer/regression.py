"""Fits the weights of `kernels/tracing/fading.py`: a logistic regression that can only fade."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear
from scipy.sparse import csr_array
from scipy.special import expit

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.tracing.fading import N_SLOPES

_GROUP = 5.0  # the precision of the normal prior on a group's intercept
_MOST_STEPS, _CLOSE = 12, 0.02  # in the log odds of a typical row


class FadingPrior(NamedTuple):
    """Normal priors and bounds. Each is one number, or one for each slope or weight.

    The default precisions were chosen on a validation stretch of the flashcards, where they matter
    little, and on simulated forgetting, which needs a supple curve.
    """

    slope: Any = 0.0
    flattest: Any = 0.0  # no slope is above this
    weight: Any = 0.0
    lowest: Any = -np.inf  # no weight is below this
    slope_precision: float = 3.0
    bend_precision: float = 1.0  # of the step from one slope to the next
    weight_precision: Any = 3.0


def fit_fading(
    figures: Singles,
    log_time: Singles,
    offset: Any,
    correct: Array,
    prior: FadingPrior,
    group: Array | None = None,
    n_groups: int = 0,
    floor: float = 0.0,
) -> tuple[Floats, Floats]:
    """The slopes and then the weights; and an intercept for each group, if rows have one.

    The log odds start from `offset`, and the chance from `floor`. Steps of Fisher's scoring
    eliminate the intercepts, by their Schur complement, and stay within the bounds. Past the
    longest time, the prior carries the curve on.
    """

    def each(of_slopes: Any, of_weights: Any) -> Floats:
        return np.r_[np.full(N_SLOPES, of_slopes), np.full(figures.shape[1], of_weights)]

    passed = (log_time[:, None] - np.arange(N_SLOPES, dtype=np.float32)).clip(0, 1)
    design, bends = np.hstack([passed, figures]), np.diff(np.eye(N_SLOPES), axis=0)
    precision = np.diag(each(prior.slope_precision, prior.weight_precision))
    precision[:N_SLOPES, :N_SLOPES] += prior.bend_precision * bends.T @ bends
    usual = each(prior.slope, prior.weight)
    lowest, highest = each(-np.inf, prior.lowest), each(prior.flattest, np.inf)
    members = (
        csr_array((len(design), 0), dtype=np.float32)
        if group is None
        else _members(group, n_groups)
    )

    weights, intercepts = usual.clip(lowest, highest), np.zeros(n_groups)
    for _ in range(_MOST_STEPS if len(design) else 0):
        known = expit(offset + design @ weights.astype(np.float32) + members @ intercepts)
        chance = floor + (1 - floor) * known
        earned = known / chance if floor else 1.0  # the share of right answers not owed to it
        error = ((correct - chance) * earned).astype(np.float32)
        information = (chance * (1 - chance) * earned**2).astype(np.float32)
        weighted = design * information[:, None]
        across, own = members.T @ weighted, members.T @ information + _GROUP
        pull = members.T @ error - _GROUP * intercepts
        hessian = design.T @ weighted + precision - across.T @ (across / own[:, None])
        gradient = error @ design - precision @ (weights - usual) - across.T @ (pull / own)
        root = cholesky(hessian + 1e-5 * np.diag(hessian.diagonal()))  # against single precision
        target = solve_triangular(root, gradient, trans="T")
        step = lsq_linear(root, target, (lowest - weights, highest - weights), method="bvls").x
        # Far from the optimum, a whole step can overshoot. None moves the log odds by much over 1.
        size = np.sqrt(np.mean((design[:: 1 + len(design) // 2000] @ step) ** 2))
        share = 1 / max(size, 1)
        weights = weights + share * step
        intercepts = intercepts + share * ((pull - across @ step) / own).clip(-2, 2)
        if size < _CLOSE:
            break
    return weights.clip(lowest, highest), intercepts


def _members(group: Array, n_groups: int) -> csr_array:
    entries = np.ones(len(group), np.float32), group, np.arange(len(group) + 1)
    return csr_array(entries, shape=(len(group), n_groups))
