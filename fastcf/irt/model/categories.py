"""From the scores that an item was given to its ordered categories."""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Codes, Floats, UInt8s
from fastcf.checks import warn
from fastcf.data.responses import Responses, full_marks
from fastcf.storage.state import Saved

MOST_CATEGORIES = 12
_MOST_BANDS, _ANSWERS_IN_A_BAND = 10, 8


def _nudged(scores: Any) -> Any:
    """A little higher, for scores that were summed, or kept in single precision or as text."""
    return scores + 1e-6 * abs(scores) + 1e-9


class Scale(NamedTuple):
    """One item's categories."""

    scores: Floats  # what each is worth: its one score, or the mean of its band
    floors: Floats  # the lowest score in each
    maximum: float
    is_capped: bool  # whether a later score above the maximum is an error

    @classmethod
    def of(cls, scores: Floats, counts: Array, stated_maximum: float) -> Self:
        """From an item's distinct scores, in order, and how often each was given."""
        maximum = float(full_marks(scores[-1], stated_maximum))
        if len(scores) == 1:  # the other category, which nobody had
            scores = np.array([scores[0], maximum] if scores[0] < maximum else [0.0, maximum])
        if len(scores) <= MOST_CATEGORIES:
            return cls(scores, scores, maximum, not np.isnan(stated_maximum))
        # Bands with about equal numbers of answers. The lowest and highest scores never share one.
        n_bands = np.clip(counts.sum() // _ANSWERS_IN_A_BAND, 2, _MOST_BANDS)
        band = np.unique(
            (counts.cumsum() - counts / 2) * n_bands // counts.sum(), return_inverse=True
        )[1]
        band[-1] = max(band[-1], 1)
        means = np.bincount(band, counts * scores) / np.bincount(band, counts)
        return cls(means, scores[np.diff(band, prepend=-1) > 0], maximum, True)

    def with_unseen(self, step: float | None, most: int) -> Self:
        """With the stated ends, and every `step` between unless that makes over `most` scores."""
        if (self.scores != self.floors).any():
            return self
        scores = self.scores
        if self.is_capped:
            below = [0.0] * int(scores[0] > 0)
            above = [self.maximum] * int(self.maximum > _nudged(scores[-1]))
            scores = np.concatenate([below, scores, above])
        if step:
            places = (scores - scores[0]) / step
            if np.abs(places - places.round()).max() < 1e-5 and places[-1] < most - 0.5:
                lattice = scores[0] + step * np.arange(round(places[-1]) + 1)
                lattice[places.round().astype(int)] = scores
                scores = lattice
        return self._replace(scores=scores, floors=scores)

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

    @classmethod
    def of(
        cls, tally: pd.DataFrame, ids: pd.Index, given: dict[int, Scale], models: Array | None
    ) -> Self:
        """`tally` is as the function of that name gives it.

        Priors can place a score that nobody got. `models` names each item's model, and is None
        for a fit without priors.
        """
        _warn_of_changing_maxima(tally, ids)
        item, score, count, stated = _without_rounding_errors(tally)
        bounds = np.searchsorted(item, np.arange(len(ids) + 1))
        scales, banded = [], []
        for code in range(len(ids)):
            own = slice(bounds[code], bounds[code + 1])
            if code in given:
                scales.append(given[code])
                continue
            scales.append(Scale.of(score[own], count[own], np.fmax.reduce(stated[own])))
            banded += [code] * (len(scales[-1].scores) < len(score[own]))
        if banded:
            first = banded[0]
            warn(
                f"{len(banded):,} items have more than {MOST_CATEGORIES} distinct scores, so these "
                f"are merged into bands: the {bounds[first + 1] - bounds[first]:,} of item "
                f"{ids[[first]].tolist()[0]!r} into {len(scales[first].scores)}. See categories_."
            )
        if models is not None:
            scales = _with_unseen_scores(scales, given, models)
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
        for k in range(1, sizes.max()):
            floor = np.where(k < sizes, self.floors[first + np.minimum(k, sizes - 1)], np.inf)
            category += reached >= floor.take(items)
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


def _with_unseen_scores(scales: list[Scale], given: dict[int, Scale], models: Array) -> list[Scale]:
    """In "pcm", steps of one size for all items give equal totals equal abilities.

    In a graded model only the order counts, so it needs just the ends.
    """
    own = {code: scale for code, scale in enumerate(scales) if code not in given}
    steps = [float(np.diff(scale.scores).min()) for scale in scales]
    finest = min(steps)
    if (models == "pcm").all():
        even = {code: scale.with_unseen(finest, MOST_CATEGORIES) for code, scale in own.items()}
        if all(np.allclose(np.diff(scale.scores), finest) for scale in even.values()):
            return [even.get(code, scale) for code, scale in enumerate(scales)]
    for code, scale in own.items():  # at most as many again, or the steps are a guess
        most = min(2 * len(scale.scores), MOST_CATEGORIES)
        own[code] = scale.with_unseen(None if models[code] == "graded" else steps[code], most)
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
