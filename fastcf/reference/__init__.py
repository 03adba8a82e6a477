"""The kernels again in plain NumPy and SciPy: the oracle in tests, and the baseline in benchmarks.

Internal. It imports nothing from the rest of fastcf.
"""
