"""The commands of a testing programme's year."""

import io
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import fastcf
from bench import programmes
from fastcf.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def table(line):
    return pd.read_csv(io.StringIO(run(line).stdout), index_col=0)


def test_from_two_files_to_a_conversion_table():
    years, models = programmes.two_years(0, 800), []
    for name, marks, items in zip(["new", "old"], years[:2], years[2:], strict=True):
        marks.to_csv(f"{name}.csv", index=False)
        items["model"].str.upper().rename_axis("item").to_csv("models.csv")
        run(f"fit {name}.csv --item-models models.csv -o {name}.npz")
        models.append(fastcf.OrdinalIRT(items["model"]).fit(marks))
    assert_allclose(
        table("equate new.npz old.npz --method observed"), fastcf.equate(*models, "observed")
    )
    assert_allclose(table("link new.npz old.npz")["drift"], fastcf.link(*models).anchors["drift"])
    assert f"slope {fastcf.link(*models).slope:.4f}" in run("link new.npz old.npz -o a.csv").stdout
    assert_allclose(table("classify new.npz --cut 30 --cut 40"), models[0].classification([30, 40]))
    for figure in "drift new.npz old.npz", "wright-map new.npz", "categories new.npz 31":
        run(f"plot {figure} -o figure.svg")
        assert "<svg" in Path("figure.svg").read_text(encoding="utf-8")
    assert "End figure.txt with" in run("plot wright-map new.npz -o figure.txt", 1).stderr
    assert "not fitted to marks with a column" in run("raters new.npz", 1).stderr


def test_a_survey():
    marks, users, _ = programmes.survey(0, 20, 10)
    marks.to_csv("marks.csv", index=False)
    for zone in range(10):
        users[f"rw{zone}"] = users["weight"].mask(
            users["zone"] == zone, 2 * users["weight"] * users["half"]
        )
    users.to_csv("users.csv")
    run("fit marks.csv --users users.csv --weights weight --clusters school -o model.npz")
    model = fastcf.OrdinalIRT(weights=users["weight"], clusters=users["school"]).fit(marks)
    expected = model.population_summary(users["side"], [1], users)
    for columns in "zone,half", "rw*":
        line = f"population model.npz --users users.csv --by side --cut 1 --replicates {columns}"
        assert_allclose(table(line), expected, rtol=1e-4)
    draws = table("scores model.npz --plausible 2").filter(like="plausible")
    assert_allclose(draws, model.plausible_values(2, random_state=0), atol=1e-6)
    assert "no column 'sex'" in run("population model.npz --users users.csv --by sex", 1).stderr


def test_raters():
    marks = programmes.rated(100, 6, 3, 2).marks
    marks.to_csv("marks.csv", index=False)
    run("fit marks.csv --model ordinal-irt -o model.npz")
    assert_allclose(
        table("raters model.npz")["severity"], fastcf.OrdinalIRT().fit(marks).raters_["severity"]
    )
    assert "fair_score" in table("scores model.npz")
