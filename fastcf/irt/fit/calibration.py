"""A fitted test: its items and their population, with nothing about any one user."""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit

from fastcf.arrays import Array, Floats, Rows, UInt8s
from fastcf.checks import require
from fastcf.covariates.regression import Forecast
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import full_marks
from fastcf.irt.fit.allowances import NAMES
from fastcf.irt.fit.expectation import Point, Sample, Shard, census
from fastcf.irt.fit.raters.panel import Panel
from fastcf.irt.fit.raters.scoring import RatedShard
from fastcf.irt.fit.specification import Constraints, Estimate, Specification
from fastcf.irt.fit.thin import Thinness
from fastcf.irt.model.categories import MOST_CATEGORIES, Categories, equal_bands
from fastcf.irt.model.coding import Coding
from fastcf.irt.model.families import BINARY, GRADED, SLOPE, Family, Membership, family_of
from fastcf.irt.model.families.blurred import shifted
from fastcf.irt.model.families.long import N_KNOTS, knots
from fastcf.irt.model.families.priors import Prior
from fastcf.irt.model.item_covariates import Explanation, NewItems
from fastcf.irt.model.population import Background, Population
from fastcf.irt.model.sampling import Sampling
from fastcf.irt.model.users import Marking
from fastcf.kernels.irt.quadrature import NODES
from fastcf.storage.state import Saved, SavedBool, SavedFloat

_N_BANDS = 6


@dataclass(frozen=True, eq=False)
class Blueprint:
    """What is known of the items before they are fitted."""

    items: Annotated[Vocabulary, Saved("items")]
    categories: Annotated[Categories, Saved()]
    families: Annotated[UInt8s, Saved("items", within=(BINARY, GRADED))]
    gains: Annotated[Floats, Saved("items", within=(0, 1))]  # 0 unless it has smooth thresholds
    # The parameters that are held, as they are reported, and NaN for the others.
    given: Annotated[Floats, Saved("parameters", "items", nan=True)]
    repeat_correlation: Annotated[float, Saved(within=(0, 1))] = field(default=0.0, kw_only=True)
    covariates: Any = field(default=None, kw_only=True)  # the estimator's table by item

    @cached_property
    def family(self) -> Family:
        family = family_of(
            Membership(self.families, self.categories.sizes, self.gains, self.given[-1])
        )
        return family.with_repeats(self.repeat_correlation)

    @property
    def is_right_or_wrong(self) -> bool:
        is_binary = (self.families == BINARY).all()
        return bool(is_binary and (self.categories.scores == self.family.category_of_outcome).all())

    @property
    def labels(self) -> pd.Index:
        """For the rows of a table by item."""
        return self.items.ids.rename("item_id")


class Convergence(NamedTuple):
    """How the fit ended. A bank of given items has NaN for the likelihoods."""

    log_likelihood: Annotated[float, Saved(nan=True)]
    aic: Annotated[float, Saved(nan=True)]
    bic: Annotated[float, Saved(nan=True)]
    converged: SavedBool
    n_iter: Annotated[int, Saved()]

    @property
    def n_users(self) -> float:
        """From the penalties, which are 2 and log(users) for each parameter."""
        deviance = -2 * self.log_likelihood
        return float(np.exp(2 * (self.bic - deviance) / (self.aic - deviance)))


class LogFacts(NamedTuple):
    """What the fit found out about the log, beyond the parameters."""

    is_on_test: Annotated[NDArray[np.bool_], Saved("items")]  # an anchor may not be
    thinness: Annotated[Thinness, Saved()]
    # The items of a fit that measured a second trait, and was set aside.
    second_trait: Annotated[Floats | None, Saved("parameters", "items")]
    allowances: Annotated[Floats, Saved(len(NAMES), 3, nan=True)]  # NaN where nobody looked
    answers_each: SavedFloat = 0.0  # of the average user, where that is known
    answers_to_an_item: SavedFloat = 0.0  # the median, likewise

    @property
    def drawn_together(self) -> float:
        """How far the slopes were. They and any guesses were then held."""
        return float(self.allowances[NAMES.index("second_trait"), -1])

    @classmethod
    def none(cls, n_items: int) -> Self:
        return cls(
            np.ones(n_items, bool), Thinness.none(n_items), None, np.full((len(NAMES), 3), np.nan)
        )


@dataclass(frozen=True, eq=False)
class Calibration(Blueprint):
    parameters: Annotated[Floats, Saved("parameters", "items")]  # as `Family` has them
    population: Annotated[Population, Saved()]
    prior: Annotated[Prior, Saved()]
    coding: Annotated[Coding, Saved()]
    constraints: Annotated[Constraints, Saved()]
    convergence: Annotated[Convergence, Saved()]
    facts: Annotated[LogFacts, Saved()]
    sampling: Annotated[Sampling, Saved()] = field(default=Sampling(), kw_only=True)
    panel: Annotated[Panel | None, Saved()] = field(default=None, kw_only=True)
    explanation: Annotated[Explanation | None, Saved()] = field(default=None, kw_only=True)

    @cached_property
    def point(self) -> Point:
        return Point(self.family, self.parameters, self.population)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.parameters, self.population, self.prior)

    def specification(self, training: Sample) -> Specification:
        users = training.total(census, None, len(self.population.means))
        return Specification(**vars(self.constraints), family=self.family, census=users)

    def shard(self, answers: Rows, background: Background, threads: int, marking: Marking) -> Shard:
        """These users' answers, with their posteriors."""
        if self.panel is None or not len(marking.rater):
            return Shard(answers, self.family.offsets, background, threads).at(self.point)
        return RatedShard(
            answers, self.family.offsets, background, threads, self.panel, marking
        ).at(self.point)

    # Items that nobody has answered.

    @property
    def typical_slope(self) -> float:
        return float(np.abs(self.parameters[SLOPE] * self.family.gains).mean())

    def sorts(self, skills: Any, new: Vocabulary) -> tuple[pd.DataFrame, None]:
        """What `fitted_alike` takes."""
        columns = {"max_score": self.categories.maxima, "skills": "", "size": self.categories.sizes}
        return pd.DataFrame(columns | {"family": self.families, "is_long": self.gains > 0}), None

    def expected(self, ids: Vocabulary, like: Array, sort: Array, forecast: Forecast) -> NewItems:
        """The forecast is of their levels at the mean ability."""
        family, origin = self.family, self.population.pooled.mean
        items, is_level = (
            family.rescaled(self.parameters, origin, 1),
            family.is_intercept & family.used,
        )
        is_held = family.is_guess & family.used & ~np.isnan(self.given)
        items[is_held] = logit(self.given[is_held].clip(1e-12))
        new = NewItems.expected(ids, like, sort, items, is_level, forecast)
        back = family.rescaled(np.eye(len(items)), -origin, 1)
        return new._replace(
            parameters=back @ new.parameters,
            covariance=np.einsum("ai,ijk,bj->abk", back, new.covariance, back),
        )

    def with_new(self, new: NewItems) -> Self:
        """They are held, at their mean curves. The parameters themselves are reported."""
        (ids, like), family = new.with_fitted(self.items), self.family.select(new.like)
        constraints, facts, panel = self.constraints, self.facts, self.panel
        is_fitted, given = np.arange(len(ids)) < len(self.items), family.reported(new.parameters)
        flattened = new.parameters * np.where(family.is_guess, 1, new.flattening)
        facts = facts._replace(
            is_on_test=facts.is_on_test[like] & is_fitted,
            thinness=facts.thinness._replace(blur=facts.thinness.blur[like] * is_fitted),
            second_trait=None if facts.second_trait is None else facts.second_trait[:, like],
        )
        return replace(
            self,
            items=ids,
            categories=self.categories.select(like),
            families=self.families[like],
            gains=self.gains[like],
            given=np.hstack([self.given, np.where(family.is_guess & (given < 1e-9), 0, given)]),
            parameters=np.hstack([self.parameters, flattened]),
            constraints=replace(constraints, free=constraints.free[:, like] & is_fitted),
            facts=facts,
            panel=panel and panel._replace(is_rated=panel.is_rated[like]),
        )

    # Curves.

    @cached_property
    def chances(self) -> Floats:
        """Of each outcome at each node, allowing for doubt about the items of a thin log."""
        family, items, population = self.point
        blur = self.facts.thinness.blur
        versions = shifted(family, items, blur) if blur.any() else [(1.0, items)]
        tables = (
            weight * np.exp(family.log_table(each, population.nodes)) for weight, each in versions
        )
        return reduce(np.add, tables)

    @cached_property
    def coarse_categories(self) -> Array:
        """By outcome, with a long scale in a few bands: for plots, and for checks of fit, which
        should not mind that markers favour round numbers."""
        family, coarse = self.family, self.family.category_of_outcome.copy()
        for item in np.flatnonzero(family.sizes > MOST_CATEGORIES):
            own = slice(*family.offsets[item : item + 2])
            coarse[own] = equal_bands(self.chances[own] @ np.exp(-(NODES**2) / 2), _N_BANDS)
        return coarse

    @cached_property
    def outcome_shares(self) -> Floats:
        """Where each outcome lies on its item's scale, from 0 to 1."""
        categories, item = self.categories, self.family.item_of_outcome
        lowest = categories.minima[item]
        return (categories.scores - lowest) / (categories.maxima[item] - lowest)

    @cached_property
    def shares(self) -> Floats:
        """The expected share of each item's marks at each node, and then the items' mean."""
        shares = self.family.by_item(self.chances * self.outcome_shares[:, None])
        return np.vstack([shares, shares.mean(axis=0)])

    def expected_shares(self, items: Array, abilities: Floats) -> Floats:
        """[item, ability]."""
        family, outcomes = self.family.select(items), self.family.outcomes_of(items)
        chances = np.exp(family.log_table(self.parameters[:, items], abilities))
        return family.by_item(chances * self.outcome_shares[outcomes, None])

    # Tables.

    def by_parameter(self, values: Floats) -> pd.DataFrame:
        """A table of values that are [parameter, item], with a column for every threshold."""
        family, sizes = self.family, self.family.sizes
        given, steps = (
            values[family.is_intercept[:, 0]],
            np.full((sizes.max() - 1, len(sizes)), np.nan),
        )
        steps[: len(given)] = given
        for item, size in zip(np.flatnonzero(family.is_long), sizes[family.is_long], strict=True):
            steps[: size - 1, item] = np.interp(range(1, size), knots(size), given[:N_KNOTS, item])
        names = [f"threshold_{k + 1}" for k in range(len(steps))]
        names = ["difficulty"] if (self.families == BINARY).all() else names
        guesses = values[family.is_guess[:, 0]]
        columns = ["discrimination", *names, *["guess"] * len(guesses)]
        return pd.DataFrame(np.vstack([values[:1], steps, guesses]).T, self.labels, columns)

    def parameter_table(self) -> pd.DataFrame:
        """By item: the parameters, and whatever else a bank needs to score it as this does."""
        family, (sizes, scores, floors, maxima, is_capped) = self.family, self.categories
        values = np.where(np.isnan(self.given), family.reported(self.parameters), self.given)
        table = self.by_parameter(values)
        has_bands = (floors != scores).any()
        extras = {"score": scores} if (scores != family.category_of_outcome).any() else {}
        for name, by_outcome in (extras | ({"floor": floors} if has_bands else {})).items():
            values = np.full((family.n_items, sizes.max()), np.nan)
            values[family.item_of_outcome, family.category_of_outcome] = by_outcome
            table = table.join(pd.DataFrame(values, self.labels).add_prefix(f"{name}_"))
        is_unusual = maxima != full_marks(scores[family.offsets[1:] - 1], np.nan)
        if has_bands or (is_capped & is_unusual).any():
            table["max_score"] = np.where(is_capped, maxima, np.nan)
        is_graded = self.families == GRADED
        if (sizes > 2).any() and (is_graded.any() or np.ptp(self.families)):
            table["graded"] = is_graded.astype(int)
        return table

    def category_table(self) -> pd.DataFrame:
        return pd.DataFrame({
            "item_id": self.items.ids[self.family.item_of_outcome],
            "category": self.family.category_of_outcome,
            "score": self.categories.scores,
            "floor": self.categories.floors,
        })  # fmt: skip

    def check(self) -> None:
        """Raise ValueError unless the parts of a loaded calibration agree with each other."""
        population, categories = self.population, self.categories
        require(
            (categories.sizes[self.gains > 0] > MOST_CATEGORIES).all(), "a long scale is too short"
        )
        family = self.family
        spreads = *population.spreads, population.pooled.sd, population.ungrouped.sd
        require(min(*spreads, population.grid.unit) >= 1e-6, "the population has no spread")
        require((population.exposure.variances >= 0).all(), "the exposure is impossible")
        self.coding.check(len(population.means), len(population.coefficients))
        if self.explanation:
            self.explanation.regression.check(2)
        require(len(self.parameters) == len(family.kinds), "the parameters have the wrong shape")
        fits = (family.sizes == categories.sizes).all() and len(
            categories.scores
        ) == family.n_outcomes
        require(
            fits and (categories.sizes[self.families == BINARY] == 2).all(),
            "the categories do not match",
        )
        steps = np.diff([categories.scores, categories.floors])[
            :, family.category_of_outcome[1:] > 0
        ]
        highest = categories.scores[family.offsets[1:] - 1]
        require(
            (steps > 0).all() and (categories.maxima >= highest).all(),
            "the scores are out of order",
        )
        is_guess, free = family.is_guess & family.used, self.constraints.free
        held, learned = self.given[is_guess & ~free], self.given[is_guess & free]
        held = np.nan_to_num(held) if self.facts.drawn_together > 0 else held
        require(((held >= 0) & (held < 1)).all(), "an item has a guess out of range")
        require(np.isnan(learned).all(), "an item has a guess that is both held and learned")
