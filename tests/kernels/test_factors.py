import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.sparse import csr_array

from fastcf.data.grouping import group, transpose
from fastcf.kernels.factors import updates
from fastcf.kernels.factors.draws import Draws, average_chances
from fastcf.kernels.factors.priors import sample_prior
from fastcf.kernels.factors.residuals import draw_residuals
from fastcf.models.factor_model.features import informative
from fastcf.reference.bootstrap.counts import random_words
from fastcf.reference.factors import draws as reference_draws
from fastcf.reference.factors import priors as reference_priors
from fastcf.reference.factors import updates as reference

CASES = [(seed, n_factors) for seed, n_factors in enumerate([0, 1, 7, 9, 14, 15, 31])]


def problem(seed, n_factors):
    """Rows of very different lengths, some empty and some longer than the kernel's buffer."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(40, 2500, p=rng.dirichlet(np.full(40, 0.15)))
    table = group(
        rows, rng.integers(300, size=2500), rng.integers(2, size=2500, dtype=np.uint8), 40, 300
    )
    by_user = bool(seed % 2)
    side = updates.new_side(table, n_factors, by_user)
    other = updates.new_side(transpose(table, 300), n_factors, not by_user)
    for each in side, other:
        lanes = [*range(n_factors), each.bias_lane]
        each.vectors[:, lanes] = rng.normal(0, 0.4, (len(each.vectors), len(lanes)))
    mean = rng.normal(0, 0.2, side.vectors.shape).astype(np.float32)
    precision = rng.uniform(1, 9, mean.shape[1]).astype(np.float32)
    matrix = csr_array((table.value, table.column, table.start), (40, 300))
    lanes = [*range(n_factors), side.bias_lane]
    return side, (other.vectors, mean, precision), matrix, lanes


@pytest.mark.parametrize("guess", [0.0, 0.25])
@pytest.mark.parametrize(("seed", "n_factors"), CASES)
def test_gibbs_draws_match_the_reference(seed, n_factors, guess):
    side, given, matrix, lanes = problem(seed, n_factors)
    stream = 2**40 * seed + 17
    expected, lucky = reference.sample_side(matrix, side.vectors, *given, lanes, guess, stream)
    assert updates.sample_side(side, *given, guess, stream, 2) == pytest.approx(lucky, abs=1)
    assert_allclose(side.vectors, expected, atol=3e-3)


@pytest.mark.parametrize(("seed", "n_factors"), CASES)
def test_least_squares_match_the_reference(seed, n_factors):
    side, given, matrix, lanes = problem(seed, n_factors)
    expected = reference.solve_side(matrix, side.vectors, *given, lanes)
    updates.solve_side(side, *given, 2)
    assert_allclose(side.vectors, expected, atol=1e-3)


@pytest.mark.parametrize(("score", "right", "guess"), [(0.7, 1, 0), (-2, 1, 0.3), (2.5, 0, 0.3)])
def test_residuals_follow_their_conditional_distribution(score, right, guess):
    values = np.full(2**16, score, np.float32)
    correct = np.full(len(values), right, np.uint8)
    lucky = draw_residuals(values, len(values), correct, 0, float(guess), np.uint64(5))
    below = stats.norm.cdf(-score)
    low, high = (guess, 1) if right else (1, 0)
    total = low * below + high * (1 - below)

    def distribution(x):
        p = stats.norm.cdf(x)
        return (low * np.minimum(p, below) + high * np.maximum(p - below, 0)) / total

    assert stats.kstest(values, distribution).pvalue > 0.01
    assert lucky / len(values) == pytest.approx(right * guess * below / total, abs=0.005)


def test_the_chain_of_one_bias_has_the_exact_posterior():
    n_rows, correct = 4000, np.array([1, 1, 1, 0, 1], np.uint8)
    rows = np.arange(n_rows).repeat(5)
    table = group(rows, np.zeros_like(rows), np.tile(correct, n_rows), n_rows, 1)
    side, partner = updates.new_side(table, 0, True), updates.widened(np.float32([[1, -0.3]]))
    for seed in random_words(np.uint64(1), 60).tolist():
        prior = np.zeros_like(side.vectors), np.ones(16, np.float32)
        updates.sample_side(side, partner, *prior, 0.2, seed, 1)
    grid = np.linspace(-6, 6, 2001)
    chance = 0.2 + 0.8 * stats.norm.cdf(grid - 0.3)
    weights = stats.norm.pdf(grid) * chance**4 * (1 - chance)
    mean = np.average(grid, weights=weights)
    assert side.vectors[:, 0].mean() == pytest.approx(mean, abs=0.03)
    assert side.vectors[:, 0].var() == pytest.approx(
        np.average((grid - mean) ** 2, weights=weights), rel=0.07
    )


@pytest.mark.parametrize(("seed", "n_factors"), CASES)
def test_prior_draws_match_the_reference(seed, n_factors):
    side, (_, mean, precision), answers, _ = problem(seed, n_factors)
    rng, width = np.random.default_rng(seed), mean.shape[1]
    features = informative(transpose(side.answers._replace(value=answers.data), 300), 40)[0]
    weights = rng.normal(0, 0.2, (len(features.start) - 1, width)).astype(np.float32)
    centre = rng.normal(0, 0.2, width).astype(np.float32)
    matrix = csr_array((features.scale[features.holder], features.holder, features.start))
    seeds = [*random_words(np.uint64(seed), 3).tolist(), seed]
    expected = reference_priors.sample_prior(
        side.vectors - mean, centre, matrix, weights, (0.4, 0.3), seeds
    )
    sample_prior(side.vectors, mean, centre, precision, 0.4, *features, weights, 0.3, seed)
    for ours, theirs in zip(
        (side.vectors - mean, centre, weights, precision), expected, strict=True
    ):
        assert_allclose(ours, theirs, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(("n_lanes", "n_draws"), [(2, 16), (16, 96), (19, 32)])
def test_average_chances_match_the_reference(n_lanes, n_draws):
    rng = np.random.default_rng(n_lanes)
    users, items = (
        Draws(
            rng.integers(-127, 128, (count, n_lanes, n_draws), dtype=np.int8),
            rng.uniform(0.002, 0.02, (n_lanes, n_draws)).astype(np.float32),
        )
        for count in (30, 20)
    )
    rest = (
        rng.uniform(0, 0.3, n_draws).astype(np.float32),
        *rng.integers([[30], [20]], size=(2, 5000)),
    )
    expected = reference_draws.average_chances(
        users.levels * users.step, items.levels * items.step, *rest
    )
    assert_allclose(average_chances(users, items, *rest, 2), expected, atol=1e-4)
