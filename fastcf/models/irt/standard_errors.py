"""The covariance of each item's estimates, from the observed information by Louis's identity.

    observed = E[-Hessian of the complete data] - sum over users of Cov[score of the complete data]

A small bank gets the whole matrix. A large one gets each item's own block, and the uncertainty of
the scale's origin and unit, which is what the other blocks mostly carry.
"""

import numpy as np
from scipy import linalg
from scipy.special import expit
from threadpoolctl import threadpool_limits

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import transpose
from fastcf.kernels.irt import quadrature
from fastcf.kernels.irt.binary import Derivatives, item_derivatives
from fastcf.kernels.runtime.threads import balanced_spans, even_spans
from fastcf.models.irt import blocks
from fastcf.models.irt.em import (
    INTERCEPT,
    SLOPE,
    USUAL_SD,
    Design,
    Estimate,
    Expectation,
    nodes_of,
    prior_precision,
)

_MOST_PARAMETERS = 1000
_MOST_WORK = 2e10  # users * parameters ** 2
_DEGREE, _DEGREE_WHEN_NARROW = 6, 2


def item_errors(step: Expectation, design: Design, estimate: Estimate, values: Floats) -> Floats:
    """The standard errors of `values`: discrimination, difficulty and guess, as [3, item]."""
    # The slopes' learned prior is too narrow on sparse data for intervals to rely on it.
    log_sd = estimate.prior_log_sd.copy()
    log_sd[SLOPE] = max(log_sd[SLOPE], np.log(USUAL_SD[SLOPE]))
    covariance = _covariances(step, design, estimate._replace(prior_log_sd=log_sd))
    slope, difficulty, guess = values
    to_difficulty = np.array([difficulty / slope, 1 / slope, 0 * slope])
    variances = [
        covariance[0, 0],
        np.einsum("ik,ijk,jk->k", to_difficulty, covariance, to_difficulty),
        covariance[2, 2] * (guess * (1 - guess)) ** 2,
    ]
    return np.sqrt(np.abs(variances))


def _covariances(step: Expectation, design: Design, estimate: Estimate) -> Floats:
    """[3, 3, item], with zeros for what is held. `step` has been run at the estimate."""
    curves, nodes = design.curves(estimate.items), nodes_of(estimate.population)
    derivatives = item_derivatives(curves, nodes, step.counts, step.threads)
    n_free = int(design.free.sum())
    if not n_free:
        return np.zeros_like(derivatives.fisher)
    if n_free <= _MOST_PARAMETERS and len(step.weights) * n_free**2 <= _MOST_WORK:
        try:
            with threadpool_limits(1, "blas"):  # its sums would depend on the thread count
                return _from_whole_matrix(step, design, estimate, derivatives)
        except linalg.LinAlgError:
            pass  # not a strict maximum: some direction is not identified
    return _from_blocks(step, design, estimate, derivatives)


def _scores(curves: Floats, nodes: Floats) -> Floats:
    """The complete-data score of each cell: [3, cell, node]."""
    slope, intercept, guess = curves[:, :, None]
    known = expit(slope * nodes + intercept).clip(min=1e-150)
    lucky = guess * (1 - known) / (guess + (1 - guess) * known)
    by_x = np.stack([-known, 1 - known - lucky], axis=1)
    by_guess = np.stack([np.broadcast_to(-guess, known.shape), lucky * (1 - guess)], axis=1)
    return np.stack([by_x * nodes, by_x, by_guess]).reshape(3, -1, len(nodes))


def _from_whole_matrix(
    step: Expectation, design: Design, estimate: Estimate, derivatives: Derivatives
) -> Floats:
    kinds, items = np.nonzero(design.free)
    z, spread = quadrature.NODES, estimate.population[1]
    scores = _scores(design.curves(estimate.items), nodes_of(estimate.population))
    if_wrong, if_right = scores[kinds, 2 * items], scores[kinds, 2 * items + 1]
    n_moments = design.n_population_parameters
    of_population = np.array([z**2 - 1, z])[:n_moments] / spread

    same_item, same_kind = items[:, None] == items, kinds[:, None] == kinds
    of_items = same_item * derivatives.observed[kinds[:, None], kinds, items]
    # The priors' means are learned too, so they say nothing about a shift common to all items.
    shared = same_kind / (design.free.sum(axis=1)[kinds] + 1)
    of_items += prior_precision(estimate, design)[kinds] * (np.eye(len(items)) - shared)
    n_users = step.active.sum() / spread**2
    information = linalg.block_diag(of_items, np.diag(np.array([2, 1])[:n_moments] * n_users))

    by_user = step.cells.by_user
    for first, last in even_spans(by_user.n_rows, 2**18 // len(design.guess)):
        users = first + np.flatnonzero(step.active[first:last])
        counts = _dense_counts(by_user.select(users), scores.shape[1])
        wrong, right = counts[:, 2 * items], counts[:, 2 * items + 1]
        for basis in _weighted_polynomials(step.weights[users]):
            of_answers = wrong * (basis @ if_wrong.T) + right * (basis @ if_right.T)
            coefficients = np.hstack([of_answers, basis @ of_population.T])
            information -= coefficients.T @ coefficients

    inverse = linalg.cho_solve(linalg.cho_factor(information), np.eye(len(information)))
    first_of_pair, second_of_pair = np.nonzero(same_item)
    covariances = np.zeros_like(derivatives.fisher)
    covariances[kinds[first_of_pair], kinds[second_of_pair], items[first_of_pair]] = inverse[
        first_of_pair, second_of_pair
    ]
    return covariances


def _dense_counts(cells: Rows, n_cells: int) -> Array:
    positions = cells.row.astype(np.int64) * n_cells + cells.column
    return np.bincount(positions, minlength=cells.n_rows * n_cells).reshape(-1, n_cells) * 1.0


def _weighted_polynomials(weights: Floats) -> list[Floats]:
    """Each user's orthonormal polynomials from degree 1, times the posterior weights.

    A score is smooth in the ability, so its few coefficients in them carry its covariances.
    """
    z = quadrature.NODES
    previous, current, norm = (
        np.zeros_like(weights),
        np.ones_like(weights),
        np.zeros((len(weights), 1)),
    )
    wide = weights.min(axis=1, keepdims=True) >= 0
    weighted = []
    for degree in range(1, _DEGREE + 1):
        centre = ((weights * current**2) @ z)[:, None]
        following = (z - centre) * current - norm * previous
        norm = np.sqrt((weights * following**2).sum(axis=1, keepdims=True).clip(min=1e-12))
        previous, current = current, following / norm * (wide | (degree <= _DEGREE_WHEN_NARROW))
        weighted.append(weights * current)
    return weighted


def _from_blocks(
    step: Expectation, design: Design, estimate: Estimate, derivatives: Derivatives
) -> Floats:
    curves, nodes = design.curves(estimate.items), nodes_of(estimate.population)
    by_cell = transpose(step.cells.by_user, len(step.counts))
    information = derivatives.observed.copy()
    answered = step.cells.sizes.reshape(-1, 2).sum(axis=1)
    for first, last in balanced_spans(answered + 200, 500_000):
        answers = by_cell.select(np.arange(2 * first, 2 * last))
        scores, cells = _scores(curves[:, first:last], nodes), answers.row
        means = [
            quadrature.expectations(step.weights, table, answers.column, cells, step.threads)
            for table in scores
        ]
        for i, j in np.ndindex(3, 3):
            products = np.einsum(
                "cq,cq,cq->c", step.counts[2 * first : 2 * last], scores[i], scores[j]
            )
            missing = products - np.bincount(cells, means[i] * means[j], len(products))
            information[i, j, first:last] -= missing[::2] + missing[1::2]

    ridge = prior_precision(estimate, design) + 1e-9
    covariances, definite = blocks.invert(information, ridge, design.free)
    covariances = np.where(
        definite, covariances, blocks.invert(derivatives.fisher, ridge, design.free)[0]
    )

    origin, unit = _scale_variances(step, design, estimate, derivatives.fisher)
    slope = curves[SLOPE]
    covariances[INTERCEPT, INTERCEPT] += design.free[INTERCEPT] * slope**2 * origin
    covariances[SLOPE, SLOPE] += design.free[SLOPE] * slope**2 * unit
    return covariances


def _scale_variances(
    step: Expectation, design: Design, estimate: Estimate, fisher: Floats
) -> tuple[float, float]:
    """How uncertain the scale's origin and unit are: the users pin them, or else the anchors."""
    if design.scale != "neither":
        n_users = step.active.sum()
        return estimate.population[1] ** 2 / n_users, 1 / (2 * n_users)
    anchors = ~design.free[INTERCEPT] * estimate.items[SLOPE] ** 2
    origin, unit = ((anchors * fisher[kind, kind]).sum() for kind in (INTERCEPT, SLOPE))
    return 1 / max(origin, 1e-9), 1 / max(unit, 1e-9)
