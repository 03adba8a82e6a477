"""The tables of questions and of students, cut to a length that a browser shows at once."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from fastcf.irt.inference.items import ALL_RIGHT, ALL_WRONG, OFF_SCALE, TOO_FEW
from fastcf.report.charts import across
from fastcf.report.sitting import Sitting
from fastcf.scores.classical import residuals

MARGIN = 1.96  # standard errors in a 95% interval

_MOST_ROWS = 3000
_CLEARLY_BELOW = -1.645  # standard errors: one-sided, 5%
_WELL_BELOW = -0.1  # of the marks, since over many answers even a small gap is clear
DOING_WELL = 0.7  # of the marks; nobody above it is said to need help
_LOWEST_FEW, _MOST_LOWEST = 5, 24
_MANY_BLANKS = 0.25  # of the questions


class Listing(NamedTuple):
    rows: list[Any]
    total: int  # with the rows that are left out


def students(sitting: Sitting, users: pd.DataFrame) -> pd.DataFrame:
    """Each student's mark, their ability from the model's `users`, and whether they need help."""
    responses = sitting.responses
    table = pd.DataFrame(
        {
            "score": responses.sum_by_user(responses.score),
            "max_score": responses.sum_by_user(responses.maximum),
            "n_answers": responses.sum_by_user(),
            "n_blank": responses.sum_by_user(sitting.is_blank).astype(int),
        },
        index=responses.users.ids.rename("user_id"),
    )
    table = table.join(sitting.users.rename_axis("user_id"))
    table["share"] = table["score"] / table["max_score"]
    is_better = table["later_score"] > table["score"]
    for part in "score", "max_score":
        table[f"best_{part}"] = table[part].mask(is_better, table[f"later_{part}"])
    # Against what the class scored on the very questions that the student met.
    residual = residuals(responses)
    variance = (responses.sum_by_item(residual**2) / responses.sum_by_item())[responses.item]
    gap = responses.sum_by_user(residual * responses.maximum)
    error = np.sqrt(responses.sum_by_user(variance * responses.maximum**2))
    table["class_share"] = (table["score"] - gap) / table["max_score"]
    table["is_behind"] = gap < np.minimum(_CLEARLY_BELOW * error, _WELL_BELOW * table["max_score"])
    left_many = table["n_blank"] >= np.maximum(_MANY_BLANKS * table["n_answers"], 2)
    table["needs_help"] = (table["is_behind"] | left_many) & (table["share"] < DOING_WELL)
    table["n_blank"] += np.bincount(sitting.skipped[0], minlength=len(table))
    return _with_intervals(table, users["ability"].to_numpy(), users["ability_se"].to_numpy())


def questions(sitting: Sitting, items: pd.DataFrame) -> pd.DataFrame:
    """Each question's results. A suspect one has no difficulty: its curve has no true midpoint."""
    responses = sitting.responses
    table = pd.DataFrame(
        {
            "share": responses.sum_by_item(responses.share) / responses.sum_by_item(),
            "n_answers": responses.sum_by_item(),
            "n_right": responses.sum_by_item(responses.share == 1).astype(int),
            "n_blank": responses.sum_by_item(sitting.is_blank).astype(int)
            + np.bincount(sitting.skipped[1], minlength=len(items)),
            "max_score": pd.Series(responses.maximum).groupby(responses.item).max().to_numpy(),
            "has_partial": responses.sum_by_item(responses.is_partial) > 0,
            "flag": items["flag"].to_numpy(),
            "trend": (items["item_rest_correlation"] * np.sqrt(items["n_answers"])).to_numpy(),
            "position": np.arange(len(items)),
        },
        index=responses.items.ids.rename("item_id"),
    )
    # To the model, an item's lowest score is wrong and its highest right, whatever they are worth.
    is_partly_right = table["share"] % 1 > 0
    table["flag"] = table["flag"].mask(
        table["flag"].isin([ALL_RIGHT, ALL_WRONG]) & is_partly_right, ""
    )
    # With partial credit there are several thresholds, and no one difficulty.
    difficulty, error = items.reindex(columns=["difficulty", "difficulty_se"]).to_numpy().T
    is_sound = table["flag"].isin(["", TOO_FEW, OFF_SCALE])
    return _with_intervals(table, np.where(is_sound, difficulty, np.nan), error)


def lowest(students: pd.DataFrame) -> pd.DataFrame:
    """The lowest few marks, with all who tie, less those who are named as needing help anyway."""
    few = students.nsmallest(min(_LOWEST_FEW, max(len(students) // 4, 1)), "share", keep="all")
    if len(few) > _MOST_LOWEST:
        few = few[few["share"] < few["share"].max()]
    return few[~few["needs_help"] & (few["share"] < students["share"].max())]


def hardness(questions: pd.DataFrame) -> pd.Series:
    """A question with no difficulty stands among those that were as often right."""
    known = questions.dropna(subset="estimate")
    if questions["has_partial"].any() or known.empty:
        return -questions["share"]
    like = np.interp(-questions["share"], np.sort(-known["share"]), np.sort(known["estimate"]))
    filled = questions["estimate"].fillna(pd.Series(like, questions.index))
    return filled.mask(questions["share"] == 0, np.inf).mask(questions["share"] == 1, -np.inf)


def listing(table: pd.DataFrame, scores: pd.Series) -> Listing:
    return Listing(list(extremes(table, scores).itertuples()), len(table))


def extremes(table: pd.DataFrame, scores: pd.Series) -> pd.DataFrame:
    """The whole of a short table; of a long one, the rows with the lowest and highest scores."""
    rank = scores.rank(method="first", na_option="bottom")
    return table[(rank <= _MOST_ROWS // 2) | (rank > len(table) - _MOST_ROWS // 2)]


def reliability_range(reliability: float, n_students: int, n_answers: float) -> tuple[float, float]:
    """Feldt's 95% interval for a reliability, from students with `n_answers` each."""
    freedom = max(n_students - 1, 1)
    ratios = stats.f.ppf([0.975, 0.025], freedom, freedom * max(n_answers - 1, 1))
    low, high = (1 - (1 - reliability) * ratios).clip(0, 1)
    return low, high


def _with_intervals(table: pd.DataFrame, estimate: Any, error: Any) -> pd.DataFrame:
    margin = MARGIN * np.where(np.isnan(error), np.inf, error)
    return table.assign(
        estimate=estimate,
        error=error,
        margin=margin,
        left=across(estimate - margin),
        middle=across(estimate),
        right=across(estimate + margin),
    )
