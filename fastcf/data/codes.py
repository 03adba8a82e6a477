"""Finds a code for no answer, such as 9 or -1, among marks that have no stated maximum."""

import re

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats

# What surveys and assessments use for omitted, not reached and the like.
_USUAL_CODE = re.compile(r"[6-9]|(6+|7+|8+|9+)[5-9]")
_MOST_CODES = 4
_ANSWERS_TO_A_MARK = 5  # then a gap among the marks is no accident of a small class
_RARE = 0.1  # of an item's answers


def tally(item: Array, score: Array, stated_maximum: Floats) -> pd.DataFrame:
    """How often each item got each score, and the highest maximum stated beside it."""
    codes, distinct = pd.factorize(score, sort=True)
    pair, pairs = pd.factorize(item.astype(np.int64) * len(distinct) + codes, sort=True)
    maxima = np.full(len(pairs), np.nan)
    np.fmax.at(maxima, pair, stated_maximum)
    items, code = np.divmod(pairs, max(len(distinct), 1))
    columns = {"item": items, "score": distinct[code], "count": np.bincount(pair)}
    return pd.DataFrame(columns | {"max_score": maxima})


def far_scores(tallied: pd.DataFrame) -> pd.DataFrame:
    """The rows of a `tally` whose score lies far from all the other marks."""
    distinct = np.unique(tallied["score"])
    if np.isin(distinct, range(6)).all() and (np.diff(distinct) < 3).all():  # as most tests are
        return tallied[:0]
    is_stated = tallied["max_score"].notna().groupby(tallied["item"]).transform("any")
    marks = tallied[~is_stated].astype({"score": float})
    counts = marks.groupby("score")["count"].sum()
    is_far = marks["score"].isin(_far_below(counts))
    counts = counts[counts.index >= 0]  # a penalty for a wrong answer is no part of the scale
    is_code = marks["score"].isin([s for s in counts.index[counts.index > 5] if _is_usual(s)])
    if len(above := _far_above(counts)):
        is_above = marks["score"].isin(above)
        n_others = (~is_above & (marks["score"] >= 0)).groupby(marks["item"]).transform("sum")
        # Over all the items that have it, since a real top mark is rare on a hard one.
        by_score = marks.assign(n=marks.groupby("item")["count"].transform("sum")).groupby("score")
        count, n_answers = (by_score[name].transform("sum") for name in ("count", "n"))
        is_rare = (count < _RARE * n_answers) | (by_score["count"].transform("max") == 1)
        # An item that is worth more than the rest has its top mark often, or beside 0 alone.
        is_odd = (n_others > 1) & (is_code | is_rare) | is_code & (len(above) == 1)
        is_far |= is_above & (is_above & is_odd).any()
    is_far |= is_code & _is_far_within_its_item(marks, is_code)
    steps = marks.groupby("item")["score"].diff().groupby(marks["item"])
    is_rubric = (steps.transform("count") > 1) & (steps.transform("min") == steps.transform("max"))
    return marks[is_far & ~is_rubric]  # whose marks are evenly spaced, as 0, 3, 6 and 9 are


def refuse_codes(tallied: pd.DataFrame, item_ids: pd.Index) -> None:
    if len(far := far_scores(tallied)):
        item, score = item_ids[far["item"]].tolist()[0], far["score"].iloc[0]
        raise ValueError(
            f"The score {score:g} on item {item!r} is far from the other marks. If it is a code "
            f"for no answer, drop those rows, as read_marks(table, missing={score:g}) does. If it "
            "is a real mark, state each item's maximum in a column max_score."
        )


def _is_usual(score: float) -> bool:
    return score.is_integer() and bool(_USUAL_CODE.fullmatch(f"{score:.0f}"))


def _far_above(counts: pd.Series) -> Floats:
    """The highest of the distinct scores, where a wide gap parts them from the rest."""
    scores = counts.index.to_numpy(float)
    for n_top in range(min(_MOST_CODES, len(scores) - 2), 0, -1):
        rest, top = scores[:-n_top], scores[-n_top:]
        gap, span, step = top[0] - rest[-1], np.ptp(rest), max(np.median(np.diff(rest)), 1)
        are_usual = all(map(_is_usual, top))
        is_well_seen = counts.iloc[:-n_top].sum() >= _ANSWERS_TO_A_MARK * len(rest)
        least_gap = span / 2 if are_usual and is_well_seen else 2 * span
        if (are_usual or n_top == 1 or is_well_seen) and gap >= max(least_gap, 3 * step):
            return top
    return scores[:0]


def _far_below(counts: pd.Series) -> Floats:
    """Likewise the lowest, which must be negative whole numbers."""
    scores = counts.index.to_numpy(float)
    for n_low in range(min(_MOST_CODES, len(scores) - 2), 0, -1):
        low, rest = scores[:n_low], scores[n_low:]
        step = np.median(np.diff(rest)[:_MOST_CODES])
        least_gap = 2 * step if rest[0] >= 0 else np.ptp(rest)
        is_centred = np.isin(-low, rest).all() and np.isin(-rest, scores).all()  # as -2, -1, 1, 2
        is_far = rest[0] - low[-1] >= max(least_gap, 2) and not is_centred
        if is_far and low[-1] < 0 and not (low % 1).any():
            return low
    return scores[:0]


def _is_far_within_its_item(marks: pd.DataFrame, is_code: pd.Series) -> pd.Series:
    """A 9 on a right-or-wrong item is a code, even where an essay can earn 9."""
    others = marks[["score", "count"]].mask(is_code, axis=0).groupby(marks["item"])
    highest, n_marks = (others["score"].transform(how) for how in ("max", "count"))
    is_well_seen = others["count"].transform("sum") >= _ANSWERS_TO_A_MARK * n_marks
    scores = marks.groupby("item")["score"]
    is_past_a_gap = (
        (scores.diff() > 3) & (marks["score"] == scores.transform("max")) & (n_marks > 3)
    )
    return ((marks["score"] >= 3 * highest) & (n_marks > 1) | is_past_a_gap) & is_well_seen
