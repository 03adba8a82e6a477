"""The estimator: from tables of ids to sequences of codes, and back."""

import copy
from collections.abc import Iterable
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import check_memory, warn
from fastcf.data.attempts import attempt_order
from fastcf.data.grouping import to_csr
from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.data.responses import Responses
from fastcf.data.skills import Skills, skill_columns, used_skills
from fastcf.data.times import times_of
from fastcf.kernels.tracing.effects import slot_effects
from fastcf.kernels.tracing.layout import UNANSWERED, Sequences
from fastcf.kernels.tracing.ratings import abilities, skill_levels
from fastcf.models.base import RightWrong
from fastcf.models.base.partitions import by_partition, refuse_dask
from fastcf.models.base.session import Session
from fastcf.models.parameters import generator
from fastcf.models.tracer import training
from fastcf.models.tracer.course import new_course
from fastcf.models.tracer.easiness import ITEM_VARIANCE, prior_with_new_sets, skill_easiness
from fastcf.models.tracer.fitted import NO_CLOCK, FittedTracer
from fastcf.models.tracer.predictor import joined, mastery
from fastcf.models.tracer.sequences import (
    check_clock,
    in_order,
    last_times,
    median_gap,
    n_repeated_histories,
)
from fastcf.models.tracer.tracker import TracerTracker
from fastcf.registry import public


class Practice(NamedTuple):
    """A user's answers, in order."""

    correct: Array
    seconds: Floats
    practised: Array  # [answer, skill]


@public
class Tracer(RightWrong, FittedTracer):
    """Follows each user as they learn and forget, to predict their next answer.

    A Kalman filter rates the user in each skill, and small neural networks correct it from the
    user's recent answers, retries and pauses. A user's answers are taken in the order of the column
    `time` if there is one, which holds seconds or dates, and otherwise in the order of the rows.

    Parameters
    ----------
    skills : DataFrame[item_id, skill], optional
        An item may have several skills, or none.
    n_jobs : int, optional
        Threads. None is all cores.
    random_state : int, optional

    Attributes
    ----------
    mastery_ : DataFrame[user_id, skill, mastery, mastery_se, n_answers]
        The chance of a right first try at a typical item of the skill, as of the user's last
        answer. Needs `skills`.
    n_epochs_ : int
        The passes that did best on held-out training users. With 0, the filter predicts alone.

    Examples
    --------
    >>> from fastcf import Tracer, simulate
    >>> log, _, _, skills = simulate(300, 60, n_skills=3, learning=0.2, random_state=0)
    >>> new = log["user_id"] < 30
    >>> tracer = Tracer(skills=skills, random_state=0).fit(log[~new])
    >>> len(tracer.predict_sequence(log[new])) == int(new.sum())
    True
    """

    _used_parts = MappingProxyType({"skills": used_skills})

    def __init__(
        self,
        skills: pd.DataFrame | None = None,
        *,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.skills = skills
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from answers.

        Parameters
        ----------
        X : DataFrame or array of shape (n, 2)
            The columns user_id and item_id, correct unless `y` is given, and optionally time.
        y : array of 0 and 1, optional
        """
        refuse_dask("Tracer.fit", X, y)
        return self._fit_afresh(X, y)

    def predict_sequence(self, X: Any, y: Any = None) -> Floats:
        """P(correct) for each row, given only that user's earlier answers, in the rows' order.

        A user whom the model knows carries on from their last answer. To start everyone afresh,
        use `without_users()`.
        """
        _, _, new, order, codes = self._following(X, y)
        past = self._history.of(codes)
        if n_repeated := n_repeated_histories(past, new):
            warn(
                f"The rows of {n_repeated:,} users repeat answers that the model already knows, so "
                "their predictions have seen the outcome. Predict only answers that are new to it."
            )
        chances = np.empty(len(order))
        chances[order] = self._predictor.chances(past, new, self._threads)
        return chances

    @by_partition
    def predict_proba(self, X: Any) -> Floats:
        """P(wrong) and P(correct) for each pair, if it were the user's next answer: (n, 2).

        Answers in `X` are not read. A `time` that is absent, or before the user's last answer,
        counts as the usual gap after that answer.
        """
        users, items = self._encode(X)
        time, clock = times_of(X) if self._clock and len(users) else (None, None)
        if clock:
            check_clock(clock, self._clock)
        correct = self._probabilities(users, items, time)
        return np.column_stack([1 - correct, correct])

    def fold_in(self, X: Any, y: Any = None) -> Self:
        """A copy in which these answers follow what it knows of their users, without a refit.

        Items that had no answer in the fit, known or not, are learned from these. No other
        prediction for another user changes.
        """
        users, items, new, _, codes = self._following(X, y)
        answers, _, is_new, slot = self._predictor.continued(self._history.of(codes), new)
        new = new._replace(easiness=answers.easiness[is_new])
        ability = abilities(answers, self._predictor.course, self._threads)[is_new]

        model: Self = copy.copy(self)
        model._users = users
        model._add_items(items)
        slot = 2 * new.item + slot % 2
        if (slot >= 2 * self._n_trained_items).any():
            expected, everyone = (
                new._replace(easiness=model._prior[slot]),
                np.ones(len(codes), bool),
            )
            added = slot_effects(
                expected, slot, ability, everyone, len(model._prior), ITEM_VARIANCE
            )[0]
            added[: 2 * self._n_trained_items] = 0
            model._totals = model._totals + added

        counts = np.bincount(codes + 1, new.lengths, len(users) + 1)
        start = np.pad(self._start, (0, len(users) - len(self._users)), mode="edge")
        history = self._history._replace(start=start)
        model._remember(joined(history, new._replace(start=counts.cumsum().astype(np.uint32))))
        return model

    def session(self, user_id: Any = None, *, state: Any = None) -> Session:
        """Follow one user live. The model itself never changes.

        `next_item` aims at a chance of 0.7 unless told otherwise. If the model was fitted with
        times, each `update` needs one.

        Parameters
        ----------
        user_id : optional
            A user to carry on with. With none, or one that the model does not know, they are new.
        state : dict, optional
            What `state()` of an earlier session returned.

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
        tracker = TracerTracker(self._tutor)
        if user_id is not None and (user := self._user_code(user_id)) != UNSEEN:
            tracker.catch_up(self._history.of(np.array([user])))
        return Session(self, tracker, state)

    def trajectory(self, user_id: Any) -> pd.DataFrame:
        """A user's mastery after each of their answers, which count from 1, with a column a skill.

        Without `skills`, the one column is "overall". `fastcf.plots.mastery` draws it.
        """
        self._check_fitted()
        if (user := self._user_code(user_id)) == UNSEEN:
            raise ValueError(
                f"The model does not know the user {user_id!r}: fold in their answers."
            )
        answers = self._predictor.on_course(self._history.of(np.array([user])))
        # The ability in a skill that is never practised is the overall one.
        names = self._skills.names.ids if len(self._skills.names) else pd.Index(["overall"])
        check_memory(40 * len(answers.item) * len(names), "This trajectory")
        levels = skill_levels(answers, self._predictor.course._replace(n_skills=len(names)), True)
        steps = pd.RangeIndex(1, len(levels) + 1, name="answer")
        chances = mastery(levels, self._skill_easiness[: len(names)])[0]
        return pd.DataFrame(chances, steps, names.rename("skill"))

    def practice(self, user_id: Any) -> Practice:
        """What lies behind each row of a known user's `trajectory`."""
        answers = self._history.of(np.array([self._user_code(user_id)]))
        names, by_item = self._skills
        practised = to_csr(by_item.select(answers.item.astype(np.intp)), len(names)).toarray() > 0
        practised = practised if len(names) else np.ones((len(answers.item), 1), bool)
        return Practice(answers.correct, answers.time, practised)

    @property
    def clock_(self) -> str:
        """The kind of times that it was fitted with. It is empty if there were none."""
        self._check_fitted()
        return self._clock

    def without_users(self) -> Self:
        """A copy with no user's id or answers, to deploy. Sessions' states work on both."""
        model: Self = self._copy_to_ship()
        model._users = Vocabulary.empty()
        model._remember(self._history.of(np.empty(0, np.int64)))
        return model

    @cached_property
    def mastery_(self) -> pd.DataFrame:
        self._check_fitted()
        shape = n_users, n_skills = len(self._users), len(self._skills.names)
        if not n_skills:
            raise AttributeError("mastery_ needs a model that was fitted with skills=.")
        check_memory(
            100 * n_users * n_skills, f"Mastery of {n_users:,} users in {n_skills:,} skills"
        )
        levels = skill_levels(
            self._predictor.on_course(self._history), self._predictor.course, False
        )
        chance, error = mastery(levels, self._skill_easiness[:-1])
        answered = to_csr(Rows(self._start, self._item, self._correct), len(self._items))
        answered = answered @ to_csr(self._skills.by_item, n_skills)
        user, skill = np.indices(shape).reshape(2, -1)
        return pd.DataFrame({
            "user_id": self._users.ids[user],
            "skill": self._skills.names.ids[skill],
            "mastery": chance.ravel(),
            "mastery_se": error.ravel(),
            "n_answers": answered.toarray().ravel().astype(np.int64),
        })  # fmt: skip

    def check_parameters(self) -> None:
        skill_columns(self.skills)

    def _extra_items(self) -> Iterable[pd.Series]:
        return [skill_columns(self.skills)[0]]

    def _learn(self, X: Any, y: Any) -> None:
        self._fit(self._read(Responses.of_answers(X, y)), generator(self.random_state))

    def _read(self, responses: Responses) -> Sequences:
        """Adopt a training table's ids, skills and clock."""
        self._clock, self._n_trained_items = responses.clock or NO_CLOCK, len(responses.items)
        responses.warn_of_copies()
        self._users, self._items = responses.users, self._with_extra_items(responses.items)
        self._skills = Skills.of(self.skills, self._items, np.arange(self._n_trained_items))
        columns = responses.user, responses.item, responses.score, responses.time
        return in_order(*columns, responses.order())[0]

    def _fit(self, answers: Sequences, rng: np.random.Generator) -> None:
        self._usual_gap = median_gap(answers)
        result = training.fit(answers, new_course(self._skills), rng, self._threads)
        course, found, (weights, self._vectors, self._scaling), self.n_epochs_ = result
        self._weights = weights.view(np.float32).reshape(len(weights), -1)
        self._skill_set, self._tokens, self._totals = course.skill_set, course.tokens, found.totals
        self._skill_easiness = skill_easiness(course, found)
        self._prior = prior_with_new_sets(course, found, self._skill_easiness)
        self._remember(answers._replace(easiness=found.easiness))

    def _following(self, X: Any, y: Any) -> tuple[Vocabulary, Vocabulary, Sequences, Array, Array]:
        """Answers that follow the known ones: all users and items, then what `in_order` gives."""
        self._check_fitted()
        refuse_dask("Following a sequence", X, y)
        responses = Responses.of_answers(X, y)
        user_ids, item_ids = responses.users.ids, responses.items.ids
        if self._clock:
            check_clock(responses.clock, self._clock)
        self._codes("item", pd.Series(item_ids))  # warns if none is known
        users, items = self._users.extended(user_ids), self._items.extended(item_ids)
        user, item = users.find(user_ids)[responses.user], items.find(item_ids)[responses.item]
        responses.warn_of_copies()
        new, order, codes = in_order(user, item, responses.score, responses.time, responses.order())
        if not self._clock:
            return users, items, new._replace(time=np.empty(0)), order, codes
        if (early := new.time[new.start[:-1]] < last_times(self._history, codes)).any():
            raise ValueError(
                f"An answer of user {users.ids[codes[early]].tolist()[0]!r} goes back in time, to "
                "before the last one that the model knows. Refit, or start them afresh on "
                "without_users()."
            )
        return users, items, new, order, codes

    def _add_items(self, items: Vocabulary) -> None:
        """Know more items, which start as copies of the last slots: those of an unknown item."""
        if n_added := len(items) - len(self._items):
            self._prior = np.append(self._prior, np.tile(self._prior[-2:], n_added))
            self._totals = np.pad(self._totals, ((0, 2 * n_added), (0, 0)))
            names, by_item = self._skills
            self._items, self._skills = items, Skills(names, by_item.padded(len(items)))

    def _probabilities(self, users: Array, items: Array, time: Floats | None = None) -> Floats:
        if not len(users):
            return np.empty(0)
        users = np.where(users == UNSEEN, len(self._users), users)
        items = np.where(items == UNSEEN, len(self._items), items)
        if self._clock:
            last = last_times(self._history, users)
            usual = np.where(np.isfinite(last), last + self._usual_gap, 0.0)
            time = usual if time is None else np.where(time < last, usual, time)
        unanswered = np.full(len(users), UNANSWERED, np.uint8)
        asked, order, codes = in_order(users, items, unanswered, time, attempt_order(users, time))
        chances = np.empty(len(order))
        chances[order] = self._predictor.chances(self._history.of(codes), asked, self._threads)
        return chances

    def _items_answered(self, user: int) -> Array:
        return self._item[self._start[user] : self._start[user + 1]]

    def _user_code(self, user_id: Any) -> int:
        return int(self._users.encode(listed([user_id], "user_id"))[0])
