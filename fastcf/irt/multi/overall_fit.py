"""What a model of several abilities implies, for the test of `inference/overall_fit.py`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastcf.arrays import Array, Floats, Rows
from fastcf.irt.inference.overall_fit import MOST_MOMENTS, Implied, overall_fit, slope_at_zero
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.structure import BY_SKILLS


def of_several_abilities(calibration: MultiCalibration, answers: Rows) -> dict[str, Any]:
    at, every = calibration.pooled, np.arange(len(calibration.items))
    n_draws = 2**14 if len(every) ** 2 < 2 * MOST_MOMENTS else 2**11
    abilities = at.draws(n_draws)

    def moved(table: Floats) -> Floats:
        return replace(at, table=at.table + table).chances_of(abilities, every)

    def correlated(change: Floats) -> Floats:
        return at.chances_of(
            replace(at, correlations=at.correlations + change).draws(n_draws), every
        )

    def derivatives() -> Iterator[tuple[Floats, Array | None]]:
        for nudge, free in zip(np.eye(at.table.shape[1]), at.is_used.T, strict=True):
            yield slope_at_zero(lambda x, nudge=nudge: moved(x * nudge)), free
        units = np.eye(at.structure.size if at.structure.kind == BY_SKILLS else 0)
        for j, k in zip(*np.tril_indices(len(units), -1), strict=True):
            nudge = np.outer(units[j], units[k]) + np.outer(units[k], units[j])
            yield slope_at_zero(lambda x, nudge=nudge: correlated(x * nudge)), None

    weights = np.full(n_draws, 1 / n_draws)
    implied = Implied(
        weights,
        lambda items: at.chances_of(abilities, items),
        derivatives(),
        len(calibration.axes) * (len(calibration.axes) - 1) // 2,
    )
    return overall_fit(answers, at.categories.sizes, implied)
