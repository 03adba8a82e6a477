"""Observed proportions correct by ability, to set against response curves. Needs no matplotlib."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.data.grouping import group, keep_entries
from fastcf.models.gradient_irt import GradientIRT
from fastcf.models.irt import IRT, OrdinalIRT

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
    levels, level_of_user = np.unique(model.users_["ability"], return_inverse=True)
    answers, n_items = model._answers, len(model._items)
    items = np.arange(n_items) if items is None else items
    answers = keep_entries(answers, np.isin(answers.column, items))
    shares = answers.value
    if isinstance(model, OrdinalIRT):
        shares = model._cell_shares[model._family.offsets[answers.column] + answers.value]
    by_item = group(answers.column, level_of_user[answers.row], shares, n_items, len(levels))
    by_item = by_item.select(items)

    # Equal abilities share their mid-rank, so the order of the users never splits them.
    row, lengths = by_item.row.astype(np.int64), by_item.lengths
    tie_ends = np.flatnonzero(np.diff(row * len(levels) + by_item.column, append=-1)) + 1
    tie_sizes = np.diff(tie_ends, prepend=0)
    rank = np.repeat(tie_ends - tie_sizes / 2, tie_sizes) - by_item.start[row]
    width = lengths / (lengths // _ANSWERS_IN_A_BIN).clip(1, n_bins)
    cell = row * n_bins + (rank / width[row]).astype(np.int64)

    counts, ability, right = (
        np.bincount(cell, weights, len(items) * n_bins).reshape(-1, n_bins)
        for weights in (None, levels[by_item.column], by_item.value)
    )
    divisor = np.where(counts > 0, counts, np.nan)
    return Observed(ability / divisor, right / divisor, counts)
