"""What counts towards a mark: blanks and repeated attempts, on a test and in a practice log."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import check_choice, check_memory
from fastcf.data.responses import Responses

# On a test that all sat, most questions are answered and somebody answers nearly all, which
# nobody does where students get different forms. Practice has more repeats than a resit.
_FILLED, _NEARLY_EVERYTHING, _MOST_ATTEMPTS = 0.6, 0.9, 3


class Sitting(NamedTuple):
    responses: Responses  # with a score for every entry
    is_blank: Array
    is_one_test: bool
    blanks_score_zero: bool
    n_gaps: int  # blanks that the other choice of `blank` would change
    n_repeats: int  # later attempts that do not count


def sitting_of(table: Any, blank: str | None) -> Sitting:
    check_choice("blank", blank, [None, "skip", "wrong"])
    responses = Responses.of_marks(table, blanks=True).in_order()
    responses.refuse_codes()
    responses = replace(responses, stated_maximum=responses.maximum)  # whichever attempts count
    responses = responses.with_raters_averaged()
    took_part = responses.sum_by_user(~responses.is_blank) > 0
    if blank != "wrong" or not took_part.any():
        responses = responses.where(took_part[responses.user])  # the others were absent

    n_items, n_rows, is_first = len(responses.items), len(responses), responses.is_first_attempt
    n_met = responses.sum_by_user(is_first)
    is_one_test = bool(
        n_met.mean() >= _FILLED * n_items
        and n_met.max() >= _NEARLY_EVERYTHING * n_items
        and n_rows <= _MOST_ATTEMPTS * is_first.sum()
    )
    if is_one_test:
        responses = responses.where(is_first)
    n_repeats = n_rows - len(responses)

    blanks_score_zero = is_one_test if blank is None else blank == "wrong"
    if blanks_score_zero or is_one_test:
        check_memory(200 * len(n_met) * n_items, "Scoring every unanswered question as wrong")
        responses = responses.with_gaps_as_blanks()
    is_blank = responses.is_blank
    n_gaps = int(is_blank.sum())
    if blanks_score_zero:
        responses = replace(responses, score=np.nan_to_num(responses.score))
    else:
        responses, is_blank = responses.where(~is_blank), is_blank[~is_blank]
    if responses.choice is not None:  # blanks that were scored before they came here
        has_choice = pd.notna(responses.choice)
        has_options = (responses.sum_by_item(has_choice) > 0)[responses.item]
        is_blank |= ~has_choice & (responses.score == 0) & has_options
    return Sitting(responses, is_blank, is_one_test, blanks_score_zero, n_gaps, n_repeats)
