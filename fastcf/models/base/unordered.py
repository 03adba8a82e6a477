"""Models that keep their answers, and take no notice of their order."""

import copy
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import warn
from fastcf.data.copies import warn_of_copies
from fastcf.data.frames import split_answers
from fastcf.data.grouping import group, row_sums
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.log import Log
from fastcf.models.base.model import Model, UnseenIdsWarning
from fastcf.models.base.partitions import refuse_dask
from fastcf.models.base.right_wrong import RightWrong
from fastcf.models.base.state import BELOW_ONE, LARGEST, Saved

_PRIOR_ANSWERS = 5.0  # at the overall rate, added to a user's or an item's own


class Unordered(Model):
    """Holds each user's answers as a set. A subclass implements `_fit` and `_fold_in`."""

    _answers: Annotated[Rows, Saved("answers", "users", "items")]  # folded in or not

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from answers.

        Parameters
        ----------
        X : DataFrame or array of shape (n, 2)
            The columns user_id and item_id, and the answers unless `y` is given.
        y : array, optional
        """
        return self._fit_table(X, y)

    def fold_in(self, X: Any, y: Any = None) -> Self:
        """A copy that also knows these answers, from new or known users, without a refit.

        The items stay fixed, and so do the predictions for every other user. Answers to unknown
        items say nothing that the model can use, and are left out with a warning.
        """
        user_ids, items, outcomes = self._usable_answers(X, y)
        if not len(items):
            return copy.copy(self)
        known = self._users.extended(user_ids)
        return self._with_answers(known, known.encode(user_ids), items, outcomes)

    # What a subclass implements.

    def _fit(self) -> None:
        """Learn from `_answers`, in which a user or an item may have no answer."""
        raise NotImplementedError

    def _fold_in(self, users: Array, added: Array) -> None:
        """Estimate `users` again, never writing into an array that the original model shares.

        `_answers` and `_users` have grown; `added` marks the answers that are new.
        """
        raise NotImplementedError

    def _training_log(self, X: Any, y: Any) -> Log:
        log = Log.of_answers(X, y)
        warn_of_copies(X, log)
        return self._adopt_ids(log)

    def _split(self, X: Any, y: Any) -> tuple[pd.Series, pd.Series, Array]:
        """The users, items and outcomes of a table that a fitted model is given."""
        return split_answers(X, y)

    # The machinery.

    def _fit_table(self, X: Any, y: Any, **options: Any) -> Self:
        refuse_dask(f"{type(self).__name__}.fit", X, y)
        with self._stand_in() as fitted:
            fitted._hold(fitted._training_log(X, y).by_user())
            fitted._fit(**options)
        return self

    def _hold(self, answers: Rows) -> None:
        self._answers = answers

    def _usable_answers(self, X: Any, y: Any) -> tuple[pd.Series, Array, Array]:
        """The user ids, item codes and outcomes of the answers to known items."""
        self._check_fitted()
        refuse_dask(f"This method of {type(self).__name__}", X, y)
        user_ids, item_ids, outcomes = self._split(X, y)
        items = self._items.encode(item_ids)
        usable = items != UNSEEN
        if not usable.all():
            self._warn_of_unknown_items((~usable).sum(), len(usable), item_ids[~usable])
        return user_ids[usable], items[usable], outcomes[usable]

    @staticmethod
    def _warn_of_unknown_items(n_left_out: int, n_answers: int, ids: pd.Series | pd.Index) -> None:
        warn(
            f"{n_left_out:,} of {n_answers:,} answers are left out, since the model "
            f"does not know their items, such as {ids.tolist()[0]!r}.",
            UnseenIdsWarning,
        )

    def _with_answers(self, known: Vocabulary, users: Array, items: Array, outcomes: Array) -> Self:
        old = self._answers
        values = np.concatenate([old.value, outcomes])
        sources = group(
            np.concatenate([old.row, users.astype(np.uint32)]),
            np.concatenate([old.column, items.astype(np.uint32)]),
            np.arange(len(values), dtype=np.uint32),
            len(known),
            len(self._items),
        )
        model = copy.copy(self)
        model._users, model._answers = known, sources._replace(value=values[sources.value])
        model._fold_in(np.unique(users), sources.value >= len(old.value))
        return model

    def _items_answered(self, user: int) -> Array:
        return self._answers.select(np.array([user])).column


class UnorderedRightWrong(Unordered, RightWrong):
    """Also implements `_predict`. Strangers are predicted from smoothed rates of right answers."""

    _base_rate: Annotated[float, Saved("base_rate", within=(1 / LARGEST, BELOW_ONE))]
    _item_rates: Annotated[Floats, Saved("item_rates", "items", within=(LARGEST**-2, BELOW_ONE))]

    def _predict(self, users: Array, items: Array) -> Floats:
        """P(correct) for pairs of known codes."""
        raise NotImplementedError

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

    def _hold(self, answers: Rows) -> None:
        self._answers = answers
        outcomes = np.bincount(2 * answers.column + answers.value, minlength=2 * len(self._items))
        self._base_rate = (int(outcomes[1::2].sum()) + 1) / (len(answers.value) + 2)
        self._item_rates = self._smooth(outcomes[1::2], outcomes[::2] + outcomes[1::2])

    def _blank(self, users: Vocabulary, items: Vocabulary, answers: Rows) -> Self:
        """A model with these parameters that holds the answers and has yet to learn from them."""
        model = self._unfitted()
        model._users, model._items = users, items
        model._hold(answers)
        return model

    @cached_property
    def _user_rates(self) -> Floats:
        return self._smooth(row_sums(self._answers, self._answers.value), self._answers.lengths)

    def _rates_of_items(self, items: Array) -> Floats:
        return np.append(self._item_rates, self._base_rate)[items]

    def _smooth(self, right: Array, answered: Array) -> Floats:
        return (right + _PRIOR_ANSWERS * self._base_rate) / (answered + _PRIOR_ANSWERS)
