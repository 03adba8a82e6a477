"""The vector type and its elementary functions, through small kernels that are never cached."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcf.kernels.runtime import simd, special
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import DOUBLES, load, store

RNG = np.random.default_rng(0)


@numba.njit
def exp_and_log(x, y):
    for first in range(0, len(x), DOUBLES):
        store(x, first, special.exp(load(x, first)))
        store(y, first, special.log(load(y, first)))


@numba.njit
def on_floats(x, indices, out):
    a, b = load(x, 1), simd.gather(x, indices, 0)
    store(out, (0, 0), (2 - a) * b / (a + 3.0))
    store(
        out, (1, 0), simd.where(a < b, simd.sqrt(simd.absolute(a)), simd.lane_numbers(np.float64))
    )
    store(out, (2, 0), special.minimum(a, 0.5))
    store(out, (3, 0), simd.splat(simd.total(b) + simd.largest(b) / simd.smallest(b)))


@numba.njit
def on_bits(words, octets):
    word, block = words[0], simd.load_words(words, 0)
    store(words, 0, simd.popcount((load(words, 0) >> 3) ^ 5))
    mask = simd.load_beside(octets, 0, block) > 252
    found = simd.any_lane(mask), simd.any_lane(mask ^ mask)
    return simd.to_bits(load(octets, 0) >= 254), simd.lowest_bit(word), found


@numba.njit(boundscheck=True)
def checked_total(x, first):
    return simd.total(load(x, first))


def test_exp_and_log_are_accurate_over_their_range():
    x = np.linspace(-400, 400, 8000)
    y = np.concatenate([np.geomspace(1e-300, 1e300, 4000), np.linspace(0.5, 2, 4000)])
    expected = np.exp(x.clip(-300, 300)), np.log(y)
    exp_and_log(x, y)
    assert_allclose((x, y), expected, rtol=2e-15)


def test_float_lanes_match_numpy():
    x, indices = RNG.normal(size=9), np.array([8, 0, 0, 1, 7, 5, 4, 4], np.uint32)
    x[3], out = np.nan, np.empty((4, DOUBLES))
    on_floats(x, indices, out)
    a, b = x[1:], x[indices]
    assert_allclose(out[0], (2 - a) * b / (a + 3))
    assert_array_equal(out[1], np.where(a < b, np.sqrt(np.abs(a)), np.arange(DOUBLES)))
    assert_array_equal(out[2], np.fmin(a, 0.5))
    assert_allclose(out[3], b.sum() + b.max() / b.min())


def test_integer_lanes_match_numpy():
    words = RNG.integers(2**64, size=8, dtype=np.uint64)
    words[0] = 0xF0F0_0000_0000_FF20
    octets = np.arange(255, 191, -1, dtype=np.uint8)
    ones = np.bitwise_count((words >> 3) ^ 5)
    assert on_bits(words, octets) == (0b11, 5, (True, False))
    assert_array_equal(words, ones)


@pytest.mark.skipif(numba.config.BOUNDSCHECK == 0, reason="bounds checks are forced off")
def test_bounds_checks_reach_the_last_lane():
    assert checked_total(np.ones(9), 1) == DOUBLES
    with pytest.raises(IndexError):
        checked_total(np.ones(9), 2)


def test_aligned_arrays_start_on_a_cache_line():
    for n_rows in range(1, 9):
        array = aligned((n_rows, 3), np.float32)
        assert array.ctypes.data % 64 == 0
        assert_array_equal(array, np.zeros((n_rows, 3), np.float32), strict=True)


@numba.njit
def on_signed(x, wide, out):
    a = load(x, 0)
    store(wide, 0, simd.convert(a, np.int64))
    store(out, (0, 0), simd.where(a < 0, a, 7))
    store(out, (1, 0), simd.where(a >= load(x, 1), a >> 1, 7))


def test_signed_lanes_keep_their_sign():
    x = RNG.integers(-99, 99, size=17, dtype=np.int32)
    wide, out, a = np.empty(16, np.int64), np.empty((2, 16), np.int32), x[:16]
    on_signed(x, wide, out)
    assert_array_equal(wide, a)
    assert_array_equal(out, [np.where(a < 0, a, 7), np.where(a >= x[1:], a >> 1, 7)])


@pytest.mark.parametrize(
    ("dtype", "misuse", "cause"),
    [
        (np.float64, lambda x: simd.convert(load(x, 0), np.int32), "cannot hold"),
        (np.int32, lambda x: simd.convert(load(x, 0), np.uint64), "cannot hold"),
        (np.uint32, lambda x: simd.convert(load(x, 0), np.int32), "cannot hold"),
        (np.uint32, lambda x: simd.view(load(x, 0), np.float64), "differ in width"),
        (np.uint8, lambda x: load(x, 0) < 0.5, "would be cut"),
        (np.uint8, lambda x: simd.where(load(x, 0) > 0, load(x, 0), 0.5), "would be cut"),
        (np.int32, lambda x: load(x, 0) < simd.view(load(x, 0), np.uint32), "No implementation"),
        (np.int32, lambda x: load(x, 0) / 2, "not defined"),
        (np.float32, lambda x: load(x, 0) & 1, "not defined"),
        (np.int32, lambda x: simd.total(load(x, 0)), "not defined"),
    ],
)
def test_wrong_use_does_not_compile(dtype, misuse, cause):
    with pytest.raises(numba.TypingError, match=cause):
        numba.njit(misuse)(np.zeros(64, dtype))
