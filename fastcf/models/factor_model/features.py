"""What is known of a user or an item apart from the answers: whom it met, and its skills."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from fastcf.arrays import Array, Rows
from fastcf.data.grouping import to_csr, without_repeats
from fastcf.kernels.factors.priors import Features

_COMMON = 2 / 3  # a feature that more of the rows hold says next to nothing


def informative(holders: Rows, n_rows: int) -> tuple[Features, Array]:
    """Features from the rows that hold each, scaled to unit length by row, and which were kept."""
    holders = without_repeats(holders)
    kept = np.flatnonzero((holders.lengths > 0) & (holders.lengths <= _COMMON * n_rows))
    if len(kept) < holders.n_rows:
        holders = holders.select(kept)
    scale = np.bincount(holders.column, minlength=n_rows).clip(min=1) ** -0.5
    return Features(holders.start, holders.column, scale.astype(np.float32)), kept


def unit_rows(table: Rows, n_columns: int) -> csr_array:
    """The same features as a matrix, from the features that each row holds."""
    table = without_repeats(table)
    return diags_array(table.lengths.clip(min=1) ** -0.5) @ to_csr(table, n_columns)
