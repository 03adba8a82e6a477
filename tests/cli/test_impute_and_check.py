import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fastcf.cli import main

SILENT = Path(__file__).parents[1] / "fixtures" / "silent"


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.fixture
def table(tmp_path):
    rng, n = np.random.default_rng(0), 1500
    level = rng.normal(size=n)
    whole = pd.DataFrame({
        "town": rng.choice(["Ayr", "Bath"], n), "serial": rng.permutation(n), "zip": "00123",
        "seen": "2026-05-04", "income": rng.normal(3e4, 1e4, n).round(), "level": level,
        "twin": level + rng.normal(0, 0.1, n), "noise": rng.normal(size=n),
        "passed": 1 * (level > 0),
    })  # fmt: skip
    gaps = whole[["twin", "noise", "passed"]].mask(rng.random((n, 3)) < 0.2)
    whole.assign(**gaps).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv", whole, gaps.isna()


def test_impute_scales_copies_labels_and_is_never_far_behind_the_mean(table):
    path, whole, is_gap = table
    result = run("impute", path)
    filled = pd.read_csv(io.StringIO(result.stdout), dtype={"zip": str})
    labels = ["town", "serial", "zip", "seen"]
    pd.testing.assert_frame_equal(filled[labels], whole[labels])
    assert f"Copied as they are: {repr(labels)[1:-1]}." in result.stderr
    missed = (filled[is_gap.columns] - whole[is_gap.columns])[is_gap]
    errors = np.sqrt((missed**2).mean())
    assert errors["twin"] < 0.45 and errors["noise"] < 1.02 * whole["noise"][is_gap["noise"]].std()
    assert set(filled["passed"]) == {0, 1} and errors["passed"] < 0.4
    printed = next(line.split() for line in result.stderr.splitlines() if line.startswith("twin"))
    assert (
        int(printed[1]) == is_gap["twin"].sum() and abs(float(printed[2]) - errors["twin"]) < 0.12
    )


def test_impute_takes_codes_for_a_gap():
    assert "--missing '?'" in run("impute", SILENT / "question-marks.csv").output
    filled = run("impute", SILENT / "question-marks.csv", "--missing", "?").stdout
    assert filled.splitlines()[0] == "1,2,5" and "?" not in filled


def test_impute_tells_ids_from_counts_and_takes_a_columns_own_code(tmp_path):
    (tmp_path / "t.csv").write_text("a,heat_index,idschool\n1,2,7\n9,4,\n3,,8\n")
    assert run("impute", tmp_path / "t.csv", "--missing", "a=9").stdout.split()[2:] == [
        "1,4,",
        "3,2,8",
    ]


def test_check_shows_the_roles_the_counts_and_the_first_answers():
    shown = run("check", SILENT / "worker-column.csv", "--rater", "worker_id", "--max-score", 4)
    lines = [" ".join(line.split()) for line in shown.stdout.splitlines()]
    assert {"rater worker_id", "item clarity, fluency", "t0 clarity 1 4 w0"} <= set(lines)
    assert "Read: 8 users, 2 items, 3 raters, 48 answers." in lines
    assert "12 answers, 9 repeats." in run("check", SILENT / "collection.anki2").stdout
    assert "--item example_id and --score pass1" in run("check", SILENT / "example-id.jsonl").output


def test_no_flag_is_dropped(tmp_path):
    file, values = SILENT / "plausible-values.csv", [f"pv{n}math" for n in range(1, 6)]
    assert "12 items" in run("check", file, "--exclude", ",".join(values)).output
    assert "--group takes one value" in run("dif", file, "--group", "a", "--group=b").output
    assert "end" in run("leaderboard", SILENT / "penalties.csv", "-o", tmp_path / "b.html").output
    assert not (tmp_path / "b.html").exists()
    (tmp_path / "sheet.csv").write_text('user,"a, b",Q1,Q2\nx,1,7,8\ny,1,9,1\n')
    codes = "--missing", "7,8", "--missing", "9"
    assert "1 answer." in run("check", tmp_path / "sheet.csv", "--exclude", "a, b", *codes).output
