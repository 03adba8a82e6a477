"""A correction to the linear estimate, from fitted users who answered the form much the same way.

It is kernel ridge regression on the residuals. It helps where users come in families, as language
models do, and where the total bends away from a straight line.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve

from fastcf.arrays import Array, Floats, Singles

# The kernel is the sum of a narrow bell and a wide one. Their rates are per mean squared distance
# between users. These were chosen on validation folds of gsm8k's training models.
_NARROW, _WIDE, _WIDE_WEIGHT, _RIDGE = 8.0, 1.0, 0.3, 0.4
_MOST_PATTERNS, _ROWS_AT_ONCE = 4000, 500


class Patterns(NamedTuple):
    marks: Singles  # [pattern, item], each once
    weights: Floats
    unit: float  # of squared distance

    @classmethod
    def none(cls, n_items: int) -> Self:
        return cls(np.zeros((0, n_items), np.float32), np.zeros(0), 1.0)

    @classmethod
    def fit(cls, marks: Singles, residuals: Floats) -> Self:
        used = slice(None, None, -(-len(marks) // _MOST_PATTERNS))
        distinct, pattern, counts = np.unique(
            marks[used], axis=0, return_inverse=True, return_counts=True
        )
        fitted = cls(distinct, np.zeros(0), max(2 * float(marks.var(axis=0).sum()), 1e-9))
        kernel = fitted._kernel(distinct)
        kernel[np.diag_indices(len(kernel))] += _RIDGE / counts.clip(max=100)
        means = (np.bincount(pattern.ravel(), residuals[used]) / counts).astype(np.float32)
        weights = solve(kernel.T, means, assume_a="pos", overwrite_a=True, check_finite=False)
        return fitted._replace(weights=weights.astype(float))

    def correction(self, marks: Array) -> Floats:
        out = np.zeros(len(marks))
        for first in range(0, len(marks) if len(self.marks) else 0, _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            out[part] = self._kernel(marks[part].astype(np.float32)) @ self.weights
        return out

    def _kernel(self, marks: Singles) -> Singles:
        distances = marks @ (-2 * self.marks.T)
        distances += (marks**2).sum(axis=1)[:, None]
        distances += (self.marks**2).sum(axis=1)
        np.clip(distances, 0, 30 / _NARROW * self.unit, out=distances)  # tiny numbers are slow
        wide = np.exp(distances * np.float32(-_WIDE / self.unit))
        distances *= np.float32(-_NARROW / self.unit)
        wide *= np.float32(_WIDE_WEIGHT)
        wide += np.exp(distances, out=distances)
        return wide
