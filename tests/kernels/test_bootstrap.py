import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import poisson

from fastcf.kernels.bootstrap.counts import bootstrap_counts
from fastcf.reference.bootstrap import counts as reference

SEEDS = np.array([0, 1, 2**64 - 1], np.uint64)


@pytest.mark.parametrize("n_answers", [0, 1, 7, 10_001])
def test_counts_match_the_reference(n_answers):
    counts = bootstrap_counts(SEEDS, n_answers)
    assert_array_equal(counts, reference.bootstrap_counts(SEEDS, n_answers))
    assert_array_equal(counts.sum(axis=1), n_answers)


def test_the_stream_is_splitmix64():
    """Model files hold seeds in place of samples, so the stream can never change."""
    assert reference.random_words(SEEDS[0], 2).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_samples_are_uniform_and_independent():
    counts = bootstrap_counts(SEEDS, 100_000)
    assert_allclose(np.bincount(counts[0])[:5] / 100_000, poisson.pmf(range(5), 1), atol=0.005)
    assert_allclose(np.corrcoef(counts), np.eye(3), atol=0.015)
