"""What every IRT estimator shares: a calibration of its items, and a store of its users."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.blas import one_blas_thread
from fastcf.checks import check_count, check_number
from fastcf.covariates.regression import Forecast
from fastcf.covariates.tables import (
    USED_COVARIATES,
    later,
    used_by_id,
)
from fastcf.data.columns import candidates
from fastcf.data.frames import split_pairs
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.irt.model.item_covariates import NAME, NewItems, fitted_alike
from fastcf.irt.model.population import Background
from fastcf.irt.model.users import NO_MARKING, Marking, Users
from fastcf.irt.survey.links import items_by_group, refuse_unlinked_groups
from fastcf.irt.survey.tables import Survey, plausible_table, regression_table, summary_table
from fastcf.models.base.described import Described
from fastcf.models.base.model import warn_of_unscored_items
from fastcf.models.base.partitions import Lazy, is_dask, partitions_of, refuse_dask
from fastcf.models.base.right_wrong import Recommender
from fastcf.models.base.sharding import one_frame
from fastcf.models.irt import training
from fastcf.models.irt.cluster import ClusterSample
from fastcf.models.irt.store import UserStore
from fastcf.models.parameters import generator
from fastcf.numerics import add, check_flag
from fastcf.storage.state import Saved

USED_BY_ID: dict[str, Any] = (
    dict.fromkeys(["groups", "weights", "clusters"], used_by_id) | USED_COVARIATES
)


class BaseIRT(Recommender, Described):
    """A subclass declares its own kinds of `_calibration` and `_summary`, and its `_summariser`.

    The summary is what stands for the training answers, once they are gone.
    """

    _read: ClassVar[Callable[..., Responses]]
    _answer_column: ClassVar[str]

    priors: bool
    groups: Any
    weights: Any
    clusters: Any
    tol: float
    max_iter: int
    n_jobs: int | None

    _calibration: Any  # of the items that were fitted
    _summary: Any
    _summariser: Any
    _store: Annotated[UserStore, Saved()]
    _new_items: Annotated[NewItems | None, Saved()]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from answers.

        Parameters
        ----------
        X : DataFrame, Dask DataFrame, or array of shape (n, 2)
            The columns user_id and item_id, and the answers unless `y` is given.
        y : array, optional
        """
        return self._fit_afresh(X, y)

    def fold_in(
        self,
        X: Any = None,
        y: Any = None,
        *,
        groups: Any = None,
        covariates: Any = None,
        item_covariates: Any = None,
    ) -> Self:
        """A copy that also knows these answers, users and items, without a refit.

        The items stay fixed, and so does every other user. A new user's prior comes from their row
        in `groups` and `covariates`, which are by default the model's own. New items get their
        parameters from `item_covariates`, and answers to any others are left out with a warning. A
        Dask frame stays on its cluster, and needs a model that has no users: see `without_users`.
        """
        self._check_fitted()
        self._calibration.coding.check_tables(groups, covariates)
        if X is None and groups is None and covariates is None and item_covariates is None:
            raise ValueError("fold_in needs answers, or the covariates of new users or items.")
        model: Self = copy.copy(self)
        if item_covariates is not None:
            model._add_items(item_covariates)
        if is_dask(X) or is_dask(y):
            return model._fold_in_frame(model._dask_frame(X, y), groups, covariates)
        if X is not None:
            model._fold_in_marks(X, y, groups, covariates)
        model._keep_rows(groups, covariates)
        return model

    def _fold_in_marks(self, X: Any, y: Any, groups: Any, covariates: Any) -> None:
        if (usable := self._usable(X, y)) is None:
            return
        backgrounds = partial(self._backgrounds, groups=groups, covariates=covariates)
        sizes, marking = self.served_.categories.sizes, self._marking_of(*usable[:2])
        self._store = self._store.with_answers(usable, sizes, backgrounds, marking)

    def _keep_rows(self, groups: Any, covariates: Any) -> None:
        """Those of users who have yet to answer join the model's own tables."""
        for name, table in {"groups": groups, "covariates": covariates}.items():
            if table is not None:
                rows, ids = self._take_rows(name, table, self._users, was_fitted=True)
                self._backgrounds(
                    ids, **{"groups": None, "covariates": None, name: rows}
                )  # a check

    def _learn(self, X: Any, y: Any) -> None:
        self._new_items = None
        with one_blas_thread():
            if is_dask(X) or is_dask(y):
                self._learn_on_cluster(self._dask_frame(X, y))
            else:
                self._learn_in_memory(X, y)
        if self.item_covariates is not None:
            self._add_items(self.item_covariates)

    def _learn_in_memory(self, X: Any, y: Any) -> None:
        raise NotImplementedError

    def _learn_on_cluster(self, frame: Any) -> None:
        raise NotImplementedError

    def check_parameters(self) -> None:
        check_flag("priors", self.priors)
        check_number("tol", self.tol, exclusive=True)
        check_count("max_iter", self.max_iter)

    def __sklearn_is_fitted__(self) -> bool:
        return "_calibration" in vars(self)

    def _axis_lengths(self) -> dict[str, int]:
        n_new = len(self._new_items.ids) if self._new_items else 0
        return {"served": len(self._calibration.items) + n_new}

    # Items' covariates.

    @cached_property
    def item_coefficients_(self) -> pd.DataFrame:
        """By term: what it adds to an item's difficulty, its error, and whether it is `shrunk`.

        The errors allow for all that the covariates leave unexplained in each item.
        """
        self._check_fitted()
        if (calibration := self._calibration).explanation is None:
            raise AttributeError(f"item_coefficients_ needs a model that was fitted with {NAME}=.")
        return calibration.explanation.coefficients(
            self.item_covariates, calibration.items, calibration.typical_slope, self._threads
        )

    def _add_items(self, table: Any) -> None:
        """Come to know those of its items that are new."""
        calibration = self._calibration
        table, ids = self._take_rows(NAME, table, calibration.items, calibration.explanation)
        if not len(ids):
            return
        like, sort = fitted_alike(
            ids, table, *calibration.sorts(getattr(self, "skills", None), ids)
        )
        if (is_placed := like >= 0).any():
            ids, regression = Vocabulary(ids.ids[is_placed]), calibration.explanation.regression
            mean, variance = regression.forecast(table, ids, NAME)
            forecast = Forecast(mean + regression.intercept, variance)
            new = calibration.expected(ids, like[is_placed], sort, forecast)
            self._new_items = new.after(self._new_items)
            self.__dict__ = self._without_caches()

    # The population.

    def plausible_values(self, n: int = 10, *, random_state: Any = None) -> pd.DataFrame:
        """By user id: `n` draws of ability from their posterior, for analyses of a population.

        They allow for the model's groups, covariates and clusters, and understate any other
        difference. They are no scores for individuals.
        """
        n, rng = check_count("n", n, high=1000), generator(random_state)
        return plausible_table(self._survey("plausible_values"), n, rng)

    def population_summary(
        self, by: Any = None, cuts: Any = (), replicates: Any = None
    ) -> pd.DataFrame:
        """The distribution of ability in the population that the fitted users stand for.

        Parameters
        ----------
        by : Series or DataFrame by user id, optional
            Groups to report on, or columns to cross. The model need not have been fitted with them.
        cuts : numbers
            Abilities, for the share of the population at or above each.
        replicates : DataFrame by user id, optional
            A column for each set of replicate weights, of any scheme; or `zone` and `half`, of a
            paired jackknife. Without it, errors follow the model's `clusters`.

        Returns
        -------
        DataFrame, by group, and in `MultiIRT` first by dimension
            `n_users`, `mean`, `sd`, `percentile_5` to `percentile_95`, `above_` each cut, and the
            `gap` from the first group's mean. Each has its error, as in `mean_se`.
        """
        return summary_table(self._population("population_summary"), by, cuts, replicates)

    def regression(self, covariates: Any, replicates: Any = None) -> pd.DataFrame:
        """The population's regression of ability on a table by user id, from plausible values.

        The model need not have been fitted with those columns. `replicates` is as for
        `population_summary`.

        Returns
        -------
        DataFrame[estimate, se], by term, and in `MultiIRT` first by dimension
        """
        return regression_table(self._population("regression"), covariates, replicates)

    def _population(self, purpose: str) -> Survey:
        """A survey, unless its figures would be unsound."""
        survey, calibration = self._survey(purpose), self._calibration
        if not (survey.n_fitted or calibration.sampling.is_simple):
            raise ValueError(
                f"This model was fitted with weights or clusters, which users who are folded in "
                f"lack. For {purpose}, fit a model to them with theirs."
            )
        groups = calibration.coding.groups
        if len(groups) > 1 and self.get_params().get("fixed_items") is None and survey.n_fitted:
            shape = len(groups), len(self._items)
            refuse_unlinked_groups(add(self._store.gather(partial(items_by_group, shape))), groups)
        return survey

    def _survey(self, purpose: str) -> Survey:
        raise NotImplementedError

    # The parts, for the rest of the library.

    @property
    def store_(self) -> UserStore:
        self._check_fitted()
        return self._store

    @cached_property
    def served_(self) -> Any:
        """The calibration, with any items that are known by their covariates alone."""
        self._check_fitted()
        return self._calibration.with_new(self._new_items) if self._new_items else self._calibration

    @property
    def _users(self) -> Vocabulary:  # type: ignore[override]
        return self.store_.held.ids

    @property
    def _items(self) -> Vocabulary:  # type: ignore[override]
        return self.served_.items

    def _items_answered(self, user: int) -> Array:
        return self._store.held.answers.select(np.array([user])).column

    # Copies with other users.

    def _with_store(self, store: UserStore) -> Self:
        model: Self = copy.copy(self)
        model._store, model.served_ = store, self.served_
        return model

    def _emptied(self) -> Self:
        """The start of `without_users`."""
        model: Self = self._copy_to_ship()
        model._store = self._store.emptied()
        model._summary = self._summary or self._summariser.summary()
        model.groups = model.covariates = model.weights = model.clusters = None
        return model

    # Users' backgrounds and raters.

    @property
    def _has_backgrounds(self) -> bool:
        return self.groups is not None or self.covariates is not None

    @property
    def _user_tables(self) -> training.UserTables:
        return training.UserTables(
            self.groups,
            self.covariates,
            self.weights,
            self.clusters,
            bool(self.priors),
            self._threads,
        )

    def _backgrounds(self, users: Vocabulary, groups: Any, covariates: Any) -> Background:
        """From these tables, or else the model's own."""
        self._calibration.coding.check_tables(groups, covariates)
        for name, table in {"groups": groups, "covariates": covariates}.items():
            if table is not None and len(users):
                later(table, self._users.extended(users.ids), name)
        groups = self.groups if groups is None else groups
        covariates = self.covariates if covariates is None else covariates
        return self._calibration.coding.background(groups, covariates, users)

    def _with_newcomers(
        self, users: Users, ids: Vocabulary, groups: Any = None, covariates: Any = None
    ) -> Users:
        """`ids` has those of `users` first."""
        newcomers = Vocabulary(ids.ids[len(users.ids) :])
        return users.extended(ids, self._backgrounds(newcomers, groups, covariates))

    def _with_users(self, user_ids: pd.Series) -> Self:
        store = self.store_.fetching(user_ids)
        if self._has_backgrounds:
            ids = store.held.ids.extended(user_ids)
            if ids is not store.held.ids:
                store = replace(store, held=self._with_newcomers(store.held, ids))
        return self if store is self._store else self._with_store(store)

    def _marking_of(self, responses: Responses, items: Array) -> Marking:
        if (panel := self.served_.panel) is None:
            responses.refusing_raters("A model that was fitted without them")
            return NO_MARKING
        return Marking(panel.codes(responses, items), 1.0 * responses.score)

    # New answers, and pairs to predict.

    def _dask_frame(self, X: Any, y: Any) -> Any:
        _refuse_raters(is_dask(X) and X.ndim == 2 and candidates(X.columns, "rater"))
        return one_frame(X, y, self._answer_column)

    def _fold_in_frame(self, frame: Any, groups: Any, covariates: Any) -> Self:
        if len(self._users) or self._store.n_on_cluster:
            raise ValueError(
                "A Dask frame can be folded only into a model that has no users. Use "
                "without_users().fold_in(...), and give it all of their answers."
            )
        cluster, calibration = ClusterSample(self.n_jobs), self.served_
        _refuse_raters(calibration.panel is not None)
        inventory = cluster.inventory(frame, self._read)
        cluster.split(frame, self._read, inventory, calibration.items, calibration.categories)
        users = (
            cluster.user_ids()
            if len(calibration.coding.groups) + len(calibration.coding.terms)
            else Vocabulary.empty()
        )
        cluster.settle(calibration.categories.offsets, self._backgrounds(users, groups, covariates))
        return self._with_store(UserStore.on_cluster(cluster, calibration.coding))

    def _usable(self, X: Any, y: Any) -> tuple[Responses, Array, Array] | None:
        """The answers to known items, if there are any, with their codes and categories."""
        ids = self._items.ids
        refuse_dask(f"This method of {type(self).__name__}", X, y)
        if (known := self._known_answers(self._read(X, y))) is None:
            return None
        responses, items = known
        return (
            responses,
            items,
            self.served_.categories.encode_later(items, responses.score, ids),
        )

    def _scorable(self, X: Any, y: Any) -> tuple[Responses, Array, Array]:
        if (usable := self._usable(X, y)) is None:
            raise ValueError("The model knows none of these items.")
        return usable

    def _marked_pairs(self, X: Any) -> tuple[Self, Array, Array]:
        """A model that holds these pairs' users, and their codes in it."""
        self._check_fitted()
        user_ids, item_ids = split_pairs(X)
        model: Self = self._with_users(user_ids)
        warn_of_unscored_items(items := self._items.encode(item_ids), item_ids)
        return model, model._codes("user", user_ids), items

    def _predict_partitions(self, method: str, frame: Any) -> list[Lazy]:
        if not self._store.n_on_cluster:
            return super()._predict_partitions(method, frame)
        light: Self = self._with_store(self._store.emptied())
        light._summary = None
        return self._store.predict(partial(light._predict_for, method), partitions_of(frame))

    def _predict_for(self, method: str, users: Users, pairs: pd.DataFrame) -> Floats:
        return getattr(self._with_store(UserStore(users)), method)(pairs)


def _refuse_raters(has_raters: Any) -> None:
    if has_raters:
        raise ValueError(
            "Raters' severities need the marks in memory: pass the Dask frame's compute(). To "
            "ignore the raters, fit without their column."
        )


def mean_log_probability(chances: Floats) -> float:
    """The `score` of marks. One that the model rules out costs a lot, but not everything."""
    return float(np.log(chances.clip(1e-15)).mean())
