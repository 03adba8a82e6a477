"""Models that keep their right and wrong answers, and take no notice of their order."""

import copy
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from scipy.special import expit, logit

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import merged, row_sums
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.reruns import are_held
from fastcf.data.responses import Responses
from fastcf.models.base.partitions import refuse_dask
from fastcf.models.base.right_wrong import RightWrong
from fastcf.storage.state import BELOW_ONE, LARGEST, Saved

_PRIOR_ANSWERS = 5.0  # at the overall rate, added to a user's or an item's own


class Unordered(RightWrong):
    """A subclass implements `_fit`, `_fold_in` and `_predict`.

    Strangers are predicted from smoothed rates of right answers.
    """

    _users: Annotated[Vocabulary, Saved("users", empty=True)]
    _items: Annotated[Vocabulary, Saved("items")]
    _answers: Annotated[Rows, Saved("users", "items")]  # folded in or not
    _base_rate: Annotated[float, Saved(within=(1 / LARGEST, BELOW_ONE))]
    _item_rates: Annotated[Floats, Saved("items", within=(LARGEST**-2, BELOW_ONE))]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from answers.

        Parameters
        ----------
        X : DataFrame or array of shape (n, 2)
            The columns user_id and item_id, and the answers unless `y` is given.
        y : array, optional
        """
        return self._fit_afresh(X, y)

    def fold_in(self, X: Any, y: Any = None) -> Self:
        """A copy that also knows these answers, from new or known users, without a refit.

        The items stay fixed, and so do the predictions for every other user. Answers to unknown
        items say nothing that the model can use, and are left out with a warning.
        """
        self._check_fitted()
        refuse_dask(f"{type(self).__name__}.fold_in", X, y)
        if (
            usable := self._known_answers(
                Responses.of_answers(X, y).refusing_raters(type(self).__name__)
            )
        ) is None:
            return copy.copy(self)
        responses, items = usable
        known = self._users.extended(responses.users.ids)
        users = known.find(responses.users.ids)[responses.user]
        if are_held(self._answers, users, items, responses.score, responses.score == 0):
            return copy.copy(self)
        return self._with_answers(known, users, items, responses.score)

    @property
    def responses_(self) -> Responses:
        """The answers that it holds."""
        self._check_fitted()
        return Responses.of_rows(self._users, self._items, self._answers, np.ones(len(self._items)))

    # What a subclass implements.

    def _fit(self) -> None:
        """Learn from `_answers`, in which a user or an item may have no answer."""
        raise NotImplementedError

    def _fold_in(self, users: Array, added: Array) -> None:
        """Estimate `users` again, never writing into an array that the original model shares.

        `_answers` and `_users` have grown; `added` marks the answers that are new.
        """
        raise NotImplementedError

    def _predict(self, users: Array, items: Array) -> Floats:
        """P(correct) for pairs of known codes."""
        raise NotImplementedError

    # Fitting. `Bagging` drives its members through `_learn_coded` and the two after it.

    def _learn(self, X: Any, y: Any, **options: Any) -> None:
        refuse_dask(f"{type(self).__name__}.fit", X, y)
        responses = Responses.of_answers(X, y).refusing_raters(type(self).__name__)
        responses.warn_of_copies()
        items = self._with_extra_items(responses.items)
        self._hold(responses.users, items, responses.by_user(responses.score, len(items)))
        del responses
        self._fit(**options)

    def _hold(self, users: Vocabulary, items: Vocabulary, answers: Rows) -> None:
        self._users, self._items, self._answers = users, items, answers
        counts = np.bincount(2 * answers.column + answers.value, minlength=2 * len(items))
        self._base_rate = (int(counts[1::2].sum()) + 1) / (len(answers.value) + 2)
        self._item_rates = self._smooth(counts[1::2], counts[::2] + counts[1::2])

    def _learn_coded(self, users: Vocabulary, items: Vocabulary, answers: Rows) -> None:
        self._hold(users, items, answers)
        self._fit()

    def _share_ids(self, users: Vocabulary, items: Vocabulary) -> None:
        """Take these in place of equal ones, so that a file holds them once."""
        self._users, self._items = users, items

    def _with_answers(self, known: Vocabulary, users: Array, items: Array, correct: Array) -> Self:
        model: Self = copy.copy(self)
        answers, added = merged(
            self._answers, (users, items, correct), len(known), len(self._items)
        )
        model._users, model._answers = known, answers
        model._fold_in(np.unique(users), added)
        return model

    def _with_user_rows(self, old: Array, users: Array, rows: Array) -> Array:
        """A copy of an array by user, grown to hold every user, with new rows for `users`."""
        grown = np.empty((len(self._users), *old.shape[1:]), old.dtype)
        grown[: len(old)], grown[users] = old, rows
        return grown

    # Predicting.

    def _items_answered(self, user: int) -> Array:
        return self._answers.select(np.array([user])).column

    def _predict_unseen(self, users: Array, items: Array) -> Floats:
        """P(correct) for pairs in which a code is UNSEEN: the smoothed rate of what is known."""
        user_rates = np.append(self._user_rates, self._base_rate)[users]
        return expit(
            logit(user_rates) + logit(self._rates_of_items(items)) - logit(self._base_rate)
        )

    def _probabilities(self, users: Array, items: Array) -> Floats:
        known = (users != UNSEEN) & (items != UNSEEN)
        if known.all():
            return self._predict(users, items) if len(users) else np.empty(0)
        result = np.empty(len(users))
        result[known] = self._probabilities(users[known], items[known])
        result[~known] = self._predict_unseen(users[~known], items[~known])
        return result

    @cached_property
    def _user_rates(self) -> Floats:
        return self._smooth(row_sums(self._answers, self._answers.value), self._answers.lengths)

    def _rates_of_items(self, items: Array) -> Floats:
        return np.append(self._item_rates, self._base_rate)[items]

    def _smooth(self, right: Array, answered: Array) -> Floats:
        return (right + _PRIOR_ANSWERS * self._base_rate) / (answered + _PRIOR_ANSWERS)
