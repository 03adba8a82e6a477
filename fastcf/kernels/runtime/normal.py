"""Random numbers and the normal distribution, sixteen at a time in single precision.

Draws are a hash of a seed and a position, so they do not depend on how work is split. The
polynomials are fitted here to SciPy's functions, and are good to about 1e-4.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from fastcf.arrays import Floats
from fastcf.kernels.runtime.jit import inline
from fastcf.kernels.runtime.simd import Lanes, absolute, convert, lane_numbers, sqrt, view, where
from fastcf.kernels.runtime.special import maximum, minimum, polynomial

LARGEST_SCORE = 6.0


def _fit(function: Callable[[Floats], Floats], degree: int, *domain: float) -> tuple[float, ...]:
    series = Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial)
    return tuple(float(np.float32(coefficient)) for coefficient in series.coef[::-1])


_EXP2 = _fit(np.exp2, 4, -0.5, 0.5)
_LOG2 = _fit(np.log2, 5, 1, 2)
_MILLS = _fit(lambda t: special.erfcx((1 / t - 1) / 0.3 / math.sqrt(2)) / 2, 5, 1 / 2.8, 1)
_QUANTILE = _fit(lambda t: 1 / t + special.ndtri(np.exp(-0.5 / t**2)), 6, 0.11, 0.85)
_LOG2_OF_E = math.log2(math.e)
_ROUNDER = 1.5 * 2.0**23


@inline
def uniform(seed: np.uint64, position: int) -> Lanes:
    """Uniform draws strictly between 0 and 1, for sixteen positions from `position`."""
    h = (lane_numbers(np.uint32) + position + seed) * 0x9E3779B1
    h = (h ^ (h >> 16) ^ (seed >> np.uint64(32))) * 0x85EBCA6B
    h = (h ^ (h >> 13)) * 0xC2B2AE35
    h ^= h >> 16
    return (convert(view(h >> 9, np.int32), np.float32) + 0.5) * 2.0**-23


@inline
def exp_single(x: Lanes) -> Lanes:
    """e ** x for |x| < 80."""
    twos = x * _LOG2_OF_E
    shifted = twos + _ROUNDER
    scale = view((view(shifted, np.uint32) + 127) << 23, np.float32)
    return polynomial(twos - (shifted - _ROUNDER), _EXP2) * scale


@inline
def upper_tail(x: Lanes) -> Lanes:
    """P(Z > |x|) for |x| <= LARGEST_SCORE."""
    return exp_single(x * x * -0.5) * polynomial(1.0 / (absolute(x) * 0.3 + 1.0), _MILLS)


@inline
def quantile(p: Lanes) -> Lanes:
    """The x with P(Z < x) = p."""
    bits = view(maximum(where(p < 0.5, p, 1.0 - p), p * 3e-8 + 1e-18), np.uint32)
    mantissa = view((bits & (2**23 - 1)) | (127 << 23), np.float32)
    twos = convert(view(bits >> 23, np.int32), np.float32) - 127.0
    root = sqrt((twos + polynomial(mantissa, _LOG2)) * (-2 * math.log(2)))
    size = root - polynomial(1.0 / root, _QUANTILE)
    return where(p < 0.5, 0.0 - size, size)


@inline
def normal(seed: np.uint64, position: int) -> Lanes:
    return quantile(uniform(seed, position))


@inline
def gamma(shape: float, seed: np.uint64, position: int) -> Lanes:
    """Gamma draws by Wilson and Hilferty's cube, which is close for a shape of 3 or more."""
    root = maximum(normal(seed, position) * (9 * shape) ** -0.5 + (1 - 1 / (9 * shape)), 0.1)
    return root * root * root * shape


@inline
def distribution(x: Lanes) -> Lanes:
    """P(Z < x)."""
    tail = upper_tail(maximum(minimum(x, LARGEST_SCORE), -LARGEST_SCORE))
    return where(x > 0.0, 1.0 - tail, tail)
