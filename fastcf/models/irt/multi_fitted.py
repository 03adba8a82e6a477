"""The state of a `MultiIRT`, and how it comes to be."""

from functools import cached_property, partial
from types import MappingProxyType
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from fastcf.checks import check_count, require, warn
from fastcf.data.codes import refuse_codes
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.responses import Responses
from fastcf.data.skills import used_skills
from fastcf.irt.model.categories import MOST_CATEGORIES, Categories
from fastcf.irt.model.population import Background
from fastcf.irt.model.users import Users
from fastcf.irt.multi import fitting, habits, plausible
from fastcf.irt.multi.calibration import MultiCalibration, MultiPlan
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.plausible import NormalLikelihoods
from fastcf.irt.multi.records import OnShards, UserRecords
from fastcf.irt.multi.structure import MOST_CORRELATED, Structure
from fastcf.irt.multi.summary import MultiSummariser, MultiSummary
from fastcf.irt.survey.tables import Survey
from fastcf.models.base.partitions import refuse_dask
from fastcf.models.irt import training
from fastcf.models.irt.base import USED_BY_ID, BaseIRT
from fastcf.models.irt.cluster import ClusterSample
from fastcf.models.irt.store import UserStore
from fastcf.models.irt.upgrades import several_from_version_2
from fastcf.numerics import check_flag
from fastcf.storage.state import Saved


class FittedMultiIRT(BaseIRT):
    n_dimensions: int | None
    skills: Any
    general: bool

    _state_version = 3
    _used_parts = MappingProxyType({**USED_BY_ID, "skills": used_skills})
    _read = Responses.of_marks
    _answer_column = "score"

    _calibration: Annotated[MultiCalibration, Saved()]
    _summary: Annotated[MultiSummary | None, Saved()]  # once the training answers are gone

    # Fitting.

    def check_parameters(self) -> None:
        super().check_parameters()
        check_flag("general", self.general)
        if self.n_dimensions is not None:
            check_count("n_dimensions", self.n_dimensions, high=MOST_CORRELATED)
            if self.skills is not None:
                raise ValueError(
                    "Give n_dimensions or skills, and not both: each skill is a dimension."
                )
        if self.general and self.skills is None:
            raise ValueError("general=True needs skills, which say each item's passage.")

    def _learn_in_memory(self, X: Any, y: Any) -> None:
        responses = Responses.of_marks(X, y)
        responses.warn_of_copies()
        records, plan = self._take_in(responses)
        if habits.are_retries(records, len(plan.items)) and not responses.is_first_mark.all():
            warn(
                "Whether a user tried an item again depends on how they did, so only first "
                "attempts count."
            )
            records, plan = self._take_in(responses.where(responses.is_first_mark))
            plan = plan._replace(has_retries=True)
        del responses
        return self._calibrate(records, plan)

    def _take_in(self, responses: Responses) -> tuple[UserRecords, MultiPlan]:
        items, ids, panel = responses.items, responses.users, None
        structure, categories = self._plan(items, responses.tally())
        coded = categories.encode(responses.item, responses.score, items.ids)
        if responses.raters is not None and responses.has_raters:
            users = training.rated_users(responses, coded, len(items))
            panel = habits.first_panel(users, responses.raters[0], categories.offsets)
        else:
            users = Users(ids, responses.by_user(coded, len(items)), Background.alike(len(ids)))
        coding, background, sampling = self._user_tables.describe(ids, users.answers, len(items))
        users = users._replace(background=background)
        self._store, self._summary = (
            UserStore(users, users.answers, training_marking=users.marking),
            None,
        )
        plan = MultiPlan(
            items, structure, categories, coding, sampling, panel, self.item_covariates
        )
        return UserRecords.of(users, self._threads), plan

    def _learn_on_cluster(self, frame: Any) -> None:
        cluster = ClusterSample(self.n_jobs)
        inventory = cluster.inventory(frame, Responses.of_marks)
        items = Vocabulary(inventory.items)
        structure, categories = self._plan(items, inventory.tally.copy())
        cluster.split(frame, Responses.of_marks, inventory, items, categories)
        coding, sampling = self._user_tables.settle(cluster, categories.offsets)
        if habits.are_retries(source := OnShards(cluster), len(items)):
            raise ValueError(
                "Whether a user tried an item again depends on how they did, and a cluster keeps "
                "no order of attempts. Give MultiIRT the first attempts alone."
            )
        self._calibrate(
            source,
            MultiPlan(items, structure, categories, coding, sampling, None, self.item_covariates),
        )
        self._store = UserStore.on_cluster(cluster, self._calibration.coding)
        self._summary = MultiSummariser(self._calibration, lambda: source).summary()

    def _plan(self, items: Vocabulary, tally: pd.DataFrame) -> tuple[Structure, Categories]:
        refuse_codes(tally, items.ids)
        models = np.full(len(items), "graded") if self.priors else None
        categories = Categories.of(tally, items.ids, {}, models, longest=MOST_CATEGORIES)
        return Structure.of(items, self.skills, self.general, self.n_dimensions), categories

    def _calibrate(self, source: UserRecords | OnShards, plan: MultiPlan) -> None:
        self._calibration = fitting.fit(source, plan, bool(self.priors), self.tol, self.max_iter)

    # Later answers.

    def _fold_in_marks(self, X: Any, y: Any, groups: Any, covariates: Any) -> None:
        """If the fit counted only first attempts, so does this."""
        if self._calibration.has_retries:
            X, y = self._first_attempts(Responses.of_marks(X, y)), None
            if X.empty:
                return
        super()._fold_in_marks(X, y, groups, covariates)

    def _fold_in_frame(self, frame: Any, groups: Any, covariates: Any) -> Self:
        if self._calibration.has_retries:
            refuse_dask("Telling first attempts from later ones", frame)
        return super()._fold_in_frame(frame, groups, covariates)

    def _first_attempts(self, responses: Responses) -> pd.DataFrame:
        """Those at items that their users have not tried before."""
        held, n_items, table = self._store.held, len(self._items), responses.to_frame()
        user, item = held.ids.encode(table["user_id"]), self._items.encode(table["item_id"])
        tried = held.answers.row.astype(np.int64) * n_items + held.answers.column
        is_retry = np.isin(user.astype(np.int64) * n_items + item, tried) & (item != UNSEEN)
        return table[responses.is_first_mark & ~is_retry]

    # The parts.

    @property
    def calibration_(self) -> MultiCalibration:
        self._check_fitted()
        return self._calibration

    def _survey(self, purpose: str) -> Survey:
        calibration, store = self.served_, self._store
        if not (parts := store.gather(partial(_surveyed, calibration.parameters, self._threads))):
            raise ValueError(f"{purpose} needs users' answers, and this model holds none.")
        ids, backgrounds, likelihoods = zip(*parts, strict=True)
        # A copy without its users has no design for those whom it has since folded in.
        has_design = (
            calibration.sampling.is_simple or self.clusters is not None or self.weights is not None
        )
        n_fitted = store.training.n_rows or has_design * (sum(map(len, ids)) - len(store.held.ids))
        sampler = partial(
            plausible.plausible_values,
            calibration.parameters,
            NormalLikelihoods.join(list(likelihoods)),
        )
        return Survey(
            ids[0].append(list(ids[1:])),
            Background.join(backgrounds),
            n_fitted,
            calibration.sampling.n_clusters > 0,
            calibration.main_dimensions,
            sampler,
        )

    @cached_property
    def _summariser(self) -> MultiSummariser:
        return MultiSummariser(self.calibration_, partial(_training, self._store, self._threads))

    @property
    def _summaries(self) -> MultiSummary | MultiSummariser:
        self._check_fitted()
        return self._summary or self._summariser

    def _check_state(self) -> None:
        super()._check_state()
        self._calibration.check()
        n_groups, has_raters = (
            len(self._calibration.parameters.population.shares),
            self._calibration.panel is not None,
        )
        if self._new_items:
            self._new_items.check(
                self._calibration.items, self._calibration.parameters.table.shape[1]
            )
        self._store.check(self.served_.categories.sizes, n_groups, has_raters)
        n_rows = len(self._calibration.parameters.population.regression)
        fits = self._store.held.background.covariates.shape[1] == n_rows - n_groups
        require(
            fits and (not self._summary or len(self._summary.errors.regression) == n_rows),
            "the covariates do not match",
        )

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return several_from_version_2(super()._upgrade(state, version))


def _training(store: UserStore, threads: int) -> UserRecords:
    answers = store.training_answers("This summary")
    background = store.held.background.select(slice(answers.n_rows))
    return UserRecords(answers, background, threads, store.training_marking)


def _surveyed(
    at: Parameters, threads: int, users: Users
) -> tuple[pd.Index, Background, NormalLikelihoods]:
    return users.ids.ids, users.background, NormalLikelihoods.of(UserRecords.of(users, threads), at)
