"""Arrays laid out for vector loads."""

import math
from typing import Any

import numpy as np

from fastcf.arrays import Array
from fastcf.kernels.runtime.simd import VECTOR_BYTES


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line. NumPy's own do not, and a split load costs two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + VECTOR_BYTES, np.uint8)
    offset = -raw.ctypes.data % VECTOR_BYTES
    return raw[offset : offset + n_bytes].view(dtype).reshape(shape)
