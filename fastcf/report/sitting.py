"""What counts towards a mark: blanks and repeated attempts, on a test and in a practice log."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import check_choice, check_memory
from fastcf.data.cells import text
from fastcf.data.ids import UNSEEN
from fastcf.data.responses import Responses

# On a test that all sat, most questions are answered and somebody answers nearly all, which
# nobody does where students get different forms. Practice has more repeats than a resit.
_FILLED, _NEARLY_EVERYTHING, _MOST_ATTEMPTS = 0.6, 0.9, 3
_MOST_TO_ORDER, _USERS_TO_AGREE = 200, 30
_N_EARLIER = "n_earlier_sittings"


class Sitting(NamedTuple):
    responses: Responses  # with a score for every entry
    is_blank: Array
    skipped: tuple[Array, Array]  # the user and the item of each blank that is left out
    is_one_test: bool
    blanks_score_zero: bool
    n_repeats: int  # later attempts that do not count
    users: pd.DataFrame  # name, n_unmarked, and the score and maximum of the best later attempt
    item_order: Array  # as in the table
    ratings: Responses | None  # each rater's own marks, of which `responses` has the means
    absent: dict[str, str]  # by id, the name of whoever answered nothing


def sitting_of(table: Any, blank: str | None) -> Sitting:
    check_choice("blank", blank, [None, "skip", "wrong"])
    given = Responses.of_marks(table, blanks=True)
    given.refuse_codes()
    details = given.details.assign(**{_N_EARLIER: _earlier_sittings(given)})
    responses = replace(given, details=details).in_order()
    responses = replace(responses, stated_maximum=responses.maximum)  # whichever attempts count
    ratings, responses = responses, responses.with_raters_averaged()
    took_part = responses.sum_by_user(~responses.is_blank) > 0
    everyone = _about_users(responses, has_resits=False)["name"]
    if blank != "wrong" or not took_part.any():
        responses = responses.where(took_part[responses.user])  # the others were absent

    n_items, n_rows, is_first = len(responses.items), len(responses), responses.is_first_attempt
    n_met = responses.sum_by_user(is_first)
    is_one_test = bool(
        n_met.mean() >= _FILLED * n_items
        and n_met.max() >= _NEARLY_EVERYTHING * n_items
        and n_rows <= _MOST_ATTEMPTS * is_first.sum()
    )
    is_first = is_first & ~_belongs_to_a_resit(responses)
    users = _about_users(responses, has_resits=is_one_test and not is_first.all())
    if is_one_test:
        responses = responses.where(is_first)
    n_repeats = n_rows - len(responses)

    blanks_score_zero = is_one_test if blank is None else blank == "wrong"
    if blanks_score_zero or is_one_test:
        check_memory(200 * len(n_met) * n_items, "Scoring every unanswered question as wrong")
        responses = responses.with_gaps_as_blanks()
    is_blank = responses.is_blank | _is_scored_blank(responses)
    is_skipped = is_blank if blank == "skip" else responses.is_blank & (not blanks_score_zero)
    counted = replace(responses, score=np.nan_to_num(responses.score)).where(~is_skipped)
    user = counted.users.find(responses.users.ids)[responses.user[is_skipped]]
    item = counted.items.find(responses.items.ids)[responses.item[is_skipped]]
    is_known = (user != UNSEEN) & (item != UNSEEN)
    order = counted.items.find(given.items.ids)[_item_order(given)]
    return Sitting(
        counted,
        is_blank[~is_skipped],
        (user[is_known], item[is_known]),
        is_one_test,
        blanks_score_zero,
        n_repeats,
        users.loc[counted.users.ids],
        order[order != UNSEEN],
        ratings.where(ratings.is_first_mark | (not is_one_test)) if ratings.has_raters else None,
        {str(user): name for user, name in everyone.drop(counted.users.ids).items()},
    )


def _is_scored_blank(responses: Responses) -> Array:
    """The blanks that were given their zero before they came here."""
    if responses.choice is None:
        return responses.is_true("blank")
    has_choice = pd.notna(responses.choice)
    has_options = (responses.sum_by_item(has_choice) > 0)[responses.item]
    return responses.is_true("blank") | ~has_choice & (responses.score == 0) & has_options


def _earlier_sittings(responses: Responses) -> Array:
    """By answer: how often its user had sat the test before, if the table numbers the attempts."""
    if responses.attempt is None:
        return np.zeros(len(responses), int)
    attempt, user = pd.Series(responses.attempt), responses.user
    # With one row for each pair, the number may be only how many tries that question took.
    is_repeated = attempt.groupby([user, responses.item]).transform("nunique") > 1
    n_earlier = attempt.groupby(user).rank(method="dense").fillna(1) - 1
    return (n_earlier * is_repeated.groupby(user).transform("any")).to_numpy(int)


def _belongs_to_a_resit(responses: Responses) -> Array:
    """A later sitting's answers, but for questions that most users met only in a later wave."""
    is_later, half = responses.details[_N_EARLIER].to_numpy() > 0, len(responses.users) / 2
    at_first, at_all = map(responses.sum_by_item, (~is_later, responses.is_first_attempt))
    return is_later & ~((at_first < half) & (at_all > half))[responses.item]


def _about_users(responses: Responses, has_resits: bool) -> pd.DataFrame:
    details = responses.details.reindex(columns=["user_name", "n_unmarked"])
    firsts = details.groupby(responses.user).first()
    users = pd.DataFrame({
        "name": [text(name) for name in firsts["user_name"]],
        "n_unmarked": pd.to_numeric(firsts["n_unmarked"], errors="coerce").fillna(0).astype(int),
        "later_score": np.nan,
        "later_max_score": np.nan,
    })  # fmt: skip
    if has_resits:
        marks = pd.DataFrame({"later_score": responses.score, "later_max_score": responses.maximum})
        attempt = marks.groupby([responses.user, responses.item]).cumcount().to_numpy()
        attempt = np.maximum(attempt, responses.details[_N_EARLIER].to_numpy())
        is_later = attempt > 0
        sittings = marks[is_later].groupby([responses.user[is_later], attempt[is_later]]).sum()
        users.update(sittings.sort_values("later_score").groupby(level=0).last())
    return users.set_axis(responses.users.ids)


def _item_order(responses: Responses) -> Array:
    """The order that the fullest users' rows agree on, or else the items' natural one."""
    natural = np.arange(len(responses.items))
    if len(natural) > _MOST_TO_ORDER:
        return natural
    order: list[int] = []
    for user in np.argsort(-responses.sum_by_user(), kind="stable")[:_USERS_TO_AGREE]:
        at = -1
        for item in pd.unique(responses.item[responses.user == user]).tolist():
            if item not in order:
                order.insert(at + 1, item)
            if order.index(item) < at:
                return natural
            at = order.index(item)
    return np.concatenate([order, np.setdiff1d(natural, order)])
