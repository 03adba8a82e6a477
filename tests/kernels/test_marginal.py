"""The kernels of marginal IRT: the E-step, and right/wrong items."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from fastcf.data.grouping import group, transpose
from fastcf.kernels.irt import quadrature, rough
from fastcf.kernels.irt.binary import item_derivatives, log_table
from fastcf.kernels.irt.quadrature import NODES, node_array
from fastcf.reference.irt import binary as plain_binary
from fastcf.reference.irt import quadrature as reference

FINE = np.linspace(NODES[0], NODES[-1], 12_601)


def random_items(rng, n):
    guess = rng.uniform(0, 0.4, n) * (rng.random(n) < 0.5)
    return np.array([rng.normal(1, 0.6, n), rng.normal(0, 1.5, n), guess])


def records(rng, parameters, lengths):
    """Answers with repeats, as the kernels take them and as the reference does."""
    n_users, n_items = len(lengths), parameters.shape[1]
    users = np.repeat(np.arange(n_users), lengths)
    items = rng.integers(n_items, size=len(users))
    slope, intercept, guess = parameters[:, items]
    known = expit(slope * rng.uniform(-3, 3, n_users)[users] + intercept)
    correct = (rng.random(len(users)) < guess + (1 - guess) * known).astype(np.uint8)
    by_user = group(users, 2 * items + correct, correct, n_users, 2 * n_items)
    return by_user, reference.answer_matrix(users, items, correct, n_users, n_items)


def posteriors(by_user, parameters):
    table = log_table(parameters, NODES, node_array(2 * parameters.shape[1]), 2)
    weights = node_array(by_user.n_rows)
    spans = quadrature.user_spans(by_user)
    return weights, quadrature.posteriors(by_user, spans, table, weights, 2)


@pytest.mark.parametrize("n_items", [1, 2100])
def test_log_table_and_derivatives(n_items):
    rng = np.random.default_rng(n_items)
    parameters, counts = random_items(rng, n_items), rng.random((2 * n_items, len(NODES)))
    table = log_table(parameters, NODES, node_array(2 * n_items), 2)
    assert_allclose(table, plain_binary.log_table(parameters, NODES), atol=1e-12)
    expected = plain_binary.item_derivatives(parameters, NODES, counts)
    for ours, theirs in zip(item_derivatives(parameters, NODES, counts, 2), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-9)


def test_extreme_items_stay_finite():
    parameters = np.array([[100.0, -100, 12, 0], [1e8, -1e8, -40, 0], [0, 0, 1 - 1e-9, 0]])
    table = log_table(parameters, NODES, node_array(8), 1)
    assert_allclose(np.exp(table[::2]) + np.exp(table[1::2]), 1)
    derivatives = item_derivatives(parameters, NODES, np.ones_like(table), 1)
    assert all(np.isfinite(part).all() for part in derivatives)


@pytest.mark.parametrize("kind", range(3))
def test_the_reference_derivatives_match_finite_differences(kind):
    rng = np.random.default_rng(0)
    parameters, counts = random_items(rng, 9), rng.random((18, len(NODES)))
    parameters[2] += 0.05

    def at(step):
        moved = parameters.copy()
        moved[kind] = expit(logit(moved[2]) + step) if kind == 2 else moved[kind] + step
        value = (counts * plain_binary.log_table(moved, NODES)).reshape(9, -1).sum(axis=1)
        return np.vstack([value, plain_binary.item_derivatives(moved, NODES, counts)[0]])

    slopes = (at(1e-5) - at(-1e-5)) / 2e-5
    gradient, observed, _ = plain_binary.item_derivatives(parameters, NODES, counts)
    assert_allclose(slopes, np.vstack([gradient[kind], -observed[kind]]), atol=1e-5)
    as_expected = np.exp(plain_binary.log_table(parameters, NODES))
    assert_allclose(*plain_binary.item_derivatives(parameters, NODES, as_expected)[1:], atol=1e-10)


@pytest.mark.parametrize(("n_users", "n_items"), [(1, 1), (37, 90), (25_000, 11)])
def test_the_e_step_on_short_records(n_users, n_items):
    rng = np.random.default_rng(n_users)
    parameters = random_items(rng, n_items)
    by_user, matrix = records(rng, parameters, rng.integers(0, 12, n_users))
    table = plain_binary.log_table(parameters, NODES)
    weights, summary = posteriors(by_user, parameters)
    expected_weights, expected_summary = reference.posteriors(matrix, table, NODES)
    assert_allclose(weights, expected_weights, atol=1e-12)
    assert_allclose(summary, expected_summary, atol=1e-11)

    counts = node_array(2 * n_items) + np.nan
    by_tile = transpose(*quadrature.tiled(by_user, 2 * n_items))
    outcomes = quadrature.plan_outcomes(by_user, by_tile, 2 * n_items)
    assert_allclose(outcomes.sizes, matrix.sum(axis=0))
    quadrature.expected_counts(outcomes, weights, counts, 2)
    assert_allclose(counts, reference.expected_counts(matrix, weights))

    pairs = by_user.row, by_user.column
    means = quadrature.expectations(weights, table, *pairs, 2)
    assert_allclose(means, reference.expectations(weights, table, *pairs))


@pytest.mark.parametrize("length", [60, 200, 2000, 20_000])
def test_long_records_match_a_grid_200_times_as_fine(length):
    rng = np.random.default_rng(length)
    parameters = random_items(rng, 100)
    by_user, matrix = records(rng, parameters, np.full(20, length))
    weights, summary = posteriors(by_user, parameters)
    fine_weights, exact = reference.posteriors(
        matrix, plain_binary.log_table(parameters, FINE), FINE
    )
    assert_allclose(summary[0], exact[0], atol=2e-3, rtol=0)
    assert_allclose(summary[1], exact[1], atol=1e-4)
    assert_allclose(summary[2], exact[2], rtol=1e-3)
    assert_allclose(weights @ expit(2 * NODES), fine_weights @ expit(2 * FINE), atol=1e-4)


@pytest.mark.parametrize(("n_users", "has_own_priors"), [(1, False), (70, True), (9000, True)])
def test_the_rough_e_step(n_users, has_own_priors):
    rng = np.random.default_rng(n_users)
    parameters = random_items(rng, 40)
    by_user, matrix = records(rng, parameters, rng.integers(n_users == 1, 100, n_users))
    table, counted = plain_binary.log_table(parameters, rough.NODES), 2 * rng.random(n_users)
    priors = rng.uniform([[-2], [0.5]], 1.5, (2, n_users if has_own_priors else 1))
    counts, summary = rough.expectation(by_user, table, priors, counted, 2)
    weights, expected = reference.posteriors(matrix, table, rough.NODES, *priors[:, :, None])
    assert_allclose(summary, expected, atol=2e-4)
    assert_allclose(counts, matrix.T @ (weights * counted[:, None]), rtol=1e-3, atol=1e-5)
    assert (counts == rough.expectation(by_user, table, priors, counted, 1)[0]).all()
