"""What every model shares: ids, validation, unseen ids, new users and recommendations."""

import copy
import inspect
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from os import PathLike
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import check_count, check_number
from fastcf.data.frames import split_answers, split_pairs
from fastcf.data.grouping import group, row_sums, sort_repeats, writable
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.kernels.runtime.threads import thread_count

_PRIOR_ANSWERS = 5.0  # at the overall rate, added to a user's or an item's own


class UnseenIdsWarning(UserWarning):
    """Ids were given that the model does not know."""


class Model(ClassifierMixin, BaseEstimator):
    """The base of every model.

    A subclass works in codes: it implements `_check_parameters`, `_fit`, `_predict` and
    `_fold_in`. It declares its fitted state as annotated class attributes, naming the axes of each
    array; those are what a model file holds. Whatever follows from them is a `cached_property`.
    """

    _users: Vocabulary
    _items: Vocabulary
    _answers: Annotated[Rows, "users", "items"]  # all that it knows, folded in or not
    _base_rate: float
    _item_rates: Annotated[Floats, "items"]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from answers.

        Parameters
        ----------
        X : DataFrame or array of shape (n, 2)
            The columns user_id and item_id, and correct unless `y` is given.
        y : array of 0 and 1, optional
        """
        return self._fit_table(X, y)

    def predict_proba(self, X: Any) -> Floats:
        """P(wrong) and P(correct) for each pair of user and item, as an (n, 2) array."""
        correct = self._probabilities(*self._encode(X))
        return np.column_stack([1 - correct, correct])

    def predict(self, X: Any) -> Array:
        """1 for each pair whose P(correct) is at least one half, and 0 for the others."""
        return (self._probabilities(*self._encode(X)) >= 0.5).astype(np.int64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy of `predict`."""
        correct = split_answers(X, y)[2]
        return float(accuracy_score(correct, self.predict(X), sample_weight=sample_weight))

    def fold_in(self, X: Any, y: Any = None) -> Self:
        """A copy that also knows these answers, from new or known users, without a refit.

        The items stay fixed, and so do the predictions for every other user. Answers to unknown
        items say nothing that the model can use, and are left out with a warning.
        """
        self._check_fitted()
        user_ids, item_ids, correct = split_answers(X, y)
        items = self._items.encode(item_ids)
        vocabulary = self._users.extended(user_ids)
        usable = items != UNSEEN
        if not usable.all():
            warnings.warn(
                f"{(~usable).sum():,} of {len(usable):,} answers are left out, since the model "
                f"does not know their items, such as {item_ids[~usable].tolist()[0]!r}.",
                UnseenIdsWarning,
                stacklevel=2,
            )
            vocabulary = self._users.extended(user_ids[usable])
        users = vocabulary.encode(user_ids[usable])
        if not len(users):
            return self._copy()
        return self._with_answers(vocabulary, users, items[usable], correct[usable])

    def recommend(self, user_id: Any, n: int = 5, *, target: float = 0.7) -> pd.DataFrame:
        """The `n` unanswered items whose chance of success is nearest `target`, nearest first.

        Returns
        -------
        DataFrame[item_id, probability]
        """
        check_count("n", n)
        check_number("target", target, high=np.nextafter(1, 2))
        table = self._unanswered(user_id)[0]
        nearest = np.argsort(np.abs(table["probability"].to_numpy() - target), kind="stable")
        return table.iloc[nearest[:n]].reset_index(drop=True)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, which `fastcf.load` reads."""
        from fastcf.storage import save  # storage builds on the models; this is only a shorthand

        self._check_fitted()
        save(self, path)

    @property
    def classes_(self) -> Array:
        self._check_fitted()
        return np.array([0, 1])

    def __sklearn_is_fitted__(self) -> bool:
        return "_answers" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return self._without_caches(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib sends large arrays to workers read-only, and kernels would compile again for them.
        super().__setstate__({name: writable(value) for name, value in state.items()})

    # What a subclass implements.

    def _check_parameters(self) -> None:
        raise NotImplementedError

    def _fit(self) -> None:
        """Learn from `_answers`, in which a user or an item may have no answer."""
        raise NotImplementedError

    def _predict(self, users: Array, items: Array) -> Floats:
        """P(correct) for pairs of known codes."""
        raise NotImplementedError

    def _fold_in(self, users: Array, added: Array) -> None:
        """Estimate `users` again, never writing into an array that the original model shares.

        `_answers` and `_users` have grown; `added` marks the answers that are new.
        """
        raise NotImplementedError

    def _predict_unseen(self, users: Array, items: Array) -> Floats:
        """P(correct) for pairs in which a code is UNSEEN: the smoothed rate of what is known."""
        user_rates = np.append(self._user_rates, self._base_rate)[users]
        return expit(
            logit(user_rates) + logit(self._rates_of_items(items)) - logit(self._base_rate)
        )

    def _extra_items(self) -> Iterable[pd.Series]:
        """Ids of items that the parameters describe, which are known even without answers."""
        return ()

    def _axis_lengths(self) -> dict[str, int]:
        """The lengths that the named axes of the fitted state must have."""
        return {"users": len(self._users), "items": len(self._items)}

    # The machinery.

    @property
    def _threads(self) -> int:
        return thread_count(getattr(self, "n_jobs", 1))

    @cached_property
    def _user_rates(self) -> Floats:
        return self._smooth(row_sums(self._answers, self._answers.value), self._answers.lengths)

    def _rates_of_items(self, items: Array) -> Floats:
        return np.append(self._item_rates, self._base_rate)[items]

    def _smooth(self, right: Array, answered: Array) -> Floats:
        return (right + _PRIOR_ANSWERS * self._base_rate) / (answered + _PRIOR_ANSWERS)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")

    def _fit_table(self, X: Any, y: Any, **options: Any) -> Self:
        self._check_parameters()
        thread_count(getattr(self, "n_jobs", 1))
        user_ids, item_ids, correct = split_answers(X, y)
        (users, user_codes), (items, item_codes) = Vocabulary.of(user_ids), Vocabulary.of(item_ids)
        for ids in self._extra_items():
            items = items.extended(ids)
        answers = sort_repeats(group(user_codes, item_codes, correct, len(users), len(items)))
        del user_codes, item_codes, correct
        # Fitting a stand-in means that an error or Ctrl-C leaves this model as it was.
        fitted = self._blank(users, items, answers)
        fitted._fit(**options)
        self.__dict__ = self._without_caches(vars(self)) | vars(fitted)
        return self

    def _blank(self, users: Vocabulary, items: Vocabulary, answers: Rows) -> Self:
        """A model with these parameters that holds the answers and has yet to learn from them."""
        model = type(self)(**self.get_params(deep=False))
        model._users, model._items, model._answers = users, items, answers
        model._base_rate = (int(np.count_nonzero(answers.value)) + 1) / (len(answers.value) + 2)
        outcomes = np.bincount(2 * answers.column + answers.value, minlength=2 * len(items))
        model._item_rates = model._smooth(outcomes[1::2], outcomes[::2] + outcomes[1::2])
        return model

    def _without_caches(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in state.items()
            if not isinstance(inspect.getattr_static(type(self), name, None), cached_property)
        }

    def _copy(self) -> Self:
        """A copy that shares the fitted arrays, and forgets what was derived from them."""
        return copy.copy(self)

    def _with_answers(self, known: Vocabulary, users: Array, items: Array, correct: Array) -> Self:
        old = self._answers
        values = np.concatenate([old.value, correct + 2])  # the second bit marks what is new
        merged = group(
            np.concatenate([old.row, users.astype(np.uint32)]),
            np.concatenate([old.column, items.astype(np.uint32)]),
            values,
            len(known),
            len(self._items),
        )
        model = self._copy()
        model._users, model._answers = known, merged._replace(value=merged.value & 1)
        model._fold_in(np.unique(users), merged.value > 1)
        return model

    def _encode(self, X: Any) -> tuple[Array, Array]:
        self._check_fitted()
        user_ids, item_ids = split_pairs(X)
        users, items = self._users.encode(user_ids), self._items.encode(item_ids)
        _warn_if_all_unseen("user", user_ids, users, self._users)
        _warn_if_all_unseen("item", item_ids, items, self._items)
        return users, items

    def _probabilities(self, users: Array, items: Array) -> Floats:
        known = (users != UNSEEN) & (items != UNSEEN)
        if known.all():
            return self._predict(users, items) if len(users) else np.empty(0)
        result = np.empty(len(users))
        result[known] = self._probabilities(users[known], items[known])
        result[~known] = self._predict_unseen(users[~known], items[~known])
        return result

    def _unanswered(self, user_id: Any) -> tuple[pd.DataFrame, Array, Array]:
        """A table of a user's unanswered items with their chances, and the pairs as codes."""
        self._check_fitted()
        ids = pd.Series([user_id], name="user_id", dtype=object)
        user = self._users.encode(ids)
        _warn_if_all_unseen("user", ids, user, self._users)
        items = np.arange(len(self._items))
        if user[0] != UNSEEN:
            items = np.setdiff1d(items, self._answers.select(user).column)
        users = np.repeat(user, len(items))
        chances = self._probabilities(users, items)
        return (
            pd.DataFrame({"item_id": self._items.ids[items], "probability": chances}),
            users,
            items,
        )

    def _with_user_rows(self, old: Array, users: Array, rows: Array) -> Array:
        """A copy of an array by user, grown to hold every user, with new rows for `users`."""
        grown = np.empty((len(self._users), *old.shape[1:]), old.dtype)
        grown[: len(old)], grown[users] = old, rows
        return grown


def _warn_if_all_unseen(role: str, ids: pd.Series, codes: Array, known: Vocabulary) -> None:
    if len(codes) and codes.max() == UNSEEN:
        warnings.warn(
            f"None of these {role} ids is known to the model: they look like "
            f"{ids.iloc[:1].tolist()[0]!r}, and the known ones like {known.ids[:1].tolist()[0]!r}. "
            f"Predictions are for a typical {role}.",
            UnseenIdsWarning,
            stacklevel=4,
        )
