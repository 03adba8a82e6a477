"""Gather the page's parts, and fill in its template."""

import base64
import hashlib
import math
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastcf
from fastcf.irt.inference import items as diagnostics
from fastcf.irt.inference.dependence import COPIES
from fastcf.remarks import Remarks
from fastcf.report import charts, tables
from fastcf.report.choices import Version
from fastcf.report.grid import answer_grid
from fastcf.report.mastery import FEWEST_TO_JUDGE, summarise_mastery
from fastcf.report.model import Estimates
from fastcf.report.sitting import Sitting
from fastcf.report.specialists import run_checks
from fastcf.report.suspects import DOUBTED, cards, hardest_lessons, most_urgent
from fastcf.report.templates import environment


def render_page(
    title: str,
    sitting: Sitting,
    fit: Estimates,
    students: pd.DataFrame,
    questions: pd.DataFrame,
    versions: dict[Any, list[Version]],
    skills: Any,
    groups: Any,
    remarks: Remarks,
) -> str:
    template = environment(remarks.questions).get_template("page.html.jinja")
    responses = sitting.responses
    hardness = tables.hardness(questions)
    hardest_first = questions.loc[hardness.sort_values(ascending=False, kind="stable").index]
    names = students["name"].where(students["name"] != "", students.index.to_numpy(object))
    checks = run_checks(fit, groups)
    in_need = students[students["needs_help"]].sort_values("share", kind="stable")
    script = files(__package__).joinpath("page.js").read_text(encoding="utf-8")
    return str(
        template.render(
            title=title,
            version=fastcf.__version__,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            flags=diagnostics,
            fit=fit,
            sitting=sitting,
            summary=_summary(sitting, students, questions),
            warnings=[  # a page is passed on, and a folder's name need not be
                warning.replace(remarks.source, Path(remarks.source).name)
                for warning in dict.fromkeys(remarks.warnings)
            ],
            absent=_absent(remarks, sitting),
            students=tables.listing(students, students["estimate"]),
            in_need=tables.listing(in_need, in_need["share"]),
            questions=tables.listing(hardest_first, hardness.loc[hardest_first.index]),
            lowest=list(tables.lowest(students).itertuples()),
            names=students["name"][students["name"] != ""].to_dict(),
            suspects=cards(responses, most_urgent(questions), versions, names.to_numpy(object)),
            to_teach=cards(responses, hardest_lessons(questions), versions, names.to_numpy(object)),
            doubted=DOUBTED,
            copies=[pair for pair in checks.pairs.flagged if COPIES in pair.verdict],
            options=versions,
            grid=answer_grid(sitting, students, questions, versions),
            mastery=None if skills is None else summarise_mastery(responses, skills),
            fewest_to_judge=FEWEST_TO_JUDGE,
            reliability_range=tables.reliability_range(
                fit.reliability, len(students), students["n_answers"].mean()
            ),
            checks=checks,
            reach=charts.REACH,
            ability_bars=charts.histogram(students["estimate"]),
            difficulty_bars=charts.histogram(questions["estimate"].dropna()),
        )
    )


def _absent(remarks: Remarks, sitting: Sitting) -> list[str]:
    """Each once, though a file may have several rows for them."""
    rows = remarks.absent | {(user,): name or user for user, name in sitting.absent.items()}
    known, names = set(map(str, sitting.responses.users.ids)), []
    for ids, name in rows.items():
        # A namesake is somebody else, if there is an id to tell by.
        if known.isdisjoint(ids[1:] or ids):
            names.append(name)
            known.update(ids[1:] or ids)
    return names


def _summary(sitting: Sitting, students: pd.DataFrame, questions: pd.DataFrame) -> dict[str, Any]:
    responses, flags = sitting.responses, questions["flag"]
    n_typical = int(questions["n_answers"].median())
    return {
        "n_answers": len(responses.user) - int(sitting.is_blank.sum()),
        "n_blank": int(students["n_blank"].sum()),
        "n_unmarked": int(students["n_unmarked"].sum()),
        "share": responses.score.sum() / responses.maximum.sum(),
        "mean_score": students["score"].mean(),
        "max_score": students["max_score"].max(),
        "has_one_maximum": np.ptp(students["max_score"]) < 1e-6,
        "has_marks": bool(questions["has_partial"].any() or (responses.maximum != 1).any()),
        "has_partial": questions["has_partial"].any(),
        "n_under_half": int((students["share"] < 0.5).sum()),
        "n_suspects": int(questions["is_suspect"].sum()),
        "n_to_teach": int(questions["is_to_teach"].sum()),
        "has_resits": students["later_score"].notna().any(),
        "all_right": list(flags.index[(flags == diagnostics.ALL_RIGHT) & ~questions["is_suspect"]]),
        "all_wrong": list(flags.index[(flags == diagnostics.ALL_WRONG) & ~questions["is_suspect"]]),
        "answers_to_a_question": n_typical,
        "share_margin": tables.MARGIN * 0.5 / math.sqrt(n_typical + 4),  # Agresti and Coull's
        "ability_margin": students["margin"].median(),
    }
