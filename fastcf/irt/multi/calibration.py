"""All that a fit of several abilities knows of its items and their population."""

from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Floats
from fastcf.checks import require
from fastcf.data.ids import Vocabulary
from fastcf.irt.model.categories import Categories
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.priors import Priors
from fastcf.irt.multi.structure import EXPLORATORY, GENERAL
from fastcf.storage.state import Saved, SavedBool


class MultiCalibration(NamedTuple):
    items: Annotated[Vocabulary, Saved("items")]
    parameters: Annotated[Parameters, Saved()]
    axes: Annotated[Floats, Saved("rotated", "rotated", empty=True)]  # of an exploratory fit
    priors: Annotated[Priors, Saved()]
    n_users: Annotated[int, Saved()]
    counts: Annotated[NDArray[np.int64], Saved("items", "categories")]
    n_iter: Annotated[int, Saved()]
    converged: SavedBool

    @property
    def categories(self) -> Categories:
        return self.parameters.categories

    @property
    def dimensions(self) -> pd.Index:
        return self.parameters.structure.names.ids.rename("dimension")

    @property
    def is_right_or_wrong(self) -> bool:
        return np.array_equal(self.categories.scores, np.tile([0, 1], len(self.items)))

    @property
    def n_parameters(self) -> int:
        """A rotation uses up as many slopes as it frees correlations."""
        size = len(self.parameters.correlations)
        sign = -1 if self.parameters.structure.kind == EXPLORATORY else 1
        return int(self.parameters.is_used.sum()) + sign * size * (size - 1) // 2

    def by_item(self, by_slope: Floats) -> pd.DataFrame:
        """A table of items by dimensions, from an array of items by their own slopes."""
        table = self.parameters.structure.spread_out(by_slope)
        return pd.DataFrame(table, self.items.ids.rename("item_id"), self.dimensions)

    def check(self) -> None:
        """Raise ValueError for a loaded one that the kernels could not safely use."""
        at, sizes = self.parameters, self.categories.sizes
        at.structure.check()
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
