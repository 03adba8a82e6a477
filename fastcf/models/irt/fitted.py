"""How an IRT estimator comes by its calibration and its users, and how it predicts."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Annotated, Any, Self, cast

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import check_number, require
from fastcf.covariates.tables import ids_in
from fastcf.data.ids import Vocabulary, factorize
from fastcf.data.responses import Responses
from fastcf.irt.fit.calibration import Blueprint, Calibration
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.fit.fitting import Settings, as_given, unweighted
from fastcf.irt.inference.posteriors import Posteriors
from fastcf.irt.inference.summary import Summariser, Summary
from fastcf.irt.model.categories import tally
from fastcf.irt.model.population import Normal
from fastcf.irt.model.users import Users
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.base.cluster import among
from fastcf.models.irt import training, upgrades
from fastcf.models.irt.anonymity import anonymous
from fastcf.models.irt.bank import Bank
from fastcf.models.irt.bank_columns import used_parameters
from fastcf.models.irt.base import USED_BY_ID, BaseIRT
from fastcf.models.irt.cluster import ClusterSample
from fastcf.models.irt.store import UserStore
from fastcf.models.parameters import used_by_item
from fastcf.storage.state import Saved


class FittedIRT(BaseIRT):
    """A subclass says how its answers are read, and what is known of its items before a fit."""

    _state_version = 4
    _retired_names = upgrades.NAMES_IN_VERSION_1
    _used_parts = MappingProxyType({
        **USED_BY_ID,
        "fixed_items": used_parameters,
        "model": used_by_item,
        "guess": used_by_item,
    })  # fmt: skip

    fixed_items: Any
    population: tuple[float, float] | None

    _calibration: Annotated[Calibration, Saved()]
    _summary: Annotated[Summary | None, Saved()]  # once the training answers are gone

    def without_users(self) -> Self:
        """A small copy with nothing about any user, to ship or to serve.

        It keeps `items_` and the other summaries, but for any group or level of a covariate that
        has under 10 users, and any rater who has a user's id. New users come through `fold_in` or
        `session`.
        """
        model: Self = self._emptied()
        summary = cast(Summary, model._summary)
        sizes = None if summary.groups is None else summary.groups["n_users"].to_numpy()
        model._calibration = calibration = anonymous(self._calibration, self._store.named, sizes)
        model._store = UserStore.empty(len(calibration.coding.terms))
        model._summary = summary.under(calibration)
        return model

    # The parts, for the rest of the library.

    @property
    def calibration_(self) -> Calibration:
        return self.served_

    @cached_property
    def posteriors_(self) -> Posteriors:
        return Posteriors(self.calibration_, self._store.held, self._threads)

    def _training(self, purpose: str, calibration: Calibration | None = None) -> Shard:
        """For a check, which takes the answers as independent and counts each user once."""
        self._check_fitted()
        calibration = calibration or self._calibration
        shard = self._store.training_shard(calibration, self._threads, purpose)
        return unweighted(calibration, shard.independent())

    @cached_property
    def _summariser(self) -> Summariser:
        return Summariser(
            self._calibration,
            partial(self._store.training_shard, self._calibration, self._threads, "This summary"),
        )

    @property
    def _summaries(self) -> Summary | Summariser:
        self._check_fitted()
        return self._summary or self._summariser

    # What a subclass implements.

    @property
    def _learns_slopes(self) -> bool:
        raise NotImplementedError

    def _blueprint(self, items: Vocabulary, scores: Callable[[], pd.DataFrame]) -> Blueprint:
        """`scores` gives a `tally` of the training answers."""
        raise NotImplementedError

    # Fitting.

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.population is not None:
            if self.fixed_items is None or np.array(self.population, object).shape != (2,):
                raise ValueError("population must be (mean, standard deviation), with fixed_items.")
            if self._has_backgrounds:
                raise ValueError(
                    "population holds all users alike: drop it, or groups and covariates."
                )
            check_number("population's mean", self.population[0], -1e6, 1e6)
            check_number("population's standard deviation", self.population[1], 1e-6, 1e6)

    @property
    def _settings(self) -> Settings:
        population = None if self.population is None else Normal(*self.population)
        return Settings(self._learns_slopes, bool(self.priors), population, self.tol, self.max_iter)

    def _extra_items(self) -> Iterable[pd.Series]:
        anchors = [] if self.fixed_items is None else [Bank(self.fixed_items).ids]
        return [*anchors, ids_in(self.item_covariates, "item_covariates")]

    def _with_extra_items(self, items: Vocabulary) -> Vocabulary:
        """The anchors. Items that have only covariates come after the fit."""
        if self.fixed_items is None:
            return items
        if len(items):
            Bank(self.fixed_items).check_ids(items)
        return items.extended(Bank(self.fixed_items).ids)

    def _test(self, items: Vocabulary, scores: Callable[[], pd.DataFrame]) -> Blueprint:
        return replace(self._blueprint(items, scores), covariates=self.item_covariates)

    def _learn_in_memory(self, X: Any, y: Any) -> None:
        responses = self._read(X, y)
        responses.warn_of_copies()
        test = self._test(self._with_extra_items(responses.items), partial(tally, responses))
        categories = test.categories.encode(responses.item, responses.score, test.items.ids)
        if responses.has_raters:
            return self._adopt(
                *training.with_raters(
                    test, responses, categories, self._user_tables, self._settings, self._threads
                )
            )
        users, answers = responses.users, responses.by_user(categories, len(test.items))
        del responses, categories
        return self._calibrate(test, users, answers, self._settings)

    def _calibrate(
        self, test: Blueprint, users: Vocabulary, answers: Rows, settings: Settings
    ) -> None:
        self._adopt(
            *training.in_memory(test, users, answers, self._user_tables, settings, self._threads)
        )

    def _adopt(self, calibration: Calibration, store: UserStore) -> None:
        self._calibration, self._store = calibration, store
        self._summary = self._new_items = None

    def _learn_on_cluster(self, frame: Any) -> None:
        cluster = ClusterSample(self.n_jobs)
        inventory = cluster.inventory(frame, self._read)
        test = self._test(self._with_extra_items(Vocabulary(inventory.items)), inventory.tally.copy)
        cluster.split(frame, self._read, inventory, test.items, test.categories)
        self._adopt(*training.on_cluster(test, cluster, self._user_tables, self._settings))
        # Now, and not on first use, since the model may outlive the cluster.
        self._summary = Summariser(self._calibration, lambda: cluster).summary()

    @classmethod
    def _of_bank(cls, model: str, table: pd.DataFrame, population: Any) -> Self:
        bank: Self = cls(model, fixed_items=table.copy(), population=population)
        bank.check_parameters()
        if not len(table):
            raise ValueError("The table of parameters has no items.")
        try:
            test = bank._blueprint(bank._with_extra_items(Vocabulary.empty()), partial(tally, None))
        except ValueError as error:  # the caller never passed anything of that name
            raise ValueError(str(error).replace("fixed_items", "The table", 1)) from None
        bank._adopt(calibration := as_given(test, bank._settings), UserStore.empty(0))
        bank._summary = Summary.of_bank(calibration)
        return bank

    # New users and answers.

    def _look_up(self, user_ids: pd.Series, groups: Any, covariates: Any) -> Users:
        """Just these users, whether it holds them or not."""
        ids = factorize(user_ids)[1]
        known = among(self.store_.fetching(user_ids).held, ids)
        return self._with_newcomers(known, known.ids.extended(ids), groups, covariates)

    def _shard_of(
        self, responses: Responses, items: Array, categories: Array, groups: Any, covariates: Any
    ) -> Shard:
        """The posteriors of some users from these answers alone."""
        calibration, users = self.served_, responses.users
        if calibration.population.is_one_normal:
            background = self._backgrounds(users, groups, covariates)
        else:  # a user whom it holds keeps their own
            found = self._look_up(pd.Series(users.ids), groups, covariates)
            background = found.background.select(found.ids.find(users.ids)).unexposed()
        held = Users.nobody(len(calibration.coding.terms)).extended(users, background)
        held = held.with_answers(
            responses.user,
            items,
            categories,
            len(calibration.items),
            self._marking_of(responses, items),
        )
        return calibration.shard(held.answers, background, self._threads, held.marking)

    # Asking about every user, and predicting.

    def _by_user(self, table_of: Callable[..., pd.DataFrame]) -> Any:
        """`table_of` takes some users' posteriors, and how many of them were fitted."""
        if not self.store_.n_on_cluster:
            return table_of(self.posteriors_, n_fitted=self._store.training.n_rows)
        return self._store.table(partial(_table_for, table_of, self.served_, self.n_jobs))

    def _probabilities(self, users: Array, items: Array) -> Floats:
        return self.posteriors_.shares(users, items)

    # Files and pickles.

    def _check_state(self) -> None:
        super()._check_state()
        self._calibration.check()
        if self._new_items:
            self._new_items.check(self._calibration.items, len(self._calibration.parameters))
        family, _, population = self.served_.point
        self._store.check(family.sizes, len(population.means), self._calibration.panel is not None)
        width, has_fitted = (
            self._store.held.background.exposure.shape[1],
            self._store.training.n_rows,
        )
        fits = width == len(population.exposure.coefficients) or not (width or has_fitted)
        require(fits, "the exposure does not match")

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return upgrades.FROM_VERSION[version](super()._upgrade(state, version))


def _table_for(
    table_of: Callable[..., pd.DataFrame],
    calibration: Calibration,
    n_jobs: int | None,
    users: Users,
) -> pd.DataFrame:
    return table_of(Posteriors(calibration, users, thread_count(n_jobs)), n_fitted=0)
