"""What the training answers say of the test as a whole, and can be kept without them."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from fastcf.arrays import Floats
from fastcf.irt.fit.expectation import Sample
from fastcf.irt.multi import fitting, sums
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.errors import MultiErrors, standard_errors
from fastcf.storage.state import Saved, SavedFloat

# With fewer draws, the bias of a mean's log is as large as what it would correct.
_FEWEST_DRAWS, _MOST_DRAWS, _NUMBERS_DRAWN = 32, 512, 5e7


class MultiSummary(NamedTuple):
    errors: Annotated[MultiErrors, Saved()]
    reliability: Annotated[Floats, Saved("dimensions", within=(0, 1))]
    log_likelihood: SavedFloat


class MultiSummariser:
    """Works out each field of a `MultiSummary` when it is first read."""

    def __init__(self, calibration: MultiCalibration, training: Callable[[], Sample]) -> None:
        self._calibration, self._training = calibration, training

    def summary(self) -> MultiSummary:
        return MultiSummary(self.errors, self.reliability, self.log_likelihood)

    @cached_property
    def errors(self) -> MultiErrors:
        return standard_errors(self._training(), self._calibration)

    @cached_property
    def reliability(self) -> Floats:
        totals = self._training().total(sums.moments, None, self._calibration.parameters)
        mean, square, noise = totals / self._calibration.n_users
        signal = np.maximum(square - mean**2, 0)
        return signal / (signal + noise)

    @cached_property
    def log_likelihood(self) -> float:
        calibration, at = self._calibration, self._calibration.parameters
        per_draw = calibration.counts.sum() + calibration.n_users * at.structure.size
        n_draws = min(2 * int(_NUMBERS_DRAWN / per_draw / 2), _MOST_DRAWS)
        sample = self._training()
        value = fitting.log_likelihood(sample, at, calibration.n_users, calibration.counts)[0]
        if n_draws >= _FEWEST_DRAWS:
            value += sample.total(sums.likelihood_correction, None, at, n_draws)
        return value
