import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcf.data.grouping import group
from fastcf.kernels.irt import propagation
from fastcf.reference.irt import propagation as reference


def case(seed, general, n_items=12, steepest=2.0):
    """Items of three categories with one or two of four abilities, and users with gaps."""
    rng = np.random.default_rng(seed)
    n_slopes = rng.integers(1, 3, n_items).astype(np.uint32)
    first = np.zeros(n_items) if general else rng.integers(2, size=n_items)
    dimension = np.column_stack([first, rng.integers(2, 4, n_items) * (n_slopes - 1)])
    slopes = rng.uniform(-0.5, steepest, (n_items, 2)) * (np.arange(2) < n_slopes[:, None])
    intercepts = -np.sort(rng.normal(size=(n_items, 2)))
    items = propagation.Items(
        n_slopes,
        dimension.astype(np.uint32),
        slopes,
        3 * np.arange(n_items, dtype=np.uint32),
        np.pad(np.exp(-intercepts), ((0, 0), (1, 0))).ravel(),
        np.pad(np.exp(intercepts), ((0, 0), (0, 1))).ravel(),
        np.linalg.inv(0.6 * np.eye(4) + 0.4),
        4,
        general,
    )
    user, item = np.nonzero(rng.random((20, n_items)) < np.linspace(0, 1, 20)[:, None])
    return group(user, item, rng.integers(3, size=len(user), dtype=np.uint8), 20, n_items), items


def context(answers, seed=None):
    """Priors by user, and an offset and a weight by answer. With no seed, the plain ones."""
    rng, by_user, n = np.random.default_rng(seed), (20, 4), len(answers.column)
    size = 0.0 if seed is None else 0.4
    return propagation.Context(
        rng.normal(0, size, by_user),
        np.exp(rng.normal(0, size / 2, by_user)),
        rng.normal(0, size, n),
        1 - size * rng.random(n) * (answers.lengths > 1).repeat(answers.lengths),
    )


@pytest.mark.parametrize("general", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_beliefs_match_the_reference(seed, general):
    answers, items = case(seed, general)
    given = answers, items, context(answers, seed or None)
    found = propagation.beliefs(*given)
    log_likelihood, mean, covariance, scores, precision = reference.beliefs(*given, settled=1e-7)
    if general:
        covariance = np.stack([covariance[:, 0], covariance.diagonal(axis1=1, axis2=2)], axis=1)
    assert_allclose(found.log_likelihood, log_likelihood, atol=1e-3)
    for ours, theirs in zip(found[1:], (mean, covariance, scores, precision), strict=True):
        assert_allclose(ours, theirs, atol=0.01)

    expected = np.zeros((12, 6))
    np.add.at(expected[:, :2], answers.column, found.scores[:, :2])
    for step in 0, 1:
        np.add.at(expected, (answers.column, 2 + answers.value + step), found.scores[:, 2 + step])
    sums = propagation.gradient_sums(answers, found.scores, 12, 4)
    assert_allclose(sums, expected[:, [0, 1, 3, 4]], atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_long_records_of_steep_items_settle(seed):
    answers, items = case(seed, general=False, n_items=500, steepest=7)
    answers = answers._replace(value=(2 * (answers.column % 50 > 0)).astype(np.uint8))
    found = propagation.beliefs(answers, items, context(answers))
    # At the right mean, the answers' pull balances the prior's.
    slope = found.scores[:, 2:].sum(axis=1, keepdims=True)
    pull = np.zeros_like(found.mean)
    places = answers.row[:, None], items.dimension[answers.column]
    np.add.at(pull, places, slope * items.slopes[answers.column])
    assert_allclose(pull, found.mean @ items.prior_precision, atol=0.5)
