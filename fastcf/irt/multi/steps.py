"""The coordinates in which a fit moves. A step of 1 in any is about one standard error."""

from dataclasses import replace

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.multi.parameters import LARGEST, Parameters
from fastcf.irt.multi.structure import BY_SKILLS, EXPLORATORY

_INDEPENDENT_SHARE = 1e-3  # of each ability's variance, so that correlations stay invertible


class Steps:
    """Each item's own steps, and those of the correlations' Cholesky root.

    Further ones shift, stretch and mix the abilities for all items at once. They are redundant, but
    with long records the items' own steps would take hundreds of iterations to do that.
    """

    def __init__(self, start: Parameters, precision: Floats, n_users: int) -> None:
        self.start, self.unit, structure = start, n_users**-0.5, start.structure
        self.units = np.linalg.inv(np.linalg.cholesky(precision + 0.1 * np.eye(precision.shape[1])))
        self.free = np.tril_indices(structure.size if structure.kind == BY_SKILLS else 0, -1)
        root = np.linalg.cholesky(start.correlations)
        self.root = root / root.diagonal()[:, None]
        # A row of the root is scaled to length 1, so a longer row needs longer steps.
        self.root_units = 2 * self.unit * np.linalg.norm(self.root, axis=1)[self.free[0]]
        self.mixes = structure.kind == EXPLORATORY
        sizes = [start.table.size, structure.size, structure.size ** (1 + self.mixes)]
        self.bounds, self.size = np.cumsum(sizes), sum(sizes) + len(self.root_units)

    def point(self, x: Floats) -> Parameters:
        start, dimension = self.start, self.start.structure.dimension
        own, shift, stretch, _ = np.split(x, self.bounds)
        change = np.einsum("ij,ijk->ik", own.reshape(start.table.shape), self.units)
        slopes = self.unit * start.slopes
        stretched = (
            slopes @ stretch.reshape(len(shift), -1) if self.mixes else slopes * stretch[dimension]
        )
        change[:, : start.n_slopes] += stretched
        change[:, start.n_slopes :] += (slopes * shift[dimension]).sum(axis=1, keepdims=True)
        table = (start.table + change * start.is_used).clip(-LARGEST, LARGEST)
        rows = self._root(x)[0]
        correlations = (1 - _INDEPENDENT_SHARE) * rows @ rows.T
        np.fill_diagonal(correlations, 1)
        return replace(start, table=table, correlations=correlations)

    def gradient(self, x: Floats, of_table: Floats, of_correlations: Floats) -> Floats:
        """From the gradients at `point(x)`, by the chain rule."""
        structure, slopes = self.start.structure, self.unit * self.start.slopes
        of_slopes, of_intercepts = np.hsplit(of_table, [self.start.n_slopes])
        rows, lengths = self._root(x)
        of_rows = 2 * (1 - _INDEPENDENT_SHARE) * of_correlations @ rows
        of_root = (of_rows - (of_rows * rows).sum(axis=1, keepdims=True) * rows) / lengths
        return np.concatenate([
            np.einsum("ijk,ik->ij", self.units, of_table),
            structure.by_dimension(slopes * of_intercepts.sum(axis=1, keepdims=True)),
            slopes.T @ of_slopes if self.mixes else structure.by_dimension(slopes * of_slopes),
            self.root_units * of_root[self.free],
        ], axis=None)  # fmt: skip

    def _root(self, x: Floats) -> tuple[Array, Array]:
        """Its rows scaled to length 1, and their lengths."""
        rows = self.root.copy()
        rows[self.free] += self.root_units * x[self.bounds[-1] :]
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows / lengths, lengths
