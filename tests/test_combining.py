"""Every cell of docs/combining.md, which must name everything that takes a table."""

import inspect
import re
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fastcf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PAGE = (Path(__file__).parents[1] / "docs" / "combining.md").read_text(encoding="utf-8")
LOG, _, _, SKILLS = fastcf.simulate(200, 12, 2400, n_skills=2, random_state=0)
LOG = LOG[["user_id", "item_id", "correct"]]
USERS = pd.Series(np.arange(200))
TABLES = {
    "Raters": LOG.assign(rater=(LOG["user_id"] + (LOG["item_id"] > 8)) % 4),
    "Attempts": pd.concat([LOG, LOG[::3].assign(correct=LOG["correct"][::3].to_numpy()[::-1])]),
    "Tasks": LOG.assign(task=LOG["item_id"] // 6, item_id=LOG["item_id"] % 6),
}
DESIGNS = {"Groups": USERS % 2, "Weights": 1.0 + USERS % 3, "Clusters": USERS // 5}
# These score or split pairs, or only read, and estimate nothing.
NO_ESTIMATES = {"evaluate", "plots.calibration", "KNNImputer", "nan_euclidean_distances"}


def cells(title):
    head, _, *rows = PAGE[PAGE.index(f"| {title} |") :].split("\n\n")[0].strip().splitlines()
    for names, *said in ([cell.strip() for cell in row.split("|")[1:-1]] for row in rows):
        for name in re.findall(r"`(.+?)`", names):
            for column, text in zip(head.split("|")[2:-1], said, strict=True):
                yield name, column.strip(), text.startswith("Refused")


def with_choices(table):
    return table.assign(choice=np.where(table["correct"], "A", "B"), key="A")


def consume(name, table, folder):
    def report():
        fastcf.write_report(table, folder / "report.csv")
        return pd.read_csv(folder / "report.csv")["ability"]

    calls = {
        "dif": lambda: fastcf.dif(table, USERS % 2)["statistic"],
        "write_report": report,
        "leaderboard": lambda: fastcf.leaderboard(table),
        "ShortForm": lambda: fastcf.ShortForm(4).fit(table),
        "learning_curves": lambda: fastcf.learning_curves(table, SKILLS),
        "compare": lambda: fastcf.compare(table, models={"mean": fastcf.ItemMean()}, cv=2),
        "Bagging": lambda: fastcf.Bagging(fastcf.ItemMean()).fit(table),
        "MultiIRT": lambda: fastcf.MultiIRT(1).fit(table).abilities()["F1"],
        "option_counts": lambda: fastcf.option_counts(with_choices(table)),
        "plots.option_curves": lambda: fastcf.plots.option_curves(with_choices(table), 0),
    }
    try:
        return calls.get(name, lambda: getattr(fastcf, name)().fit(table).predict_proba(LOG))()
    finally:
        plt.close("all")


def test_whatever_takes_a_table_has_a_row():
    public = {name: getattr(fastcf, name) for name in fastcf.__all__ if name != "plots"}
    public |= {f"plots.{name}": getattr(fastcf.plots, name) for name in fastcf.plots.__all__}
    consumers = {
        name
        for name, each in public.items()
        if hasattr(each, "fit")
        or (
            inspect.isfunction(each)
            and {"X", "marks", "log", "responses"} & set(inspect.signature(each).parameters)
        )
    }
    assert consumers - NO_ESTIMATES == {name for name, *_ in cells("Takes a table")}


@pytest.mark.parametrize(("name", "feature", "is_refused"), [*cells("Takes a table")])
def test_a_table_is_allowed_for_or_refused(name, feature, is_refused, tmp_path):
    if is_refused:
        with pytest.raises(ValueError, match=feature.lower()[:-1]):
            consume(name, TABLES[feature], tmp_path)
        return
    found = consume(name, TABLES[feature], tmp_path)
    assert found is not None
    if feature == "Raters":
        assert not np.allclose(found, consume(name, LOG, tmp_path), equal_nan=True)


@cache
def fitted(has_several, feature):
    given = {feature.lower(): DESIGNS[feature]} if feature in DESIGNS else {}
    model = fastcf.MultiIRT(skills=SKILLS, **given) if has_several else fastcf.OrdinalIRT(**given)
    return model.fit(TABLES.get(feature, LOG))


@pytest.mark.parametrize(("name", "feature", "is_refused"), [*cells("Of a fitted model")])
def test_a_design_is_allowed_for_or_refused(name, feature, is_refused):
    arguments = {
        "regression": [DESIGNS["Groups"].to_frame("side")],
        "test_information": [[0.0]],
        "classification": [[6]],
    }.get(name, [])
    for has_several in False, True:
        model, method = (
            fitted(has_several, feature),
            name.removeprefix(f"{type(fitted(has_several, feature)).__name__}."),
        )
        if name in ("link", "equate") and not has_several:
            assert getattr(fastcf, name)(model, fitted(False, "None")) is not None
        elif hasattr(model, method):
            if is_refused:
                with pytest.raises(ValueError, match=feature.lower()):
                    getattr(model, method)(*arguments)
            else:
                assert len(getattr(model, method)(*arguments))
