"""Cross-validation splitters that know about users, for scikit-learn and for `compare`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from fastcf.arrays import Array
from fastcf.checks import check_count
from fastcf.data.frames import split_pairs
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.models.parameters import generator
from fastcf.registry import public


class _UserSplitter(BaseCrossValidator):
    def __init__(self, n_splits: int = 5, *, random_state: Any = 0) -> None:
        self.n_splits = check_count("n_splits", n_splits, low=2)
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """The positions of each fold's training and test rows. `y` and `groups` are not used."""
        folds = self._folds(*split_pairs(X), generator(self.random_state))
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def _folds(self, user_ids: pd.Series, item_ids: pd.Series, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def _deal(self, order: Array, noun: str) -> Array:
        """Deal the things in `order` out to the folds in turn."""
        if len(order) < self.n_splits:
            raise ValueError(f"{self.n_splits} folds need as many {noun}; there are {len(order)}.")
        folds = np.empty(len(order), np.int32)
        folds[order] = np.arange(len(order)) % self.n_splits
        return folds


@public
class WithinUserKFold(_UserSplitter):
    """Folds that each hold out an equal, random share of every user's items.

    A user's repeated answers to one item stay together, since one would give the other away.

    Examples
    --------
    >>> from fastcf import WithinUserKFold
    >>> pairs = [["a", 1], ["a", 2], ["b", 1], ["b", 2]]
    >>> [sorted(pairs[row][0] for row in test) for _, test in WithinUserKFold(2).split(pairs)]
    [['a', 'b'], ['a', 'b']]
    """

    def _folds(self, user_ids: pd.Series, item_ids: pd.Series, rng: np.random.Generator) -> Array:
        users, (items, item) = Vocabulary.of(user_ids)[1], Vocabulary.of(item_ids)
        pair, pairs = pd.factorize(users.astype(np.int64) * len(items) + item)
        shuffled = rng.permutation(len(pairs))
        by_user = shuffled[np.argsort(pairs[shuffled] // len(items), kind="stable")]
        return self._deal(by_user, "pairs of user and item")[pair]


@public
class UserKFold(_UserSplitter):
    """Folds that each hold out whole users, chosen at random, to test on strangers.

    Examples
    --------
    >>> from fastcf import UserKFold
    >>> pairs = [["a", 1], ["a", 2], ["b", 1], ["b", 2]]
    >>> sorted(test.tolist() for _, test in UserKFold(2).split(pairs))
    [[0, 1], [2, 3]]
    """

    def _folds(self, user_ids: pd.Series, item_ids: pd.Series, rng: np.random.Generator) -> Array:
        users = Vocabulary.of(user_ids)[1]
        return self._deal(rng.permutation(len(np.bincount(users))), "users")[users]


@public
class ItemKFold(_UserSplitter):
    """Folds that each hold out whole items, chosen at random, to test on new questions.

    Examples
    --------
    >>> from fastcf import ItemKFold
    >>> pairs = [["a", 1], ["a", 2], ["b", 1], ["b", 2]]
    >>> sorted(test.tolist() for _, test in ItemKFold(2).split(pairs))
    [[0, 2], [1, 3]]
    """

    def _folds(self, user_ids: pd.Series, item_ids: pd.Series, rng: np.random.Generator) -> Array:
        items = Vocabulary.of(item_ids)[1]
        return self._deal(rng.permutation(len(np.bincount(items))), "items")[items]


@public
class TimeSplit(BaseCrossValidator):
    """Folds that each train on the past, and test on the stretch of time that follows.

    The log is cut into `n_splits + 1` stretches with about as many answers each, by its column
    `time`, or one such as `timestamp`. Answers with the same time stay together. With no such
    column, the rows must be in the order of time, across users too.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastcf import TimeSplit
    >>> log = pd.DataFrame({"user_id": "a", "item_id": [1, 2, 3], "time": [30, 10, 20]})
    >>> [(past.tolist(), future.tolist()) for past, future in TimeSplit(2).split(log)]
    [([1], [2]), ([1, 2], [0])]
    """

    def __init__(self, n_splits: int = 5) -> None:
        self.n_splits = check_count("n_splits", n_splits)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """The positions of each fold's training and test rows. `y` and `groups` are not used."""
        time = Responses.of_pairs(X).moment
        time = np.arange(len(split_pairs(X)[0]), dtype=float) if time is None else time
        _, moment, counts = np.unique(time, return_inverse=True, return_counts=True)
        if (spare := len(counts) - self.n_splits - 1) < 0:
            raise ValueError(
                f"{self.n_splits} folds need {self.n_splits + 1} different times; "
                f"there are {len(counts)}."
            )
        # The first moment of each later stretch. Even where many times tie, none is left empty.
        later = np.arange(1, self.n_splits + 1)
        firsts = counts.cumsum().searchsorted(later * len(time) // (self.n_splits + 1), "right")
        firsts = later + np.maximum.accumulate((firsts - later).clip(0, spare))
        stretch = firsts.searchsorted(moment, "right")
        for fold in later:
            yield np.flatnonzero(stretch < fold), np.flatnonzero(stretch == fold)
