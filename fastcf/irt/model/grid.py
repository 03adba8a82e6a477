"""The abilities at which posteriors are held. `kernels/irt/quadrature.py` integrates over them."""

from typing import Any, NamedTuple

import numpy as np

from fastcf.arrays import Floats
from fastcf.kernels.irt.quadrature import NODES
from fastcf.storage.state import SavedFloat

EDGE = float(NODES[-1])  # in the grid's units
_FURTHEST_PRIOR = 4.0  # likewise: a prior's mean is held this near the centre


def honest_error(position: Any, error: Any) -> Any:
    """Where the grid's end cuts a posterior short, the ability may be as far again past it."""
    is_cut_short = (abs(position) + 2.5 * error > EDGE) & (error < abs(position))
    return error + is_cut_short * (abs(position) - error)


class Grid(NamedTuple):
    """The kernels work in units about a centre, which follow the population."""

    centre: SavedFloat
    unit: SavedFloat

    @property
    def nodes(self) -> Floats:
        return self.abilities(NODES)

    @property
    def reach(self) -> Floats:
        """The lowest and the highest node."""
        return self.abilities(NODES[[0, -1]])

    def abilities(self, positions: Any) -> Any:
        return self.centre + self.unit * positions

    def positions(self, abilities: Any) -> Any:
        return (abilities - self.centre) / self.unit

    def priors(self, means: Floats, spreads: Floats) -> Floats:
        """Normal priors as the kernels take them: [mean or spread, user]."""
        positions = self.positions(means).clip(-_FURTHEST_PRIOR, _FURTHEST_PRIOR)
        return np.stack([positions, spreads / self.unit])
