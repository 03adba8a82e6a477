"""Numba kernels: arrays in, arrays out, with no ids and no validation. Internal."""

import sys

from fastcf.kernels import first_release

sys.modules[f"{__name__}.bitsets"] = sys.modules[f"{__name__}.matrix"] = first_release
