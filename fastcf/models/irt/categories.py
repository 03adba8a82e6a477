"""From the scores that an item was given to its ordered categories."""

import re
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, UInt8s
from fastcf.checks import warn
from fastcf.models.irt.bank import Bank

MOST_CATEGORIES = 12
_MOST_BANDS, _ANSWERS_IN_A_BAND = 10, 8


def _nudged(scores: Any) -> Any:
    """A little higher, for scores that were summed, or kept in single precision or as text."""
    return scores + 1e-6 * abs(scores) + 1e-9


class Scale(NamedTuple):
    """One item's categories."""

    scores: Floats  # what each is worth: its one score, or the mean of its band
    floors: Floats  # the lowest score in each
    ceiling: float  # the most that can be scored, or NaN if nobody has said

    @classmethod
    def of(cls, scores: Floats, counts: Array, ceiling: float) -> Self:
        """From an item's distinct scores, in order, and how often each was given."""
        if len(scores) == 1:  # the other outcome, which nobody had
            is_top = scores[0] > 0 and not scores[0] < ceiling
            other = ceiling if scores[0] < ceiling else scores[0] + 1
            scores = np.array([0.0, scores[0]] if is_top else [scores[0], other])
        if len(scores) <= MOST_CATEGORIES:
            return cls(scores, scores, ceiling)
        # Bands with about equal numbers of answers. The lowest and highest scores never share one.
        n_bands = np.clip(counts.sum() // _ANSWERS_IN_A_BAND, 2, _MOST_BANDS)
        band = np.unique(
            (counts.cumsum() - counts / 2) * n_bands // counts.sum(), return_inverse=True
        )[1]
        band[-1] = max(band[-1], 1)
        means = np.bincount(band, counts * scores) / np.bincount(band, counts)
        return cls(means, scores[np.diff(band, prepend=-1) > 0], np.fmax(ceiling, scores[-1]))

    @property
    def limits(self) -> tuple[float, float]:
        return min(self.floors[0], 0.0), float(np.fmax(self.ceiling, self.scores[-1]))

    def category(self, score: float) -> int | None:
        """As `Categories.encode` has it, or None for a score that is out of range."""
        low, high = self.limits
        if not (low <= _nudged(score) and score <= _nudged(high)):
            return None
        return int(self.floors[1:].searchsorted(_nudged(float(score)), "right"))


class Categories(NamedTuple):
    """Every item's, end to end."""

    sizes: Array
    scores: Floats
    floors: Floats
    ceilings: Floats

    @classmethod
    def of(cls, tally: pd.DataFrame, ids: pd.Index, given: dict[int, Scale]) -> Self:
        """`tally` is as the function of that name gives it."""
        _warn_of_changing_maxima(tally, ids)
        item, score, count, ceiling = _without_rounding_errors(tally)
        bounds = np.searchsorted(item, np.arange(len(ids) + 1))
        scales, banded = [], []
        for code in range(len(ids)):
            own = slice(bounds[code], bounds[code + 1])
            if code in given:
                scales.append(given[code])
                continue
            scales.append(Scale.of(score[own], count[own], np.fmax.reduce(ceiling[own])))
            banded += [code] * (len(scales[-1].scores) < len(score[own]))
        if banded:
            first = banded[0]
            warn(
                f"{len(banded):,} items have more than {MOST_CATEGORIES} distinct scores, so these "
                f"are merged into bands: the {bounds[first + 1] - bounds[first]:,} of item "
                f"{ids[[first]].tolist()[0]!r} into {len(scales[first].scores)}. See categories_."
            )
        scores, floors, ceilings = zip(*scales, strict=True)
        sizes = np.array([len(each) for each in scores], np.uint8)
        return cls(sizes, np.concatenate(scores), np.concatenate(floors), np.array(ceilings, float))

    def encode(self, items: Array, scores: Floats, ids: pd.Index) -> UInt8s:
        """The highest category that each score reaches."""
        sizes = self.sizes.astype(np.intp)
        first = sizes.cumsum() - sizes
        highest = np.fmax(self.ceilings, self.scores[first + sizes - 1])
        lowest = self.floors[first].clip(max=0)
        reached = _nudged(scores)
        if (odd := (scores > _nudged(highest)[items]) | (reached < lowest[items])).any():
            is_known = ~np.isnan(self.ceilings[items]) & odd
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

    def warn_of_unmet(self, items: Array, scores: Floats, category: Array, ids: pd.Index) -> None:
        """Of later scores that lie between two categories of an item that has no bands."""
        sizes = self.sizes.astype(np.intp)
        first = sizes.cumsum() - sizes
        has_bands = np.logical_or.reduceat(self.scores != self.floors, first)
        worth, is_top = self.scores[first[items] + category], category == sizes[items] - 1
        if (between := (scores > _nudged(worth)) & ~is_top & ~has_bands[items]).any():
            row = int(between.argmax())
            warn(
                f"{between.sum():,} scores lie between fitted ones, and count as the lower: "
                f"{scores[row]:g} on item {ids[[items[row]]].tolist()[0]!r} as {worth[row]:g}."
            )


def tally(items: Array, scores: Floats, max_scores: Floats | None) -> pd.DataFrame:
    """How often each item got each score, and the highest maximum stated beside it."""
    codes, distinct = pd.factorize(scores, sort=True)
    cell, cells = pd.factorize(items.astype(np.int64) * len(distinct) + codes, sort=True)
    ceilings = np.full(len(cells), np.nan)
    if max_scores is not None:
        np.fmax.at(ceilings, cell, max_scores)
    item, code = np.divmod(cells, len(distinct))
    columns = {"item": item, "score": distinct[code], "count": np.bincount(cell)}
    return pd.DataFrame(columns | {"max_score": ceilings})


def _without_rounding_errors(tally: pd.DataFrame) -> tuple[Array, Floats, Array, Floats]:
    """The tally's columns, with scores such as 0.3 and 0.1 + 0.2 as one."""
    item, score, count, ceiling = (tally[name].to_numpy() for name in tally)
    is_first = np.ones(len(item), bool)
    is_first[1:] = (item[1:] != item[:-1]) | (score[1:] > _nudged(score[:-1]))
    first = np.flatnonzero(is_first)
    return (
        item[first],
        score[first],
        np.add.reduceat(count, first),
        np.fmax.reduceat(ceiling, first),
    )


def _warn_of_changing_maxima(tally: pd.DataFrame, ids: pd.Index) -> None:
    maxima = tally.groupby("item")["max_score"].agg(["min", "max"])
    if len(changing := maxima[maxima["max"] > _nudged(maxima["min"])]):
        warn(
            f"{len(changing):,} items have more than one max_score, such as "
            f"{ids[changing.index].tolist()[0]!r} with {changing['min'].iloc[0]:g} and "
            f"{changing['max'].iloc[0]:g}. Scores are taken as they stand: put them on one scale, "
            "or give each version its own id."
        )


def read_bank(bank: Bank, graded: bool, slopes_are_optional: bool) -> tuple[Floats, list[Scale]]:
    """The reported parameters as [parameter, item], and the categories, of a table of items."""
    first = "difficulty" if "difficulty" in bank.table and "threshold_1" not in bank.table else None
    steps = [bank.numbers(first or "threshold_1")]
    while (name := f"threshold_{len(steps) + 1}") in bank.table:
        steps.append(bank.numbers(name, may_be_blank=True))
    read = {f"threshold_{k + 1}" for k in range(len(steps))}
    if stray := [c for c in bank.table if re.fullmatch(r"threshold_\d+", str(c)) and c not in read]:
        raise ValueError(f"fixed_items has {stray[0]!r}, but thresholds count from 1, with no gap.")
    slopes, thresholds = bank.slopes(slopes_are_optional), np.array(steps)
    blank = np.isnan(thresholds)
    bank.refuse((blank[:-1] & ~blank[1:]).any(axis=0), "item {} has a blank between its thresholds")
    if "guess" in bank.table:
        bank.refuse(bank.numbers("guess") > 0, "item {} has a guess, which only IRT can hold")
    if graded:
        crossed = (np.diff(thresholds, axis=0) * np.sign(slopes) <= 0).any(axis=0)
        bank.refuse(crossed, "the thresholds of item {} must rise, in a graded model")

    def marks(prefix: str, default: Floats) -> Floats:
        if f"{prefix}_0" not in bank.table:
            return default
        values = np.array([bank.numbers(f"{prefix}_{k}", True) for k in range(len(steps) + 1)])
        bad = (~(np.diff(values, axis=0) > 0) & ~blank).any(axis=0)
        bank.refuse(bad, f"the {prefix}s of item {{}} must rise, one for each category")
        return values

    scores = marks("score", np.tile(np.arange(len(steps) + 1.0)[:, None], len(slopes)))
    floors, sizes = marks("floor", scores), 1 + (~blank).sum(axis=0)
    tops = bank.numbers("max_score", True) if "max_score" in bank.table else np.nan * slopes
    scales = [
        Scale(scores[:size, item], floors[:size, item], np.fmax(tops[item], scores[size - 1, item]))
        for item, size in enumerate(sizes)
    ]
    return np.vstack([slopes, thresholds[: sizes.max(initial=2) - 1]]), scales
