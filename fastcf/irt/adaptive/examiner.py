"""What all the adaptive tests on one calibration share."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np
import pandas as pd

from fastcf.arrays import Floats
from fastcf.data.ids import Vocabulary
from fastcf.irt.adaptive.balance import strata
from fastcf.irt.adaptive.plan import Plan, Tables
from fastcf.irt.adaptive.rules import Rules
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.model.families.mixed import Mixed
from fastcf.irt.model.population import Background
from fastcf.kernels.irt import adaptive
from fastcf.kernels.runtime.jit import unchecked
from fastcf.tracking import Catalogue, fingerprint

_PLANS_KEPT = 32


class Examiner:
    """`kind` names the model, for the fingerprint that ties a session's state to it. States from
    when it had only its first items, of any of the `earlier_sizes`, are taken too."""

    def __init__(
        self,
        calibration: Calibration,
        loadings: Floats,
        kind: str,
        earlier_sizes: list[int],
        threads: int,
    ) -> None:
        self.calibration, self._kind, self._earlier_sizes = calibration, kind, earlier_sizes
        self.first_outcomes: list[int] = calibration.family.offsets.tolist()
        nobody = calibration.coding.background(None, None, Vocabulary(pd.Index([0])))
        self.tables = Tables.of(
            calibration.point, self.prior_of(nobody), strata(calibration, loadings)
        )
        self.plan = lru_cache(_PLANS_KEPT)(partial(Plan, self.tables, threads=threads))

    def prior_of(self, user: Background) -> tuple[float, float]:
        mean, spread = self.calibration.population.priors_on_grid(user)[:, 0].tolist()
        return mean, spread

    @cached_property
    def catalogue(self) -> Catalogue:
        ids, earlier = self.calibration.items.ids, map(self._fingerprint, self._earlier_sizes)
        return Catalogue(ids, self._fingerprint(len(ids)), earlier)

    def _fingerprint(self, n_items: int) -> str:
        calibration = self.calibration
        identity = (
            pd.Index([type(calibration.family).__name__]),
            calibration.items.ids[:n_items],
            calibration.parameters[:, :n_items],
            calibration.given[:, :n_items],
            calibration.categories.scores[: self.first_outcomes[n_items]],
            np.array(calibration.population.grid),
            *[calibration.families[:n_items]] * isinstance(calibration.family, Mixed),
        )
        return fingerprint(self._kind, identity)

    @cached_property
    def take_answer(self) -> Callable[..., tuple[int, float, float]]:
        pool = self.plan(Rules()).pool
        return unchecked(adaptive.take_answer, pool, adaptive.new_examinee(pool), 0, 0, 0, 0)
