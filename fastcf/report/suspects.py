"""The questions that a teacher should look at, most urgent first."""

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

DOUBTED = "check the key, or teach this again"

_FLAGS = MISKEYED, OPPOSED, ALL_WRONG, DOUBTED, FLAT, ALL_RIGHT
_URGENCY = {flag: rank for rank, flag in enumerate(_FLAGS)}
_MOST_CURVES = 300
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


class Suspect(NamedTuple):
    item: Any  # a row of the table of questions
    halves: tuple[Half, Half] | None  # the weaker and the stronger students, who add up to all
    curve: charts.Curve
    version: Version | None  # the one whose choices are shown
    choosers: dict[str, list[Any]]  # by option; empty for a large class
    choosers_are_abler: bool  # those of the key's rival, than those who chose anything else


def with_verdicts(questions: pd.DataFrame, versions: dict[Any, list[Version]]) -> pd.DataFrame:
    """Weigh each question's flag against its choices, and settle which `is_suspect`."""
    rivals = [
        v.rival if (v := _most_doubtful(versions.get(item))) else None for item in questions.index
    ]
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
    return questions.assign(
        flag=flag.mask(has_better_key, MISKEYED),
        has_better_key=has_better_key,
        is_suspect=has_rival | flag.isin(_FLAGS) & ~is_unremarkable,
        estimate=questions["estimate"].mask(has_better_key),
    )


def _most_doubtful(versions: list[Version] | None) -> Version | None:
    def doubt(version: Version) -> tuple[bool, bool, int]:
        rival = version.rival
        return rival is not None and rival.better_key, rival is not None, len(version.entries)

    return max(versions, key=doubt) if versions else None


def find_suspects(
    responses: Responses, questions: pd.DataFrame, versions: dict[Any, list[Version]], names: Array
) -> list[Suspect]:
    if not questions["is_suspect"].any():
        return []
    urgency = questions["flag"].map(_URGENCY).mask(questions["has_better_key"], -1)
    ranked = questions.assign(urgency=urgency)[questions["is_suspect"]]
    ranked = ranked.sort_values(["urgency", "trend", "n_answers"], ascending=[True, True, False])
    ranked = ranked.head(_MOST_CURVES)
    entries = np.flatnonzero(np.isin(responses.item, ranked["position"]))
    by_item = pd.Series(entries).groupby(responses.item[entries]).indices
    abilities, suspects = rest_abilities(responses), []
    for item in ranked.itertuples():
        own, version = entries[by_item[item.position]], _most_doubtful(versions.get(item.Index))
        halves, curve = _trend(abilities[own], responses.share[own])
        choosers, are_abler = (
            _choosers(responses, abilities, version, names) if version else ({}, False)
        )
        suspects.append(Suspect(item, halves, curve, version, choosers, are_abler))
    return suspects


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
