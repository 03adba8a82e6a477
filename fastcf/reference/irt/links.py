"""Which items are linked by users who answered both."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import block_array, csr_array
from scipy.sparse.csgraph import connected_components


def linked_items(answers: csr_array) -> NDArray[np.integer]:
    """For each item of a [user, item] matrix, the lowest item that it is linked to."""
    graph = block_array([[None, answers.T], [answers, None]])
    part = connected_components(graph, directed=False)[1][: answers.shape[1]]
    _, lowest, place = np.unique(part, return_index=True, return_inverse=True)
    return lowest[place]
