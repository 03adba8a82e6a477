"""Each skill's results, for the class and for each student, from their own answers alone."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc

from fastcf.data.ids import Vocabulary
from fastcf.data.skills import skill_columns
from fastcf.measurement.scored import Scored
from fastcf.report.tables import MARGIN, Listing, extremes, listing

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
    students: Listing  # pairs of an id and its cells by skill: all of them, or the weak ones


def summarise_mastery(scored: Scored, skills: Any) -> Mastery:
    cells = _by_student_and_skill(scored, skills)
    by_skill = cells.groupby("skill", sort=True)
    totals = by_skill[["score", "max_score", "n_answers", "is_judged", "is_struggling"]].sum()
    totals = _with_estimates(totals, scored.score.sum() / scored.maximum.sum())
    totals = totals.set_axis(by_skill["name"].first()).sort_values("mastery", kind="stable")

    overall = pd.Series(scored.by_user(scored.score) / scored.by_user(scored.maximum))
    overall = overall[np.unique(cells["user"])]
    shown = extremes(overall, overall).index
    cells = cells[cells["user"].isin(shown)]
    columns = list(totals.index) if len(totals) <= _MOST_COLUMNS else []
    if not columns:
        specific = totals.index[totals["n_answers"] < _NEARLY_ALL * len(scored.user)]
        cells = cells[cells["is_weakness"] & cells["name"].isin(specific)]
        cells = cells.sort_values("mastery", kind="stable").groupby("user").head(_WEAKEST)
    by_student: dict[int, dict[Any, Any]] = {user: {} for user in shown}
    for cell in cells.itertuples():
        by_student[cell.user][cell.name] = cell
    rows = [(scored.users.ids[user], found) for user, found in by_student.items()]
    return Mastery(listing(totals, totals["mastery"]), columns, Listing(rows, len(overall)))


def _by_student_and_skill(scored: Scored, skills: Any) -> pd.DataFrame:
    item_ids, skill_ids = skill_columns(skills)
    names, skill = Vocabulary.of(skill_ids)
    needs = pd.DataFrame({"item": scored.items.encode(item_ids), "skill": skill}).drop_duplicates()
    answers = pd.DataFrame(
        {
            "user": scored.user,
            "item": scored.item,
            "score": scored.score,
            "max_score": scored.maximum,
        }
    )
    cells = (
        answers.merge(needs, on="item")
        .groupby(["user", "skill"], as_index=False)
        .agg(score=("score", "sum"), max_score=("max_score", "sum"), n_answers=("score", "size"))
    )
    overall = (scored.by_user(scored.score) / scored.by_user(scored.maximum))[cells["user"]]
    cells = _with_estimates(cells, overall).assign(name=names.ids[cells["skill"]])
    cells["is_judged"] = cells["n_answers"] >= FEWEST_TO_JUDGE
    cells["is_struggling"] = cells["is_judged"] & (cells["share"] < _STRUGGLING)
    right, wrong = cells["n_answers"] * cells["share"], cells["n_answers"] * (1 - cells["share"])
    is_sure = betainc(right + 0.5, wrong + 0.5, _STRUGGLING) > _SURE  # under Jeffreys' prior
    cells["is_weakness"] = cells["is_judged"] & is_sure & (cells["share"] <= overall)
    return cells


def _with_estimates(table: pd.DataFrame, overall: Any) -> pd.DataFrame:
    """Add the plain `share`, a `mastery` drawn towards `overall`, and the Agresti-Coull margin."""
    share, n = (table["score"] / table["max_score"]).clip(0, 1), table["n_answers"]
    centre = (n * share + 2) / (n + 4)
    return table.assign(
        share=share,
        mastery=(n * share + _PRIOR_ANSWERS * overall) / (n + _PRIOR_ANSWERS),
        margin=MARGIN * np.sqrt(centre * (1 - centre) / (n + 4)),
    )
