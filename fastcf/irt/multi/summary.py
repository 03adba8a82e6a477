"""What the training answers say of the test as a whole, and can be kept without them."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from fastcf.arrays import Floats
from fastcf.blas import one_blas_thread
from fastcf.irt.fit.raters.panel import RatedAnswers, by_rater
from fastcf.irt.multi import fitting, sums
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.errors import MultiErrors, standard_errors
from fastcf.irt.multi.records import Source, UserRecords
from fastcf.storage.state import Saved, SavedFloat

# With fewer draws, the bias of a mean's log is as large as what it would correct.
_FEWEST_DRAWS, _MOST_DRAWS, _NUMBERS_DRAWN = 32, 512, 5e7


class MultiSummary(NamedTuple):
    errors: Annotated[MultiErrors, Saved()]
    reliability: Annotated[Floats, Saved("dimensions", within=(0, 1))]
    log_likelihood: SavedFloat
    group_sizes: Annotated[Floats, Saved("groups")]
    rater_counts: Annotated[Floats, Saved(2, "raters", empty=True)]  # their users, and their marks


class MultiSummariser:
    """Works out each field of a `MultiSummary` when it is first read."""

    def __init__(self, calibration: MultiCalibration, training: Callable[[], Source]) -> None:
        self._calibration, self._training = calibration, training

    def summary(self) -> MultiSummary:
        return MultiSummary(
            self.errors, self.reliability, self.log_likelihood, self.group_sizes, self.rater_counts
        )

    @cached_property
    def group_sizes(self) -> Floats:
        n_groups = len(self._calibration.parameters.population.shares)
        return self._training().total(sums.census, n_groups).heads

    @cached_property
    def rater_counts(self) -> Floats:
        n_raters = len(self._calibration.parameters.severity)
        return self._training().total(_rater_counts, n_raters) if n_raters else np.zeros((2, 0))

    @cached_property
    @one_blas_thread()
    def errors(self) -> MultiErrors:
        calibration = self._calibration
        errors = standard_errors(self._training(), calibration)
        added = calibration.coding.added_errors(calibration.parameters.population.coefficients)
        return errors._replace(regression=np.hypot(errors.regression, added))

    @cached_property
    def reliability(self) -> Floats:
        totals = self._training().total(sums.moments, self._calibration.parameters)
        mean, square, noise = totals / self._calibration.n_users
        signal = np.maximum(square - mean**2, 0)
        return signal / (signal + noise)

    @cached_property
    def log_likelihood(self) -> float:
        calibration, at = self._calibration, self._calibration.parameters
        per_draw = calibration.counts.sum() + calibration.n_users * at.structure.size
        n_draws = min(2 * int(_NUMBERS_DRAWN / per_draw / 2), _MOST_DRAWS)
        source = self._training()
        worth = source.total(sums.counts, calibration.counts.shape, at)
        value = fitting.log_likelihood(source, at, calibration.n_users, worth)[0]
        if n_draws >= _FEWEST_DRAWS:
            value += source.total(sums.likelihood_correction, at, n_draws)
        return value


def _rater_counts(records: UserRecords, n_raters: int) -> Floats:
    ratings = RatedAnswers(records.answers, records.marking)
    return np.array(
        [by_rater(each, n_raters) for each in (ratings.rater_of_script, ratings.rater)], float
    )
