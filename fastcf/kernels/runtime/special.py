"""Elementary functions of whole vectors, which Numba's own maths library lacks."""

import math

import numpy as np

from fastcf.kernels.runtime.jit import inline
from fastcf.kernels.runtime.simd import Lanes, convert, view, where

_LN2 = math.log(2)
_LN2_HIGH = 0.693359375  # ten bits, so that its multiples are exact
_LN2_LOW = -2.1219444005469058e-4  # ln 2 - _LN2_HIGH
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.uint64))
_BITS_OF_ONE = int(np.float64(1).view(np.uint64))


@inline
def minimum(x: Lanes, bound: Lanes) -> Lanes:
    """The smaller in each lane, or `bound` where `x` is NaN."""
    return where(x < bound, x, bound)


@inline
def maximum(x: Lanes, bound: Lanes) -> Lanes:
    """The larger in each lane, or `bound` where `x` is NaN."""
    return where(x > bound, x, bound)


@inline
def polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    """Horner's rule, highest power first."""
    result = x * coefficients[0] + coefficients[1]
    for power in range(2, len(coefficients)):
        result = result * x + coefficients[power]
    return result


@inline
def exp(x: Lanes) -> Lanes:
    """e ** x in double precision, with x held to +-300 so that products stay normal numbers."""
    x = maximum(minimum(x, 300.0), -300.0)
    shifted = x * (1 / _LN2) + _ROUNDER
    twos = shifted - _ROUNDER
    scale = view((view(shifted, np.uint64) + 1023) << 52, np.float64)
    return polynomial(x - twos * _LN2_HIGH - twos * _LN2_LOW, _EXP_SERIES) * scale


@inline
def split(x: Lanes) -> tuple[Lanes, Lanes]:
    """Positive, normal numbers as a mantissa within a factor of root 2 of 1, and a power of 2."""
    bits = view(x, np.uint64) + (_BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    twos = convert(view(convert(bits >> 52, np.uint32), np.int32), np.float64) - 1023.0
    return view((bits & (2**52 - 1)) + _BITS_OF_ROOT_HALF, np.float64), twos


@inline
def log_of_parts(mantissa: Lanes, twos: Lanes) -> Lanes:
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return ratio * polynomial(ratio * ratio, _ATANH_SERIES) + twos * _LN2


@inline
def log(x: Lanes) -> Lanes:
    """The logarithm of positive, normal numbers in double precision."""
    mantissa, twos = split(x)
    return log_of_parts(mantissa, twos)
