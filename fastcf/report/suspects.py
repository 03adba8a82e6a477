"""The questions that a teacher should look at, most urgent first."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.analysis.classical import rest_abilities
from fastcf.analysis.items import ALL_RIGHT, ALL_WRONG, FLAT, MISKEYED, OPPOSED
from fastcf.arrays import Array, Floats
from fastcf.data.responses import Responses
from fastcf.numerics import rank_bins
from fastcf.report import charts

_URGENCY = {flag: rank for rank, flag in enumerate([MISKEYED, OPPOSED, ALL_WRONG, FLAT, ALL_RIGHT])}
_MOST_CURVES = 300
_FEWEST_TO_SURPRISE = 100  # in a smaller class, all are often right, or wrong, on a sound question
# In one class, a flat question must show a clear fall; where there are choices, their own test
# takes its place. That keeps accusations under 6% of sound quizzes (bench/quizzes.py).
_ONE_CLASS, _CLEAR_FALL = 50, -1.645
_MOST_BINS, _ANSWERS_IN_A_BIN = 8, 8
_ABLER = 0.3  # standard deviations: a smaller lead is not worth a mention
_MOST_NAMES = 40  # students, for listing who chose what


class Half(NamedTuple):
    earned: float  # full marks count as 1
    size: int


class Suspect(NamedTuple):
    item: Any  # a row of the table of questions
    halves: tuple[Half, Half] | None  # the weaker and the stronger students, who add up to all
    curve: charts.Curve
    choosers: dict[str, list[Any]]  # by option; empty for a large class
    choosers_are_abler: bool  # those of the better key, than the rest


def with_better_keys(questions: pd.DataFrame, options: pd.DataFrame | None) -> pd.DataFrame:
    """Add each question's `better_key`, and settle which `is_suspect`."""
    better = {} if options is None else dict(options.index[options["better_key"]].tolist())
    better_key = pd.Series([better.get(item, "") for item in questions.index], questions.index)
    flag = questions["flag"].mask(better_key != "", MISKEYED)
    n_answers = questions["n_answers"]
    is_unremarkable = flag.isin([ALL_RIGHT, ALL_WRONG]) & (n_answers < _FEWEST_TO_SURPRISE)
    falls = (questions["trend"] < _CLEAR_FALL) & (options is None)
    is_unremarkable |= (flag == FLAT) & (n_answers < _ONE_CLASS) & ~falls
    return questions.assign(
        better_key=better_key,
        flag=flag,
        is_suspect=flag.isin(list(_URGENCY)) & ~is_unremarkable,
        estimate=questions["estimate"].mask(better_key != ""),
    )


def find_suspects(responses: Responses, questions: pd.DataFrame) -> list[Suspect]:
    if not questions["is_suspect"].any():
        return []
    urgency = questions["flag"].map(_URGENCY).mask(questions["better_key"] != "", -1)
    ranked = questions.assign(urgency=urgency)[questions["is_suspect"]]
    ranked = ranked.sort_values(["urgency", "trend", "n_answers"], ascending=[True, True, False])
    ranked = ranked.head(_MOST_CURVES)
    entries = np.flatnonzero(np.isin(responses.item, ranked["position"]))
    by_item = pd.Series(entries).groupby(responses.item[entries]).indices
    abilities = rest_abilities(responses)
    return [
        _suspect(responses, abilities, item, entries[by_item[item.position]])
        for item in ranked.itertuples()
    ]


def _suspect(responses: Responses, abilities: Floats, item: Any, entries: Array) -> Suspect:
    ability = abilities[entries]
    bins = _bins(ability, np.clip(len(entries) // _ANSWERS_IN_A_BIN, 2, _MOST_BINS))
    counts, sums, shares = (
        np.bincount(bins, weights) for weights in (None, ability, responses.share[entries])
    )
    curve = charts.curve(sums / counts, shares / counts, counts)
    half = _bins(ability, 2)
    earned, sizes = np.bincount(half, responses.share[entries]), np.bincount(half)
    halves = (Half(earned[0], sizes[0]), Half(earned[1], sizes[1])) if half.any() else None
    choosers: dict[str, list[Any]] = {}
    are_abler = False
    if responses.choice is not None:
        chosen = responses.choice[entries]
        is_better = chosen == item.better_key
        are_abler = 0 < is_better.mean() < 1 and _gap(ability, is_better) > _ABLER
        if len(entries) <= _MOST_NAMES:
            for choice, user in zip(
                chosen, responses.users.ids[responses.user[entries]], strict=True
            ):
                choosers.setdefault(choice, []).append(user)
    return Suspect(item, halves, curve, choosers, are_abler)


def _gap(ability: Floats, is_chooser: Array) -> float:
    return ability[is_chooser].mean() - ability[~is_chooser].mean()


def _bins(ability: Floats, n_bins: int) -> Array:
    """Groups of about equal size, by rising ability. Equal abilities are never split."""
    return np.unique(rank_bins(ability, n_bins), return_inverse=True)[1]
