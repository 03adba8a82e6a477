"""A form's curves, and how they move with its parameters. Errors follow by the delta method."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.inference.errors import ItemCovariance
from fastcf.irt.inference.totals import spanning
from fastcf.irt.model.families import SLOPE


class CalibratedForm(NamedTuple):
    calibration: Calibration
    covariance: ItemCovariance | None  # None takes the parameters as exact

    @classmethod
    def of_table(cls, calibration: Calibration, table: pd.DataFrame) -> Self:
        """With a covariance that fits the table's columns `..._se`, if it has any.

        They do not say how errors go together. That comes from what one user would tell of each
        item, and of the scale's origin and unit, which all items share. The columns then give the
        number of users that each item is worth.
        """
        family, items = calibration.family, calibration.parameters
        given, rows = np.full(items.shape, np.nan), np.indices(items.shape)[0]
        table = table.rename(columns={"difficulty_se": "threshold_1_se"})
        for name, row in calibration.by_parameter(np.where(family.used, rows, np.nan)).items():
            if f"{name}_se" in table:
                has = np.flatnonzero(row.notna())
                errors = table[f"{name}_se"].reindex(row.index).to_numpy(float)
                given[row.iloc[has].astype(int), has] = errors[has]
        if not (is_known := np.isfinite(given) & (given > 0)).any():
            return cls(calibration, None)

        abilities, shares = spanning(calibration.population.pooled)
        counts = np.exp(family.log_table(items, abilities)) * shares
        fisher = family.derivatives(items, abilities, counts, 1).fisher.transpose(2, 0, 1)
        is_pair = is_known.T[:, :, None] & is_known.T[:, None]
        blocks = np.linalg.pinv(fisher * is_pair, hermitian=True).transpose(1, 2, 0)
        modes = np.zeros((2, *items.shape))
        modes[0], modes[1, SLOPE] = family.is_intercept * items[SLOPE], items[SLOPE] / np.sqrt(2)
        modes *= is_known
        of_one = family.reported_errors(items, blocks + np.einsum("mik,mjk->ijk", modes, modes))
        ratios = np.ma.masked_array(given / of_one.clip(min=1e-12), ~is_known) ** 2
        per_user = ratios.mean(axis=0)  # one over the number of users
        shared = modes * np.sqrt(np.quantile(per_user.compressed(), 0.1))
        return cls(calibration, ItemCovariance(blocks * per_user.filled(0), shared))

    def is_same(self, other: Self) -> bool:
        ours, theirs = self.calibration, other.calibration
        return ours.items.ids.equals(theirs.items.ids) and np.array_equal(
            ours.parameters, theirs.parameters
        )

    def variances(self, gradients: Floats, items: Array) -> Floats:
        """Of functions of these items. `gradients` is [function, parameter, item]."""
        if self.covariance is None:
            return np.zeros(len(gradients))
        return ItemCovariance(*(part[..., items] for part in self.covariance)).variances(gradients)

    def variances_by_item(
        self, own: Floats, weights: Floats, shared: Floats, items: Array
    ) -> Floats:
        """Of one function for each item, at a cost that is linear in them.

        Its gradient is `own` in that item's parameters, plus its `weights` of a few `shared` ones.
        """
        if self.covariance is None:
            return np.zeros(len(items))
        blocks, modes = (part[..., items] for part in self.covariance)
        pulled = np.einsum("ijk,fjk->fik", blocks, shared)  # the covariance times each of those
        pulled += np.tensordot(np.tensordot(shared, modes, ([1, 2], [1, 2])), modes, 1)
        of_own = np.einsum("ik,ijk,jk->k", own, blocks, own) + (
            np.einsum("ik,mik->mk", own, modes) ** 2
        ).sum(axis=0)
        across, of_shared = (
            np.einsum("ik,fik->kf", own, pulled),
            np.tensordot(shared, pulled, ([1, 2], [1, 2])),
        )
        return (of_own + np.vecdot(weights, 2 * across + weights @ of_shared)).clip(min=0)


class FormCurves:
    """Of some of a form's items, at some abilities. Arrays are [outcome, ability] unless said."""

    def __init__(self, form: CalibratedForm, items: Array, abilities: Floats) -> None:
        calibration = form.calibration
        self.family, self._abilities = calibration.family.select(items), abilities
        self._parameters = calibration.parameters[:, items]
        self.worth = calibration.categories.scores[calibration.family.outcomes_of(items), None]
        categories, last = calibration.categories, self.family.offsets[1:] - 1
        first = self.family.offsets[:-1]
        self._ends = np.append(first, last)
        self._past_ends = np.tile(categories.has_bands[items], 2) * np.abs(
            np.append(categories.minima[items], categories.maxima[items])
            - self.worth[self._ends, 0]
        )
        self.chances = np.exp(self.family.log_table(self._parameters, abilities))

    @property
    def expected(self) -> Floats:
        """Scores: [item, ability]."""
        return self.family.by_item(self.chances * self.worth)

    @cached_property
    def rises(self) -> Floats:
        """The derivative of each chance in the ability."""
        return self.chances * self.family.ability_scores(self._parameters, self._abilities)

    @property
    def expected_rises(self) -> Floats:
        return self.family.by_item(self.rises * self.worth)

    @property
    def band_error(self) -> Floats:
        """Of the expected total. A user who is nearly sure of an item's lowest or highest band is
        past that band's mean by an unknown part of what is left, taken here as half."""
        return self._past_ends / 2 @ self.chances[self._ends] ** 2

    def gradients(self, weights: Floats) -> Floats:
        """Of sums of weights * chances, from [sum, outcome, ability] to [sum, parameter, item]."""
        by_outcome = np.einsum("soq,poq->osp", weights, self._moves)
        return self.family.by_item(by_outcome).transpose(1, 2, 0)

    def expected_gradients(self, weights: Floats) -> Floats:
        """The same for sums of each item's expected score, from weights that are [sum, ability]."""
        by_item = self.family.by_item((self._moves * self.worth).transpose(1, 0, 2))
        return (by_item @ weights.T).transpose(2, 1, 0)

    @cached_property
    def _moves(self) -> Floats:
        return self.chances * self.family.scores(self._parameters, self._abilities)
