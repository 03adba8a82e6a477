import numpy as np
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from fastcf.blas import one_blas_thread
from fastcf.numerics import benjamini_hochberg, falling_root, rank_bins


def test_a_missing_p_value_is_no_test():
    p_values = np.array([0.03, np.nan, 0.001, 0.2, np.nan, 0.024])
    assert benjamini_hochberg(p_values, 0.05).nonzero()[0].tolist() == [0, 2, 5]
    assert not benjamini_hochberg(np.array([np.nan]), 0.05).any()


def test_bins_are_by_rank_within_each_group():
    values, groups = np.array([5.0, 1, 1, 1, 9, 7]), np.array([0, 0, 0, 0, 1, 1])
    assert rank_bins(values, 2, groups).tolist() == [1, 0, 0, 0, 1, 0]
    assert rank_bins(values, 2, groups, ties="first").tolist() == [1, 0, 0, 1, 1, 0]


def test_a_root_out_of_reach_gives_the_nearer_bound():
    roots, ones = np.array([[-3, 0.25], [0.5, 3]]), np.ones((2, 2))
    assert_allclose(falling_root(lambda x: np.tanh(roots - x), -ones, ones), roots.clip(-1, 1))


def test_blas_gets_its_threads_back_when_the_last_caller_leaves():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"):
        before = counts()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == before
