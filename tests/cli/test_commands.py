import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastcf
from fastcf.cli import main
from fastcf.cli.models import CLASSES

LOG, _, _, SKILLS = fastcf.simulate(40, 12, 300, n_skills=2, random_state=0)
FASTCF = [sys.executable, "-c", "from fastcf.cli import main; main()"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False)
    SKILLS.to_csv("skills.csv", index=False)
    fastcf.ItemMean().fit(LOG).save("mean.npz")


def invoke(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def run(line):
    result = invoke(line)
    assert result.exit_code == 0
    assert not result.stderr or (line.startswith("impute") and "Warning" not in result.stderr)
    return result.stdout


def table(line):
    return pd.read_csv(io.StringIO(run(line)))


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", *FASTCF[1:], "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "click" in imported and "recommend" in result.stdout
    assert not imported & {"numba", "sklearn", "pandas", "numpy"}


def test_demo_fits_a_terminal():
    lines = run("demo").splitlines()
    assert max(map(len, lines)) <= 100
    assert lines[3].endswith("best") and lines[-1].endswith("worse")


def test_compare():
    line = "compare log.csv --model item-mean --model factor-model --skills skills.csv --folds 2"
    printed = run(line).splitlines()
    assert run(f"{line} -o board.csv") == ""
    board = pd.read_csv("board.csv")
    assert set(board["model"]) == {"item-mean", "factor-model"}
    assert printed[1].split()[:2] == [board["model"][0], f"{board['log_loss'][0]:.4f}"]


@pytest.mark.parametrize("name", [name for name in CLASSES if name != "choice-model"])
def test_fit_then_predict_in_the_order_given(name):
    LOG.assign(correct=None).to_csv("pairs.csv", index=False)
    assert run(f"fit log.csv --model {name} -o model") == ""
    model, predicted = fastcf.load("model"), table("predict model pairs.csv")
    assert type(model).__name__ == CLASSES[name]
    assert predicted[["user_id", "item_id"]].equals(LOG[["user_id", "item_id"]])
    np.testing.assert_allclose(predicted["probability"], model.predict_proba(LOG)[:, 1], 1e-12)
    np.testing.assert_allclose(predicted["prediction"], model.predict(LOG), 1e-12)


def fitted(flags):
    run(f"fit log.csv -o model {flags}")
    return fastcf.load("model")


def test_parameters_seed_and_skills():
    default = fitted("--skills skills.csv --seed 4 --set n_factors=2")
    assert (type(default), default.random_state, default.n_factors) == (fastcf.FactorModel, 4, 2)
    assert len(default.skills) == len(SKILLS)
    irt = fitted("--model IRT --set model=3pl --set guess=0.2 --set priors=true --set max-iter=900")
    assert (irt.model, irt.guess, irt.priors, irt.max_iter) == ("3pl", 0.2, True, 900)
    bag = fitted("--model bagging --set estimator=knn --set estimator__by=item")
    assert bag.estimator.by == "item"
    mixed = fitted("--model bagging --set estimator=knn,item-mean")
    assert [type(member) for member in mixed.estimator] == [fastcf.KNN, fastcf.ItemMean]


def test_reader_flags():
    Path("key.csv").write_text("item,key\nQ1,A\nQ2,B\n")
    letters = pd.DataFrame({"who": "zoë", "what": ["Q1", "Q2"], "said": "A", "item": 0})
    letters.to_csv("letters.csv", index=False, encoding="cp1252")
    with pd.ExcelWriter("book.xlsx") as book:
        LOG.to_excel(book, sheet_name="log", index=False)
        letters.to_excel(book, sheet_name="letters", index=False)
    flags = "--user who --item what --correct said --exclude item --key key.csv --layout long"
    for source in (
        "letters.csv --encoding cp1252",
        "book.xlsx --sheet 1",
        "book.xlsx --sheet letters",
    ):
        run(f"fit {source} {flags} --model knn -o model")
        assert table(f"predict model {source} {flags}")["prediction"].tolist() == [1, 0]


def test_recommend():
    expected = fastcf.load("mean.npz").recommend(3, 2, target=0.5)
    pd.testing.assert_frame_equal(table("recommend mean.npz 3 -n 2 --target 0.5"), expected)


def test_report():
    run("report log.csv --skills skills.csv")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "<h1>Report on log.csv</h1>" in page and "Mastery of skills" in page


@pytest.mark.parametrize(
    ("given", "flags", "filled"),
    [
        ("id,a,b\n007,1,2.5\nx,1,\ny,9,-7\n", "-k 1", "id,a,b\n007,1,2.5\nx,1,2.5\ny,9,-7\n"),
        ("1,2\n3,\n5,6\n", "", "1,2\n3,4\n5,6\n"),
        (
            "a,b,c\n0,0,x\n1,,\n4,8,-2\n",
            "--exclude c --weights distance",
            "a,b,c\n0,0,x\n1,2,\n4,8,-2\n",
        ),
    ],
)
def test_impute(given, flags, filled):
    Path("matrix.csv").write_text(given)
    assert run(f"impute matrix.csv {flags}") == filled
    run(f"impute matrix.csv {flags} -o out.tsv")
    assert Path("out.tsv").read_text() == filled.replace(",", "\t")


def test_formulas_stay_text():
    ids = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-1+1", "-3", "-2.5e3", "a=b", "a\r=1"]
    pd.DataFrame({"id": ids, "=x": -1.5}).to_parquet("matrix.parquet")
    header, *rows = csv.reader(io.StringIO(run("impute matrix.parquet"), newline=""))
    assert header == ["id", "'=x"]
    safe = [f"'{id_}" for id_ in ids[:5]] + ["-3", "-2.5e3", "a=b", "a\n=1"]
    assert rows == [[id_, "-1.5"] for id_ in safe]


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("fit absent.csv -o m", "", "'absent.csv' does not exist"),
        ("fit in.csv -o m", "", "in.csv"),
        ("fit in.csv -o m", "user,item\na,1\n", "no answers to learn from"),
        ("fit in.csv -o m", "user,Q1,Total marks\na,1,1\n", "--exclude 'Total marks'"),
        ("fit in.csv -o m", "user,student,item,correct\na,b,1,1\n", "--user user"),
        (
            "fit in.csv -o m",
            "user,item,correct\na,1,B\n",
            "need --key. Or choose another column with --correct.",
        ),
        ("fit log.csv -o m --sheet 0", "", "leave out --sheet."),
        ("fit log.csv -o m --encoding nope", "", "--encoding cp1252"),
        ("fit log.csv -o m --skills in.csv", "item,area\n1,x\n", "--skills-column"),
        ("fit log.csv -o m --skills-item q", "", "--skills-item needs --skills"),
        ("fit log.csv -o m --model knn --skills skills.csv", "", "Only factor-model"),
        ("compare log.csv --model knn --skills skills.csv", "", "Only factor-model"),
        ("fit log.csv -o m --model knn --set k=3", "", "It has: by, n_jobs, n_neighbors"),
        ("fit log.csv -o m --model knn --set n_neighbors=x", "", "must be a whole number"),
        ("fit log.csv -o m --set 3", "", "NAME=VALUE"),
        ("fit log.csv -o m --model bagging --set estimator=svm", "", "'svm' is not one of"),
        ("fit log.csv -o absent/m", "", "there is no folder absent"),
        ("fit log.csv -o ./log.csv", "", "also an input"),
        ("report log.csv --skills skills.csv -o skills.csv", "", "also an input"),
        ("predict mean.npz log.csv -o mean.npz", "", "also an input"),
        ("predict mean.npz log.csv -o out.xlsx", "", "with .csv or .tsv"),
        ("predict log.csv log.csv", "", "log.csv is not a fastcf model file"),
        ("predict log.csv mean.npz", "", "log.csv is not a fastcf model file"),
        ("impute in.csv", "a,b\n1,2\n3,x\n", "--exclude b"),
        ("impute in.csv", "id,b\nx,\n", "no column of numbers"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(line, text, message):
    Path("in.csv").write_text(text)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = invoke(line)
    assert result.exit_code and not result.stdout
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert message in result.stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("recommend mean.npz nobody", "", "None of these user ids is known"),
        ("fit in.csv --model knn -o m", "user,item,correct\na,1,1\na,2,\n", "1 of 2 rows"),
        ("predict mean.npz in.csv", "user,item\n1,1\n2,Q1\n", "the item, such as 'Q1'"),
        ("impute in.csv", "a,b\n1,\n2,\n", "stay empty: b"),
    ],
)
def test_a_warning_is_one_line(line, text, message):
    Path("in.csv").write_text(text)
    result = invoke(line)
    (warning,) = result.stderr.splitlines()[: 1 if "impute" in line else None]
    assert result.exit_code == 0 and warning.startswith("Warning: ") and message in warning


def test_a_closed_pipe_is_quiet():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*FASTCF, "predict", "mean.npz", "log.csv"], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_eedi_from_file_to_predictions(data_dir):
    train, pairs = (data_dir / f"eedi-csc311/{name}_data.csv" for name in ("train", "private_test"))
    run(["fit", str(train), "--model", "irt", "-o", "model"])
    predicted, asked = table(["predict", "model", str(pairs)]), pd.read_csv(pairs)
    np.testing.assert_array_equal(
        predicted[["user_id", "item_id"]], asked[["user_id", "question_id"]]
    )
    assert predicted["probability"].between(0, 1, inclusive="neither").all()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's full device")
def test_a_full_standard_output_is_named():
    with Path("/dev/full").open("wb") as full:
        command = [*FASTCF, "predict", "mean.npz", "log.csv"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr == "Error: standard output: No space left on device.\n"


def test_compare_does_not_offer_partial_credit():
    result = invoke("compare log.csv --model ordinal-irt")
    assert result.exit_code == 2 and "'ordinal-irt' is not one of" in result.stderr
