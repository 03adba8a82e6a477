"""The state of a marginal IRT model: how it is fitted, checked and extended to new users."""

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Floats, Rows, UInt8s
from fastcf.checks import check_choice, check_count, check_memory, check_number
from fastcf.data.ids import Vocabulary
from fastcf.data.log import Log
from fastcf.models.base import Saved, Unordered, require
from fastcf.models.irt.bank import Bank
from fastcf.models.irt.calibration import Plan, calibrate
from fastcf.models.irt.design import Design, Estimate
from fastcf.models.irt.expectation import Point, Sample, Shard, cell_counts, census
from fastcf.models.irt.families import Family
from fastcf.models.irt.population import STRANGER, Population, Traits
from fastcf.models.irt.priors import Prior
from fastcf.models.irt.traits import TERM_COLUMNS, Coding

NO_ANSWERS = Rows(np.zeros(1, np.uint32), np.zeros(0, np.uint32), np.zeros(0, np.uint8))
_CATEGORIES = 0, 255


class FittedIRT(Unordered):
    """A subclass supplies the item family, and says which of its parameters are held."""

    priors: bool
    fixed_items: Any
    population: tuple[float, float] | None
    groups: Any
    covariates: Any
    tol: float
    max_iter: int

    _answers: Annotated[Rows, Saved("answers", "users", "items", within=_CATEGORIES, empty=True)]
    _training: Annotated[
        Rows, Saved("training", "trained", "items", within=_CATEGORIES, empty=True)
    ]
    # What follows from the training answers, in a model that does not hold them.
    _kept: Annotated[dict[str, Any], Saved("kept")]

    _estimate: Annotated[Floats, Saved("estimate", "parameters", "items")]  # as `Family` has them
    _given: Annotated[Floats, Saved("given", "parameters", "items", nan=True)]  # as reported
    _free: Annotated[UInt8s, Saved("free", "parameters", "items", within=(0, 1))]
    _prior: Annotated[Floats, Saved("prior", 7)]
    _uses_priors: Annotated[bool, Saved("uses_priors")]

    _scale: Annotated[str, Saved("scale")]
    _unit_is_held: Annotated[bool, Saved("unit_is_held")]
    _population_is_given: Annotated[bool, Saved("population_is_given")]
    _moments: Annotated[Floats, Saved("moments", 2, "groups")]  # means, and spreads
    _coefficients: Annotated[Floats, Saved("coefficients", "terms", empty=True)]
    _landmarks: Annotated[Floats, Saved("landmarks", 3, 2)]  # the rest of a `Population`
    _group_names: Annotated[pd.Index, Saved("group_names")]
    _terms: Annotated[pd.DataFrame, Saved("terms")]
    _user_groups: Annotated[NDArray[np.int32], Saved("user_groups", "users", empty=True)]
    _user_terms: Annotated[Floats, Saved("user_terms", "users", "terms", empty=True)]

    log_likelihood_: Annotated[float, Saved("log_likelihood", nan=True)]
    aic_: Annotated[float, Saved("aic", nan=True)]
    bic_: Annotated[float, Saved("bic", nan=True)]
    converged_: Annotated[bool, Saved("converged")]
    n_iter_: Annotated[int, Saved("n_iter")]

    def fold_in(self, X: Any, y: Any = None, *, groups: Any = None, covariates: Any = None) -> Self:
        self._check_fitted()
        self._check_trait_tables(groups, covariates)
        model = super().fold_in(X, y)
        model._describe_users(len(self._users), groups, covariates)
        return model

    # What a subclass implements.

    @property
    def _learns_slopes(self) -> bool:
        raise NotImplementedError

    def _given_parameters(self) -> Floats:
        """The reported parameters that are to be held, and NaN for the others."""
        raise NotImplementedError

    @property
    def _family(self) -> Family:
        raise NotImplementedError

    def _lay_out_bank(self) -> None:
        """Settle what a training log would have settled before the fit."""

    # Fitting.

    def _check_parameters(self) -> None:
        check_choice("priors", self.priors, [True, False, np.True_, np.False_])
        check_number("tol", self.tol, exclusive=True)
        check_count("max_iter", self.max_iter)
        if self.population is not None:
            if self.fixed_items is None or np.array(self.population, object).shape != (2,):
                raise ValueError("population must be (mean, standard deviation), with fixed_items.")
            if self.groups is not None or self.covariates is not None:
                raise ValueError(
                    "population holds all users alike: drop it, or groups and covariates."
                )
            check_number("population's mean", self.population[0], -1e6, 1e6)
            check_number("population's standard deviation", self.population[1], 1e-6, 1e6)

    def _extra_items(self) -> Iterable[pd.Series]:
        return [] if self.fixed_items is None else [Bank(self.fixed_items).ids]

    def _fit(self) -> None:
        check_memory(1100 * (len(self._users) + 4 * len(self._items)), "This IRT fit")
        active = self._answers.lengths > 0
        self._group_names, self._terms = Coding.learn(
            self.groups, self.covariates, self._users, active
        )
        self._training, self._kept, self._given = self._answers, {}, self._given_parameters()
        self._describe_users(0)
        sample = self._shard(self._answers)
        self._calibrate(sample, sample.cells.sizes)

    def _plan(self, counts: Array) -> Plan:
        """`counts` holds the answers in each cell."""
        settings = bool(self.priors), self.population, max(len(self._group_names), 1)
        return Plan(
            self._family, self._given, self._learns_slopes, *settings, self.tol, self.max_iter
        )

    def _calibrate(self, sample: Sample, counts: Array) -> None:
        calibration = calibrate(sample, self._plan(counts), counts, self._items.ids)
        design, (estimate, self.log_likelihood_, self.n_iter_, change) = calibration
        self._store(design, estimate)
        self.converged_, deviance = bool(change <= self.tol), -2 * self.log_likelihood_
        self.aic_ = deviance + 2 * calibration.n_parameters
        self.bic_ = deviance + float(np.log(design.census.n.sum())) * calibration.n_parameters

    def _store(self, design: Design, estimate: Estimate) -> None:
        self._free, self._uses_priors = design.free.astype(np.uint8), design.priors
        self._scale, self._unit_is_held = design.scale, design.unit_is_held
        self._population_is_given = bool(design.population_is_given)
        self._estimate, self._prior = np.nan_to_num(estimate.items), estimate.prior.flat()
        means, spreads, self._coefficients, *landmarks = estimate.population
        self._moments, self._landmarks = np.array([means, spreads]), np.array(landmarks)

    def _become_bank(self) -> None:
        """Take the state of a model whose items are all given, and that has met nobody."""
        nobody, codes = Vocabulary(pd.Index([], dtype=np.int64)), NO_ANSWERS.column
        self._adopt_ids(Log(nobody, nobody, codes, codes, NO_ANSWERS.value))
        if not len(self._items):
            raise ValueError("The table of parameters has no items.")
        self._lay_out_bank()
        self._group_names, self._terms = Coding.plain()
        self._training, self._kept, self._given = NO_ANSWERS, {}, self._given_parameters()
        self._hold(NO_ANSWERS)
        self._describe_users(0)
        sample = self._shard(NO_ANSWERS)
        counts = sample.total(cell_counts, None)
        design = self._plan(counts).design(sample, counts)
        self._store(design, design.start(counts, self._given, self.population or (0, 1)))
        self.log_likelihood_ = self.aic_ = self.bic_ = np.nan
        self.converged_, self.n_iter_ = True, 0

    # Users.

    def _fold_in(self, users: Array, added: Array) -> None:
        """Posteriors follow from the answers when they are needed, so only traits are added."""
        self._describe_users(len(self._user_groups))

    def _check_trait_tables(self, groups: Any, covariates: Any) -> None:
        if groups is not None and not len(self._group_names):
            raise ValueError("groups needs a model that was fitted with groups=.")
        if covariates is not None and not len(self._terms):
            raise ValueError("covariates needs a model that was fitted with covariates=.")

    def _describe_users(self, first: int, groups: Any = None, covariates: Any = None) -> None:
        """Look up the traits of the users from `first` on."""
        new = Coding(self._group_names, self._terms).traits(
            self.groups if groups is None else groups,
            self.covariates if covariates is None else covariates,
            Vocabulary(self._users.ids[first:]),
        )
        if first:
            new = Traits(
                *(
                    np.concatenate([old[:first], part])
                    for old, part in zip(self._traits, new, strict=True)
                )
            )
        self._user_groups, self._user_terms = new

    def _meeting(self, user_ids: pd.Series) -> Self:
        """The model, or a copy that also knows the strangers that its tables may describe."""
        self._check_fitted()
        if self.groups is None and self.covariates is None:
            return self
        known = self._users.extended(user_ids)
        if known is self._users or self._point.population.is_one_normal:
            return self
        model = copy.copy(self)
        start = np.pad(self._answers.start, (0, len(known) - len(self._users)), "edge")
        model._users, model._answers = known, self._answers._replace(start=start)
        model._describe_users(len(self._users))
        return model

    # The state, as the other modules take it.

    @property
    def _traits(self) -> Traits:
        return Traits(self._user_groups, self._user_terms)

    @cached_property
    def _point(self) -> Point:
        means, spreads = self._moments
        population = Population(means, spreads, self._coefficients, *self._landmarks)
        return Point(self._family, self._estimate, population)

    @property
    def _full_estimate(self) -> Estimate:
        return Estimate(*self._point[1:], Prior.from_flat(self._prior))

    def _design(self, sample: Sample) -> Design:
        heads = sample.total(census, None, self._moments.shape[1])
        settings = self._uses_priors, self._scale, self._population_is_given
        return Design(
            self._point.family, self._free.astype(bool), *settings, heads, self._unit_is_held
        )

    def _shard(self, answers: Rows) -> Shard:
        """Of the answers of the first users."""
        traits = self._traits.select(slice(answers.n_rows))
        return Shard(answers, self._family.offsets, traits, self._threads)

    def _training_sample(self, purpose: str) -> Shard:
        self._check_fitted()
        if not len(self._training.value):
            raise ValueError(
                f"{purpose} needs the training answers, which this model does not hold."
            )
        return self._shard(self._training).at(self._point)

    @cached_property
    def _posterior(self) -> Shard:
        """Of every user, and then of a stranger, where UNSEEN points."""
        answers = self._answers._replace(start=np.pad(self._answers.start, (0, 1), "edge"))
        group = np.append(self._user_groups, np.int32(STRANGER))
        traits = Traits(group, np.pad(self._user_terms, [(0, 1), (0, 0)]))
        return Shard(answers, self._family.offsets, traits, self._threads).at(self._point)

    def _check_state(self) -> None:
        super()._check_state()
        name, family, n_groups = type(self).__name__, self._family, self._moments.shape[1]
        spreads = np.append(self._moments[1], self._landmarks[:, 1])
        require((spreads >= 1e-6).all(), f"{name}'s population has no spread")
        require(self._scale in ("both", "mean", "neither"), f"{name} has an unknown scale")
        require(len(self._estimate) == len(family.kinds), f"{name}.estimate has the wrong shape")
        require(self._training.n_rows <= len(self._users), f"{name}.training has unknown users")
        for answers in self._answers, self._training:
            in_range = (answers.value < family.sizes[answers.column]).all()
            require(in_range, f"{name} has an answer that is not in an ordered table of categories")
        groups = self._user_groups
        fits = ((groups >= -1) & (groups < n_groups)).all() and self._group_names.is_unique
        fits &= max(len(self._group_names), 1) == n_groups
        require(fits, f"{name}'s groups do not match")
        terms = self._terms
        fits = list(terms) == list(TERM_COLUMNS) and len(terms) == len(self._coefficients)
        fits = (
            fits and np.isfinite(terms.iloc[:, 3:].to_numpy(float)).all() and all(terms["unit"] > 0)
        )
        require(fits, f"{name}'s covariates do not match")
