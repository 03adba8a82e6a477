"""docs/results.md names every column of every table of results."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastcf

PAGE = (Path(__file__).parents[1] / "docs" / "results.md").read_text(encoding="utf-8")
ROWS = {
    name: set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", columns))))
    for names, columns in re.findall(r"(?m)^\| (`.*?) \|.*?\| (.*) \|$", PAGE)
    for name in re.findall("`(.*?)`", names)
}


@cache
def tables():
    log, users, items, skills = fastcf.simulate(300, 24, 7200, n_skills=3, random_state=0)
    rng, by_user = np.random.default_rng(0), log["user_id"]
    sex, facts = (
        pd.Series(users.index % 2, users.index),
        users[["ability"]] + rng.normal(size=(300, 1)),
    )
    design = {"groups": sex, "covariates": facts, "item_covariates": items[["difficulty"]]}
    marks = log.groupby([by_user, log["item_id"] // 2])["correct"].sum().reset_index(name="score")
    irt, ordinal = fastcf.IRT("3pl", **design).fit(log), fastcf.OrdinalIRT().fit(marks)
    rated = fastcf.OrdinalIRT().fit(marks.assign(rater=rng.integers(4, size=len(marks))))
    multi = fastcf.MultiIRT(skills=skills, general=True).fit(log)
    other, tracer = fastcf.IRT().fit(log[by_user < 150]), fastcf.Tracer(skills).fit(log)
    wrong = rng.choice(["B", "C"], len(log))
    choices = log.assign(choice=np.where(log["correct"], "A", wrong), key="A")
    sets = fastcf.ChoiceModel(n_sweeps=10).fit(choices).misconceptions()
    tests = fastcf.simulate_tests(other, users["ability"], max_items=5)
    of_irt = "parameters_ items_ groups_ coefficients_ item_coefficients_ allowances_"
    calls = "item_fit person_fit local_dependence score_table population_summary"
    return {
        **{name: getattr(irt, name) for name in of_irt.split()},
        **{name: getattr(irt, name)() for name in calls.split()},
        "users_": rated.users_,
        "raters_": rated.raters_,
        "OrdinalIRT.items_": ordinal.items_,
        "categories_": ordinal.categories_,
        "classification": irt.classification([12]),
        "regression": irt.regression(facts),
        "full_scores": other.full_scores(log[:50]),
        "MultiIRT.items_": multi.items_,
        "passages_": multi.passages_,
        "subscores": multi.subscores(),
        "dif": fastcf.dif(log, sex),
        "link().anchors": fastcf.link(other, irt).anchors,
        "equate": fastcf.equate(other, irt),
        "leaderboard": fastcf.leaderboard(log, baseline=0),
        "compare": fastcf.compare(log, models=[fastcf.ItemMean()], cv=2),
        "recommend": other.recommend(200),
        "Tracer.mastery_": tracer.mastery_,
        "FactorModel.mastery_": fastcf.FactorModel(skills=skills, n_sweeps=10).fit(log).mastery_,
        "learning_curves": fastcf.learning_curves(log, skills),
        "suspect_items": fastcf.suspect_items(choices),
        "option_counts": fastcf.option_counts(choices),
        "misconceptions().options": sets.options,
        "misconceptions().users": sets.users,
        "simulate_tests().users": tests.users,
        "simulate_tests().by_ability": tests.by_ability,
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_column_is_listed():
    for title, table in tables().items():
        columns = {
            re.sub(r"^(log_loss|accuracy)_gap", "auc_gap", re.sub(r"(?<!item)_\d+", "_k", name))
            for name in table.columns
        }
        listed = ROWS[title] | (ROWS["items_"] if title == "OrdinalIRT.items_" else set())
        unlisted = {c for c in columns - listed if c.removesuffix("_se") not in listed}
        assert not unlisted, title
