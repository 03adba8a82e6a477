"""A whole fit: from a sample of answers to the estimate, and the tables that describe it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.kernels.irt.quadrature import NODES
from fastcf.models.irt import diagnostics, em, identification
from fastcf.models.irt.design import EXTREME, Design, Estimate
from fastcf.models.irt.expectation import Sample, census, statistics
from fastcf.models.irt.families import GUESS, SLOPE, Family
from fastcf.models.irt.standard_errors import Errors

_EDGE = float(NODES[-1])  # of the scale, in the population's standard deviations


@dataclass(frozen=True)
class Plan:
    """What the estimator asks for."""

    family: Family
    given: Floats  # the reported parameters that are held, and NaN for the others
    learns_slopes: bool
    priors: bool
    population: tuple[float, float] | None
    n_groups: int
    tol: float
    max_iter: int

    def design(self, sample: Sample, cell_counts: Array) -> Design:
        family, fixed = self.family, ~np.isnan(self.given[1])
        counts = family.by_item(cell_counts)
        if fixed.any() and counts.any() and not counts[fixed].any():
            raise ValueError("None of the items in fixed_items has an answer. Do their ids match?")
        outcomes = family.by_item(1 * (cell_counts > 0))
        estimated = ~fixed & ((outcomes > 1) | self.priors)
        free = family.used & estimated & ((family.kinds != GUESS)[:, None] | np.isnan(self.given))
        free[SLOPE] &= self.learns_slopes
        heads = sample.total(census, None, self.n_groups)
        is_one_normal = heads.x.shape == (1, 0)
        is_given = self.population is not None or (is_one_normal and not estimated.any())
        scale = "neither" if fixed.any() else "both" if self.learns_slopes else "mean"
        return Design(family, free, self.priors, scale, is_given, heads)


class Calibration(NamedTuple):
    design: Design
    result: em.Result

    @property
    def n_parameters(self) -> int:
        return int(self.design.free.sum() + self.design.free_in_population.sum())


def calibrate(sample: Sample, plan: Plan, cell_counts: Array, item_ids: pd.Index) -> Calibration:
    """Fit, and warn of whatever the answers could not settle."""
    design = plan.design(sample, cell_counts)
    start = design.start(cell_counts, plan.given, plan.population or (0, 1))
    result, design = identification.fit(sample, design, start, plan.tol, plan.max_iter)
    estimate = design.oriented(result.estimate, plan.family.by_item(cell_counts))
    result = result._replace(estimate=estimate)
    if design.priors:
        result = _within_the_scale(sample, design, result)

    identification.warn_of_weak_designs(sample, design, cell_counts, item_ids)
    copies = identification.warn_of_copies(sample, design, estimate, item_ids)
    if result.change > plan.tol:
        advice = "use a simpler model" if design.priors else "use priors or a simpler model"
        warn(
            f"IRT did not converge in max_iter={plan.max_iter} cycles: parameters still moved "
            f"by {result.change:.2g}. Raise max_iter, or {advice}.",
            ConvergenceWarning,
        )
    if (runaway := design.runaways(estimate.items, plan.given) & ~copies).any():
        warn(
            f"{runaway.sum():,} items have no finite estimate, such as "
            f"{item_ids[runaway].tolist()[0]!r}: their answers are all alike, or split "
            "the users perfectly. They are held at a large value; see items_['flag']."
            + ("" if design.priors else " priors=True gives them finite estimates."),
            ConvergenceWarning,
        )
    return Calibration(design, result)


def _reach(family: Family, estimate: Estimate) -> Floats:
    """The flattest slope that keeps each item's mean difficulty within the scale."""
    (mean, spread), items = estimate.population.pooled, estimate.items
    levels = family.is_intercept & family.used
    return np.abs((levels * items).sum(axis=0) / levels.sum(axis=0) + items[SLOPE] * mean) / (
        _EDGE * spread
    )


def _within_the_scale(sample: Sample, design: Design, result: em.Result) -> em.Result:
    """A difficulty is -intercept / slope, so a slope that is near zero by chance sends it far off.

    Where the answers cannot tell the difference, steepen the slope just enough to bring it back.
    """
    estimate, family = result.estimate, design.family
    slope, needed = estimate.items[SLOPE], _reach(family, estimate)
    if not (far := design.free[SLOPE] & (np.abs(slope) < needed)).any():
        return result
    counts = sample.total(statistics, design.point(estimate)).counts
    nodes, mean = estimate.population.nodes, estimate.population.pooled[0]
    fisher = family.derivatives(estimate.items, nodes, counts, sample.threads).fisher[SLOPE, SLOPE]
    step = np.copysign(needed, slope) - slope
    step = np.where(far & (step**2 * fisher < 1), step, 0)
    items = estimate.items - family.is_intercept * step * mean
    items[SLOPE] += step
    estimate = estimate._replace(items=items)
    log_likelihood = sample.total(statistics, design.point(estimate)).log_likelihood
    return result._replace(estimate=estimate, log_likelihood=log_likelihood)


def item_table(
    sample: Sample,
    design: Design,
    estimate: Estimate,
    errors: Errors,
    parameters: pd.DataFrame,
    marking: diagnostics.Marking,
) -> pd.DataFrame:
    """`items_`: the parameters with their errors, then what the answers show."""
    family, error = design.family, errors.items.copy()
    sums = sample.total(diagnostics.item_sums, design.point(estimate))
    table = diagnostics.item_table(family, sums, marking)

    slope = np.abs(estimate.items[SLOPE])
    is_off_scale = (slope < 1.001 * _reach(family, estimate)) & (slope < 2 * error[SLOPE])
    has_one_outcome = ~design.free[1] & (np.abs(estimate.items[1]) == EXTREME)
    error[family.is_intercept & (is_off_scale & design.priors | has_one_outcome)] = np.inf
    table.loc[is_off_scale & (table["flag"] == ""), "flag"] = diagnostics.TOO_FEW

    columns: dict[str, Floats] = {}
    for name, of_name in zip(family.names, np.where(family.used, error, np.nan), strict=True):
        columns |= {name: parameters[name].to_numpy(), f"{name}_se": of_name}
    table = pd.concat([pd.DataFrame(columns), table], axis=1).set_axis(parameters.index)
    return table.join(parameters.drop(columns=family.names))  # so that it serves as fixed_items
