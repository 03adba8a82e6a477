"""Every cell of docs/combining.md, which must name everything that takes a table."""

import inspect
import re
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastcf
from fastcf.cli import main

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

    def predictions():
        model = getattr(fastcf, name)()
        seeded = {"random_state": 0} if "random_state" in model.get_params() else {}
        return model.set_params(**seeded).fit(table).predict_proba(LOG)

    calls = {
        "dif": lambda: fastcf.dif(table, USERS % 2)["statistic"],
        "write_report": report,
        "leaderboard": lambda: fastcf.leaderboard(table).sort_index()["score"],
        "ShortForm": lambda: fastcf.ShortForm(4).fit(table).full_scores(LOG).iloc[:, 0],
        "learning_curves": lambda: fastcf.learning_curves(table, SKILLS).select_dtypes(float).sum(),
        "compare": lambda: fastcf.compare(
            table, models={"mean": fastcf.ItemMean()}, cv=2
        ).select_dtypes(float),
        "Bagging": lambda: (
            fastcf.Bagging(fastcf.ItemMean(), random_state=0).fit(table).predict_proba(LOG)
        ),
        "MultiIRT": lambda: fastcf.MultiIRT(1).fit(table).abilities()["F1"],
        "ChoiceModel": lambda: (
            fastcf.ChoiceModel(random_state=0).fit(with_choices(table)).predict_proba(LOG)
        ),
        "suspect_items": lambda: fastcf.suspect_items(with_choices(table))["wrong_key"] * 1e9,
        "option_counts": lambda: fastcf.option_counts(with_choices(table)).select_dtypes("number"),
        "plots.option_curves": lambda: (
            fastcf.plots.option_curves(with_choices(table), 0).axes.lines[0].get_ydata().sum()
        ),
    }
    try:
        return calls.get(name, predictions)()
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
    # The first attempts are the plain log, and so are two tasks of one size.
    is_as_plain = feature == "Tasks" or (
        feature == "Attempts" and name in ("dif", "write_report", "suspect_items")
    )
    plain = consume(name, LOG, tmp_path)
    assert np.allclose(found, plain, equal_nan=True) == is_as_plain


COMMANDS = {
    "compare": ("compare", "--model item-mean"),
    "dif": ("dif", "--users users.csv --group side"),
    "fit": ("IRT", "--model irt -o model.npz"),
    "leaderboard": ("leaderboard", ""),
    "report": ("write_report", "-o report.csv"),
    "shorten": ("ShortForm", "-n 4 -o form.npz"),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("feature", TABLES)
def test_a_command_does_as_its_function_does(command, feature, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLES[feature].to_csv("log.csv", index=False)
    pd.DataFrame({"user_id": USERS, "side": USERS % 2}).to_csv("users.csv", index=False)
    function, flags = COMMANDS[command]
    result = CliRunner().invoke(main, f"{command} log.csv {flags}")
    # The reader has put each item's task in its id.
    is_refused = (function, feature, True) in cells("Takes a table") and feature != "Tasks"
    assert bool(result.exit_code) == is_refused, result.output
    assert not is_refused or feature.lower()[:-1] in result.output


def test_whatever_reads_answers_from_a_file_is_among_those_commands():
    reading = {
        name
        for name, command in main.commands.items()
        if any(flag.name == "layout" for flag in command.params)
    }
    # These only show the table, or pass it to a fitted model or to one of the others' functions.
    assert reading - {"check", "plot", "predict", "score", "suspects"} == set(COMMANDS)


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
