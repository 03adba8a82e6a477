"""The estimator: from tables of ids to sequences of codes, and back."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import check_memory, require, warn
from fastcf.covariates.tables import (
    USED_COVARIATES,
    ids_in,
    indexed_by_id,
    later,
    rows_beyond,
    used_by_id,
)
from fastcf.data.attempts import attempt_order
from fastcf.data.frames import split_pairs
from fastcf.data.grouping import to_csr
from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.data.reruns import warn_of_known_answers
from fastcf.data.skills import skill_columns, used_skills
from fastcf.data.times import seconds_of, times_of
from fastcf.kernels.tracing.layout import UNANSWERED, Course, Sequences
from fastcf.kernels.tracing.mastery import Judge, judge_rows, judge_users
from fastcf.kernels.tracing.repeats import repeats
from fastcf.models.base import RightWrong, UnseenIdsWarning
from fastcf.models.base.cluster import apart_from
from fastcf.models.base.partitions import Lazy, by_partition, is_dask
from fastcf.models.base.session import Session
from fastcf.models.tracer.cluster import DistributedTracer, Histories
from fastcf.models.tracer.evidence import (
    evidence_names,
    within,
)
from fastcf.models.tracer.mastery import mastery_columns
from fastcf.models.tracer.overlap import already_known
from fastcf.models.tracer.sequences import in_order, last_times
from fastcf.models.tracer.tracker import TracerTracker
from fastcf.registry import public


class Practice(NamedTuple):
    """A user's answers, in order."""

    correct: Array
    seconds: Floats
    practised: Array  # [answer, skill]


@public
class Tracer(RightWrong, DistributedTracer):
    """Follows each user as they learn and forget, to predict their next answer.

    A Kalman filter rates the user in each skill, and small neural networks correct it from the
    user's recent answers and their memory of the item, which fades. A user's answers are taken in
    the order of their times and attempts, and otherwise of the rows. Only a column called `time`
    gives the pauses between them. Times are dates, or numbers in any one unit. They may stamp the
    question or the answer: no prediction rests on how long its own answer took.

    Parameters
    ----------
    skills : DataFrame[item_id, skill], optional
        An item may have several skills, or none.
    covariates, item_covariates : DataFrame by user id, and by item id, optional
        Numbers, labels and gaps, which say where a user starts and how easy an item is.
    evidence : list of str, optional
        Columns of numbers that are known only once an answer is given, such as a rating, the
        seconds taken or the hints used. They inform later predictions, and never their own row's.
    n_jobs : int, optional
        Threads. None is all cores.
    random_state : int, optional

    Attributes
    ----------
    mastery_ : DataFrame[user_id, skill, mastery, mastery_se, n_answers, mastered]
        The chance of the next question in the skill, at a sitting a day after the user's last
        answer. A skill is `mastered` from 0.85, with three answers in it and the last two right.
        Needs `skills`.
    n_epochs_ : int
        The passes that did best on held-out training answers. With 0, no network is used.

    Examples
    --------
    >>> from fastcf import Tracer, simulate
    >>> log, _, _, skills = simulate(300, 60, n_skills=3, learning=0.2, random_state=0)
    >>> new = log["user_id"] < 30
    >>> tracer = Tracer(skills=skills, random_state=0).fit(log[~new])
    >>> len(tracer.predict_sequence(log[new])) == int(new.sum())
    True
    """

    _used_parts = MappingProxyType({**USED_COVARIATES, "skills": used_skills})

    def __init__(
        self,
        skills: pd.DataFrame | None = None,
        *,
        covariates: pd.DataFrame | None = None,
        item_covariates: pd.DataFrame | None = None,
        evidence: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.skills = skills
        self.covariates = covariates
        self.item_covariates = item_covariates
        self.evidence = evidence
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from answers.

        Parameters
        ----------
        X : DataFrame, Dask DataFrame, or array of shape (n, 2)
            The columns user_id and item_id, correct unless `y` is given, any evidence, and
            optionally time. The users of a Dask frame stay on its cluster.
        y : array of 0 and 1, optional
        """
        return self._fit_afresh(X, y)

    def predict_sequence(self, X: Any, y: Any = None) -> Floats:
        """P(correct) for each row, given only that user's earlier answers, in the rows' order.

        A user whom the model knows carries on from their last answer. To start everyone afresh,
        use `without_users()`. A Dask frame gives a lazy Dask array.
        """
        self._check_fitted()
        if is_dask(X) or is_dask(y):
            return self._follow_frame(X, y)
        model: Self = self._fetching(split_pairs(X)[0])
        return model._predict_sequence(X, y)

    def _predict_sequence(self, X: Any, y: Any) -> Floats:
        users, _, new, order, codes = self._following(X, y)
        past = self._history.of(codes)
        if self._clock.kind:
            last = last_times(self._history, codes)
            lateness = (last - new.time[new.start[:-1]]) * self._clock.scale
            if (is_early := lateness > self._clock.longest_answer).any():
                raise ValueError(
                    f"An answer of user {users.ids[codes[is_early]].tolist()[0]!r} goes back in "
                    "time, so its prediction would rest on later ones that the model knows. Start "
                    "them afresh on without_users()."
                )
        if n_known := already_known(past, new, self._clock).sum():
            warn(
                f"{n_known:,} rows repeat answers that the model already knows, so their "
                "predictions have seen the outcome. Predict only answers that are new to it."
            )
        if self._clock.kind:
            new = new._replace(time=np.maximum(new.time, last.repeat(new.lengths)))
        chances = np.empty(len(order))
        chances[order] = self._chances(past, new)
        return chances

    @by_partition
    def predict_proba(self, X: Any) -> Floats:
        """P(wrong) and P(correct) for each pair, if it were the user's next answer: (n, 2).

        Answers in `X` are not read. A `time` that is absent, or well before the user's last answer,
        counts as the usual gap after that answer.
        """
        self._check_fitted()
        model: Self = self._with_users(split_pairs(X)[0])
        users, items = model._encode(X)
        time, clock = times_of(X) if self._clock.kind and len(users) else (None, None)
        if clock:
            self._clock.check_kind(clock)
        correct = model._probabilities(users, items, time)
        return np.column_stack([1 - correct, correct])

    def fold_in(
        self,
        X: Any = None,
        y: Any = None,
        *,
        skills: Any = None,
        covariates: Any = None,
        item_covariates: Any = None,
    ) -> Self:
        """A copy in which these answers follow what it knows of their users, without a refit.

        An answer that comes late takes its place in time, and any that the model holds already are
        left out with a warning. Items that had no answer in the fit, known or not, are learned from
        these. No other prediction for another user changes.

        Parameters
        ----------
        X, y : as for `fit`, optional
            With a Dask frame, users who are not in memory already stay on its cluster.
        skills : DataFrame[item_id, skill], optional
            The skills of new items, which then start from those skills. Skills may be new too.
        covariates, item_covariates : DataFrame, optional
            Of users and items that have no answers yet.
        """
        self._check_fitted()
        if X is None and skills is None and covariates is None and item_covariates is None:
            raise ValueError("fold_in needs answers, or skills= or covariates for new ids.")
        is_frame = is_dask(X) or is_dask(y)
        model: Self = copy.copy(
            self if X is None or is_frame else self._fetching(split_pairs(X)[0])
        )
        if covariates is not None:
            model._take_users(covariates, self._of_users)
        if item_covariates is not None:
            model._describe_items(item_covariates)
        if skills is not None:
            model.skills = used_skills(pd.concat([self.skills, model._tag(skills)]))
        if X is not None:
            n_known, n_answers = (model._fold_in_frame if is_frame else model._fold_in)(X, y)
            if n_known:
                warn_of_known_answers(n_known, n_answers)
        return model

    def session(self, user_id: Any = None, *, state: Any = None, covariates: Any = None) -> Session:
        """Follow one user live. The model itself never changes.

        `next_item` aims at a chance of 0.7 unless told otherwise. If the model was fitted with
        times, each `update` needs one.

        Parameters
        ----------
        user_id : optional
            A user to carry on with. With none, or one that the model does not know, they are new.
            A copy `without_users` has nobody's past, and takes only a `state`.
        state : dict, optional
            What `state()` of an earlier session returned.
        covariates : DataFrame by user id, optional
            For a new `user_id` to start from. By default, the model's own.

        Examples
        --------
        >>> from fastcf import Tracer, simulate
        >>> session = Tracer(random_state=0).fit(simulate(random_state=0).responses).session()
        >>> before = session.predict(7)
        >>> session.update(session.next_item(), 1)
        >>> session.predict(7) > before
        True
        """
        self._check_fitted()
        if user_id is not None and state is not None:
            raise ValueError("Give a user_id or a state, not both: a state has the user's past.")
        if covariates is not None:
            require(user_id is not None, "covariates needs a user_id, to look up in them.")
            require(self._of_users, "covariates needs a model that was fitted with some.")
            covariates = later(
                covariates, self._users.extended(listed([user_id], "user_id")), "covariates"
            )
        covariates = self.covariates if covariates is None else covariates
        has_users = len(self._users) or self._remote.n_users
        if user_id is not None and not has_users and covariates is None:
            raise ValueError(
                f"This model holds no users, so it cannot carry on with {user_id!r}. Pass their "
                "stored state as state=, or nothing for a new user."
            )
        tracker = TracerTracker(self._tutor)
        if user_id is not None and (history := self._find(user_id)) is not None:
            tracker.catch_up(history)
        elif state is None:
            ids = Vocabulary.of(listed(0 if user_id is None else [user_id], "user_id"))[0].ids
            tracker.begin(self._ratings_at_start(ids, None if user_id is None else covariates)[0])
        return Session(self, tracker, state)

    def trajectory(self, user_id: Any) -> pd.DataFrame:
        """A user's mastery after each of their answers, which count from 1, with a column a skill.

        Without `skills`, the one column is "overall". `fastcf.plots.mastery` draws it.
        """
        history = self._history_of(user_id)
        # The ability in a skill that is never practised is the overall one.
        names = self._skills.names.ids if len(self._skills.names) else pd.Index(["overall"])
        check_memory(60 * len(history.item) * len(names), "This trajectory")
        times = history.time if self._clock.kind else np.zeros(len(history.item))
        times = self._clock.next_sitting_after(times * self._clock.scale)
        judged = judge_rows(*self._for_judging(history), times)
        steps = pd.RangeIndex(1, len(judged) + 1, name="answer")
        return pd.DataFrame(mastery_columns(judged)["mastery"], steps, names.rename("skill"))

    def practice(self, user_id: Any) -> Practice:
        """What lies behind each row of a known user's `trajectory`."""
        answers = self._history_of(user_id)
        names, by_item = self._skills
        practised = to_csr(by_item.select(answers.item.astype(np.intp)), len(names)).toarray() > 0
        practised = practised if len(names) else np.ones((len(answers.item), 1), bool)
        return Practice(answers.correct, answers.time, practised)

    def _history_of(self, user_id: Any) -> Sequences:
        self._check_fitted()
        if (history := self._find(user_id)) is None:
            raise ValueError(
                f"The model does not know the user {user_id!r}: fold in their answers."
            )
        return history

    @property
    def clock_(self) -> str:
        """The kind of times that it was fitted with. It is empty if there were none."""
        self._check_fitted()
        return self._clock.kind

    def without_users(self, user_ids: Any = None) -> Self:
        """A copy with no id or answer of these users, or by default of any.

        Sessions' states work on both. What the items and networks learned from everyone stays,
        but for the effect of any covariate or level that under 10 users have.
        """
        model: Self = self._copy_to_ship()
        named = self._users.extended(self._remote.namesakes.ids)
        model._of_users = self._of_users and self._of_users.anonymous(named)
        model._evidence_quantiles = within(self._evidence_quantiles, self._evidence_limits)
        if user_ids is None:
            model.covariates = None
            return model._emptied()
        ids = listed(user_ids, "user_ids")
        known: Self = self._fetching(ids)
        if len(unknown := known._absent(ids)):
            warn(f"The model does not hold the users {unknown[:5].tolist()}.", UnseenIdsWarning)
        gone, model._remote = (
            Vocabulary.of(ids)[0],
            replace(self._remote, namesakes=Vocabulary.empty()),
        )
        if self.covariates is not None:
            table = indexed_by_id(self.covariates, "covariates")
            rows = rows_beyond(table, gone, "covariates")
            model.covariates = used_by_id(rows.rename_axis(table.index.name or "user_id"))
        bare: Self = model._emptied()
        model._change_users(partial(bare._remaining, gone, self._emptied()))
        return model

    def _remaining(self, gone: Vocabulary, before: Self, users: Histories) -> Histories:
        """Where a rare level has gone since `before`, so must what the dropped users said of it."""
        ids, answers = users = apart_from(users, gone)
        if self.covariates is None or not len(ids):
            return users
        old, new = (each._ratings_at_start(ids.ids, self.covariates) for each in (before, self))  # noqa: SLF001
        is_moved = np.abs(new - old)[:, :1] > 1e-6
        return Histories(ids, answers._replace(prior=np.where(is_moved, new, answers.prior)))

    @cached_property
    def mastery_(self) -> pd.DataFrame:
        return self.mastery_at(None)

    def mastery_at(self, time: Any) -> pd.DataFrame:
        """`mastery_` as it will be at `time`, if nobody answers anything before then.

        It is a Dask frame if the users are on a cluster.
        """
        self._check_fitted()
        if not len(self._skills.names):
            raise AttributeError("mastery_ needs a model that was fitted with skills=.")
        return self._table_of_users(partial(Tracer._mastery_at, time=time))

    def _mastery_at(self, time: Any) -> pd.DataFrame:
        shape = n_users, n_skills = len(self._users), len(self._skills.names)
        check_memory(
            100 * n_users * n_skills, f"Mastery of {n_users:,} users in {n_skills:,} skills"
        )
        last = self._time[self._start[1:] - 1] if self._clock.kind else np.zeros(n_users)
        times = self._clock.next_sitting_after(last * self._clock.scale)
        if time is not None:
            when, kind = seconds_of(time)
            self._clock.check_kind(kind)
            self._clock.check_time(when, when - last.max() if n_users else 0)
            times = np.maximum(times, when * self._clock.scale)
        columns = mastery_columns(
            judge_users(*self._for_judging(self._history), times, self._threads)
        )
        user, skill = np.indices(shape).reshape(2, -1)
        ids = {"user_id": self._users.ids[user], "skill": self._skills.names.ids[skill]}
        return pd.DataFrame(ids | {name: column.ravel() for name, column in columns.items()})

    def check_parameters(self) -> None:
        skill_columns(self.skills)
        evidence_names(self.evidence)

    def _extra_items(self) -> Iterable[pd.Series]:
        return [skill_columns(self.skills)[0], ids_in(self.item_covariates, "item_covariates")]

    def _with_users(self, user_ids: pd.Series) -> Self:
        found: Self = self._fetching(user_ids)
        if self._of_users is None or (users := found._users_with(user_ids)) is found._users:
            return found
        model: Self = found._holding(found._held)
        model._add_users(users)
        return model

    def _predict_partitions(self, method: str, frame: Any) -> list[Lazy]:
        return self._predict_by_user(method, frame) or super()._predict_partitions(method, frame)

    def _chances(self, past: Sequences, new: Sequences) -> Floats:
        scaled = self._clock.scaled
        return self._predictor.chances(scaled(past), scaled(new), self._threads)

    def _for_judging(self, history: Sequences) -> tuple[Sequences, Course, Array, Judge]:
        answers = self._predictor.on_course(self._clock.scaled(history))
        return answers, self._predictor.course, repeats(*history[:3]), self._judge

    def _probabilities(self, users: Array, items: Array, time: Floats | None = None) -> Floats:
        if not len(users):
            return np.empty(0)
        users = np.where(users == UNSEEN, len(self._users), users)
        items = np.where(items == UNSEEN, len(self._items), items)
        if self._clock.kind:
            last = last_times(self._history, users)
            if time is not None:
                self._clock.check_times(time, np.where(np.isfinite(last), time - last, 0))
            usual = np.where(np.isfinite(last), last + self._clock.usual_gap, 0.0)
            earliest = last - self._clock.longest_answer / self._clock.scale
            time = (
                usual if time is None else np.where(time < earliest, usual, np.maximum(time, last))
            )
        unanswered = np.full(len(users), UNANSWERED, np.uint8)
        unknown = np.zeros((len(users), len(self._evidence_names)), np.float32)
        asked, order, codes = in_order(
            users, items, unanswered, time, attempt_order(users, time), unknown
        )
        chances = np.empty(len(order))
        past = self._history.of(codes)
        chances[order] = self._chances(past, asked._replace(prior=past.prior))
        return chances

    def _items_answered(self, user: int) -> Array:
        return self._item[self._start[user] : self._start[user + 1]]

    def _find(self, user_id: Any) -> Sequences | None:
        """A user's answers, if the model knows them."""
        model: Self = self._fetching(ids := listed([user_id], "user_id"))
        code = model._users.encode(ids)
        return None if code[0] == UNSEEN else model._history.of(code)
