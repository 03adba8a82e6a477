import configparser
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import scipy.linalg  # noqa: F401 - which loads its BLAS
from packaging.requirements import Requirement
from threadpoolctl import threadpool_info, threadpool_limits

from fastcf.blas import one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def limited_to(n):
    with threadpool_limits(n):
        return blas_threads()


def test_overlapping_fits_leave_blas_as_it_was_and_open_to_every_thread():
    first, second, before = one_blas_thread(), one_blas_thread(), blas_threads()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert min(blas_threads()) == 1
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == before
        assert [each.submit(limited_to, 3).result() for each in (one, other)] == [{3}, {3}]


def test_numba_is_held_below_the_first_release_that_these_tests_have_not_met():
    (settings := configparser.ConfigParser()).read(Path(__file__).parents[1] / "setup.cfg")
    needs = map(Requirement, settings["options"]["install_requires"].strip().splitlines())
    allowed = next(need.specifier for need in needs if need.name == "numba")
    assert numba.__version__ in allowed and "0.99" not in allowed
