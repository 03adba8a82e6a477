"""Weighted least squares for the effects of rows and of columns, in a table with gaps."""

from typing import Any

import numpy as np
from scipy.sparse import bmat, csr_array
from scipy.sparse.csgraph import connected_components

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import to_csr

_DENSE = 0.1  # of the cells, from which BLAS is quicker than a sparse product
_TOLERANCE, _MOST_STEPS = 1e-3, 500


def as_matrix(cells: Rows, n_columns: int, values: Array) -> Any:
    matrix = to_csr(cells, n_columns, values.astype(np.float32))
    return matrix.toarray() if len(values) > _DENSE * cells.n_rows * n_columns else matrix


def linked_sets(cells: Rows, n_columns: int) -> Array:
    """A number for each row, which it shares with those that any chain of columns leads to."""
    matrix = csr_array(to_csr(cells, n_columns))
    return connected_components(bmat([[None, matrix], [matrix.T, None]]))[1][: cells.n_rows]


class TwoWay:
    """`ridge` draws each column's effect towards 0, which also fixes the origin."""

    def __init__(self, cells: Rows, n_columns: int, weights: Floats, ridge: Floats | float) -> None:
        self._weights = as_matrix(cells, n_columns, weights)
        self._of_rows = np.bincount(cells.row, weights, cells.n_rows)[:, None].astype(np.float32)
        of_columns = np.bincount(cells.column, weights, n_columns) + ridge
        self._of_columns = of_columns[:, None].astype(np.float32)
        kept = weights * (1 - weights / of_columns[cells.column])
        self._diagonal = np.bincount(cells.row, kept, cells.n_rows)[:, None].astype(np.float32)

    def effects(self, by_row: Array, by_column: Array | None = None) -> tuple[Array, Array]:
        """From the weighted sums of the values, as [row or column, problem].

        The columns are eliminated, and conjugate gradients solve for the rows of every problem.
        """
        alone = 0 if by_column is None else by_column.astype(np.float32) / self._of_columns
        left = (by_row if by_column is None else by_row - self._weights @ alone).astype(np.float32)
        rows, direction, size = np.zeros_like(left), np.zeros_like(left), np.float32(1)
        enough = _TOLERANCE**2 * (left**2 / self._diagonal).sum(axis=0)
        for _ in range(_MOST_STEPS):
            scaled = left / self._diagonal
            before, size = size, (left * scaled).sum(axis=0)
            if not (is_open := size > enough).any():
                break
            direction = is_open * (scaled + size / np.maximum(before, 1e-30) * direction)
            pushed = self._of_rows * direction - self._weights @ self._followed(direction)
            step = size / np.where(is_open, (direction * pushed).sum(axis=0), np.inf)
            rows += step * direction
            left -= step * pushed
        return rows, alone - self._followed(rows)

    def _followed(self, rows: Array) -> Array:
        return self._weights.T @ rows / self._of_columns
