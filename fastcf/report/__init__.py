"""A report on a test's questions and students, as one self-contained HTML page."""

from os import PathLike

import pandas as pd

import fastcf
from fastcf.atomic import replacing
from fastcf.extras import require
from fastcf.models.irt import IRT, diagnostics
from fastcf.report import charts, tables
from fastcf.report.mastery import summarise_mastery
from fastcf.report.suspects import find_suspects

__all__ = ["write_report"]


def write_report(
    responses: pd.DataFrame,
    path: str | PathLike[str],
    *,
    skills: pd.DataFrame | None = None,
    title: str = "Test report",
) -> None:
    """Write a page for a teacher: suspect questions, reliability, difficulties and abilities.

    Parameters
    ----------
    responses : DataFrame[user_id, item_id, correct]
    path : path
        The HTML file, which is replaced whole or not at all.
    skills : DataFrame[item_id, skill], optional
        Adds mastery of each skill.
    title : str
    """
    jinja = require("jinja2", "report")
    environment = jinja.Environment(
        loader=jinja.PackageLoader(__name__, ""),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "commas": "{:,}".format,
        "percent": "{:.0%}".format,
        "signed": lambda number: f"{number:+z.1f}".replace("-", "\N{MINUS SIGN}"),
    }
    model = IRT().fit(responses)
    items, users = model.items_, model.users_
    mastery = None
    if skills is not None:
        by_skill = fastcf.FactorModel(skills=skills, random_state=0).fit(responses).mastery_
        mastery = summarise_mastery(by_skill)
    page = environment.get_template("page.html.jinja").render(
        title=title,
        version=fastcf.__version__,
        flags=diagnostics,
        model=model,
        n_answers=users["n_answers"].sum(),
        share_right=(users["n_answers"] @ users["proportion_correct"]) / users["n_answers"].sum(),
        flag_counts=items["flag"].value_counts().to_dict(),
        suspects=find_suspects(model),
        typical_margin=tables.MARGIN * users["ability_se"].median(),
        reach=charts.REACH,
        ability_bars=charts.histogram(users["ability"]),
        difficulty_bars=charts.histogram(tables.difficulties(items).dropna()),
        questions=tables.questions(items),
        students=tables.students(users),
        mastery=mastery,
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))
