"""Models of answers that are right or wrong."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from fastcf.arrays import Array, Floats
from fastcf.checks import check_count, check_number
from fastcf.data.frames import correct_answers, split_pairs
from fastcf.data.ids import UNSEEN, listed
from fastcf.models.base.model import Model
from fastcf.models.base.partitions import Lazy, by_partition, predict_each, refuse_dask


class Recommender(Model):
    """A model that can say how well a user will do on an item, from 0 to 1."""

    _outlook: ClassVar[str] = "probability"  # what that number is called

    def recommend(self, user_id: Any, n: int = 5, *, target: float = 0.7) -> pd.DataFrame:
        """The `n` unanswered items whose chance of success is nearest `target`, nearest first.

        Returns
        -------
        DataFrame[item_id, probability]
        """
        check_count("n", n)
        check_number("target", target, high=np.nextafter(1, 2))
        self._check_fitted()
        model: Self = self._with_users(listed([user_id], "user_id"))
        table = model._unanswered(user_id)[0]
        nearest = np.argsort(np.abs(table[self._outlook].to_numpy() - target), kind="stable")
        return table.iloc[nearest[:n]].reset_index(drop=True)

    def _probabilities(self, users: Array, items: Array) -> Floats:
        """P(correct) for pairs of codes, which may be UNSEEN."""
        raise NotImplementedError

    def _items_answered(self, user: int) -> Array:
        """The codes of the items that a known user has answered."""
        raise NotImplementedError

    def _predict_partitions(self, method: str, frame: Any) -> list[Lazy]:
        """What `by_partition` asks for."""
        return predict_each(self, method, frame)

    def _unanswered(self, user_id: Any) -> tuple[pd.DataFrame, Array, Array]:
        """A table of a user's unanswered items with their chances, and the pairs as codes."""
        user = self._codes("user", listed([user_id], "user_id"))
        items = np.arange(len(self._items))
        if user[0] != UNSEEN:
            items = np.setdiff1d(items, self._items_answered(user[0]))
        users = np.repeat(user, len(items))
        chances = self._probabilities(users, items)
        table = pd.DataFrame({"item_id": self._items.ids[items], self._outlook: chances})
        return table, users, items


class RightWrong(ClassifierMixin, Recommender):
    """A scikit-learn classifier of pairs of user and item."""

    @by_partition
    def predict_proba(self, X: Any) -> Floats:
        """P(wrong) and P(correct) for each pair of user and item, as an (n, 2) array."""
        self._check_fitted()
        model: Self = self._with_users(split_pairs(X)[0])
        correct = model._probabilities(*model._encode(X))
        return np.column_stack([1 - correct, correct])

    def predict(self, X: Any) -> Array:
        """1 for each pair whose P(correct) is at least one half, and 0 for the others."""
        return (self.predict_proba(X)[:, 1] >= 0.5).astype(np.int64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy of `predict`."""
        refuse_dask("score", X, y)
        correct = correct_answers(X, y)
        return float(accuracy_score(correct, self.predict(X), sample_weight=sample_weight))

    @property
    def classes_(self) -> Array:
        self._check_fitted()
        return np.array([0, 1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags
