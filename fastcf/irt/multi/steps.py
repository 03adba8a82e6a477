"""The coordinates in which a fit moves. A step of 1 in any is about one standard error."""

from dataclasses import replace

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.model.population import Census
from fastcf.irt.multi.parameters import LARGEST, Parameters
from fastcf.irt.multi.population import gram
from fastcf.irt.multi.structure import BY_SKILLS, EXPLORATORY
from fastcf.irt.multi.sums import Gradient

_INDEPENDENT_SHARE = 1e-3  # of each ability's variance, so that correlations stay invertible


class Steps:
    """Each item's own steps, and those of the correlations' Cholesky root.

    Further ones shift, stretch and mix the abilities for all items at once. They are redundant, but
    with long records the items' own steps would take hundreds of iterations to do that.
    """

    def __init__(self, start: Parameters, precision: Floats, census: Census) -> None:
        self.start, self.unit, structure = start, census.n.sum() ** -0.5, start.structure
        self.effects = _EffectSteps(start, census)
        self.units = np.linalg.inv(np.linalg.cholesky(precision + 0.1 * np.eye(precision.shape[1])))
        self.free = np.tril_indices(structure.size if structure.kind == BY_SKILLS else 0, -1)
        root = np.linalg.cholesky(start.correlations)
        self.root = root / root.diagonal()[:, None]
        # A row of the root is scaled to length 1, so a longer row needs longer steps.
        self.root_units = 2 * self.unit * np.linalg.norm(self.root, axis=1)[self.free[0]]
        self.mixes = structure.kind == EXPLORATORY
        sizes = [start.table.size, structure.size, structure.size ** (1 + self.mixes)]
        sizes.append(self.effects.size)
        self.bounds, self.size = np.cumsum(sizes), sum(sizes) + len(self.root_units)

    def point(self, x: Floats) -> Parameters:
        start, dimension = self.start, self.start.structure.dimension
        own, shift, stretch, of_effects, _ = np.split(x, self.bounds)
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
        return replace(self.effects.point(of_effects), table=table, correlations=correlations)

    def gradient(self, x: Floats, found: Gradient) -> Floats:
        """From the gradients at `point(x)`, by the chain rule."""
        of_table, of_correlations = found.table, found.correlations
        structure, slopes = self.start.structure, self.unit * self.start.slopes
        of_slopes, of_intercepts = np.hsplit(of_table, [self.start.n_slopes])
        rows, lengths = self._root(x)
        of_rows = 2 * (1 - _INDEPENDENT_SHARE) * of_correlations @ rows
        of_root = (of_rows - (of_rows * rows).sum(axis=1, keepdims=True) * rows) / lengths
        return np.concatenate([
            np.einsum("ijk,ik->ij", self.units, of_table),
            structure.by_dimension(slopes * of_intercepts.sum(axis=1, keepdims=True)),
            slopes.T @ of_slopes if self.mixes else structure.by_dimension(slopes * of_slopes),
            self.effects.gradient(found),
            self.root_units * of_root[self.free],
        ], axis=None)  # fmt: skip

    def _root(self, x: Floats) -> tuple[Array, Array]:
        """Its rows scaled to length 1, and their lengths."""
        rows = self.root.copy()
        rows[self.free] += self.root_units * x[self.bounds[-1] :]
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows / lengths, lengths


class _EffectSteps:
    """In the regression, the groups' spreads and the severities, which keep a mean of 0."""

    def __init__(self, start: Parameters, census: Census) -> None:
        self.start, population = start, start.population
        self.of_regression = np.linalg.inv(np.linalg.cholesky(gram(census))).T
        self.of_regression *= not population.is_standard
        self.of_spreads = (census.n[:, None] + 4) ** -0.5
        self.of_spreads[census.reference] = 0
        self.of_severities = np.zeros(0) if start.panel is None else np.sqrt(start.panel.variance)
        self.bounds = np.cumsum([population.regression.size, population.log_spreads.size])
        self.size = self.bounds[-1] + len(self.of_severities)

    def point(self, x: Floats) -> Parameters:
        (regression, log_spreads, _), parts = self.start.population, np.split(x, self.bounds)
        change = self.of_severities * parts[2]
        return self.start.with_effects(
            regression + self.of_regression @ parts[0].reshape(regression.shape),
            (log_spreads + self.of_spreads * parts[1].reshape(log_spreads.shape)).clip(-4, 4),
            self.start.severity + _centred(change),
        )

    def gradient(self, found: Gradient) -> Floats:
        return np.concatenate([
            self.of_regression.T @ found.regression,
            self.of_spreads * found.log_spreads,
            self.of_severities * _centred(found.severity),
        ], axis=None)  # fmt: skip


def _centred(values: Floats) -> Floats:
    return values - values.sum() / max(len(values), 1)
