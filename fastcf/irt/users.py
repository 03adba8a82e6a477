"""What an IRT model knows of its users: their ids, answers and backgrounds."""

from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Rows
from fastcf.data.grouping import merged
from fastcf.data.ids import UNSEEN, Vocabulary, index_of
from fastcf.irt.population import Background
from fastcf.storage.state import Saved

NO_ANSWERS = Rows(np.zeros(1, np.uint32), np.zeros(0, np.uint32), np.zeros(0, np.uint8))


class Users(NamedTuple):
    ids: Annotated[Vocabulary, Saved("users", empty=True)]
    answers: Annotated[Rows, Saved("users", "items", within=(0, 255), empty=True)]  # categories
    background: Annotated[Background, Saved()]

    @classmethod
    def nobody(cls, n_terms: int) -> Self:
        background = Background(np.zeros(0, np.int32), np.zeros((0, n_terms)))
        return cls(Vocabulary.empty(), NO_ANSWERS, background)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        ids, answers, backgrounds = zip(*parts, strict=True)
        start = np.concatenate([[0], *(rows.lengths for rows in answers)]).cumsum()
        _, column, value = map(np.concatenate, zip(*answers, strict=True))
        return cls(
            Vocabulary(index_of([id_ for each in ids for id_ in each.ids.tolist()])),
            Rows(start.astype(np.uint32), column, value),
            Background.join(backgrounds),
        )

    @property
    def labels(self) -> pd.Index:
        """For the rows of a table by user."""
        return self.ids.ids.rename("user_id")

    def select(self, users: Array) -> Self:
        ids = Vocabulary(self.ids.ids[users])
        return type(self)(ids, self.answers.select(users), self.background.select(users))

    def among(self, ids: pd.Index) -> Self:
        codes = self.ids.find(ids)
        return self.select(np.unique(codes[codes != UNSEEN]))

    def apart_from(self, others: Vocabulary) -> Self:
        return self.select(np.flatnonzero(others.find(self.ids.ids) == UNSEEN))

    def extended(self, ids: Vocabulary, newcomers: Background) -> Self:
        """`ids` has these users, and then the newcomers, who have no answers."""
        background = Background.join([self.background, newcomers])
        return type(self)(ids, self.answers.padded(len(ids)), background)

    def with_answers(self, users: Array, items: Array, categories: Array, n_items: int) -> Self:
        answers = merged(self.answers, (users, items, categories), len(self.ids), n_items)[0]
        return self._replace(answers=answers)
