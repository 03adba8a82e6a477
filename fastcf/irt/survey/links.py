"""Groups can be compared only through items that they share, directly or by way of others."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from fastcf.irt.model.users import Users


def items_by_group(shape: tuple[int, int], users: Users) -> csr_array:
    group = users.background.group.repeat(users.answers.lengths)
    places = group[group >= 0], users.answers.column[group >= 0]
    return csr_array((np.ones(len(places[0])), places), shape)


def refuse_unlinked_groups(met: csr_array, names: pd.Index) -> None:
    present = np.flatnonzero(met.sum(axis=1))
    n_sets, own = connected_components(met[present] @ met[present].T, directed=False)
    if n_sets > 1:
        one, other = names[present[[0, own.argmax()]]].tolist()
        raise ValueError(
            f"No item links the groups {one!r} and {other!r}, so an abler group cannot be told "
            "from easier items. Fit each on its own, or give them some items in common."
        )
