"""Responses in a SciPy sparse matrix of users by items."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from fastcf.checks import refusing_damage
from fastcf.data.readers.errors import SAVE_AGAIN


def is_sparse(source: Any) -> bool:
    is_npz = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz"
    return is_npz or scipy.sparse.issparse(source)


def read_sparse(source: Any) -> pd.DataFrame:
    """A long table of marks out of 1."""
    if scipy.sparse.issparse(source):
        return _from_matrix(source, "the matrix")
    path = Path(source).expanduser()
    with (
        path.open("rb") as file,
        refusing_damage(f"{path} is damaged or is not a SciPy sparse matrix", SAVE_AGAIN),
    ):
        matrix = scipy.sparse.load_npz(file)
        if matrix.format not in ("csr", "csc", "coo"):
            raise ValueError(f"its format is {matrix.format}, not csr, csc or coo")
    return _from_matrix(matrix, str(path))


def _from_matrix(matrix: Any, source: str) -> pd.DataFrame:
    with refusing_damage(
        f"{source} is damaged or is not a 2-D sparse matrix of numbers", SAVE_AGAIN
    ):
        # SciPy's compiled code trusts the indices, so they are checked before it runs.
        if matrix.format in ("csr", "csc"):
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("its index pointers decrease")
            matrix.check_format(full_check=True)
        n_users, n_items = map(int, matrix.shape)
        stored = matrix.tocoo()
        users, items, values = (
            stored.row,
            stored.col,
            stored.data.astype(float, casting="same_kind"),
        )
    missing = np.isnan(values)
    if (bad := ~missing & (values != 0) & (values != 1)).any():
        first = bad.argmax()
        place = f"row {users[first]}, column {items[first]}"
        raise ValueError(f"{source}, {place}: {values[first]:g} is not 0, 1 or NaN.")
    if missing.any():
        if n_users * n_items > 100 * len(values) + 10**6:
            raise ValueError(
                f"{source} stores NaN, so each unstored cell is a wrong answer, but it stores only "
                f"{len(values):,} of {n_users:,} x {n_items:,} cells. "
                "Store exactly the answers, as 0 and 1, and no NaN."
            )
        dense = np.zeros((n_users, n_items), np.int8)
        dense[users, items] = 2
        if np.count_nonzero(dense) < len(values):
            raise ValueError(f"{source} stores NaN, and stores a cell twice. Store each cell once.")
        dense[users, items] = np.where(missing, -1, values)
        users, items = np.nonzero(dense >= 0)
        values = dense[users, items]
    elif values.all() and len(values) < n_users * n_items:
        raise ValueError(
            f"{source} stores no 0 and no NaN, so an unstored cell could be a wrong answer or a "
            "missing one. If all are wrong answers, pass matrix.toarray(). "
            "Otherwise store the wrong answers as 0, or the missing ones as NaN."
        )
    else:
        order = np.lexsort((items, users))
        users, items, values = users[order], items[order], values[order]
    if not len(values):
        raise ValueError(f"{source} holds no answers.")
    answers = pd.DataFrame({"user_id": users, "item_id": items}, dtype=np.int64)
    return answers.assign(score=values.astype(np.int8), max_score=1.0)
