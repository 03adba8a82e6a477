"""Each skill's results, for the class and for each student, from their own answers alone."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc

from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.data.skills import skill_columns
from fastcf.report.tables import DOING_WELL, MARGIN, Listing, extremes, listing

FEWEST_TO_JUDGE = 3  # answers

_MOST_COLUMNS = 10
_WEAKEST = 3
_STRUGGLING = 0.5
_SURE = 0.9  # that a student is under half, before the skill is called their weakness
_NEARLY_ALL = 0.9  # of the answers: such a skill is the whole subject, and names no weakness
_PRIOR_ANSWERS = 2  # as in Laplace's rule, but at the student's overall share and not at a half


class Mastery(NamedTuple):
    skills: Listing  # weakest first
    columns: list[Any]  # every skill, or none if they are too many for a grid
    students: Listing  # pairs of an id and its results by skill: all of them, or the weak ones


def summarise_mastery(responses: Responses, skills: Any) -> Mastery:
    results = by_student_and_skill(responses, skills)
    by_skill = results.groupby("skill", sort=True)
    totals = by_skill[["score", "max_score", "n_answers", "is_judged", "is_struggling"]].sum()
    totals = _with_estimates(totals, responses.score.sum() / responses.maximum.sum())
    totals = totals.set_axis(by_skill["name"].first()).sort_values("mastery", kind="stable")

    overall = pd.Series(
        responses.sum_by_user(responses.score) / responses.sum_by_user(responses.maximum)
    )
    overall = overall[np.unique(results["user"])]
    shown = extremes(overall, overall).index
    results = results[results["user"].isin(shown)]
    columns = list(totals.index) if len(totals) <= _MOST_COLUMNS else []
    if not columns:
        specific = totals.index[totals["n_answers"] < _NEARLY_ALL * len(responses.user)]
        results = results[results["name"].isin(specific)]
        # Whoever has no clear weakness gets the skills on which they lost most, if they lost much.
        has_weakness = results.groupby("user")["is_weakness"].transform("any")
        results = results[results["is_weakness"] | ~has_weakness & (results["share"] < DOING_WELL)]
        results = results.sort_values("mastery", kind="stable").groupby("user").head(_WEAKEST)
    by_student: dict[int, dict[Any, Any]] = {user: {} for user in shown}
    for result in results.itertuples():
        by_student[result.user][result.name] = result
    rows = [(responses.users.ids[user], found) for user, found in by_student.items()]
    return Mastery(listing(totals, totals["mastery"]), columns, Listing(rows, len(overall)))


def by_student_and_skill(responses: Responses, skills: Any) -> pd.DataFrame:
    item_ids, skill_ids = skill_columns(skills)
    names, skill = Vocabulary.of(skill_ids)
    needs = pd.DataFrame(
        {"item": responses.items.encode(item_ids), "skill": skill}
    ).drop_duplicates()
    answers = pd.DataFrame(
        {
            "user": responses.user,
            "item": responses.item,
            "score": responses.score,
            "max_score": responses.maximum,
        }
    )
    results = (
        answers.merge(needs, on="item")
        .groupby(["user", "skill"], as_index=False)
        .agg(score=("score", "sum"), max_score=("max_score", "sum"), n_answers=("score", "size"))
    )
    overall = (responses.sum_by_user(responses.score) / responses.sum_by_user(responses.maximum))[
        results["user"]
    ]
    results = _with_estimates(results, overall).assign(name=names.ids[results["skill"]])
    results["is_judged"] = results["n_answers"] >= FEWEST_TO_JUDGE
    results["is_struggling"] = results["is_judged"] & (results["share"] < _STRUGGLING)
    right, wrong = (
        results["n_answers"] * results["share"],
        results["n_answers"] * (1 - results["share"]),
    )
    is_sure = betainc(right + 0.5, wrong + 0.5, _STRUGGLING) > _SURE  # under Jeffreys' prior
    results["is_weakness"] = results["is_judged"] & is_sure & (results["share"] <= overall)
    return results


def _with_estimates(table: pd.DataFrame, overall: Any) -> pd.DataFrame:
    """Add the plain `share`, a `mastery` drawn towards `overall`, and Agresti and Coull's range."""
    share, n = (table["score"] / table["max_score"]).clip(0, 1), table["n_answers"]
    centre = (n * share + 2) / (n + 4)
    margin = MARGIN * np.sqrt(centre * (1 - centre) / (n + 4))
    mastery = (n * share + _PRIOR_ANSWERS * overall) / (n + _PRIOR_ANSWERS)
    low, high = (centre - margin).clip(0, mastery), (centre + margin).clip(mastery, 1)
    return table.assign(share=share, mastery=mastery, low=low, high=high)
