"""Cross-validation splitters that know about users, for scikit-learn and for `compare`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from fastcf.arrays import Array
from fastcf.checks import check_count
from fastcf.data.frames import split_pairs
from fastcf.data.ids import Vocabulary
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
        folds = self._folds(Vocabulary.of(split_pairs(X)[0])[1], generator(self.random_state))
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def _folds(self, users: Array, rng: np.random.Generator) -> Array:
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
    """Folds that each hold out an equal, random share of every user's answers.

    Examples
    --------
    >>> from fastcf import WithinUserKFold
    >>> pairs = [["a", 1], ["a", 2], ["b", 1], ["b", 2]]
    >>> [sorted(pairs[row][0] for row in test) for _, test in WithinUserKFold(2).split(pairs)]
    [['a', 'b'], ['a', 'b']]
    """

    def _folds(self, users: Array, rng: np.random.Generator) -> Array:
        shuffled = rng.permutation(len(users))
        return self._deal(shuffled[np.argsort(users[shuffled], kind="stable")], "answers")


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

    def _folds(self, users: Array, rng: np.random.Generator) -> Array:
        return self._deal(rng.permutation(len(np.bincount(users))), "users")[users]
