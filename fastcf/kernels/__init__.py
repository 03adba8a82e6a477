"""Numba kernels: arrays in, arrays out, with no ids and no validation. Internal."""
