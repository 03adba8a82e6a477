"""What the training answers say of a test as a whole, and can be kept without them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from fastcf.arrays import Floats
from fastcf.irt.fit import em
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.cautions import warn_of_streaming
from fastcf.irt.fit.expectation import Sample, Shard
from fastcf.irt.fit.raters.scoring import RatedShard
from fastcf.irt.fit.specification import Specification
from fastcf.irt.inference import full_scores, reliability
from fastcf.irt.inference.alpha import consistency
from fastcf.irt.inference.errors import Errors, ItemCovariance, standard_errors
from fastcf.irt.inference.items import item_table
from fastcf.irt.inference.raters import rater_table
from fastcf.irt.inference.shared_luck import residual_loadings
from fastcf.irt.model.population import Normal
from fastcf.kernels.irt.quadrature import N_NODES
from fastcf.storage.state import Saved, SavedFloat


class Summary(NamedTuple):
    items: Annotated[pd.DataFrame, Saved()]
    groups: Annotated[pd.DataFrame | None, Saved()]
    coefficients: Annotated[pd.DataFrame | None, Saved()]
    reliability: Annotated[float, Saved(nan=True)]
    alpha: Annotated[float, Saved(nan=True)]
    cohort: Annotated[Normal, Saved()]  # the users' own, where the population was given
    loadings: Annotated[Floats, Saved("items", "factors", within=(-1e3, 1e3), empty=True)]
    score_range: Annotated[Floats, Saved(2, within=(0, 1))]
    raters: Annotated[pd.DataFrame | None, Saved()] = None
    covariance: Annotated[ItemCovariance | None, Saved()] = None
    # The share of the users at each node, unless the cohort is taken as normal.
    density: Annotated[Floats | None, Saved(N_NODES, within=(0, 1))] = None
    exposure_error: SavedFloat = 0.0  # in the population's spread

    @classmethod
    def of_bank(cls, calibration: Calibration) -> Self:
        """Of items that came with no answers."""
        items = calibration.parameter_table().assign(n_answers=0, flag="")
        return cls(
            items,
            None,
            None,
            np.nan,
            np.nan,
            calibration.population.pooled,
            np.zeros((len(items), 0)),
            np.arange(2.0),
        )

    def under(self, calibration: Calibration) -> Self:
        """With only the groups, terms and raters that `calibration` has."""
        groups, coefficients, raters = self.groups, self.coefficients, self.raters
        coding, panel = calibration.coding, calibration.panel
        listed = coding.coefficient_table(*np.ones((2, len(coding.terms)))).index
        return self._replace(
            raters=None
            if raters is None or panel is None
            else raters[raters.index.isin(panel.ids.ids)],
            groups=None if groups is None else groups[groups.index.isin(coding.groups)],
            coefficients=None if coefficients is None else coefficients.loc[listed],
        )


class Summariser:
    """Works out each field of a `Summary` when it is first read.

    `training` lays the answers out afresh for each, so that their posteriors are not held.
    """

    def __init__(self, calibration: Calibration, training: Callable[[], Sample]) -> None:
        self._calibration, self._training = calibration, training
        self._known_errors: Errors | None = None

    def summary(self) -> Summary:
        return Summary(*(getattr(self, name) for name in Summary._fields))

    @cached_property
    def items(self) -> pd.DataFrame:
        calibration, sample = self._calibration, self._training()
        if not (calibration.constraints.is_anchored or calibration.constraints.unit_is_held):
            warn_of_streaming(sample, calibration.point)
        return item_table(calibration, sample, self._errors(sample).items)

    @cached_property
    def groups(self) -> pd.DataFrame | None:
        calibration, population = self._calibration, self._calibration.population
        if not (n_groups := len(calibration.coding.groups)):
            return None
        sample = self._training()
        of_means, of_log_spreads = self._errors(sample).population[: 2 * n_groups].reshape(2, -1)
        columns = {
            "mean": population.means,
            "mean_se": of_means,
            "sd": population.spreads,
            "sd_se": population.spreads * of_log_spreads,
            "n_users": calibration.specification(sample).census.heads.astype(int),
        }
        return pd.DataFrame(columns, calibration.coding.groups.rename("group"))

    @cached_property
    def coefficients(self) -> pd.DataFrame | None:
        coding, coefficients = self._calibration.coding, self._calibration.population.coefficients
        if not len(coefficients):
            return None
        errors = self._errors().population[2 * len(self._calibration.population.means) :][
            : len(coefficients)
        ]
        return coding.coefficient_table(coefficients, errors)

    @cached_property
    def reliability(self) -> float:
        return reliability.reliability(self._calibration, self._training())

    @cached_property
    def alpha(self) -> float:
        calibration = self._calibration
        return consistency(self._training(), calibration.point, calibration.categories.scores).alpha

    @cached_property
    def cohort(self) -> Normal:
        calibration = self._calibration
        if not calibration.constraints.population_is_given:
            return calibration.population.pooled
        spec = calibration.specification(sample := self._training().unrated())
        spec = replace(spec, free=spec.free & False, population_is_given=False)
        result = em.fit(sample, spec, calibration.estimate, 1e-4, 200, quiet=True)
        return result.estimate.population.pooled

    @cached_property
    def loadings(self) -> Floats:
        curves = full_scores.Curves.of(self._calibration)
        return self._training().of_one_shard(
            residual_loadings, self._calibration.point, curves.scores, curves.means, curves.spreads
        )

    @cached_property
    def score_range(self) -> Floats:
        curves = full_scores.Curves.of(self._calibration)
        return self._training().of_one_shard(
            full_scores.score_range, self._calibration.point, curves
        )

    @cached_property
    def raters(self) -> pd.DataFrame | None:
        return self._calibration.panel and rater_table(cast(RatedShard, self._training()))

    @cached_property
    def covariance(self) -> ItemCovariance:
        errors, calibration = self._errors(), self._calibration
        if errors.whole is None or not calibration.sampling.n_clusters:
            return errors.covariance
        return errors.covariance.closer_to(errors.whole, calibration.constraints.free)

    @cached_property
    def exact_covariance(self) -> ItemCovariance:
        errors = self._errors()
        if errors.whole is None:
            return errors.covariance
        return ItemCovariance.of_whole(errors.whole, self._calibration.constraints.free)

    @cached_property
    def density(self) -> Floats | None:
        if self._calibration.constraints.population_is_given:
            return None
        mass = self._training().total(_posterior_mass, self._calibration.point).clip(min=0)
        return mass / mass.sum()

    @cached_property
    def exposure_error(self) -> float:
        population = self._calibration.population
        has_exposure = len(population.exposure.coefficients)
        return self._errors().exposure / population.pooled.sd if has_exposure else 0.0

    def _errors(self, sample: Sample | None = None) -> Errors:
        """A caller that has the training sample passes it, which saves its posteriors."""
        if self._known_errors is None:
            sample = self._training() if sample is None else sample
            calibration, plain = self._calibration, sample.unrated()
            spec, facts = calibration.specification(plain), calibration.facts
            if 0 < facts.drawn_together < 1:  # still partly estimated
                spec = replace(
                    spec,
                    free=spec.free | ~spec.family.is_intercept & np.isnan(calibration.given),
                    has_unit_spread=True,
                )
            errors = standard_errors(
                plain, spec, calibration.estimate, facts.thinness.unit_error, calibration.sampling
            )
            if not calibration.population.is_one_normal:
                added = np.hypot(_of_raters(sample, spec), _of_shrunk_effects(calibration))
                errors = errors._replace(population=np.hypot(errors.population, added))
            self._known_errors = errors
        return self._known_errors


def _of_raters(sample: Sample, spec: Specification) -> Floats | float:
    """The errors that any raters' severities add to the population's."""
    if (effects := sample.raters_effects()) is None:
        return 0.0
    n_groups = len(spec.census.n)
    if not spec.is_anchored:
        effects[:, :n_groups] -= effects[:, [spec.census.reference]]
    return np.insert(effects.std(axis=0), n_groups, np.zeros(n_groups))


def _of_shrunk_effects(calibration: Calibration) -> Floats:
    population, n_groups = calibration.population, len(calibration.population.means)
    added = calibration.coding.added_errors(population.coefficients[:, None])[:, 0]
    added = np.append(added, 0 * population.exposure.coefficients)
    return np.insert(added, n_groups, np.zeros(n_groups))


def _posterior_mass(shard: Shard) -> Floats:
    return shard.weighted_posteriors()[shard.active].sum(axis=0)
