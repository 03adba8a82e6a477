"""The raters of a test, and how their marks are coded."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Codes, Floats, Rows
from fastcf.checks import warn
from fastcf.data.grouping import keep_entries
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.labels import unified
from fastcf.data.responses import NO_RATER, Responses
from fastcf.irt.fit.expectation import Discount, Shard
from fastcf.irt.fit.repeats import Repeats, n_repeats
from fastcf.irt.model.families import Family
from fastcf.irt.model.population import Background
from fastcf.irt.model.users import Marking
from fastcf.storage.state import Saved

_BY_CHANCE = 1e-4  # that any sound rater of the panel gives one mark throughout


class Panel(NamedTuple):
    """An answer's rater is a place in `ids`, NO_RATER, or any later number for a stranger."""

    ids: Annotated[Vocabulary, Saved("raters", empty=True)]
    severity: Annotated[Floats, Saved("raters", empty=True)]  # on the scale of ability
    variance: Annotated[Floats, Saved("raters", within=(0, 1e12), empty=True)]  # of its posterior
    is_ignored: Annotated[NDArray[np.bool_], Saved("raters", empty=True)]  # gives only one mark
    spread: Annotated[float, Saved(within=(0, 1e6))]  # of severities
    halo: Annotated[float, Saved(within=(0, 1))]  # how one rater's marks of one user correlate
    is_rated: Annotated[NDArray[np.bool_], Saved("items")]

    def codes(self, responses: Responses, items: Array) -> Array:
        """Of later answers. Where a rated item has no rater, it is taken to have had a stranger."""
        if responses.raters is None:
            known = np.full(len(items), NO_RATER)
        else:
            ids, rater = responses.raters
            places = self.ids.encode(unified(pd.Series(ids.ids), "raters", self.ids.ids))
            places = np.where(places == UNSEEN, len(self.ids) + 1 + np.arange(len(ids)), places)
            known = np.append(places, NO_RATER)[rater]
        is_unnamed = (known == NO_RATER) & self.is_rated[items]
        return np.where(is_unnamed, len(self.ids), known).astype(np.int32)

    def look_up(self, raters: Array) -> tuple[Floats, Floats, Array]:
        """The severity, its variance, and whether the rater is ignored."""
        places = np.minimum(raters, len(self.ids))  # a stranger, and then NO_RATER
        return (
            np.append(self.severity, [0, 0])[places],
            np.append(self.variance, [self.spread**2, 0])[places],
            np.append(self.is_ignored, [False, False])[places],
        )

    def warn_of_weaknesses(self, linked_sets: Array) -> None:
        """`linked_sets` numbers the raters by the sets that common users join."""
        if self.is_ignored.any():
            warn(
                "Some raters give everybody the same mark: "
                f"{self.ids.ids[self.is_ignored].tolist()[:5]}. "
                "That says nothing of any user, so their marks are left out."
            )
        sets, ids = linked_sets[~self.is_ignored], self.ids.ids[~self.is_ignored]
        if (n_sets := len(np.unique(sets))) > 1:
            first, other = ids[[0, int((sets != sets[0]).argmax())]].tolist()
            warn(
                f"The raters are not linked: they fall into {n_sets:,} sets that share no user, "
                f"and {first!r} and {other!r} are in different ones. Each set's users are assumed "
                "to be a random sample, so a weak class passes for a harsh rater. Have some work "
                "marked twice or, if raters had their own classes, drop the column of raters."
            )

    def rescaled(self, unit: float) -> Self:
        """With abilities measured in this unit. A negative one mirrors the scale."""
        return self._replace(
            severity=self.severity / unit,
            variance=self.variance / unit**2,
            spread=self.spread / abs(unit),
        )

    def select(self, kept: Array) -> Self:
        return self._replace(
            ids=Vocabulary(self.ids.ids[kept]),
            severity=self.severity[kept],
            variance=self.variance[kept],
            is_ignored=self.is_ignored[kept],
        )


class RatedAnswers:
    """Users' answers with their raters. A *script* is all the marks that one rater gave one user.

    A user's answers that nobody rated make one script too.
    """

    def __init__(self, answers: Rows, marking: Marking) -> None:
        self.answers, self.marking, self.user = answers, marking, answers.row
        self.rater = rater = marking.rater
        width = int(rater.max(initial=0)) + 2
        keys = self.user.astype(np.int64) * width + rater + 1
        scripts, self.script = np.unique(keys, return_inverse=True)
        self.user_of_script, self.rater_of_script = scripts // width, scripts % width - 1

    def where(self, kept: Array) -> Self:
        return (
            self
            if kept.all()
            else type(self)(keep_entries(self.answers, kept), self.marking.take(kept))
        )

    @cached_property
    def n_alike(self) -> tuple[Array, Array]:
        """By answer: how many of its user's marks are of its item, and how many by its rater."""
        in_script = np.where(self.rater == NO_RATER, 1, np.bincount(self.script)[self.script])
        return n_repeats(self.answers), in_script

    @cached_property
    def pair(self) -> Array:
        """By mark: a number that it shares with the other marks of that user and item."""
        return np.cumsum(~self.answers.repeats[:-1]) - 1

    def give_one_mark(self, offsets: Codes, n_raters: int) -> Array:
        """Which raters never vary, on more scripts than chance can explain."""
        outcome = offsets[self.answers.column] + self.answers.value
        item_counts = np.bincount(self.answers.column)[self.answers.column]
        log_shares = np.log(np.bincount(outcome)[outcome] / item_counts) / self.n_alike[1]
        category = self.answers.value.astype(float)
        n, sums, squares, log_chance = (
            by_rater(self.rater, n_raters, each)
            for each in (None, category, category**2, log_shares)
        )
        return (n * squares == sums**2) & (log_chance < np.log(_BY_CHANCE / n_raters))


def by_rater(raters: Array, n_raters: int, values: Array | None = None) -> Array:
    """Sums or counts, without those of NO_RATER."""
    return np.bincount(raters - NO_RATER, values, n_raters + 1)[1:]


class DiscountedShard(Shard):
    """Its answers are alike in several ways, as `repeats.py` has them."""

    def __init__(
        self,
        answers: Rows,
        offsets: Codes,
        background: Background,
        threads: int,
        n_alike: Sequence[Array],
        correlations: Sequence[float],
    ) -> None:
        super().__init__(answers, offsets, background, threads)
        self._kinds = Repeats(self.by_user, self.n_outcomes, n_alike)
        self.correlate(correlations)

    def correlate(self, correlations: Sequence[float]) -> None:
        weights = self._kinds.weights(correlations) if any(correlations) else None
        self._discount = None if weights is None else Discount(self._kinds, weights)

    def discount(self, family: Family) -> Discount | None:
        return self._discount
