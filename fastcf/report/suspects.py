"""The questions that a teacher should look at, most urgent first."""

from typing import Any, NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.models.irt import IRT
from fastcf.models.irt.diagnostics import ALL_RIGHT, ALL_WRONG, FLAT, MISKEYED
from fastcf.plots.observed import observed_proportions
from fastcf.report import charts

_URGENCY = {flag: rank for rank, flag in enumerate([MISKEYED, ALL_WRONG, FLAT, ALL_RIGHT])}
_MOST_CURVES = 300


class Suspect(NamedTuple):
    item: Any  # a row of `IRT.items_`
    halves: tuple[float, float] | None  # the share right among weaker and stronger students
    curve: charts.Curve


def find_suspects(model: IRT) -> list[Suspect]:
    items = model.items_
    ranked = items.assign(
        position=np.arange(len(items)),
        urgency=items["flag"].map(_URGENCY),
        evidence=items["item_rest_correlation"] * np.sqrt(items["n_answers"]),
    ).dropna(subset="urgency")
    ranked = ranked.sort_values(["urgency", "evidence", "n_answers"], ascending=[True, True, False])
    ranked = ranked.head(_MOST_CURVES)
    if ranked.empty:
        return []
    observed = observed_proportions(model, ranked["position"].to_numpy())
    suspects = []
    for item, *bins in zip(ranked.itertuples(), *observed, strict=True):
        abilities, right, counts = (part[bins[-1] > 0] for part in bins)
        curve = charts.curve(abilities, right, counts)
        suspects.append(Suspect(item, _halves(right, counts), curve))
    return suspects


def _halves(right: Floats, counts: Array) -> tuple[float, float] | None:
    """The share right in the lower and the upper half of the bins, without any middle one."""
    if not (half := len(counts) // 2):
        return None
    return (
        np.average(right[:half], weights=counts[:half]),
        np.average(right[-half:], weights=counts[-half:]),
    )
