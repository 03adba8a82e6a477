"""Bootstrap ensembles."""

import copy
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from fastcf.arrays import Array, Floats, Rows, Words
from fastcf.checks import check_count, check_memory, require
from fastcf.data.frames import split_pairs
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.kernels.bootstrap.counts import bootstrap_counts
from fastcf.models.base import Unordered
from fastcf.models.base.resampled import Resampled
from fastcf.models.irt import IRT
from fastcf.models.parameters import generator
from fastcf.models.workers import run_fits
from fastcf.registry import public
from fastcf.storage.state import Saved

Member = Unordered | IRT

_MEMBERS_IN_A_BATCH = 16
_COUNTS_IN_A_BATCH = 2**24  # drawing and regrouping them is one step, which Ctrl-C waits for


@public
class Bagging(Unordered):
    """The mean prediction of models that are each fitted to a bootstrap sample of the answers.

    `KNN` and `GradientIRT` members share one copy of the data, and run in compiled code over
    resampling counts. Fits go through joblib, so `joblib.parallel_config` can spread them.

    Parameters
    ----------
    estimator : a fastcf model, or a list of them
    n_estimators : int
        The number of members, of each model in a list.
    random_state : int, optional
        Seeds the samples, and every member in place of its own `random_state`.
    n_jobs : int, optional
        Threads for each member that sets none itself; all cores by default.

    Examples
    --------
    >>> from fastcf import Bagging, KNN, simulate
    >>> log = simulate(random_state=0).responses
    >>> Bagging(KNN(), random_state=0).fit(log).predict_std(log[:5]).shape
    (5,)
    """

    # Each is one member, or several if it is `Resampled`.
    _batches: Annotated[list[Member], Saved()]

    def __init__(
        self,
        estimator: Member | Sequence[Member],
        n_estimators: int = 3,
        *,
        random_state: Any = None,
        n_jobs: int | None = None,
    ):
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.random_state = random_state
        self.n_jobs = n_jobs

    def predict_std(self, X: Any) -> Floats:
        """The standard deviation of the members' P(correct) for each pair.

        It measures how far a prediction moves when the training answers are resampled. Every member
        gets all the answers that are folded in, so it leaves out how little is known of a folded-in
        user, as of an unseen user or item. For that, see `IRT`'s `ability_se` or `FactorModel`'s
        `mastery_se`.
        """
        self._check_fitted()
        model = self._with_users(split_pairs(X)[0])
        return model._moments(*model._encode(X))[1]

    def _with_users(self, user_ids: pd.Series) -> Self:
        """A member with groups or covariates may come to know users whom the others do not."""
        model = copy.copy(self)
        model._batches = [batch._with_users(user_ids) for batch in self._batches]
        model._users = max((batch._users for batch in model._batches), key=len)
        return model

    @property
    def _templates(self) -> list[Member]:
        given = self.estimator
        templates = list(given) if isinstance(given, list | tuple) else [given]
        models = [template for template in templates if isinstance(template, Member)]
        if not models or len(models) < len(templates):
            raise ValueError(
                "estimator must be a fastcf model of unordered right and wrong answers, or a list "
                f"of them; got {given!r}."
            )
        return models

    def check_parameters(self) -> None:
        check_count("n_estimators", self.n_estimators, high=10**5)
        for template in self._templates:
            template.check_parameters()

    def _extra_items(self) -> Iterable[pd.Series]:
        return [ids for template in self._templates for ids in template._extra_items()]

    def _fit(self) -> None:
        rng, n_answers = generator(self.random_state), len(self._answers.value)
        jobs = []
        for template in self._templates:
            shares_data = isinstance(template, Resampled)
            member_bytes = 8 * (len(self._users) + len(self._items)) + 5 * n_answers * (
                not shares_data
            )
            check_memory(self.n_estimators * member_bytes, f"n_estimators={self.n_estimators}")
            size = np.clip(
                _COUNTS_IN_A_BATCH // n_answers, 1, _MEMBERS_IN_A_BATCH if shares_data else 1
            )
            seeds = rng.integers(2**63, size=self.n_estimators, dtype=np.uint64)
            for first in range(0, self.n_estimators, size):
                member = self._configure(template, seed=int(rng.integers(2**31)))
                jobs.append((member, self._users, self._items, self._answers, seeds[first:][:size]))
        self._batches = run_fits(_fit_batch, jobs, "Bagging")
        self._share_with_members()  # a worker process sends back copies

    def _share_with_members(self) -> None:
        for batch in self._batches:
            batch._share_ids(self._users, self._items)
            if isinstance(batch, Resampled):
                batch._answers = self._answers

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(pickled)
        if self.__sklearn_is_fitted__():
            self._share_with_members()

    def _check_state(self) -> None:
        super()._check_state()
        fitted = [isinstance(b, Member) and b.__sklearn_is_fitted__() for b in self._batches]
        require(fitted and all(fitted), "Bagging.batches has the wrong type")
        belong = all(map(self._is_own, self._batches))
        require(belong, "a member of Bagging.batches does not match its ensemble")

    def _is_own(self, member: Member) -> bool:
        """Members take the ensemble's codes, and a `Resampled` one its very answers."""
        pairs = [(member._users.ids, self._users.ids), (member._items.ids, self._items.ids)]
        if isinstance(member, Resampled):
            pairs += zip(member._answers, self._answers, strict=True)
        return all(ours is theirs or np.array_equal(ours, theirs) for ours, theirs in pairs)

    def _configure(self, template: Member, seed: int) -> Member:
        member: Member = clone(template)._unfitted()
        given = member.get_params(deep=False)
        if "random_state" in given:
            member.set_params(random_state=seed)
        if given.get("n_jobs", 1) is None:
            member.set_params(n_jobs=self.n_jobs)
        return member

    def _moments(self, users: Array, items: Array) -> tuple[Floats, Floats]:
        """The members' mean and standard deviation, holding one batch's predictions at a time."""
        count, mean, squares = 0, np.zeros(len(users)), np.zeros(len(users))
        everyone = users
        for batch in self._batches:
            users = np.where(everyone < len(batch._users), everyone, UNSEEN)
            known = (users != UNSEEN) & (items != UNSEEN)
            if isinstance(batch, Resampled):
                of_known = batch._predict_members(users[known], items[known])
                members = np.empty((len(of_known), len(users)))
                members[:, known] = of_known
                members[:, ~known] = batch._predict_unseen(users[~known], items[~known])
            else:
                members = batch._probabilities(users, items)[None]
            for chances in members:
                count += 1
                step = chances - mean
                mean += step / count
                squares += step * (chances - mean)
        return mean, np.sqrt(squares / count)

    def _probabilities(self, users: Array, items: Array) -> Floats:
        return self._moments(users, items)[0]

    def _fold_in(self, users: Array, added: Array) -> None:
        new = self._answers.row[added], self._answers.column[added], self._answers.value[added]
        self._batches = [batch._with_answers(self._users, *new) for batch in self._batches]
        self._share_with_members()


def _fit_batch(
    member: Member, users: Vocabulary, items: Vocabulary, answers: Rows, seeds: Words
) -> Member:
    if isinstance(member, Resampled):
        member._hold(users, items, answers)
        member._fit_members(seeds)
        return member
    counts = bootstrap_counts(seeds, len(answers.value))[0]
    drawn_before = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    sample = Rows(
        drawn_before[answers.start].astype(np.uint32),
        answers.column.repeat(counts),
        answers.value.repeat(counts),
    )
    member._learn_coded(users, items, sample)
    return member
