"""The questions that a teacher should check, and those to teach again."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.responses import Responses
from fastcf.irt.inference.items import ALL_RIGHT, ALL_WRONG, FLAT, MISKEYED, OPPOSED
from fastcf.numerics import rank_bins
from fastcf.report import charts
from fastcf.report.choices import Version
from fastcf.scores.classical import rest_abilities

DOUBTED = "check the key"

ABOUT_THE_KEY = MISKEYED, OPPOSED, ALL_WRONG, DOUBTED

_FLAGS = *ABOUT_THE_KEY, FLAT, ALL_RIGHT
_URGENCY = {flag: rank for rank, flag in enumerate(_FLAGS)}
_MOST_CURVES, _MOST_LESSONS = 300, 9
_MOSTLY_MISSED = 0.3  # of the marks
_FEWEST_TO_SURPRISE = 100  # in a smaller class, all are often right, or wrong, on a sound question
# In one class, a flat question must show a clear fall; where there are choices, their own test
# takes its place. That keeps accusations under 6% of sound quizzes (bench/quizzes.py).
_ONE_CLASS, _CLEAR = 50, 1.645  # students, and standard errors: one-sided, 5%
_MOST_BINS, _ANSWERS_IN_A_BIN = 8, 8
_FEWEST_TO_COMPARE = 5  # students on each side
_MOST_NAMES = 40  # students, for listing who chose what


class Half(NamedTuple):
    earned: float  # full marks count as 1
    size: int


class Card(NamedTuple):
    item: Any  # a row of the table of questions
    halves: tuple[Half, Half] | None  # the weaker and the stronger students, who add up to all
    curve: charts.Curve
    version: Version | None  # the one whose choices are shown
    choosers: dict[str, list[Any]]  # by option; empty for a large class
    strongest: dict[str, int]  # what the top quarter chose, most first; "" is a blank
    choosers_are_abler: bool  # those of the key's rival, than those who chose anything else


def with_verdicts(questions: pd.DataFrame, versions: dict[Any, list[Version]]) -> pd.DataFrame:
    """Weigh each question's flag against its choices, and settle which `is_suspect`."""
    shown = [_most_doubtful(versions.get(item)) for item in questions.index]
    rivals = [version.rival if version else None for version in shown]
    has_lure = np.array([bool(version and version.lure) for version in shown])
    has_rival = np.array([rival is not None for rival in rivals])
    has_better_key = np.array([rival is not None and rival.better_key for rival in rivals])
    flag, n_answers = questions["flag"], questions["n_answers"]
    is_one_class, has_choices = n_answers < _ONE_CLASS, questions.index.isin(list(versions))
    flag = flag.mask((flag == MISKEYED) & has_choices & ~questions["has_partial"], FLAT)
    falls = (questions["trend"] < -_CLEAR) & (~has_choices | (questions["flag"] == MISKEYED))
    is_unremarkable = flag.isin([ALL_RIGHT, ALL_WRONG]) & (n_answers < _FEWEST_TO_SURPRISE)
    is_unremarkable |= (flag == FLAT) & is_one_class & ~falls
    is_unremarkable |= n_answers < 2 * _FEWEST_TO_COMPARE
    flag = flag.mask(has_rival & (is_unremarkable | ~flag.isin([MISKEYED, OPPOSED])), DOUBTED)
    is_suspect = has_rival | flag.isin(_FLAGS) & ~is_unremarkable
    is_missed = (has_lure | (questions["share"] < _MOSTLY_MISSED)) & (
        n_answers >= _FEWEST_TO_COMPARE
    )
    return questions.assign(
        log_odds=[rival.log_odds if rival else -np.inf for rival in rivals],
        is_deserted=[bool(v and v.rival and not v.n_right) for v in shown],
        is_to_teach=is_missed & ~is_suspect,
        flag=flag.mask(has_better_key, MISKEYED),
        has_better_key=has_better_key,
        is_suspect=is_suspect,
        estimate=questions["estimate"].mask(has_better_key),
    )


def _most_doubtful(versions: list[Version] | None) -> Version | None:
    def doubt(version: Version) -> tuple[float, bool, int]:
        return (
            version.rival.wrong_key if version.rival else 0,
            bool(version.lure),
            len(version.entries),
        )

    return max(versions, key=doubt) if versions else None


def most_urgent(questions: pd.DataFrame) -> pd.DataFrame:
    urgency = questions["flag"].map(_URGENCY).mask(questions["has_better_key"], -1)
    ranked = questions.assign(urgency=urgency.mask(questions["is_deserted"], -2))[
        questions["is_suspect"]
    ]
    order = {"urgency": True, "log_odds": False, "trend": True, "n_answers": False}
    return ranked.sort_values([*order], ascending=[*order.values()]).head(_MOST_CURVES)


def hardest_lessons(questions: pd.DataFrame) -> pd.DataFrame:
    """By Laplace's rule, so that a question which few met does not lead by luck."""
    missed = questions[questions["is_to_teach"]]
    share = (missed["share"] * missed["n_answers"] + 1) / (missed["n_answers"] + 2)
    return missed.loc[share.nsmallest(_MOST_LESSONS).index]


def cards(
    responses: Responses, ranked: pd.DataFrame, versions: dict[Any, list[Version]], names: Array
) -> list[Card]:
    if ranked.empty:
        return []
    entries = np.flatnonzero(np.isin(responses.item, ranked["position"]))
    by_item = pd.Series(entries).groupby(responses.item[entries]).indices
    abilities, found = rest_abilities(responses), []
    for item in ranked.itertuples():
        own, version = entries[by_item[item.position]], _most_doubtful(versions.get(item.Index))
        halves, curve = _trend(abilities[own], responses.share[own])
        choosers, are_abler = (
            _choosers(responses, abilities, version, names) if version else ({}, False)
        )
        strongest = _strongest(responses, abilities, version.entries) if version else {}
        found.append(Card(item, halves, curve, version, choosers, strongest, are_abler))
    return found


def _strongest(responses: Responses, abilities: Floats, entries: Array) -> dict[str, int]:
    assert responses.choice is not None
    top = entries[abilities[entries] >= np.quantile(abilities[entries], 0.75)]
    if len(entries) < 2 * _FEWEST_TO_COMPARE or len(top) > len(entries) / 2:
        return {}
    return dict(Counter(pd.Series(responses.choice[top]).fillna("")).most_common())


def _trend(ability: Floats, share: Floats) -> tuple[tuple[Half, Half] | None, charts.Curve]:
    bins = _bins(ability, np.clip(len(ability) // _ANSWERS_IN_A_BIN, 2, _MOST_BINS))
    counts, sums, shares = (np.bincount(bins, weights) for weights in (None, ability, share))
    half = _bins(ability, 2)
    earned, sizes = np.bincount(half, share, 2), np.bincount(half, minlength=2)
    halves = Half(earned[0], sizes[0]), Half(earned[1], sizes[1])
    curve = charts.curve(sums / counts, shares / counts, counts)
    return halves if sizes.min() >= _FEWEST_TO_COMPARE else None, curve


def _choosers(
    responses: Responses, abilities: Floats, version: Version, names: Array
) -> tuple[dict[str, list[Any]], bool]:
    assert responses.choice is not None
    entries = version.entries[pd.notna(responses.choice[version.entries])]
    chosen, ability = responses.choice[entries], abilities[entries]
    choosers: dict[str, list[Any]] = {}
    if len(entries) <= _MOST_NAMES:
        for choice, name in zip(chosen, names[responses.user[entries]], strict=True):
            choosers.setdefault(choice, []).append(name)
    is_rival = chosen == (version.rival and version.rival.choice)
    n_rival, n_other = is_rival.sum(), (~is_rival).sum()
    if min(n_rival, n_other) < _FEWEST_TO_COMPARE:
        return choosers, False
    gap = ability[is_rival].mean() - ability[~is_rival].mean()
    return choosers, bool(gap > _CLEAR * ability.std() * np.sqrt(1 / n_rival + 1 / n_other))


def _bins(ability: Floats, n_bins: int) -> Array:
    """Groups of about equal size, by rising ability. Equal abilities are never split."""
    return np.unique(rank_bins(ability, n_bins), return_inverse=True)[1]
