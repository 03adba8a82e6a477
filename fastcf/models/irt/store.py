"""Where an IRT model's users are: in memory, and perhaps also on a Dask cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, Self, TypeVar

import pandas as pd

from fastcf.arrays import Array, Rows
from fastcf.checks import require
from fastcf.data.ids import UNSEEN, Vocabulary, factorize
from fastcf.data.reruns import are_held
from fastcf.data.responses import Responses
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.model.coding import Coding
from fastcf.irt.model.population import Background
from fastcf.irt.model.users import NO_ANSWERS, NO_MARKING, Marking, Users
from fastcf.models.base.cluster import Predict, apart_from, if_reached
from fastcf.models.base.partitions import Lazy, each
from fastcf.models.irt.cluster import ClusterSample
from fastcf.storage.state import Saved

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class UserStore:
    """A user who is both held and on the cluster counts as held."""

    held: Annotated[Users, Saved()]
    # The answers of the first users as they were at the fit, if that was in memory.
    training: Annotated[Rows, Saved("trained", "items", within=(0, 255), empty=True)] = NO_ANSWERS
    n_on_cluster: Annotated[int, Saved()] = 0  # so that a saved model knows what it lacks
    cluster: ClusterSample | None = None  # neither saved nor pickled
    training_marking: Annotated[Marking, Saved()] = NO_MARKING
    # Those on the cluster after whom a group or a level is named.
    namesakes: Annotated[Vocabulary, Saved("namesakes", empty=True)] = field(
        default_factory=Vocabulary.empty
    )

    @classmethod
    def empty(cls, n_terms: int) -> Self:
        """For a population with this many covariates."""
        return cls(Users.nobody(n_terms))

    @classmethod
    def on_cluster(cls, cluster: ClusterSample, coding: Coding) -> Self:
        nobody, namesakes = Users.nobody(len(coding.terms)), cluster.namesakes(coding.labels)
        return cls(nobody, n_on_cluster=sum(cluster.sizes), cluster=cluster, namesakes=namesakes)

    @property
    def named(self) -> Vocabulary:
        """All users who could stand among a model's labels."""
        return self.held.ids.extended(self.namesakes.ids)

    def emptied(self) -> Self:
        return self.empty(self.held.background.covariates.shape[1])

    def training_answers(self, purpose: str) -> Rows:
        if not len(self.training.value):
            raise ValueError(
                f"{purpose} needs the training answers, which this model does not hold."
            )
        return self.training

    def training_shard(self, calibration: Calibration, threads: int, purpose: str) -> Shard:
        background = self.held.background.select(slice(self.training.n_rows))
        return calibration.shard(
            self.training_answers(purpose), background, threads, self.training_marking
        )

    def fetching(self, user_ids: pd.Series) -> Self:
        """A store that also holds those of these users who are on the cluster."""
        if not self.n_on_cluster:
            return self
        ids = factorize(user_ids)[1]
        absent = ids[self.held.ids.find(ids) == UNSEEN]
        if not len(absent) or (cluster := self._live_cluster()) is None:
            return self
        return replace(self, held=cluster.fetch(absent, self.held))

    def with_answers(
        self,
        usable: tuple[Responses, Array, Array],
        sizes: Array,
        backgrounds: Callable[[Vocabulary], Background],
        marking: Marking = NO_MARKING,
    ) -> Self:
        """`usable` is some answers with their items' codes and categories, and `sizes` has each
        item's number of categories. `backgrounds` gives those of any users who are new."""
        responses, items, categories = usable
        store = self.fetching(ids := pd.Series(responses.users.ids))
        everyone = store.held.ids.extended(ids)
        newcomers = Vocabulary(everyone.ids[len(store.held.ids) :])
        held = store.held.extended(everyone, backgrounds(newcomers))
        users = everyone.find(responses.users.ids)[responses.user]
        is_error, is_rated = categories < sizes[items] - 1, len(marking.rater) > 0
        if not is_rated and are_held(store.held.answers, users, items, categories, is_error):
            return self
        return replace(store, held=held.with_answers(users, items, categories, len(sizes), marking))

    def table(self, table_of: Callable[[Users], pd.DataFrame]) -> Any:
        """A table of every user, which is a Dask frame if some are on the cluster."""
        cluster = self._live_cluster()
        return cluster.table(table_of, self.held) if cluster else table_of(self.held)

    def gather(self, function: Callable[[Users], T]) -> list[T]:
        """Of each part of the users: those on the cluster first, and then any who are held."""
        cluster, held = self._live_cluster(), self.held
        parts = cluster.gather(partial(_apart_from, held.ids, function)) if cluster else []
        return [*parts, function(held)] if len(held.ids) else parts

    def predict(self, predict: Predict[Users], partitions: list[Lazy]) -> list[Lazy]:
        """Lazy predictions for each partition of a Dask frame of pairs."""
        if cluster := self._live_cluster():
            return cluster.predict(predict, self.held, partitions)
        return each("predict", partial(predict, self.held), partitions)

    def check(self, n_categories: Array, n_groups: int, has_raters: bool = False) -> None:
        """Raise ValueError unless a loaded store goes with its items and their population."""
        require(
            self.training.n_rows <= len(self.held.ids), "the training answers have unknown users"
        )
        by_answer = (self.held.answers, self.held.marking), (self.training, self.training_marking)
        for answers, marking in by_answer:
            n_rated = has_raters * len(answers.value)
            require(len(marking.rater) == len(marking.score) == n_rated, "the raters do not match")
            in_range = (answers.value < n_categories[answers.column]).all()
            require(in_range, "an answer is not in an ordered table of categories")
        groups = self.held.background.group
        require(((groups >= -1) & (groups < n_groups)).all(), "the users' groups do not match")

    def _live_cluster(self) -> ClusterSample | None:
        return if_reached(self.cluster, self.n_on_cluster)


def _apart_from(ids: Vocabulary, function: Callable[[Users], T], users: Users) -> T:
    return function(apart_from(users, ids))
