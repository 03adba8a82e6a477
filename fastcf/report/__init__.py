"""A report on a test's questions and students, as one self-contained HTML page."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fastcf.atomic import replacing
from fastcf.data.writing import write_csv
from fastcf.report import tables
from fastcf.report.model import fit_model
from fastcf.report.page import render_page
from fastcf.report.sitting import sitting_of

__all__ = ["write_report"]

_OTHER_FORMATS = {".pdf", ".xlsx", ".xls", ".ods", ".docx", ".parquet"}


def write_report(
    responses: Any,
    path: str | PathLike[str],
    *,
    skills: Any = None,
    title: str = "Test report",
    blank: str | None = None,
    groups: Any = None,
) -> None:
    """Write a page for a teacher: marks, who needs help, suspect questions and reliability.

    Parameters
    ----------
    responses : DataFrame
        From `read_responses`, or from `read_marks`, which adds partial credit and choices.
    path : path
        The HTML file, which is replaced whole or not at all. A name that ends in ``.csv`` or
        ``.tsv`` gets the table of students instead.
    skills : DataFrame[item_id, skill], optional
        Adds mastery of each skill.
    title : str
    blank : {"wrong", "skip"}, optional
        Whether a question with no answer scores zero, or is left out. By default it scores zero
        on a test that all sat, and is left out of any other log.
    groups : Series by user id, optional
        Adds a test of each question's fairness to these groups.
    """
    suffix = Path(path).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(
            f"A report cannot be written as {suffix}. End its name with .html for the page, which "
            "a browser can print to PDF, or with .csv for the students' results."
        )
    sitting = sitting_of(responses, blank)
    fit = fit_model(sitting.responses, sitting.ratings)
    students = tables.students(sitting, fit.users)
    if suffix in (".csv", ".tsv"):
        with replacing(path) as file:
            write_csv(_results(students), file, Path(path))
        return
    page = render_page(title, sitting, fit, students, skills, groups)
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _results(students: pd.DataFrame) -> pd.DataFrame:
    given = [name for name in ("name", "n_unmarked") if students[name].any()]
    results = students[["score", "max_score", "n_blank"]].round(6)
    return results.assign(
        percent=(100 * students["share"]).round(1),
        ability=students["estimate"].round(3),
        ability_se=students["error"].round(3),
        **students[given].rename(columns={"name": "user_name"}),
    ).reset_index()
