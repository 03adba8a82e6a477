"""Each user's score from the whole panel, where users had different judges.

A *card* is one judge's score for one user. Cards are fitted as the user's effect plus the judge's.
What that leaves, beyond the luck of the items, is the judges' *taste* for one user or another. It
is in the cards that were seen and in those that were not, so it adds to every error.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import chi2

from fastcf.arrays import Array, Floats, Rows, Singles
from fastcf.data.grouping import group
from fastcf.scores.leaderboard.noise import Noise, luck
from fastcf.scores.leaderboard.two_way import TwoWay, linked_sets

_BY_CHANCE, _MOST_ASSOCIATION = 0.001, 0.7
_FEWEST_SPARE_CARDS = 2
_NEGLIGIBLE = 0.05  # of a user's marks, from judges whom the others did not have


class Cards(NamedTuple):
    by_user: Rows  # with judges as the columns, and the number of marks as the value
    n_judges: int

    @classmethod
    def of(cls, user: Array, judge: Array, n_users: int) -> tuple[Self, Array]:
        """And each mark's card."""
        judge, judges = pd.factorize(judge, sort=True)
        card, pairs = pd.factorize(user.astype(np.int64) * len(judges) + judge, sort=True)
        users, own = (each.astype(np.uint32) for each in np.divmod(pairs, len(judges)))
        return cls(
            group(users, own, 1.0 * np.bincount(card), n_users, len(judges)), len(judges)
        ), card

    @property
    def are_even(self) -> bool:
        """All judges marked everybody, or were drawn at random. They then favour nobody."""
        cards, shape = self.by_user, (self.by_user.n_rows, self.n_judges)
        if min(shape) == 1:
            return True
        of_users, of_judges = (np.bincount(each, cards.value) for each in (cards.row, cards.column))
        usual = of_judges[cards.column] / of_judges.sum()
        if (
            np.bincount(cards.row, (cards.value / of_users[cards.row] - usual).clip(min=0)).max()
            < _NEGLIGIBLE
        ):
            return True
        excess = (cards.value**2 / of_users[cards.row] / of_judges[cards.column]).sum() - 1
        p_value = chi2.sf(excess * cards.value.sum(), (shape[0] - 1) * (shape[1] - 1))  # Pearson's
        return bool(p_value > _BY_CHANCE and excess / (min(shape) - 1) < _MOST_ASSOCIATION**2)

    @property
    def n_spare(self) -> int:
        return len(self.by_user.value) - self.by_user.n_rows - self.n_judges + 1

    @property
    def are_linked(self) -> bool:
        """Well enough to tell a harsh judge from a weak user."""
        return (
            self.n_spare >= _FEWEST_SPARE_CARDS
            and not linked_sets(self.by_user, self.n_judges).any()
        )


class WholePanel:
    def __init__(self, cards: Cards, scores: Floats, noise: Noise, n_items: Array) -> None:
        """All are by card. A judge who only ever marked a few items has less of a say."""
        self._cards, self._noise, says = cards, noise, np.zeros(cards.n_judges)
        np.maximum.at(says, cards.by_user.column, n_items)
        self._says = says / says.sum()
        self._of_users, self._of_judges = (
            csr_array((np.ones(len(scores)), (codes, np.arange(len(scores)))))
            for codes in (cards.by_user.row, cards.by_user.column)
        )
        self._luck = luck(len(scores), np.random.default_rng(1))
        self._taste = 0.0  # a variance
        for _ in range(2):  # the cards' weights depend on it
            variances = noise.variances + noise.own + self._taste
            self._weights = (variances.min() / variances)[:, None]
            self._fit = TwoWay(cards.by_user, cards.n_judges, self._weights[:, 0], 1e-3)
            found, by_chance, by_taste = (
                self._left(each) for each in (scores[:, None], noise.departures[0], self._luck)
            )
            self._taste = max(found - by_chance, 0) / by_taste

    def means(self, values: Array) -> Array:
        """From [card, column] to [user, column], for the average judge."""
        centre = values.mean(axis=0)
        of_users, of_judges = self._effects(values - centre)
        return centre + of_users + self._says @ of_judges

    def noise(self, n_tasks: int) -> Noise:
        """A judge may have the same taste on every task, so the tasks share its freedom."""
        by_user, noise = self._cards.by_user, self._noise
        # The whole panel's own mean has a share of every judge's taste.
        says = self._says[by_user.column]
        unseen = np.sqrt((self._says @ self._says - self._of_users @ says**2).clip(min=0))
        of_taste = self.means(self._luck) - self._of_users @ (says[:, None] * self._luck)
        of_taste -= unseen[:, None] * luck(by_user.n_rows, np.random.default_rng(2))
        nothing = np.zeros(by_user.n_rows)
        df = nothing + self._cards.n_spare / n_tasks
        of_taste = (np.sqrt(self._taste) * of_taste).astype(np.float32)
        of_items = Noise(
            [self.means(each).astype(np.float32) for each in noise.departures],
            np.minimum.reduceat(noise.own, by_user.start[:-1]),
            np.maximum.reduceat(noise.df, by_user.start[:-1]),
            np.minimum.reduceat(noise.lasting, by_user.start[:-1]),
        )
        return of_items.plus(Noise([of_taste], nothing, df, (of_taste**2).sum(axis=1)))

    def _effects(self, values: Array) -> tuple[Singles, Singles]:
        weighted = self._weights * values
        return self._fit.effects(self._of_users @ weighted, self._of_judges @ weighted)

    def _left(self, values: Array) -> float:
        """The weighted sum of the squares that the effects leave."""
        values, cards = values - values.mean(axis=0), self._cards.by_user
        of_users, of_judges = self._effects(values)
        return float(
            (self._weights * (values - of_users[cards.row] - of_judges[cards.column]) ** 2).sum()
        )
