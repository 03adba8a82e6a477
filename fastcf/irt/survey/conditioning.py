"""What plausible values must know of their users, if they are to show some differences."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.irt.model.population import Background

FIRST_CLUSTER_SHARE = 0.1  # of the variance; it also counts as one cluster in the prior
FEWEST_FOR_A_POPULATION = 20  # users. With a handful, its spread drifts to zero


class Conditioning(NamedTuple):
    """A *cell* is one of the model's groups with one of the labels that are to be compared."""

    users: Background  # with cells as their groups, and any further covariates last
    are_fitted: bool
    clusterings: list[Array]  # each has a code by user

    @classmethod
    def of(
        cls,
        users: Background,
        are_fitted: bool,
        is_clustered: bool,
        by: Array | None,
        terms: Floats | None,
    ) -> Self:
        cell = _crossed(users.group, 0 * users.group if by is None else by)
        covariates = users.covariates
        if terms is not None:
            directions, sizes, _ = np.linalg.svd(
                _beyond(terms, cell, covariates), full_matrices=False
            )
            is_new = sizes > 1e-6 * np.sqrt(len(cell))
            covariates = np.hstack([covariates, directions[:, is_new] * np.sqrt(len(cell))])
        exposure = _beyond(users.exposure, cell, covariates)
        users = users._replace(
            group=cell.astype(np.int32), covariates=covariates, exposure=exposure
        )
        if not is_clustered:
            return cls(users, are_fitted, [])
        # Ids may start again in each cell, so a cluster's part in each has its own effect too.
        whole, parts = _crossed(users.cluster, 0 * cell), _crossed(users.cluster, cell)
        return cls(users, are_fitted, [whole, parts] if parts.max() > whole.max() else [whole])

    @property
    def effective_weights(self) -> Floats:
        """Unequal weights leave a cell with Kish's effective number of users."""
        weight, cell = self.users.weight, self.users.group
        sums, squares = (np.bincount(cell, weight**power) for power in (1, 2))
        return weight * (sums / squares.clip(min=1e-300))[cell]

    def weights_within(self, cluster: Array) -> Floats:
        """A cluster's weight does not make its own mean any better known."""
        usual = np.bincount(cluster, self.users.weight) / np.bincount(cluster)
        return self.users.weight / usual.clip(min=1e-300)[cluster]


def _crossed(one: Array, other: Array) -> Array:
    return np.unique(one.astype(np.int64) * (other.max() + 1) + other, return_inverse=True)[1]


def _beyond(values: Floats, cell: Array, covariates: Floats) -> Floats:
    """What the cells and the covariates leave of them."""
    if not values.size:
        return values
    table = pd.DataFrame(np.hstack([covariates, values]))
    centred = (table - table.groupby(cell).transform("mean")).to_numpy()
    known, values = np.hsplit(centred, [covariates.shape[1]])
    return values - known @ np.linalg.lstsq(known, values)[0]
