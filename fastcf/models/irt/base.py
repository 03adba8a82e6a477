"""What every IRT estimator shares: a calibration of its items, and a store of its users."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import check_count, check_number
from fastcf.data.frames import split_pairs
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.irt.model.users import Users
from fastcf.models.base.model import warn_of_unscored_items
from fastcf.models.base.partitions import Lazy, refuse_dask
from fastcf.models.base.right_wrong import Recommender
from fastcf.models.irt.store import UserStore
from fastcf.numerics import check_flag
from fastcf.storage.state import Saved


class BaseIRT(Recommender):
    """A subclass declares its own kinds of `_calibration` and `_summary`, and its `_summariser`.

    The summary is what stands for the training answers, once they are gone.
    """

    _read: ClassVar[Callable[..., Responses]]

    priors: bool
    tol: float
    max_iter: int
    n_jobs: int | None

    _calibration: Any
    _summary: Any
    _summariser: Any
    _store: Annotated[UserStore, Saved()]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from answers.

        Parameters
        ----------
        X : DataFrame, Dask DataFrame, or array of shape (n, 2)
            The columns user_id and item_id, and the answers unless `y` is given.
        y : array, optional
        """
        return self._fit_afresh(X, y)

    def check_parameters(self) -> None:
        check_flag("priors", self.priors)
        check_number("tol", self.tol, exclusive=True)
        check_count("max_iter", self.max_iter)

    def __sklearn_is_fitted__(self) -> bool:
        return "_calibration" in vars(self)

    # The parts, for the rest of the library.

    @property
    def store_(self) -> UserStore:
        self._check_fitted()
        return self._store

    @property
    def _users(self) -> Vocabulary:  # type: ignore[override]
        return self.store_.held.ids

    @property
    def _items(self) -> Vocabulary:  # type: ignore[override]
        self._check_fitted()
        return self._calibration.items

    def _items_answered(self, user: int) -> Array:
        return self._store.held.answers.select(np.array([user])).column

    # Copies with other users.

    def _with_store(self, store: UserStore) -> Self:
        model: Self = copy.copy(self)
        model._store = store
        return model

    def _with_users(self, user_ids: pd.Series) -> Self:
        store = self.store_.fetching(user_ids)
        return self if store is self._store else self._with_store(store)

    def _emptied(self) -> Self:
        """The start of `without_users`."""
        model: Self = self._copy_to_ship()
        model._store = self._store.emptied()
        model._summary = self._summary or self._summariser.summary()
        return model

    # New answers, and pairs to predict.

    def _usable(self, X: Any, y: Any) -> tuple[Responses, Array, Array] | None:
        """The answers to known items, if there are any, with their codes and categories."""
        ids = self._items.ids
        refuse_dask(f"This method of {type(self).__name__}", X, y)
        if (known := self._known_answers(self._read(X, y))) is None:
            return None
        responses, items = known
        return (
            responses,
            items,
            self._calibration.categories.encode_later(items, responses.score, ids),
        )

    def _scorable(self, X: Any, y: Any) -> tuple[Responses, Array, Array]:
        if (usable := self._usable(X, y)) is None:
            raise ValueError("The model knows none of these items.")
        return usable

    def _marked_pairs(self, X: Any) -> tuple[Self, Array, Array]:
        """A model that holds these pairs' users, and their codes in it."""
        self._check_fitted()
        user_ids, item_ids = split_pairs(X)
        model: Self = self._with_users(user_ids)
        warn_of_unscored_items(items := self._items.encode(item_ids), item_ids)
        return model, model._codes("user", user_ids), items

    def _predict_partitions(self, method: str, partitions: list[Lazy]) -> list[Lazy]:
        if not self._store.n_on_cluster:
            return super()._predict_partitions(method, partitions)
        light: Self = self._with_store(self._store.emptied())
        light._summary = None
        return self._store.predict(partial(light._predict_for, method), partitions)

    def _predict_for(self, method: str, users: Users, pairs: pd.DataFrame) -> Floats:
        return getattr(self._with_store(UserStore(users)), method)(pairs)


def mean_log_probability(chances: Floats) -> float:
    """The `score` of marks. One that the model rules out costs a lot, but not everything."""
    return float(np.log(chances.clip(1e-15)).mean())
