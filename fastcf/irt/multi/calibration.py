"""All that a fit of several abilities knows of its items and their population."""

from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Floats
from fastcf.checks import require
from fastcf.covariates.regression import Forecast
from fastcf.data.ids import Vocabulary
from fastcf.data.skills import Skills
from fastcf.irt.fit.raters.panel import Panel
from fastcf.irt.model.categories import Categories
from fastcf.irt.model.coding import Coding
from fastcf.irt.model.item_covariates import Explanation, NewItems
from fastcf.irt.model.sampling import Sampling
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.priors import Priors
from fastcf.irt.multi.structure import BY_SKILLS, EXPLORATORY, GENERAL, Structure
from fastcf.storage.state import Saved, SavedBool


class MultiPlan(NamedTuple):
    """What is known before a fit."""

    items: Vocabulary
    structure: Structure
    categories: Categories
    coding: Coding
    sampling: Sampling
    panel: Panel | None
    covariates: Any  # the estimator's table by item
    has_retries: bool = False


class MultiCalibration(NamedTuple):
    items: Annotated[Vocabulary, Saved("items")]
    parameters: Annotated[Parameters, Saved()]
    axes: Annotated[Floats, Saved("rotated", "rotated", empty=True)]  # of an exploratory fit
    priors: Annotated[Priors, Saved()]
    n_users: Annotated[int, Saved()]
    counts: Annotated[NDArray[np.int64], Saved("items", "categories")]
    n_iter: Annotated[int, Saved()]
    converged: SavedBool
    coding: Annotated[Coding, Saved()]
    sampling: Annotated[Sampling, Saved()]
    explained: Annotated[Floats, Saved("main", "main")]  # the covariance of the users' prior means
    has_retries: SavedBool  # so that only first attempts count
    explanation: Annotated[Explanation | None, Saved()]

    @property
    def panel(self) -> Panel | None:
        return self.parameters.panel

    @property
    def pooled(self) -> Parameters:
        """The same items, for one standard population that has the moments of all the users."""
        at, population = self.parameters, self.parameters.population
        if population.is_standard:
            return at
        mean = population.shares @ population.means
        at = at.measured_from(
            mean + self.coding.terms["usual"].to_numpy() @ population.coefficients
        )
        within = population.spreads.T * population.shares @ population.spreads
        covariance = self.explained + within * (at.correlations if at.correlations.size else 1)
        units = np.ones(at.structure.size)
        units[: len(covariance)] = spreads = np.sqrt(covariance.diagonal())
        table = np.hstack([at.slopes * units[at.structure.dimension], at.intercepts])
        correlations = (
            covariance / np.outer(spreads, spreads) if at.correlations.size else at.correlations
        )
        return replace(at, table=table, correlations=correlations)

    @property
    def categories(self) -> Categories:
        return self.parameters.categories

    @property
    def dimensions(self) -> pd.Index:
        return self.parameters.structure.names.ids.rename("dimension")

    @property
    def main_dimensions(self) -> pd.Index:
        return self.dimensions[: self.parameters.structure.n_main]

    @property
    def is_right_or_wrong(self) -> bool:
        return np.array_equal(self.categories.scores, np.tile([0, 1], len(self.items)))

    @property
    def n_parameters(self) -> int:
        """A rotation uses up as many slopes as it frees correlations."""
        size = len(self.parameters.correlations)
        sign = -1 if self.parameters.structure.kind == EXPLORATORY else 1
        regression, log_spreads, _ = self.parameters.population
        n_effects = regression[1:].size + log_spreads[1:].size + len(self.parameters.severity[1:])
        return int(self.parameters.is_used.sum()) + n_effects + sign * size * (size - 1) // 2

    # Items that nobody has answered.

    @property
    def typical_slope(self) -> float:
        return float(np.sqrt(self.parameters.explained).mean())

    def sorts(self, skills: Any, new: Vocabulary) -> tuple[pd.DataFrame, Array | None]:
        """What `fitted_alike` takes."""
        columns = {"max_score": self.categories.maxima, "skills": "", "size": self.categories.sizes}
        if self.parameters.structure.kind != BY_SKILLS:
            return pd.DataFrame(columns), None
        needs = Skills.among(skills, items := self.items.extended(new.ids)).by_item
        sets = np.array(
            [str(own.tolist()) for own in np.split(needs.column, needs.start[1:-1])], object
        )
        return pd.DataFrame(columns | {"skills": sets[: len(self.items)]}), sets[
            items.find(new.ids)
        ]

    def expected(self, ids: Vocabulary, like: Array, sort: Array, forecast: Forecast) -> NewItems:
        at = self.parameters
        return NewItems.expected(ids, like, sort, at.table.T, at.is_level.T, forecast)

    def with_new(self, new: NewItems) -> Self:
        """For predictions. They are at their mean curves, and in no passage."""
        (ids, like), at = new.with_fitted(self.items), self.parameters
        n_slopes, dimension = at.structure.n_slopes[like], at.structure.dimension[like]
        table = np.vstack([at.table, (new.parameters * new.flattening).T])
        if at.structure.kind == GENERAL:
            own = slice(len(self.items), None)
            n_slopes[own], dimension[own], table[own, 1] = 1, 0, 0
        at = replace(
            at,
            structure=at.structure._replace(n_slopes=n_slopes, dimension=dimension),
            categories=at.categories.select(like),
            table=table,
            panel=at.panel and at.panel._replace(is_rated=at.panel.is_rated[like]),
        )
        return self._replace(items=ids, parameters=at)

    def by_item(self, by_slope: Floats) -> pd.DataFrame:
        """A table of items by dimensions, from an array of items by their own slopes."""
        table = self.parameters.structure.spread_out(by_slope)
        return pd.DataFrame(table, self.items.ids.rename("item_id"), self.dimensions)

    def check(self) -> None:
        """Raise ValueError for a loaded one that the kernels could not safely use."""
        at, sizes = self.parameters, self.categories.sizes
        at.structure.check()
        population = at.population
        self.coding.check(len(population.shares), len(population.coefficients))
        if self.explanation:
            self.explanation.regression.check(1 + at.n_slopes)
        n_main, n_spreads = at.structure.n_main, population.log_spreads.shape[1]
        fits = population.means.shape == (len(population.shares), n_main) and n_spreads in (
            1,
            n_main,
        )
        require(fits and population.shares.any(), "the population does not match")
        size = at.structure.size * (at.structure.kind != GENERAL)
        require(
            sizes.min() > 1 and sizes.sum() == len(self.categories.scores),
            "the categories do not match",
        )
        require(
            at.intercepts.shape[1] + 1 == sizes.max() == self.counts.shape[1],
            "the intercepts do not match",
        )
        is_proper = len(at.correlations) == size and (np.linalg.eigvalsh(at.correlations) > 0).all()
        require(is_proper, "the correlations are impossible")
        require(
            len(self.axes) == size * (at.structure.kind == EXPLORATORY),
            "the rotation does not match",
        )
        require(self.priors.kind.max() < len(self.priors.slope_precision), "a prior is missing")
