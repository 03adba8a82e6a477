"""Mastery of each skill, for the class and for each student."""

from typing import Any, NamedTuple

import pandas as pd

from fastcf.report.tables import MARGIN, Listing, extremes

_MOST_COLUMNS = 10
_WEAKEST = 3
_STRUGGLING = 0.5


class Mastery(NamedTuple):
    skills: Listing  # weakest first
    columns: list[Any]  # every skill, or none if they are too many for a grid
    students: Listing  # pairs of an id and its cells by skill: all of them, or the weakest few


def summarise_mastery(mastery: pd.DataFrame) -> Mastery:
    """Lay out `FactorModel.mastery_`, keeping only what a student's own answers bear on."""
    met = mastery[mastery["n_answers"] > 0]
    skills = (
        met.assign(struggling=met["mastery"] < _STRUGGLING)
        .groupby("skill", sort=False, observed=True)
        .agg(
            mastery=("mastery", "mean"),
            n_students=("mastery", "size"),
            n_struggling=("struggling", "sum"),
            n_answers=("n_answers", "sum"),
        )
        .sort_values("mastery", kind="stable")
    )
    overall = met.groupby("user_id", sort=False, observed=True)["mastery"].mean()
    shown = extremes(overall, overall).index
    cells = met[met["user_id"].isin(shown)].assign(margin=lambda rows: MARGIN * rows["mastery_se"])
    columns = list(skills.index) if len(skills) <= _MOST_COLUMNS else []
    if not columns:
        cells = cells.sort_values("mastery", kind="stable")
        cells = cells.groupby("user_id", sort=False, observed=True).head(_WEAKEST)
    by_student: dict[Any, dict[Any, Any]] = {user: {} for user in shown}
    for cell in cells.itertuples():
        by_student[cell.user_id][cell.skill] = cell
    return Mastery(
        Listing(list(extremes(skills, skills["mastery"]).itertuples()), len(skills)),
        columns,
        Listing(list(by_student.items()), len(overall)),
    )
