"""Gather the page's parts, and fill in its template."""

import base64
import hashlib
import math
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

import fastcf
from fastcf.extras import import_extra
from fastcf.irt.inference import items as diagnostics
from fastcf.irt.inference.dependence import COPIES
from fastcf.report import charts, tables
from fastcf.report.choices import versions_by_question
from fastcf.report.grid import answer_grid
from fastcf.report.mastery import FEWEST_TO_JUDGE, summarise_mastery
from fastcf.report.model import Estimates
from fastcf.report.sitting import Sitting
from fastcf.report.specialists import run_checks
from fastcf.report.suspects import DOUBTED, find_suspects, with_verdicts


def render_page(
    title: str, sitting: Sitting, fit: Estimates, students: pd.DataFrame, skills: Any, groups: Any
) -> str:
    template, responses = _environment().get_template("page.html.jinja"), sitting.responses
    versions = versions_by_question(responses)
    questions = with_verdicts(tables.questions(sitting, fit.items), versions)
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
            students=tables.listing(students, students["estimate"]),
            in_need=tables.listing(in_need, in_need["share"]),
            questions=tables.listing(hardest_first, hardness.loc[hardest_first.index]),
            lowest=list(tables.lowest(students).itertuples()),
            names=students["name"][students["name"] != ""].to_dict(),
            suspects=find_suspects(responses, questions, versions, names.to_numpy(object)),
            doubted=DOUBTED,
            copies=[pair for pair in checks.pairs.flagged if COPIES in pair.verdict],
            options=versions,
            grid=answer_grid(sitting, students, questions),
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
        "longest_title": max(len(str(item)) for item in questions.index),
        "all_right": list(flags.index[(flags == diagnostics.ALL_RIGHT) & ~questions["is_suspect"]]),
        "all_wrong": list(flags.index[(flags == diagnostics.ALL_WRONG) & ~questions["is_suspect"]]),
        "answers_to_a_question": n_typical,
        "share_margin": tables.MARGIN * 0.5 / math.sqrt(n_typical + 4),  # Agresti and Coull's
        "ability_margin": students["margin"].median(),
    }


def _environment() -> Any:
    jinja = import_extra("jinja2", "report")
    environment = jinja.Environment(
        loader=jinja.PackageLoader(str(__package__), ""),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "commas": "{:,}".format,
        "percent": "{:.0%}".format,
        "marks": lambda number: f"{number:z,.2f}".rstrip("0").removesuffix("."),
        "signed": lambda number: f"{number:+z.1f}".replace("-", "\N{MINUS SIGN}"),
        "data": lambda number: f"{round(number, 3):z.12g}" if math.isfinite(number) else "",
    }
    environment.tests["finite"] = math.isfinite
    return environment
