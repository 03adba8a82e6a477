"""A log of answers in codes."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Codes, Floats, Rows, UInt8s
from fastcf.data.frames import split_answers
from fastcf.data.grouping import group_sorted
from fastcf.data.ids import Vocabulary


class Log(NamedTuple):
    """Answers in the order of their table's rows, with the ids that their codes stand for."""

    users: Vocabulary
    items: Vocabulary
    user: Codes
    item: Codes
    outcome: UInt8s  # 0 is wrong and 1 right; with partial credit, the item's category
    time: Floats | None = None  # in seconds

    @classmethod
    def of(
        cls, user_ids: pd.Series, item_ids: pd.Series, outcome: UInt8s, time: Floats | None = None
    ) -> Self:
        (users, user), (items, item) = Vocabulary.of(user_ids), Vocabulary.of(item_ids)
        return cls(users, items, user, item, outcome, time)

    @classmethod
    def of_answers(cls, X: Any, y: Any = None) -> Self:
        """From a table of right and wrong answers."""
        return cls.of(*split_answers(X, y))

    def by_user(self) -> Rows:
        """Each user's items and outcomes, with no trace of their order."""
        shape = len(self.users), len(self.items)
        return group_sorted(self.user, self.item, self.outcome, *shape)

    def order(self) -> Array:
        """The rows user by user; within a user by time, and then as they stand."""
        if self.time is None:
            return np.argsort(self.user, kind="stable")
        return np.lexsort((self.time, self.user))
