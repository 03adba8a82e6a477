"""Other samples that the design might have drawn, as changes to the users' weights."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fastcf.arrays import Array, Floats
from fastcf.covariates.tables import MISSING, by_id, texts
from fastcf.data.columns import simplified
from fastcf.data.ids import Vocabulary
from fastcf.irt.model.sampling import checked_weights

_ZONES, _HALVES = {"zone", "jkzone"}, {"half", "jkrep"}
_USUAL_STRAY = 0.25  # how far a typical user's replicates may average from their weight
_MOST, _USERS_TO_A_UNIT = 0.6, 50


class Replicates(NamedTuple):
    """A variance is the sum over replicates of scale * (its estimate - the sample's) ** 2."""

    change: sparse.csr_array  # [user, replicate]: the ratio of its weight to the sample's, less 1
    scale: Floats | None  # None for a jackknife that drops one cluster at a time

    @classmethod
    def dropping_each(cls, cluster: Array) -> Self:
        n_users = len(cluster)
        return cls(sparse.csr_array((-np.ones(n_users), (np.arange(n_users), cluster))), None)

    @classmethod
    def read(cls, replicates: Any, users: Vocabulary, weight: Floats) -> Self:
        """From a table of replicate weights, or of the zones and halves of a paired jackknife."""
        table = by_id(replicates, users, "replicates")
        zones, halves = (
            [c for c in table if simplified(c) in names] for names in (_ZONES, _HALVES)
        )
        if zones and halves:
            change = _paired(table[zones[0]], table[halves[0]], users)
        else:
            change = sparse.csr_array(_ratios(table, users, weight) - 1)
        change.eliminate_zeros()
        if change.shape[1] < 2 or not change.nnz:
            raise ValueError(
                "replicates must have a column of weights for each of two or more replicates, or "
                f"the columns zone and half. It has {list(table.columns[:10])}."
            )
        return cls(change, _scales(change))


def _paired(zones: pd.Series, halves: pd.Series, users: Vocabulary) -> sparse.csr_array:
    """Each replicate doubles one half of one zone, and drops the other."""
    zones, halves = texts(zones), texts(halves)
    if (lacking := ((zones == MISSING) | (halves == MISSING)).to_numpy()).any():
        example = users.ids[lacking][:1].tolist()[0]
        raise ValueError(f"replicates has no zone or half for some users, such as {example!r}.")
    half, names = pd.factorize(halves, sort=True)
    if len(names) != 2:
        raise ValueError(f"replicates: half must have two values; it has {names[:5].tolist()}.")
    places = np.arange(len(half)), pd.factorize(zones, sort=True)[0]
    return sparse.csr_array((2.0 * half - 1, places))


def _ratios(table: pd.DataFrame, users: Vocabulary, weight: Floats) -> Floats:
    """The columns hold whole weights, in any unit, or else factors for the sample's own."""
    values = np.column_stack(
        [checked_weights(column, users, f"replicates: {name!r}") for name, column in table.items()]
    )
    candidates = []
    for base in weight, np.ones_like(weight):
        ratios = values[weight > 0] / base[weight > 0, None]
        ratios /= max(_unit_of(ratios), 1e-300)
        candidates.append((float(np.abs(ratios.mean(axis=1) - 1).mean()), ratios))
    stray, ratios = min(candidates, key=lambda pair: pair[0])
    by_chance, totals = ratios.std(axis=1).mean() / np.sqrt(ratios.shape[1]), ratios.sum(axis=0)
    # Weights are often scaled within each country, and their replicates are not.
    is_unchanged = np.isclose(ratios, medians := np.median(ratios, axis=1)[:, None], rtol=1e-4)
    units = medians if is_unchanged.mean() > _MOST else ratios.mean(axis=1, keepdims=True)
    has_few_units = len(np.unique(units.round(3))) < len(units) / _USERS_TO_A_UNIT
    if stray > 2 * by_chance and units.all() and (has_few_units or stray < _USUAL_STRAY):
        stray, ratios = 0.0, ratios / units
    if stray > _USUAL_STRAY + by_chance or totals.min() < totals.max() / 4:
        raise ValueError(
            "replicates do not average out to the model's weights. Give only the columns of "
            "replicate weights, or zone and half, and fit the model with the full sample's weights."
        )
    everyone = np.ones_like(values)
    everyone[weight > 0] = np.where(np.isclose(ratios, 1, rtol=0, atol=1e-4), 1, ratios)
    return everyone


def _unit_of(ratios: Floats) -> float:
    """Most of a jackknife's ratios are one value, which is no change. Others are about the mean."""
    median, mean = float(np.median(ratios)), float(ratios.mean())
    is_common = (
        np.isclose(ratios, median, rtol=1e-4).mean() > _MOST and abs(median - mean) < 0.01 * mean
    )
    return median if is_common else mean


def _scales(change: sparse.csr_array) -> Floats:
    """Any scheme must give one cluster's total its own square as its variance.

    That sets the scale: 1 for a paired jackknife, (R - 1) / R for one that drops a cluster, 1 / R
    for balanced halves or a bootstrap, and 1 / (R (1 - k) ** 2) for Fay's.
    """
    squares = change.power(2)
    by_user = squares.sum(axis=1)
    if np.median(np.diff(change.indptr)) > change.shape[1] / 2:  # every replicate moves everyone
        return np.full(change.shape[1], 1 / by_user[by_user > 0].mean())
    return squares.sum(axis=0) / (squares.T @ by_user).clip(min=1e-300)
