"""What an IRT model knows of its users: their ids, answers and backgrounds."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import merged, numbered
from fastcf.data.ids import Vocabulary
from fastcf.irt.model.population import Background
from fastcf.storage.state import ANY, Saved

NO_ANSWERS = Rows(np.zeros(1, np.uint32), np.zeros(0, np.uint32), np.zeros(0, np.uint8))


class Marking(NamedTuple):
    """By answer, in a model that has raters: who gave it, as `Panel` codes them, and the mark."""

    rater: Annotated[NDArray[np.int32], Saved(ANY, within=(-1, 2**31), empty=True)]
    score: Annotated[Floats, Saved(ANY, empty=True)]

    def take(self, answers: Array) -> Self:
        return type(self)(self.rater[answers], self.score[answers])

    def of_users(self, answers: Rows, users: Array) -> Self:
        return self.take(numbered(answers).select(users).value) if len(self.rater) else self

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


NO_MARKING = Marking(np.zeros(0, np.int32), np.zeros(0))


class Users(NamedTuple):
    ids: Annotated[Vocabulary, Saved("users", empty=True)]
    answers: Annotated[Rows, Saved("users", "served", within=(0, 255), empty=True)]  # categories
    background: Annotated[Background, Saved()]
    marking: Annotated[Marking, Saved()] = NO_MARKING

    @classmethod
    def nobody(cls, n_terms: int) -> Self:
        return cls(Vocabulary.empty(), NO_ANSWERS, Background.alike(0, n_terms))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        ids, answers, backgrounds, markings = zip(*parts, strict=True)
        start = np.concatenate([[0], *(rows.lengths for rows in answers)]).cumsum()
        _, column, value = map(np.concatenate, zip(*answers, strict=True))
        return cls(
            Vocabulary.joined(each.ids for each in ids),
            Rows(start.astype(np.uint32), column, value),
            Background.join(backgrounds),
            Marking.join(markings),
        )

    @property
    def labels(self) -> pd.Index:
        """For the rows of a table by user."""
        return self.ids.ids.rename("user_id")

    def select(self, users: Array) -> Self:
        ids = Vocabulary(self.ids.ids[users])
        marking = self.marking.of_users(self.answers, users)
        return type(self)(ids, self.answers.select(users), self.background.select(users), marking)

    def extended(self, ids: Vocabulary, newcomers: Background) -> Self:
        """`ids` has these users, and then the newcomers, who have no answers."""
        background = Background.join([self.background, newcomers])
        return type(self)(ids, self.answers.padded(len(ids)), background, self.marking)

    def with_answers(
        self,
        users: Array,
        items: Array,
        categories: Array,
        n_items: int,
        marking: Marking = NO_MARKING,
    ) -> Self:
        places = len(self.answers.value) + np.arange(len(users))
        sources = merged(numbered(self.answers), (users, items, places), len(self.ids), n_items)[0]
        values = np.append(self.answers.value, categories.astype(np.uint8))[sources.value]
        marking = Marking.join([self.marking, marking])
        marking = marking.take(sources.value) if len(marking.rater) else marking
        return self._replace(answers=sources._replace(value=values), marking=marking)
