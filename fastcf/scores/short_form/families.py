"""Users who are near copies of each other, as fine-tunes of one language model are."""

import numpy as np

from fastcf.arrays import Array, Singles
from fastcf.kernels.runtime.threads import even_spans

_MOST_ITEMS = 300
_ALIKE = 0.5  # a correlation between two users' residuals: half of their luck is shared


def families(marks: Singles) -> Array:
    """A number for each row. A family is one row and those like it, so that none form a chain."""
    marks = marks[:, :: -(-marks.shape[1] // _MOST_ITEMS)]
    means = marks.mean(axis=0)
    # Ability moves a user's marks along about a parabola in the items' means.
    basis = np.linalg.qr(np.vander(means, 3))[0].astype(np.float32)
    residuals = marks - marks @ basis @ basis.T
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True) + np.float32(1e-3)
    # On a short test, strangers too correlate highly by chance.
    least = max(_ALIKE, np.tanh(4.5 / np.sqrt(max(marks.shape[1] - 6, 1))))
    family = np.full(len(marks), -1)
    for first, last in even_spans(len(marks), 500):
        for row, is_alike in enumerate(residuals[first:last] @ residuals[first:].T > least, first):
            if family[row] < 0:
                family[first:][is_alike & (family[first:] < 0)] = family[row] = row
    return np.unique(family, return_inverse=True)[1]
