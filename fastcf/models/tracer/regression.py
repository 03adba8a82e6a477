"""Fits the weights of `kernels/tracing/fading.py`: a logistic regression that can only fade."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear
from scipy.sparse import csr_array
from scipy.special import expit

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.tracing.fading import N_SLOPES

# Precisions of normal priors: on a weight, on a slope, and on the step from one slope to the next,
# which carries the curve on past the longest pause in the log. Chosen on a validation stretch of
# the flashcards, where they matter little, and on simulated forgetting, which needs a supple curve.
_WEIGHT, _SLOPE, _BEND = 3.0, 3.0, 1.0
_GROUP = 5.0
_MOST_STEPS, _CLOSE = 12, 0.02  # in the log odds of a typical row


def fit_fading(
    figures: Singles,
    log_time: Singles,
    offset: Array,
    correct: Array,
    lowest: Floats | float = -np.inf,
    group: Array | None = None,
    n_groups: int = 0,
) -> tuple[Floats, Floats]:
    """The slopes and then the weights; and an intercept for each group, if rows have one.

    The log odds start from `offset`. Newton's steps eliminate the intercepts, by their Schur
    complement, and keep every slope at 0 or below and every weight at its `lowest` or above.
    """
    n_knots = min(int(log_time.max(initial=0)) + 1, N_SLOPES)
    design = np.hstack(
        [(log_time[:, None] - np.arange(n_knots, dtype=np.float32)).clip(0, 1), figures]
    )
    bends = np.diff(np.eye(n_knots), axis=0)
    prior = np.diag([_SLOPE] * n_knots + [_WEIGHT] * figures.shape[1])
    prior[:n_knots, :n_knots] += _BEND * bends.T @ bends
    highest = np.where(np.arange(len(prior)) < n_knots, 0, np.inf)
    lowest = np.append(np.full(n_knots, -np.inf), np.broadcast_to(lowest, figures.shape[1]))
    members = (
        csr_array((len(design), 0), dtype=np.float32)
        if group is None
        else _members(group, n_groups)
    )

    weights, intercepts = np.zeros(len(prior)), np.zeros(n_groups)
    for _ in range(_MOST_STEPS):
        chance = expit(offset + design @ weights.astype(np.float32) + members @ intercepts)
        error = (correct - chance).astype(np.float32)
        information = (chance * (1 - chance)).astype(np.float32)
        weighted = design * information[:, None]
        across, own = members.T @ weighted, members.T @ information + _GROUP
        pull = members.T @ error - _GROUP * intercepts
        hessian = design.T @ weighted + prior - across.T @ (across / own[:, None])
        gradient = error @ design - prior @ weights - across.T @ (pull / own)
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
    slopes = np.pad(weights[:n_knots].clip(max=0), (0, N_SLOPES - n_knots), mode="edge")
    return np.append(slopes, weights[n_knots:]), intercepts


def _members(group: Array, n_groups: int) -> csr_array:
    entries = np.ones(len(group), np.float32), group, np.arange(len(group) + 1)
    return csr_array(entries, shape=(len(group), n_groups))
