"""A point of the model, and the chances that follow from it.

P(category k or more) = sigmoid(slopes . abilities + intercept k), less any rater's severity.
The abilities are normal with some correlations, and standard in the reference group.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from scipy.special import expit, ndtri
from scipy.stats.qmc import Sobol

from fastcf.arrays import Array, Floats
from fastcf.irt.fit.raters.panel import Panel
from fastcf.irt.model.categories import Categories
from fastcf.irt.multi.population import MultiPopulation
from fastcf.irt.multi.structure import GENERAL, Structure
from fastcf.kernels.irt.propagation import NODES, WEIGHTS, Items
from fastcf.storage.state import Saved

LARGEST = 60.0
LOGISTIC_SCALE = 1.702  # which brings the logistic curve nearest the normal one


@dataclass(frozen=True)
class Parameters:
    structure: Annotated[Structure, Saved()]
    categories: Annotated[Categories, Saved()]
    # The slopes, and then the falling intercepts. Those that an item lacks are 0.
    table: Annotated[Floats, Saved("items", "parameters", within=(-1e3, 1e3))]
    # Empty with a general ability, whose others are independent and may be thousands.
    correlations: Annotated[Floats, Saved("correlated", "correlated", within=(-1, 1), empty=True)]
    population: Annotated[MultiPopulation, Saved()]
    repeat_correlation: Annotated[float, Saved(within=(0, 1))] = 0.0
    panel: Annotated[Panel | None, Saved()] = None  # its severities are in logits

    @property
    def severity(self) -> Floats:
        return np.zeros(0) if self.panel is None else self.panel.severity

    def with_effects(self, regression: Floats, log_spreads: Floats, severity: Floats) -> Self:
        population = self.population._replace(regression=regression, log_spreads=log_spreads)
        panel = self.panel and self.panel._replace(severity=severity)
        return replace(self, population=population, panel=panel)

    def measured_from(self, origin: Floats) -> Self:
        """The same model, with the main abilities at this `origin` called 0."""
        shifts = np.pad(origin, (0, self.structure.size - len(origin)))[self.structure.dimension]
        table, regression = self.table.copy(), self.population.regression.copy()
        table[:, self.n_slopes :] += (self.slopes * shifts).sum(axis=1)[
            :, None
        ] * self.has_intercept
        regression[: len(self.population.shares)] -= origin
        return replace(
            self, table=table, population=self.population._replace(regression=regression)
        )

    @property
    def n_slopes(self) -> int:
        return self.structure.dimension.shape[1]

    @property
    def slopes(self) -> Floats:
        return self.table[:, : self.n_slopes]

    @property
    def intercepts(self) -> Floats:
        return self.table[:, self.n_slopes :]

    @property
    def has_intercept(self) -> Array:
        return np.arange(1, self.categories.sizes.max()) < self.categories.sizes[:, None]

    @property
    def levels(self) -> Floats:
        """Each item's mean intercept."""
        return (self.intercepts * self.has_intercept).sum(axis=1) / self.has_intercept.sum(axis=1)

    @property
    def is_level(self) -> Array:
        """[item, parameter]: its intercepts."""
        return np.pad(self.has_intercept, ((0, 0), (self.n_slopes, 0)))

    @property
    def is_used(self) -> Array:
        return np.hstack([self.structure.is_used, self.has_intercept])

    @property
    def has_category(self) -> Array:
        return np.pad(self.has_intercept, ((0, 0), (1, 0)), constant_values=True)

    @cached_property
    def for_kernels(self) -> Items:
        structure, intercepts = self.structure, self.intercepts.clip(-LARGEST, LARGEST)
        lower = np.pad(np.exp(-intercepts), ((0, 0), (1, 0)))
        upper = np.pad(np.exp(intercepts) * self.has_intercept, ((0, 0), (0, 1)))
        return Items(
            structure.n_slopes,
            structure.dimension,
            np.ascontiguousarray(self.slopes),
            self.categories.first.astype(np.uint32),
            lower[self.has_category],
            upper[self.has_category],
            np.linalg.inv(self.correlations).astype(float),
            structure.size,
            structure.kind == GENERAL,
        )

    @property
    def explained(self) -> Floats:
        """The variance of each item's slopes . abilities."""
        if self.structure.kind == GENERAL:
            return (self.slopes**2).sum(axis=1)
        loadings = self.structure.spread_out(self.slopes)
        return (loadings @ self.correlations * loadings).sum(axis=1)

    def standardised(self) -> Floats:
        """[item, slope], as the loadings of a factor analysis."""
        return self.slopes / np.sqrt(LOGISTIC_SCALE**2 + self.explained)[:, None]

    def chances_at(self, items: Array, z: Floats) -> Floats:
        """[..., category], where `items` broadcasts against slopes . abilities."""
        reaches = expit(z[..., None] + self.intercepts[items]) * self.has_intercept[items]
        return -np.diff(reaches, prepend=1, append=0)

    def chances(self, items: Array, mean: Floats, variance: Floats) -> Floats:
        """[pair, category], where slopes . abilities is normal."""
        spread = np.sqrt(variance.clip(0))
        each = (
            w * self.chances_at(items, mean + x * spread)
            for x, w in zip(NODES, WEIGHTS, strict=True)
        )
        return sum(each, np.zeros((len(items), self.intercepts.shape[1] + 1)))

    @property
    def worth(self) -> Floats:
        """[item, category]: the score."""
        worth = np.zeros(self.has_category.shape)
        worth[self.has_category] = self.categories.scores
        return worth

    def draws(self, n_draws: int) -> Floats:
        """[draw, dimension]: abilities that cover the population evenly (Sobol's sequence)."""
        size = self.structure.size
        normals = ndtri(Sobol(size, rng=0).random(n_draws).clip(1e-9))
        is_independent = self.structure.kind == GENERAL
        return normals if is_independent else normals @ np.linalg.cholesky(self.correlations).T

    def chances_of(self, abilities: Floats, items: Array) -> Floats:
        """[draw, item, category]."""
        own = abilities[:, self.structure.dimension[items]]
        return self.chances_at(items, np.einsum("dis,is->di", own, self.slopes[items]))
