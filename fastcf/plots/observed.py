"""Observed proportions correct by ability, to set against response curves. Needs no matplotlib."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.models.gradient_irt import GradientIRT
from fastcf.models.irt import IRT, OrdinalIRT
from fastcf.numerics import rank_bins

Measuring = IRT | OrdinalIRT | GradientIRT
_ANSWERS_IN_A_BIN = 8  # fewer would show little but noise


class Observed(NamedTuple):
    """Arrays of [item, bin], by rising ability. An empty bin has NaN ability and proportion."""

    ability: Floats
    proportion: Floats
    n_answers: Array


def observed_proportions(model: Measuring, items: Array | None = None, n_bins: int = 8) -> Observed:
    """Split each item's answers by ability into at most `n_bins` groups of about equal size.

    `items` are positions in `model.items_`; all of them by default.
    """
    responses, n_items = model.responses_, len(model.item_ids_)
    wanted, place = np.unique(np.arange(n_items) if items is None else items, return_inverse=True)
    rows = np.flatnonzero(np.isin(responses.item, wanted))
    item = wanted.searchsorted(responses.item[rows])
    ability = model.users_["ability"].to_numpy()[responses.user[rows]]
    own_bins = (np.bincount(item) // _ANSWERS_IN_A_BIN).clip(1, n_bins)[item]
    bins = item * n_bins + rank_bins(ability, own_bins, item)
    lowest, highest = responses.limits[:, responses.item[rows]]
    counts, abilities, shares = (
        np.bincount(bins, weights, len(wanted) * n_bins).reshape(-1, n_bins)[place]
        for weights in (None, ability, (responses.score[rows] - lowest) / (highest - lowest))
    )
    divisor = np.where(counts > 0, counts, np.nan)
    return Observed(abilities / divisor, shares / divisor, counts)
