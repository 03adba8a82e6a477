"""Marks in codes, and what plain sums of them say about each user."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.frames import as_pandas, split_answers, split_pairs
from fastcf.data.ids import Vocabulary, locate
from fastcf.data.marks import split_marks
from fastcf.data.readers import cells

_LEAST_SPREAD = 0.02  # of an answer's variance: so that users who seem alike still get a scale


@dataclass(frozen=True)
class Scored:
    """An entry for each answer. `score` is NaN for a blank."""

    users: Vocabulary
    items: Vocabulary
    user: Array
    item: Array
    score: Floats
    maximum: Floats
    choice: Array | None = None  # text, or None for a blank
    key: Array | None = None

    @classmethod
    def of(cls, table: Any) -> Self:
        """From marks (`score`, and perhaps `max_score`) or from right and wrong answers."""
        table = as_pandas(table)
        user_ids, item_ids = split_pairs(table)
        if not len(user_ids):
            raise ValueError("The table is empty: there are no answers.")
        (users, user), (items, item) = Vocabulary.of(user_ids), Vocabulary.of(item_ids)
        names = set(getattr(table, "columns", []))
        has_marks = "score" in names and ("max_score" in names or "correct" not in names)
        score, maximum = _marks(table, "score" if has_marks else "correct", item)
        if np.isnan(score).all():
            raise ValueError("There are no answers: every score is missing.")
        choice, key = (_shown(table[name]) if name in names else None for name in ("choice", "key"))
        return cls(
            users, items, user.astype(np.intp), item.astype(np.intp), score, maximum, choice, key
        )

    def where(self, kept: Array) -> Self:
        """Only these answers, and only the users and items that they have."""
        if kept.all():
            return self
        (users, user), (items, item) = (
            np.unique(codes[kept], return_inverse=True) for codes in (self.user, self.item)
        )
        choice, key = (None if words is None else words[kept] for words in (self.choice, self.key))
        return type(self)(
            Vocabulary(self.users.ids[users]), Vocabulary(self.items.ids[items]), user, item,
            self.score[kept], self.maximum[kept], choice, key,
        )  # fmt: skip

    @property
    def has_choices(self) -> bool:
        return self.choice is not None and bool(pd.notna(self.choice[~np.isnan(self.score)]).any())

    def by_user(self, values: Any = None) -> Array:
        return np.bincount(self.user, values, len(self.users))

    def by_item(self, values: Any = None) -> Array:
        return np.bincount(self.item, values, len(self.items))

    @cached_property
    def share(self) -> Floats:
        """Each score as a share of its maximum, from 0 to 1."""
        return (self.score / self.maximum).clip(0, 1)

    @cached_property
    def residual(self) -> Floats:
        """How far each answer's share is above its item's average."""
        return self.share - (self.by_item(self.share) / self.by_item())[self.item]

    @cached_property
    def rest_ability(self) -> Floats:
        """For each answer, its user's ability from their other answers, in standard deviations.

        An answer's residual is its user's true level plus noise. The estimate is the mean of the
        other residuals, shrunk by the two variances (Kelley's formula).
        """
        sums, counts = self.by_user(self.residual), self.by_user()
        total = float(np.mean(self.residual**2))
        if total == 0:
            return np.zeros(len(self.user))
        # Two answers of one user have the true level in common, and nothing else.
        n_pairs = max(counts @ (counts - 1), 1)
        between = (sums @ sums - total * len(self.user)) / n_pairs
        between = np.clip(between, _LEAST_SPREAD * total, (1 - _LEAST_SPREAD) * total)
        weight = counts[self.user] - 1 + (total - between) / between
        return (sums[self.user] - self.residual) / weight / np.sqrt(between)


def _shown(choices: pd.Series) -> Array:
    """Each choice as text, None for a blank, and in its first spelling where only case differs."""
    codes, distinct = pd.factorize(choices)
    spellings: dict[str, str] = {}
    words = [
        word and spellings.setdefault(word.casefold(), word) for word in map(cells.choice, distinct)
    ]
    return np.array([*words, None], object)[codes]


def _marks(table: Any, name: str, item: Array) -> tuple[Floats, Floats]:
    """Where no maximum is given, it is the item's highest score, and at least 1."""
    is_blank = np.zeros(len(item), bool)
    if name in getattr(table, "columns", []) and (is_blank := table[name].isna().to_numpy()).any():
        table = table.assign(**{name: table[name].astype(object).mask(is_blank, 0)})
    score, stated = split_marks(table)[2:] if name == "score" else (split_answers(table)[2], None)
    highest = np.ones(item.max() + 1)
    np.maximum.at(highest, item, score)
    stated = np.full(len(item), np.nan) if stated is None else stated
    if (is_worthless := stated <= 0).any():
        place = locate(table["max_score"], int(is_worthless.argmax()))
        raise ValueError(f"{place}: a maximum must be above 0.")
    return np.where(is_blank, np.nan, score), np.where(np.isnan(stated), highest[item], stated)
