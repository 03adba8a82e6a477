"""What a fit allows for. Each allowance has a file, with a function from one `Fit` to the next.

Each has a weight that rises smoothly from 0 with the evidence, in place of a test that one answer
could tip. At a weight of 0 it costs no further fit.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Floats
from fastcf.irt.fit import em
from fastcf.irt.fit.expectation import Point, Sample
from fastcf.irt.fit.specification import Estimate, Specification

NAMES = "repeats", "adaptive", "second_trait", "exposure", "thin_log", "raters"


class Allowance(NamedTuple):
    estimate: float = 0.0
    se: float = np.nan
    weight: float = 0.0


@dataclass(frozen=True, eq=False)
class Fit:
    """A fit so far, and how closely it is to converge."""

    sample: Sample
    spec: Specification
    result: em.Result
    tol: float
    max_iter: int
    allowances: dict[str, Allowance]

    @property
    def estimate(self) -> Estimate:
        return self.result.estimate

    @property
    def point(self) -> Point:
        return self.spec.point(self.estimate)

    def run(
        self,
        spec: Specification | None = None,
        start: Estimate | None = None,
        *,
        tol: float = 0.0,
        cycles: int | None = None,
    ) -> Self:
        """EM, by default from where it stands. `tol` and `cycles` can only make it shorter."""
        spec, most = spec or self.spec, min(cycles or self.max_iter, self.max_iter)
        result = em.fit(self.sample, spec, start or self.estimate, max(tol, self.tol), most)
        return replace(self, spec=spec, result=result)

    def moved_to(self, estimate: Estimate) -> Self:
        result = em.rescored(self.sample, self.spec, self.result._replace(estimate=estimate))
        return replace(self, result=result)

    def noting(self, name: str, allowance: Allowance) -> Self:
        return replace(self, allowances=self.allowances | {name: allowance})


def as_array(found: dict[str, Allowance]) -> Floats:
    """[allowance, field], as a calibration stores them."""
    return np.array([found.get(name, Allowance()) for name in NAMES], float)


def allowance_table(found: Floats, exposure_error: float) -> pd.DataFrame:
    table = pd.DataFrame(found.copy(), pd.Index(NAMES, name="allowance"), list(Allowance._fields))
    table.loc["exposure", "se"] = exposure_error or np.nan
    return table
