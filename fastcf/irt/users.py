"""What an IRT model knows of its users: their ids, answers and backgrounds."""

from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Rows
from fastcf.data.grouping import merged
from fastcf.data.ids import UNSEEN, Vocabulary, index_of
from fastcf.irt.population import Background
from fastcf.storage.state import Saved

NO_ANSWERS = Rows(np.zeros(1, np.uint32), np.zeros(0, np.uint32), np.zeros(0, np.uint8))
NO_RATERS = np.zeros(0, np.int32)


class Users(NamedTuple):
    ids: Annotated[Vocabulary, Saved("users", empty=True)]
    answers: Annotated[Rows, Saved("users", "items", within=(0, 255), empty=True)]  # categories
    background: Annotated[Background, Saved()]
    # By answer, as `Panel` codes them; or empty, in a model that has no raters.
    raters: Annotated[NDArray[np.int32], Saved("ratings", within=(-1, 2**31), empty=True)] = (
        NO_RATERS
    )

    @classmethod
    def nobody(cls, n_terms: int) -> Self:
        return cls(Vocabulary.empty(), NO_ANSWERS, Background.alike(0, n_terms))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        ids, answers, backgrounds, raters = zip(*parts, strict=True)
        start = np.concatenate([[0], *(rows.lengths for rows in answers)]).cumsum()
        _, column, value = map(np.concatenate, zip(*answers, strict=True))
        return cls(
            Vocabulary(index_of([id_ for each in ids for id_ in each.ids.tolist()])),
            Rows(start.astype(np.uint32), column, value),
            Background.join(backgrounds),
            np.concatenate(raters),
        )

    @property
    def labels(self) -> pd.Index:
        """For the rows of a table by user."""
        return self.ids.ids.rename("user_id")

    def select(self, users: Array) -> Self:
        ids = Vocabulary(self.ids.ids[users])
        raters = self.raters
        if len(raters):
            raters = self.answers._replace(value=raters).select(users).value
        return type(self)(ids, self.answers.select(users), self.background.select(users), raters)

    def among(self, ids: pd.Index) -> Self:
        codes = self.ids.find(ids)
        return self.select(np.unique(codes[codes != UNSEEN]))

    def apart_from(self, others: Vocabulary) -> Self:
        return self.select(np.flatnonzero(others.find(self.ids.ids) == UNSEEN))

    def extended(self, ids: Vocabulary, newcomers: Background) -> Self:
        """`ids` has these users, and then the newcomers, who have no answers."""
        background = Background.join([self.background, newcomers])
        return type(self)(ids, self.answers.padded(len(ids)), background, self.raters)

    def with_answers(
        self, users: Array, items: Array, categories: Array, n_items: int, raters: Array = NO_RATERS
    ) -> Self:
        def joined(old: Array, new: Array) -> Rows:
            table = self.answers._replace(value=old)
            return merged(table, (users, items, new), len(self.ids), n_items)[0]

        raters = joined(self.raters, raters).value if len(raters) else self.raters
        return self._replace(answers=joined(self.answers.value, categories), raters=raters)
