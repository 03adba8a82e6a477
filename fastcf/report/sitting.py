"""What counts towards a mark: blanks and repeated attempts, on a test and in a practice log."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import check_choice, check_memory
from fastcf.measurement.scored import Scored

# A test that all sat has most of its cells filled, and somebody who answered nearly everything,
# which nobody does where students get different forms. Practice has more repeats than a resit.
_FILLED, _NEARLY_EVERYTHING, _MOST_ATTEMPTS = 0.6, 0.9, 3


class Sitting(NamedTuple):
    scored: Scored  # with a score for every entry
    is_blank: Array
    is_one_test: bool
    blanks_score_zero: bool
    n_gaps: int  # blanks that the other choice of `blank` would change
    n_repeats: int  # later attempts that do not count


def sitting_of(responses: Any, blank: str | None) -> Sitting:
    check_choice("blank", blank, [None, "skip", "wrong"])
    scored = Scored.of(responses)
    if not (is_given := ~np.isnan(scored.score)).all() and blank != "wrong":
        scored = scored.where(scored.by_user(is_given)[scored.user] > 0)  # the others were absent
    n_users, n_items = len(scored.users), len(scored.items)
    is_first = ~pd.Index(scored.user * n_items + scored.item).duplicated()
    n_met = scored.by_user(is_first)
    is_one_test = bool(
        n_met.mean() >= _FILLED * n_items
        and n_met.max() >= _NEARLY_EVERYTHING * n_items
        and len(is_first) <= _MOST_ATTEMPTS * is_first.sum()
    )
    if is_one_test:
        scored = scored.where(is_first)
    n_repeats = len(is_first) - len(scored.user)

    # A program's export has scored its blanks. What it leaves out was not given, or is not marked.
    fills_gaps = "program" not in getattr(responses, "attrs", {})
    blanks_score_zero = is_one_test if blank is None else blank == "wrong"
    if blanks_score_zero and fills_gaps:
        scored = _with_every_pair(scored)
    is_blank = np.isnan(scored.score)
    n_gaps = int(is_blank.sum())
    if blanks_score_zero:
        scored = replace(scored, score=np.nan_to_num(scored.score))
    else:
        scored = scored.where(~is_blank)
        if is_one_test and fills_gaps:
            n_gaps = n_users * n_items - len(scored.user)
        is_blank = np.zeros(len(scored.user), bool)
    if scored.choice is not None:  # blanks that were scored before they came here
        has_choice = pd.notna(scored.choice)
        is_blank |= (
            ~has_choice & (scored.score == 0) & (scored.by_item(has_choice) > 0)[scored.item]
        )
    return Sitting(scored, is_blank, is_one_test, blanks_score_zero, n_gaps, n_repeats)


def _with_every_pair(scored: Scored) -> Scored:
    """Add a blank for each question that a student has no entry for."""
    shape = len(scored.users), len(scored.items)
    check_memory(200 * shape[0] * shape[1], "Scoring every unanswered question as wrong")
    is_missing = np.ones(shape, bool)
    is_missing[scored.user, scored.item] = False
    user, item = np.nonzero(is_missing)
    maxima = np.zeros(shape[1])
    np.maximum.at(maxima, scored.item, scored.maximum)
    nothing = np.full(len(user), None)
    return replace(
        scored,
        user=np.concatenate([scored.user, user]),
        item=np.concatenate([scored.item, item]),
        score=np.concatenate([scored.score, np.full(len(user), np.nan)]),
        maximum=np.concatenate([scored.maximum, maxima[item]]),
        choice=None if scored.choice is None else np.concatenate([scored.choice, nothing]),
        key=None if scored.key is None else np.concatenate([scored.key, nothing]),
    )
