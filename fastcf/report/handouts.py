"""A page for each student, which tells nothing of any other."""

import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.atomic import replacing
from fastcf.checks import TooLargeError
from fastcf.data.cells import text
from fastcf.data.responses import Responses
from fastcf.report.choices import Version, keys_by_answer
from fastcf.report.mastery import by_student_and_skill
from fastcf.report.sitting import Sitting
from fastcf.report.suspects import ABOUT_THE_KEY
from fastcf.report.tables import DOING_WELL
from fastcf.report.templates import environment

EVERYONE = "all.html"

_MOST_STUDENTS, _MOST_MISTAKES, _MOST_SKILLS = 5000, 200, 3


class Handout(NamedTuple):
    student: Any  # a row of the table of students
    mistakes: list[Any]  # the answers that lost marks, in the test's order
    n_mistakes: int  # with those that are left out
    skipped: list[Any]  # the questions left blank that are not in the mark
    skills: list[Any]  # to practise, the weakest first


def check_handouts(folder: Path, page: Path, n_students: int) -> None:
    if n_students > _MOST_STUDENTS:
        raise TooLargeError(
            f"Handouts are for up to {_MOST_STUDENTS:,} students, and there are {n_students:,}. "
            "Make a report on each class."
        )
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"Handouts go in a folder, and {folder} is a file.")
    if page.resolve() in (folder.resolve(), (folder / EVERYONE).resolve()):
        raise ValueError(f"The handouts need the name {page}. Choose another for the report.")


def handouts_of(
    sitting: Sitting,
    students: pd.DataFrame,
    questions: pd.DataFrame,
    versions: dict[Any, list[Version]],
    skills: Any,
) -> list[Handout]:
    responses = sitting.responses
    keys, typed_keys = keys_by_answer(responses, versions), _as_typed(responses, "key")
    is_doubted = (questions["is_suspect"] & questions["flag"].isin(ABOUT_THE_KEY)).to_numpy()
    answers = pd.DataFrame({
        "user": responses.user,
        "place": sitting.item_order.argsort()[responses.item],
        "question": responses.items.ids[responses.item],
        "score": responses.score,
        "max_score": responses.maximum,
        "is_blank": sitting.is_blank,
        "choice": _as_typed(responses, "choice"),
        "key": np.where((keys != "") & (typed_keys != ""), typed_keys, keys),
        "is_doubted": is_doubted[responses.item],
    })  # fmt: skip
    mistakes = _by_user(answers[responses.share < 1].sort_values("place", kind="stable"))
    users, items = sitting.skipped
    skipped = _by_user(pd.DataFrame({"user": users, "question": responses.items.ids[items]}))
    weak: dict[int, list[Any]] = {}
    if skills is not None:
        results = by_student_and_skill(responses, skills)
        weak = _by_user(
            results[results["share"] < DOING_WELL].sort_values("mastery", kind="stable")
        )
    return [
        Handout(
            student,
            own[:_MOST_MISTAKES],
            len(own),
            skipped.get(user, []),
            weak.get(user, [])[:_MOST_SKILLS],
        )
        for user, student in enumerate(students.itertuples())
        for own in [mistakes.get(user, [])]
    ]


def write_handouts(
    folder: Path, handouts: list[Handout], title: str, wording: dict[str, str]
) -> None:
    template = environment(wording).get_template("handouts.html.jinja")
    folder.mkdir(parents=True, exist_ok=True)
    pages = {_file_name(handout.student): [handout] for handout in handouts}
    for name, shown in (pages | {EVERYONE: handouts}).items():
        with replacing(folder / name) as file:
            file.write(template.render(title=title, handouts=shown).encode(errors="replace"))


def _as_typed(responses: Responses, column: str) -> Array:
    """The analyses take CO and Co as one option, and a student must see which they wrote."""
    typed = responses.details.reindex(columns=[column])[column].astype(object)
    return typed.map(text).mask(typed.isna(), "").to_numpy()


def _by_user(table: pd.DataFrame) -> dict[int, list[Any]]:
    rows: dict[int, list[Any]] = {}
    for row in table.itertuples():
        rows.setdefault(row.user, []).append(row)
    return rows


def _file_name(student: Any) -> str:
    """The name's letters and digits, then a digest of the id, which tells namesakes apart."""
    words = re.findall(r"[^\W_]+", student.name or str(student.Index))
    digest = hashlib.sha256(ascii(student.Index).encode()).hexdigest()[:10]
    return f"{'-'.join(words).lower()[:40] or 'student'}-{digest}.html"
