"""A report on a test's questions and students, as one self-contained HTML page."""

from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from fastcf.atomic import replacing
from fastcf.data.readers import read_marks
from fastcf.data.writing import write_csv
from fastcf.remarks import listening
from fastcf.report import tables
from fastcf.report.choices import versions_by_question
from fastcf.report.handouts import check_handouts, handouts_of, write_handouts
from fastcf.report.model import fit_model
from fastcf.report.page import render_page
from fastcf.report.sitting import sitting_of
from fastcf.report.suspects import with_verdicts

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
    handouts: str | PathLike[str] | None = None,
) -> None:
    """Write a page for a teacher: marks, who needs help, suspect questions and reliability.

    Parameters
    ----------
    responses : DataFrame or path
        From `read_responses`, or from `read_marks`, which adds partial credit and choices. Given a
        file, the page also has the reader's warnings, unfinished attempts and questions' wording.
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
    handouts : path, optional
        A folder, which gets a page for each student, and ``all.html`` to print them all.
    """
    suffix = Path(path).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(
            f"A report cannot be written as {suffix}. End its name with .html for the page, which "
            "a browser can print to PDF, or with .csv for the students' results."
        )
    with listening() as heard:
        table = read_marks(responses) if isinstance(responses, str | PathLike) else responses
        remarks = deepcopy(heard)  # a model's warnings have a place of their own
    sitting = sitting_of(table, blank)
    folder = None if handouts is None else Path(handouts).expanduser()
    if folder:
        check_handouts(folder, Path(path).expanduser(), len(sitting.responses.users))
    fit = fit_model(sitting.responses, sitting.ratings)
    students, is_page = tables.students(sitting, fit.users), suffix not in (".csv", ".tsv")
    versions = versions_by_question(sitting.responses) if is_page or folder else {}
    questions = with_verdicts(tables.questions(sitting, fit.items), versions)
    with replacing(path) as file:
        if is_page:
            parts = sitting, fit, students, questions, versions
            file.write(render_page(title, *parts, skills, groups, remarks).encode(errors="replace"))
        else:
            write_csv(_results(students), file, Path(path))
    if folder:
        pages = handouts_of(sitting, students, questions, versions, skills)
        write_handouts(folder, pages, title, remarks.questions)


def _results(students: pd.DataFrame) -> pd.DataFrame:
    given = [name for name in ("name", "n_unmarked") if students[name].any()]
    if students["later_score"].notna().any():
        given += ["best_score", "best_max_score"]
    results = students[["score", "max_score", "n_blank"]].round(6)
    return results.assign(
        percent=(100 * students["share"]).round(1),
        ability=students["estimate"].round(3),
        ability_se=students["error"].round(3),
        **students[given].round(6).rename(columns={"name": "user_name"}),
    ).reset_index()
