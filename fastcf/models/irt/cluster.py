"""What changes for an IRT model whose users' answers are on a Dask cluster.

The model itself holds only the users who were folded in. It fetches any other when asked about
them, or sends the question to their shard. A user who is in both places counts as held here.
"""

import copy
import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.columns import KNOWN_NAMES, simplified
from fastcf.data.frames import split_answers, split_pairs
from fastcf.data.ids import UNSEEN, Vocabulary, factorize
from fastcf.models.base import UnseenIdsWarning
from fastcf.models.base.partitions import Lazy, each, exchange, is_dask
from fastcf.models.irt import dealing
from fastcf.models.irt.adaptive import Adaptive
from fastcf.models.irt.expectation import cell_counts
from fastcf.models.irt.fitted import NO_ANSWERS
from fastcf.models.irt.population import Traits
from fastcf.models.irt.shards import ClusterSample, Resident, Users
from fastcf.models.irt.traits import Coding

_N_ELSEWHERE = "n_users_on_cluster"  # in `_kept`, so that a saved model knows what it lacks
_NOBODY = Vocabulary(pd.Index([], dtype=np.int64))


class ClusterIRT(Adaptive):
    _answer_column: ClassVar[str] = "correct"
    _cluster: ClusterSample | None = None  # neither saved nor pickled

    def fold_in(self, X: Any, y: Any = None, *, groups: Any = None, covariates: Any = None) -> Self:
        """A copy that also knows these answers, from new or known users, without a refit.

        The items stay fixed, and so does every other user. A new user's prior comes from their row
        in `groups` and `covariates`, which are by default the model's own. Answers to unknown items
        are left out with a warning. A Dask frame stays on its cluster, and needs a model that has
        no users: see `without_users`.
        """
        self._check_fitted()
        if is_dask(X) or is_dask(y):
            return self._fold_in_frame(self._answers_of(X, y), groups, covariates)
        model = self._recalling(split_pairs(X)[0]) if self._n_elsewhere else self
        return super(ClusterIRT, model).fold_in(X, y, groups=groups, covariates=covariates)

    @cached_property
    def users_(self) -> pd.DataFrame:
        """By user id: the posterior mean and standard deviation of ability, counts and fit.

        It is a Dask frame if the answers were one.
        """
        return self._by_user(operator.attrgetter("users_")) if self._n_elsewhere else super().users_

    def abilities(self, method: str = "eap") -> pd.DataFrame:
        """By user id: `ability` and `ability_se`, as a Dask frame if the answers were one.

        "eap" is the posterior mean, as in `users_`. "wle" is Warm's weighted likelihood estimate,
        which is not drawn towards the population's mean, or towards that of the user's group.
        """
        if self._n_elsewhere:
            return self._by_user(operator.methodcaller("abilities", method))
        return super().abilities(method)

    def without_users(self) -> Self:
        """A small copy with nothing about any user, to ship or to serve.

        It keeps `items_` and the other summaries. New users come through `fold_in` or `session`.
        """
        model = super().without_users()
        model.__dict__.pop("_cluster", None)
        return model

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state["attributes"].pop("_cluster", None)
        return state

    # What a model of marks overrides.

    @staticmethod
    def _read(X: Any) -> tuple[pd.Series, pd.Series, Array, Floats | None]:
        return *split_answers(X), None

    def _learn_categories(self, tally: pd.DataFrame) -> None:
        """Right and wrong need no learning."""

    # Sending answers to the cluster.

    def _fit_table(self, X: Any, y: Any, **options: Any) -> Self:
        if not (is_dask(X) or is_dask(y)):
            super()._fit_table(X, y, **options)
            self.__dict__.pop("_cluster", None)
            return self
        with self._stand_in() as fitted:
            fitted._fit_frame(self._answers_of(X, y))
        return self

    def _answers_of(self, X: Any, y: Any) -> Any:
        """One Dask frame, of only the columns that may be read."""
        if not is_dask(X) or X.ndim != 2 or not (y is None or (is_dask(y) and y.ndim == 1)):
            raise ValueError("With Dask, X must be a Dask frame, and y None or a Dask series.")
        frame = X if y is None else X.assign(**{self._answer_column: y})
        ids = [column.name for column in split_pairs(frame._meta)]
        names = KNOWN_NAMES | {"score", "maxscore"}
        return frame[[name for name in frame.columns if name in ids or simplified(name) in names]]

    def _fit_frame(self, frame: Any) -> None:
        sample = ClusterSample(self.n_jobs)
        survey = sample.survey(frame, self._read)
        self._users, self._items = _NOBODY, Vocabulary(survey.items)
        for ids in self._extra_items():
            self._items = self._items.extended(ids)
        self._learn_categories(survey.tally)
        self._hold(NO_ANSWERS)
        self._training, self._kept, self._given = NO_ANSWERS, {}, self._given_parameters()
        self._deal(sample, frame, survey)

        users = _NOBODY if self.groups is None and self.covariates is None else sample.user_ids()
        coding = Coding.learn(self.groups, self.covariates, users, np.ones(len(users), bool))
        self._group_names, self._terms = coding
        self._describe_users(0)
        self._settle(sample, users, self.groups, self.covariates)
        self._calibrate(sample, sample.total(cell_counts, None))
        # Now, and not on first use, since the model may outlive the cluster.
        self._kept |= sample.ask_one(self._local()._for_full_scores)
        self._kept |= {name: getattr(self, name) for name in self._summaries}

    def _for_full_scores(self, shard: Resident) -> dict[str, Floats]:
        """These do not add over users, so one shard's, who are a random sample, stand for all."""
        model = self._holding(shard.users)
        model._training = model._answers
        return {"_loadings": model._loadings, "_score_range": model._score_range}

    def _fold_in_frame(self, frame: Any, groups: Any, covariates: Any) -> Self:
        if len(self._users) or self._n_elsewhere:
            raise ValueError(
                "A Dask frame can be folded only into a model that has no users. Use "
                "without_users().fold_in(...), and give it all of their answers."
            )
        self._check_trait_tables(groups, covariates)
        model, sample = copy.copy(self), ClusterSample(self.n_jobs)
        model._deal(sample, frame, sample.survey(frame, self._read))
        users = _NOBODY if self._point.population.is_one_normal else sample.user_ids()
        model._settle(sample, users, groups, covariates)
        return model

    def _deal(self, sample: ClusterSample, frame: Any, survey: dealing.Survey) -> None:
        """What the workers would warn of is found here first, where the user can see it."""
        item, scores, counts, _ = (column.to_numpy() for _, column in survey.tally.items())
        codes = self._items.find(survey.items)[item]
        if not (known := codes != UNSEEN).any():
            raise ValueError("The model knows none of these items.")
        if not known.all():
            self._warn_of_unknown_items(
                counts[~known].sum(), counts.sum(), survey.items[item[~known]]
            )
        if self._categories is not None:
            self._categories.encode(codes[known], scores[known], self._items.ids)
        deal = partial(dealing.deal_answers, self._read, self._items, self._categories)
        sample.deal(frame, int(counts.sum()), self._items, deal)

    def _settle(
        self, sample: ClusterSample, users: Vocabulary, groups: Any, covariates: Any
    ) -> None:
        coding = Coding(self._group_names, self._terms)
        traits = coding.traits(groups, covariates, users) if len(users) else None
        sample.settle(self._family.offsets, traits)
        self._cluster, self._kept = sample, self._kept | {_N_ELSEWHERE: sum(sample.sizes)}

    def _summary(self, name: str, work_out: Callable[[Any], Any]) -> Any:
        if self._cluster is None or name in self._kept:
            return super()._summary(name, work_out)
        return work_out(self._cluster)

    # Asking about users.

    @property
    def _n_elsewhere(self) -> int:
        self._check_fitted()
        return self._kept.get(_N_ELSEWHERE, 0)

    def _reach(self) -> ClusterSample | None:
        """The cluster, or else a warning that its users are lost."""
        if self._cluster is not None and self._cluster.is_alive:
            return self._cluster
        warn(
            f"This model left the answers of {self._n_elsewhere:,} users on a Dask cluster that it "
            "no longer reaches, so it takes them for new users. Give it the answers that matter "
            "with without_users().fold_in(answers), or use without_users() if all users are new.",
            UnseenIdsWarning,
        )
        return None

    def _meeting(self, user_ids: pd.Series) -> Self:
        return super(ClusterIRT, self._recalling(user_ids))._meeting(user_ids)

    def _past(self, user_id: Any, *tables: Any) -> tuple[tuple[float, float], list[int]]:
        model = self._recalling(pd.Series([user_id], name="user_id", dtype=object))
        return super(ClusterIRT, model)._past(user_id, *tables)

    def _traits_of(self, users: Vocabulary, groups: Any, covariates: Any) -> Traits:
        is_alike = self._point.population.is_one_normal
        model = self if is_alike else self._recalling(pd.Series(users.ids))
        return super(ClusterIRT, model)._traits_of(users, groups, covariates)

    def _recalling(self, user_ids: pd.Series) -> Self:
        """A copy that also holds those of these users who are on the cluster."""
        if not self._n_elsewhere:
            return self
        ids = factorize(user_ids)[1]
        absent = ids[self._users.find(ids) == UNSEEN]
        if not len(absent) or (cluster := self._reach()) is None:
            return self
        return self._holding(Users.join([self._held, cluster.find(absent)]))

    @property
    def _held(self) -> Users:
        return Users(self._users.ids, self._answers, self._traits)

    def _holding(self, users: Users) -> Self:
        model = copy.copy(self)
        model._users, model._answers = Vocabulary(users.ids), users.answers
        model._user_groups, model._user_terms = users.traits
        return model

    def _local(self) -> Self:
        """A copy that knows nothing of the cluster, to send to its workers."""
        model = copy.copy(self)
        model._cluster, model._kept = None, {}
        return model

    def _predict_partitions(self, method: str, partitions: list[Lazy]) -> list[Lazy]:
        if not self._n_elsewhere:
            return super()._predict_partitions(method, partitions)
        if (cluster := self._reach()) is None:
            return self._local()._predict_partitions(method, partitions)
        n_shards = len(cluster.shards)
        asked = exchange(each("deal", partial(dealing.deal_pairs, n_shards), partitions), n_shards)
        answered = cluster.map("predict", partial(self._local()._predict_at, method), asked)
        return each("collect", dealing.collect_predictions, exchange(answered, len(partitions)))

    def _predict_at(
        self, method: str, shard: Resident, pieces: list[pd.DataFrame]
    ) -> list[tuple[Array, Floats]]:
        pairs = pd.concat(pieces)
        found = shard.find(factorize(pairs["user_id"])[1]).apart_from(self._users)
        predictions = getattr(self._holding(Users.join([self._held, found])), method)(pairs)
        by_piece = np.split(
            predictions, np.cumsum([len(piece) for piece in pieces[:-1]], dtype=int)
        )
        return [(piece.index.to_numpy(), own) for piece, own in zip(pieces, by_piece, strict=True)]

    def _by_user(self, table_of: Callable[[Self], pd.DataFrame]) -> Any:
        """A table of every user, with a partition for each shard."""
        local = self._local()
        held = table_of(local)
        if (cluster := self._reach()) is None:
            return held
        import dask.dataframe

        are_integers = cluster.has_integer_ids and held.index.dtype == np.int64
        id_type = "int64" if are_integers else "string"
        parts = cluster.filled(cluster.map("users", partial(local._table_at, table_of, id_type)))
        held = held.set_axis(held.index.astype(id_type))
        parts += [dask.delayed(held)] * bool(len(held))
        return dask.dataframe.from_delayed(parts, meta=held.iloc[:0], verify_meta=False)

    def _table_at(
        self, table_of: Callable[[Self], pd.DataFrame], id_type: str, shard: Resident
    ) -> pd.DataFrame:
        table = table_of(self._holding(shard.users.apart_from(self._users)))
        return table.set_axis(table.index.astype(id_type))

    def person_fit(self) -> pd.DataFrame:
        if self._n_elsewhere:
            raise ValueError(
                "person_fit needs the users' answers in memory, and this model's went to a Dask "
                "cluster. Use without_users().fold_in(answers).person_fit() on some of them."
            )
        return super().person_fit()
