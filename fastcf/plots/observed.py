"""Observed proportions correct by ability, to set against response curves. Needs no matplotlib."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.inference.items import rest_forecasts
from fastcf.models.gradient_irt import GradientIRT
from fastcf.models.irt import IRT, OrdinalIRT
from fastcf.numerics import rank_bins

Measuring = IRT | OrdinalIRT | GradientIRT
_ANSWERS_IN_A_BIN = 8  # fewer would show little but noise
_FLAT = 1e-6


class Observed(NamedTuple):
    """Arrays of [item, bin], by rising ability. An empty bin has NaN ability and proportion."""

    ability: Floats
    proportion: Floats
    n_answers: Array


def observed_proportions(model: Measuring, items: Array | None = None, n_bins: int = 8) -> Observed:
    """Split each item's answers by ability into at most `n_bins` groups of about equal size.

    `items` are positions in `model.items_`; all of them by default.
    """
    n_items = len(model.item_ids_)
    wanted, place = np.unique(np.arange(n_items) if items is None else items, return_inverse=True)
    item, ability, *others = (
        _of_points(model) if isinstance(model, GradientIRT) else _of_rest(model)
    )
    rows = np.flatnonzero(np.isin(item, wanted))
    item = wanted.searchsorted(item[rows])
    own_bins = (np.bincount(item) // _ANSWERS_IN_A_BIN).clip(1, n_bins)[item]
    bins = item * n_bins + rank_bins(ability[rows], own_bins, item)
    counts, *sums = (
        np.bincount(bins, weights, len(wanted) * n_bins).reshape(-1, n_bins)[place]
        for weights in (None, ability[rows], *(values[rows] for values in others))
    )
    abilities, shares, *expected = (each / np.where(counts > 0, counts, np.nan) for each in sums)
    if not isinstance(model, GradientIRT):
        abilities = _where_curves_reach(model.calibration_, wanted[place], expected[0], abilities)
    return Observed(abilities, shares, counts)


def _of_points(model: GradientIRT) -> tuple[Array, ...]:
    """For each answer: its item, its user's ability, and its share of the marks."""
    responses = model.responses_
    return responses.item, model.users_["ability"].to_numpy()[responses.user], responses.share


def _of_rest(model: IRT | OrdinalIRT) -> tuple[Array, ...]:
    """The same, with the ability from the user's other answers; then the share they predict."""
    calibration, shard = model.calibration_, model.posteriors_.shard.independent()
    asked = np.stack(np.broadcast_arrays(calibration.population.nodes, calibration.shares[:-1]), 1)
    ability, expected = rest_forecasts(shard, asked).T
    return shard.answers.column, ability, calibration.outcome_shares[shard.by_user.column], expected


def _where_curves_reach(
    calibration: Calibration, items: Array, shares: Floats, means: Floats
) -> Floats:
    """A bin's abilities are spread about their mean, so its dot belongs not there, but here."""
    nodes, abilities = calibration.population.nodes, means.copy()
    for row, curve in enumerate(calibration.shares[items]):
        if abs(rise := curve[-1] - curve[0]) > _FLAT:
            abilities[row] = np.interp(shares[row] * rise, curve * rise, nodes)
    return abilities
