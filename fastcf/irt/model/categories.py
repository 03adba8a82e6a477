"""From the scores that an item was given to its ordered categories."""

from itertools import pairwise
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Codes, Floats, Rows, UInt8s
from fastcf.checks import warn
from fastcf.data.responses import Responses, full_marks
from fastcf.storage.state import Saved

MOST_CATEGORIES = 12  # with a threshold of their own each. A scale with more is *long*
LONGEST_SCALE = 201  # evenly spaced scores, such as the half marks out of 100
_MOST_LONG_OUTCOMES = 10_000  # in a whole test, since time and memory follow them
_FEWEST_ON_A_SCALE = 7  # distinct scores. Fewer, if far apart, are a weighted question or a rubric
_SPARSE = 5  # answers to a distinct score. Then those that nobody got are likely to be possible
_NEARLY_ALL = 0.9
_MOST_BANDS, _ANSWERS_IN_A_BAND = 10, 8


def _nudged(scores: Any) -> Any:
    """A little higher, for scores that were summed, or kept in single precision or as text."""
    return scores + 1e-6 * abs(scores) + 1e-9


def equal_bands(counts: Array, n_bands: int) -> Array:
    """For each score. They have about equal counts, and the two ends never share one."""
    places = (counts.cumsum() - counts / 2) * n_bands // counts.sum()
    band = np.unique(places.clip(max=n_bands - 1), return_inverse=True)[1]
    band[-1] = max(band[-1], 1)
    return band


class Scale(NamedTuple):
    """One item's categories."""

    scores: Floats  # what each is worth: its one score, or the mean of its band
    floors: Floats  # the lowest score in each
    maximum: float
    is_capped: bool  # whether a later score above the maximum is an error

    @classmethod
    def of(cls, scores: Floats, stated_maximum: float) -> Self:
        """From an item's distinct scores, in order."""
        maximum = float(full_marks(scores[-1], stated_maximum))
        if len(scores) == 1:  # the other category, which nobody had
            scores = np.array([scores[0], maximum] if scores[0] < maximum else [0.0, maximum])
        return cls(scores, scores, maximum, not np.isnan(stated_maximum))

    def in_bands(self, counts: Array) -> Self:
        scores, n_bands = self.scores, np.clip(counts.sum() // _ANSWERS_IN_A_BAND, 2, _MOST_BANDS)
        band = equal_bands(counts, n_bands)
        means = np.bincount(band, counts * scores) / np.bincount(band, counts)
        return type(self)(means, scores[np.diff(band, prepend=-1) > 0], self.maximum, True)

    def with_ends(self) -> Self:
        """Zero and the maximum, if that was stated."""
        if not self.is_capped or (self.scores != self.floors).any():
            return self
        below = [0.0] * int(self.scores[0] > 0)
        above = [self.maximum] * int(self.maximum > _nudged(self.scores[-1]))
        scores = np.concatenate([below, self.scores, above])
        return self._replace(scores=scores, floors=scores)

    def filled(self, step: float, most: int) -> Self | None:
        """With every `step` between its scores, if they lie on those and are at most `most`."""
        places = (self.scores - self.scores[0]) / step
        is_even = np.abs(places - places.round()).max() < 1e-4 and places[-1] < most - 0.5
        if not is_even or (self.scores != self.floors).any():
            return None
        scores = self.scores[0] + step * np.arange(round(places[-1]) + 1)
        scores[places.round().astype(int)] = self.scores
        return self._replace(scores=scores, floors=scores)

    def as_long(self, longest: int, with_ends: bool) -> Self | None:
        """On the widest even steps that its scores allow, if those are long but not too long."""
        for scale in [self.with_ends()] * with_ends + [self]:
            span = float(scale.scores[-1] - scale.scores[0])
            for n_steps in range(max(int(span / scale.step), 1), longest):
                if long := scale.filled(span / n_steps, longest):
                    return long if n_steps >= MOST_CATEGORIES else None
        return None

    def without_strays(self, counts: Array) -> Self:
        """Only the whole and half marks, if those are nearly all of the answers."""
        scores = self.scores[is_usual := self.scores % 0.5 == 0]
        if counts[is_usual].sum() < _NEARLY_ALL * counts.sum() or len(scores) < 2:
            return self
        return self._replace(scores=scores, floors=scores)

    @property
    def step(self) -> float:
        return float(np.diff(self.scores).min())

    @property
    def limits(self) -> tuple[float, float]:
        return min(self.floors[0], 0.0), self.maximum

    def category(self, score: float) -> int | None:
        """As `Categories.encode` has it, or None for a score that is out of range."""
        low, high = self.limits
        if not (low <= _nudged(score) and score <= _nudged(high)):
            return None
        return int(self.floors[1:].searchsorted(_nudged(float(score)), "right"))


class Categories(NamedTuple):
    """Every item's, end to end."""

    sizes: Annotated[UInt8s, Saved("items", within=(2, 255))]
    scores: Annotated[Floats, Saved("outcomes")]
    floors: Annotated[Floats, Saved("outcomes")]
    maxima: Annotated[Floats, Saved("items")]
    is_capped: Annotated[NDArray[np.bool_], Saved("items")]

    @classmethod
    def right_or_wrong(cls, n_items: int) -> Self:
        scores, ones = np.tile([0.0, 1.0], n_items), np.ones(n_items)
        return cls(np.full(n_items, 2, np.uint8), scores, scores, ones, ones > 0)

    def select(self, items: Array) -> Self:
        outcomes = Rows(
            np.append(self.first, len(self.scores)),
            np.arange(len(self.scores), dtype=np.uint32),
            self.scores,
        )
        _, own, scores = outcomes.select(items)
        return type(self)(
            self.sizes[items], scores, self.floors[own], self.maxima[items], self.is_capped[items]
        )

    @classmethod
    def of(
        cls,
        tally: pd.DataFrame,
        ids: pd.Index,
        given: dict[int, Scale],
        models: Array | None,
        longest: int = LONGEST_SCALE,
    ) -> Self:
        """`tally` is as the function of that name gives it.

        Priors can place a score that nobody got. `models` names each item's model, and is None
        for a fit without priors.
        """
        _warn_of_changing_maxima(tally, ids)
        item, score, count, stated = _without_rounding_errors(tally)
        bounds = np.searchsorted(item, np.arange(len(ids) + 1))
        rows = [slice(*span) for span in pairwise(bounds)]
        scales = [
            given.get(code) or Scale.of(score[own], np.fmax.reduce(stated[own]))
            for code, own in enumerate(rows)
        ]
        n_scores, n_answers = np.diff(bounds), np.bincount(item, count, len(ids))
        is_sample = (n_scores >= _FEWEST_ON_A_SCALE) & (n_answers <= _SPARSE * n_scores)
        many = np.setdiff1d(np.flatnonzero((n_scores > MOST_CATEGORIES) | is_sample), list(given))
        longest = min(longest, _MOST_LONG_OUTCOMES // max(len(many), 1))
        banded: list[int] = []
        for code in many.astype(int).tolist():
            scale, counts = scales[code], count[rows[code]]
            long = scale.as_long(longest, with_ends=models is not None)
            if long is None and n_scores[code] > MOST_CATEGORIES:
                long = scale.without_strays(counts).as_long(longest, with_ends=models is not None)
                if long is None:
                    long, banded = scale.in_bands(counts), [*banded, code]
                else:
                    warn(
                        f"A few scores of item {ids[[code]].tolist()[0]!r} lie between its usual "
                        "marks, and count as the lower."
                    )
            scales[code] = long or scale
        if banded:
            first, most = banded[0], max(longest, MOST_CATEGORIES)
            warn(
                f"{len(banded):,} items have scores that are not among {most} evenly spaced ones, "
                f"so these are merged into bands: the {len(score[rows[first]]):,} of item "
                f"{ids[[first]].tolist()[0]!r} into {len(scales[first].scores)}. See categories_."
            )
        if models is not None:
            scales = _with_unseen_scores(scales, given, models, longest)
        scores, floors, maxima, is_capped = zip(*scales, strict=True)
        sizes = np.array([len(each) for each in scores], np.uint8)
        by_outcome = np.concatenate(scores), np.concatenate(floors)
        return cls(sizes, *by_outcome, np.array(maxima, float), np.array(is_capped, bool))

    @property
    def first(self) -> Array:
        """Each item's first outcome."""
        return self.sizes.cumsum(dtype=np.intp) - self.sizes

    @property
    def offsets(self) -> Codes:
        """The same, and then the number of outcomes."""
        return np.append(self.first, len(self.scores)).astype(np.uint32)

    @property
    def has_bands(self) -> Array:
        """By item: whether a category stands for several scores."""
        return np.logical_or.reduceat(self.scores != self.floors, self.first)

    @property
    def minima(self) -> Floats:
        """Where each item's scale starts."""
        return self.scores[self.first].clip(max=0)

    def encode(self, items: Array, scores: Array, ids: pd.Index) -> UInt8s:
        """The highest category that each score reaches."""
        if scores.dtype == np.uint8:  # right or wrong
            return scores
        sizes, first, reached = self.sizes.astype(np.intp), self.first, _nudged(scores)
        lowest, highest = self.floors[first].clip(max=0), self.maxima
        if (odd := (scores > _nudged(highest)[items]) | (reached < lowest[items])).any():
            is_known = self.is_capped[items] & odd
            row = int(np.argmax(is_known if is_known.any() else odd))
            item = items[row]
            problem = (
                f"A score of {scores[row]:g} on item {ids[[item]].tolist()[0]!r} is outside its "
                f"range, which is {lowest[item]:g} to {highest[item]:g}"
            )
            if is_known.any():
                raise ValueError(f"{problem}.")
            warn(f"{problem} as far as the model has seen. It counts as the nearest category.")
        category = np.zeros(len(items), np.uint8)
        for stride in 2 ** np.arange(int(sizes.max() - 1).bit_length())[::-1]:  # by bisection
            trial = category + stride
            floor = self.floors.take(first[items] + trial, mode="clip")
            category += ((trial < sizes[items]) & (reached >= floor)) * np.uint8(stride)
        return category

    def encode_later(self, items: Array, scores: Floats, ids: pd.Index) -> UInt8s:
        """With a warning of scores that lie between two categories of an item that has no bands."""
        category = self.encode(items, scores, ids)
        sizes, first = self.sizes.astype(np.intp), self.first
        has_bands = self.has_bands
        worth, is_top = self.scores[first[items] + category], category == sizes[items] - 1
        if (between := (scores > _nudged(worth)) & ~is_top & ~has_bands[items]).any():
            row = int(between.argmax())
            warn(
                f"{between.sum():,} scores lie between fitted ones, and count as the lower: "
                f"{scores[row]:g} on item {ids[[items[row]]].tolist()[0]!r} as {worth[row]:g}."
            )
        return category


def _with_unseen_scores(
    scales: list[Scale], given: dict[int, Scale], models: Array, longest: int
) -> list[Scale]:
    """In "pcm", steps of one size for all items give equal totals equal abilities.

    In a graded model only the order counts, so it needs just the ends.
    """
    own = {
        code: scale if len(scale.scores) > MOST_CATEGORIES else scale.with_ends()
        for code, scale in enumerate(scales)
        if code not in given
    }
    if (models == "pcm").all():
        finest = min(scale.step for scale in scales)
        is_long = max(scale.maximum for scale in scales) >= MOST_CATEGORIES
        even = {}
        for code, scale in own.items():
            most = longest if len(scale.scores) >= _FEWEST_ON_A_SCALE else MOST_CATEGORIES
            # Beside long scales, slopes make up for steps of under a mark.
            step = max(finest, min(scale.step, 1)) if is_long else finest
            even[code] = scale.filled(step, most) or scale.filled(finest, most)
        if (
            all(even.values())
            and sum(len(each.scores) - 2 for each in even.values() if each) < _MOST_LONG_OUTCOMES
        ):
            return [even.get(code) or scale for code, scale in enumerate(scales)]
    for code, scale in own.items():
        if models[code] != "graded":  # at most as many again, or the steps are a guess
            most = min(2 * len(scales[code].scores), MOST_CATEGORIES)
            own[code] = scale.filled(scales[code].step, most) or scale
    return [own.get(code, scale) for code, scale in enumerate(scales)]


def tally(responses: Responses | None) -> pd.DataFrame:
    """How often each item got each score, and the highest maximum stated beside it."""
    if responses is None:
        return pd.DataFrame({"item": 0, "score": 0.0, "count": 0, "max_score": 0.0}, range(0))
    return responses.tally()


def _without_rounding_errors(tally: pd.DataFrame) -> tuple[Array, Floats, Array, Floats]:
    """The tally's columns, with scores such as 0.3 and 0.1 + 0.2 as one."""
    item, score, count, stated = (tally[name].to_numpy() for name in tally)
    is_first = np.ones(len(item), bool)
    is_first[1:] = (item[1:] != item[:-1]) | (score[1:] > _nudged(score[:-1]))
    first = np.flatnonzero(is_first)
    return (
        item[first],
        score[first],
        np.add.reduceat(count, first),
        np.fmax.reduceat(stated, first),
    )


def _warn_of_changing_maxima(tally: pd.DataFrame, ids: pd.Index) -> None:
    if tally["max_score"].nunique() < 2:
        return
    maxima = tally.groupby("item")["max_score"].agg(["min", "max"])
    if len(changing := maxima[maxima["max"] > _nudged(maxima["min"])]):
        warn(
            f"{len(changing):,} items have more than one max_score, such as "
            f"{ids[changing.index].tolist()[0]!r} with {changing['min'].iloc[0]:g} and "
            f"{changing['max'].iloc[0]:g}. Scores are taken as they stand: put them on one scale, "
            "or give each version its own id."
        )
