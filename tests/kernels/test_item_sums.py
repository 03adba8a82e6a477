"""The kernels of ordinal items, standard errors and checks, against their NumPy twins."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcf.data.grouping import group, to_csr, transpose
from fastcf.irt.fit import blocks
from fastcf.irt.fit.expectation import Point, Shard
from fastcf.irt.model.families import Binary, Graded, PartialCredit
from fastcf.irt.model.population import Background, Population
from fastcf.kernels.irt import links, pairs, quadrature, residuals, scores
from fastcf.kernels.irt.quadrature import NODES
from fastcf.reference.irt import links as plain_links
from fastcf.reference.irt import ordinal as plain_ordinal
from fastcf.reference.irt import pairs as plain_pairs
from fastcf.reference.irt import quadrature as plain_quadrature
from fastcf.reference.irt import residuals as plain_residuals
from fastcf.reference.irt import scores as plain_scores


def random_items(rng, n_items, size):
    intercepts = 2 - rng.uniform(0.2, 1.5, (size - 1, n_items)).cumsum(axis=0)
    return np.vstack([rng.normal(0.8, 0.5, n_items), intercepts])


@pytest.mark.parametrize("kind", [PartialCredit, Graded])
def test_ordinal_items_of_mixed_sizes(kind):
    rng = np.random.default_rng(0)
    family, items = kind(rng.integers(2, 7, 600)), random_items(rng, 600, 6)
    counts = rng.random((family.n_outcomes, len(NODES)))
    table, derivatives = (
        family.log_table(items, NODES, 2),
        family.derivatives(items, NODES, counts, 2),
    )
    for size in range(2, 7):
        own = np.flatnonzero(family.sizes == size)
        given, outcomes = (items[:size, own], kind is Graded, NODES), family.outcomes_of(own)
        expected = plain_ordinal.log_table(*given)
        assert_allclose(table[outcomes].reshape(expected.shape), expected, atol=1e-7)
        gradient, hessian = plain_ordinal.item_derivatives(
            *given, counts[outcomes].reshape(expected.shape)
        )
        assert_allclose(derivatives.gradient[:size, own], gradient, atol=1e-5)
        assert_allclose(derivatives.observed[:size, :size, own], hessian, atol=1e-4)
        assert not derivatives.observed[size:, :, own].any()


@pytest.mark.parametrize(
    "family",
    [PartialCredit(np.array([2, 3, 3])), Graded(np.array([3, 2, 3])), Binary(np.full(3, np.nan))],
)
def test_scores_and_derivatives_match_finite_differences(family):
    rng = np.random.default_rng(0)
    items, counts = random_items(rng, 3, 3), rng.random((family.n_outcomes, len(NODES)))
    at = family.derivatives(items, NODES, counts, 1)
    for row, step in enumerate(1e-5 * np.eye(3)[:, :, None]):
        rise = family.log_table(items + step, NODES) - family.log_table(items - step, NODES)
        assert_allclose(family.scores(items, NODES)[row], rise / 2e-5, atol=1e-6)
        assert_allclose(
            at.gradient[row], family.by_item((counts * rise).sum(axis=1)) / 2e-5, atol=1e-5
        )
        above, below = (
            family.derivatives(items + s, NODES, counts, 1).gradient for s in (step, -step)
        )
        assert_allclose(at.observed[row], (below - above) / 2e-5, atol=1e-4)


def test_blocks():
    rng = np.random.default_rng(0)
    roots, free = rng.normal(size=(5, 8, 200)), rng.random((5, 200)) < 0.7
    matrices = np.einsum("iak,jak->ijk", roots, roots)
    inverses, log_determinants = blocks.invert(matrices, free)
    for item in range(200):
        within, expected = np.ix_(free[:, item], free[:, item]), np.zeros((5, 5))
        expected[within] = np.linalg.inv(matrices[..., item][within])
        assert_allclose(inverses[..., item], expected, atol=1e-9)
        assert_allclose(log_determinants[item], np.linalg.slogdet(matrices[..., item][within])[1])
    inverses, log_determinants = blocks.invert(-matrices, free)
    assert not inverses.any() and np.isnan(log_determinants[free.any(axis=0)]).all()


@pytest.fixture(params=[(1, 4, 3), (2, 40, 60), (3, 300, 2500)], ids=str)
def case(request):
    """Users with their own priors, some of them with one answer or none."""
    seed, n_users, n_answers = request.param
    rng, n_items, size = np.random.default_rng(seed), 25, 3
    users, items = np.divmod(rng.choice(n_users * n_items, n_answers, replace=False), n_items)
    answers = group(
        users, items, rng.integers(size, size=n_answers, dtype=np.uint8), n_users, n_items
    )
    family, parameters = PartialCredit(np.full(n_items, size)), random_items(rng, n_items, size)
    population = Population.normal(0, 1)._replace(
        coefficients=np.array([0.5]), spreads=np.array([0.8])
    )
    background = Background.alike(n_users)._replace(covariates=rng.normal(size=(n_users, 1)))
    shard = Shard(answers, family.offsets, background, 2).at(Point(family, parameters, population))
    codes = {
        "users": answers.row.astype(int),
        "items": answers.column,
        "outcomes": shard.by_user.column,
    }
    spans = [(0, n_users // 2), (n_users // 2, n_users)]
    return SimpleNamespace(shard=shard, rng=rng, spans=spans, **codes)


def test_posteriors_under_each_users_prior(case):
    shard = case.shard
    matrix, means = to_csr(shard.by_user, shard.n_outcomes), 0.5 * shard.background.covariates
    weights, summary = plain_quadrature.posteriors(matrix, shard.table, NODES, means, 0.8)
    assert_allclose(shard.weights, weights, atol=1e-12)
    assert_allclose(shard.summary, summary, atol=1e-10)


def test_forecasts(case):
    shard, asked = case.shard, case.rng.random((25, len(NODES)))
    before = -((NODES - case.rng.normal(size=(shard.answers.n_rows, 1))) ** 2) / 2
    ours = quadrature.forecasts(
        shard.by_user._replace(value=case.items), shard.table, asked, before, 2
    )
    assert_allclose(
        ours,
        plain_quadrature.forecasts(
            case.users, case.outcomes, case.items, shard.table, asked, before
        ),
    )


def test_residual_sums(case):
    shard, (family, items, _) = case.shard, case.shard.point
    given = shard.answers, case.spans, shard.offsets, shard.table
    by_item, by_user, residual = residuals.fit_sums(*given, shard.summary[1], 2)
    logs = family.log_table(items, shard.summary[1]).reshape(25, 3, -1)[case.items, :, case.users]
    for ours, owners in (by_item, case.items), (by_user, case.users):
        sums, expected = plain_residuals.fit_sums(owners, shard.answers.value, logs)
        assert_allclose(ours[: len(sums)], sums, rtol=1e-4, atol=1e-4)
    assert_allclose(residual, expected, atol=1e-5)

    plain, asked = (shard.table, shard.weights), case.rng.random((25, 2, len(NODES)))
    expected = plain_residuals.rest_sums(case.users, case.outcomes, 3, *plain, NODES)
    assert_allclose(residuals.rest_sums(*given, shard.weights, 2), expected, atol=1e-9)
    expected = plain_residuals.rest_forecasts(case.users, case.items, case.outcomes, *plain, asked)
    assert_allclose(residuals.rest_forecasts(*given, shard.weights, asked, 2), expected)


def test_score_sums(case):
    shard, (family, items, _) = case.shard, case.shard.point
    table = np.ascontiguousarray(family.scores(items, NODES).transpose(1, 0, 2))
    flat, plain = table.reshape(-1, len(NODES)), (case.users, case.outcomes, shard.weights, table)
    ours = scores.score_products(shard.by_user, case.spans, shard.weights, flat, 3, 2)
    assert_allclose(ours, plain_scores.score_products(*plain), atol=1e-10)

    positions = (np.arange(75) - 4).clip(-1).reshape(25, 3)[family.item_of_outcome]
    degrees = np.full(shard.answers.n_rows, scores.HIGHEST_DEGREE)
    terms = scores.score_coefficients(
        shard.by_user, shard.weights, flat, positions, degrees, (0, len(degrees))
    )
    assert_allclose(terms.T @ terms, plain_scores.score_covariance(*plain, positions), atol=0.01)


def test_links(case):
    answers = case.shard.answers
    assert_array_equal(
        links.linked_items(answers, 25), plain_links.linked_items(to_csr(answers, 25))
    )


def test_pairs(case):
    by_user = case.shard.answers._replace(
        value=case.rng.normal(size=len(case.users)).astype(np.float32)
    )
    matrix = np.full((by_user.n_rows, 25), np.nan)
    matrix[case.users, case.items] = by_user.value
    ours = pairs.closest_pairs(by_user, transpose(by_user, 25), 4, 30, 2)
    for part, expected in zip(ours, plain_pairs.closest_pairs(matrix, 4, 30), strict=False):
        assert_allclose(part, expected, atol=1e-9)
    n, correlations = pairs.all_pairs(by_user, transpose(by_user, 25), 2)
    is_counted = n > 2
    assert np.isnan(np.tril(n, 0)[np.tril_indices(25)]).all()
    assert_allclose(
        correlations[is_counted], pd.DataFrame(matrix).corr().to_numpy()[is_counted], atol=1e-9
    )
