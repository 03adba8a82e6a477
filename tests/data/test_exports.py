"""The files that programs export, as they wrote them and as people then changed them."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fastcf import read_marks, read_responses, read_skills

EXPORTS = Path(__file__).parents[1] / "fixtures" / "exports"
EXPECTED = sorted(path.stem for path in (EXPORTS / "expected").iterdir())
OPTIONS = {
    "omitted": {"key": EXPORTS / "key-row-key.csv", "blank": "wrong"},
    "two-keys": {"key": EXPORTS / "two-keys-key.csv"},
}
GRADEBOOKS = [
    "canvas", "google-forms", "gradescope", "moodle-grades", "moodle-grades-de",
    "moodle-responses", "zipgrade-phone", "zipgrade-web",
]  # fmt: skip

pytestmark = pytest.mark.filterwarnings("ignore:.*first metric")


def export(name):
    return next(path for path in EXPORTS.iterdir() if path.stem == name)


def expected(name):
    return read_responses(EXPORTS / "expected" / f"{name}.csv")


def cells(name):
    with export(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def save(tmp_path):
    def save(rows, without=(), **dialect):
        kept = [n for n, name in enumerate(rows[0]) if name not in without]
        with (tmp_path / "saved.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, **dialect).writerows([r[n] for n in kept if n < len(r)] for r in rows)
        return tmp_path / "saved.csv"

    return save


@pytest.mark.parametrize("name", EXPECTED)
def test_each_export_reads_as_its_answers(name):
    options = OPTIONS.get(name, {})
    pd.testing.assert_frame_equal(read_responses(export(name), **options), expected(name))
    marks = read_marks(export(name), **options)
    full = marks.pop("score") == marks["max_score"].fillna(1)
    answers = marks[["user_id", "item_id"]].assign(correct=full.astype(np.int8))
    pd.testing.assert_frame_equal(answers, expected(name))


@pytest.mark.parametrize("name", GRADEBOOKS)
def test_saved_again_by_a_spreadsheet(name, save, tmp_path):
    rows = [[re.sub(r"^(\d+)\.0+$", r"\1", cell) for cell in row] for row in cells(name)]
    european = [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]
    pd.testing.assert_frame_equal(read_responses(save(european, delimiter=";")), expected(name))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([float(c) if re.fullmatch(r"[\d.]+", c) else c for c in row])
    book.save(tmp_path / "saved.xlsx")
    pd.testing.assert_frame_equal(read_responses(tmp_path / "saved.xlsx"), expected(name))


@pytest.mark.parametrize("mangles_names", [False, True])
@pytest.mark.parametrize("name", GRADEBOOKS)
def test_saved_again_by_r(name, mangles_names, save):
    header, *body = cells(name)
    if mangles_names:  # as read.csv does by default
        header = [re.sub(r"^(?=\d)", "X", re.sub(r"\W", ".", cell)) for cell in header]
        header = [f"{h}.{n}" if (n := header[:at].count(h)) else h for at, h in enumerate(header)]
    rows = [["", *header]] + [[n + 1, *(c or "NA" for c in row)] for n, row in enumerate(body)]
    answers, truth = read_responses(save(rows)), expected(name)
    pd.testing.assert_frame_equal(answers.drop(columns="item_id"), truth.drop(columns="item_id"))
    assert (answers["item_id"].factorize()[0] == truth["item_id"].factorize()[0]).all()


@pytest.mark.filterwarnings("ignore:.*has no id for")
@pytest.mark.parametrize(
    ("name", "without", "first_user"),
    [
        ("canvas", ["id"], "S0"),
        ("canvas", ["id", "sis_id", "section", "attempt"], "Ines Varga"),
        ("gradescope", ["SID"], "ines@school.example"),
        ("gradescope", ["SID", "Email", "Status"], "Ines Varga"),
        ("gradescope", ["Name", "SID", "Email"], 880),
        ("google-forms", ["Username"], 0),
        ("moodle-grades", ["Email address"], "Ines Varga"),
        ("moodle-grades", ["Surname", "First name", "Email address"], 0),
        (
            "moodle-grades",
            ["State", "Started on", "Completed", "Time taken"],
            "ines@school.example",
        ),
        ("moodle-grades-de", ["E-Mail-Adresse"], "Ines Varga"),
        ("moodle-grades-de", ["Nachname", "Vorname", "E-Mail-Adresse"], 0),
        ("moodle-grades-de", ["Nachname", "Vorname"], "ines@school.example"),
        ("moodle-responses", ["Question 1", "Question 2", "Question 3"], "ines@school.example"),
        ("zipgrade-web", ["StudentID"], "Ines Varga"),
        ("zipgrade-phone", ["FirstName", "LastName", "ZipGradeID"], 0),
    ],
)
def test_without_optional_columns(name, without, first_user, save):
    answers = read_responses(save(cells(name), without))
    assert answers["user_id"][0] == first_user
    pd.testing.assert_frame_equal(answers.iloc[:, 1:], expected(name).iloc[:, 1:])


def test_marks_maxima_and_choices():
    marks = read_marks(export("moodle-grades-de"))
    assert marks["score"][:3].tolist() == [2.5, 1, 0] and marks["max_score"][2] == 6.5
    assert read_marks(export("microsoft-forms"))["max_score"].isna().all()
    assert read_marks(export("zipgrade-web")).iloc[2, :6].tolist() == [4101, 3, 0, 1, "C", "A"]
    assert read_marks(export("canvas"))["choice"][:3].tolist() == ["Jupiter", "9", "Ti"]


def test_moodles_partial_rounded_and_unmarked(save):
    rows = cells("moodle-grades")[:3]
    rows[1][-4:] = "Not yet graded", "1.25", "0.99", "Requires grading"
    with pytest.warns(UserWarning, match="1 of the answers are not marked"):
        assert read_marks(save(rows), blank="wrong")["score"].tolist() == [1.25, 1, 0, 1, 0]
        assert read_responses(save(rows), partial="wrong")["correct"].tolist() == [0, 1, 0, 1, 0]
        with pytest.raises(ValueError, match=r"line 2, column 'Q. 1 /2.50': '1.25'.*read_marks"):
            read_responses(save(rows))


def test_moodles_responses_need_the_right_answers(save):
    without = [f"Right answer {n}" for n in (1, 2, 3)]
    with pytest.raises(ValueError, match="report of grades"):
        read_responses(save(cells("moodle-responses"), without))


def test_gradescope_ends_a_missing_students_row_early(save):
    rows = cells("gradescope")
    rows[-1] = rows[-1][:6]
    pd.testing.assert_frame_equal(read_responses(save(rows)), expected("gradescope"))
    rows[1] = rows[1][:-1]
    with pytest.raises(ValueError, match="line 2: the header has 14 cells"):
        read_responses(save(rows))


def test_a_question_that_was_not_given_is_not_a_blank():
    pd.testing.assert_frame_equal(
        read_responses(export("canvas"), blank="wrong"), expected("canvas")
    )


def test_forms_in_another_language(save):
    rows = cells("google-forms")
    rows[0] = [name.replace("Score", "Punktzahl").replace("Username", "Nutzer") for name in rows[0]]
    pd.testing.assert_frame_equal(read_responses(save(rows)), expected("google-forms"))
    form = pd.read_excel(export("microsoft-forms"))
    form.columns = form.columns.str.replace("Points -", "Punkte \N{EN DASH}")
    assert read_responses(form)["correct"].equals(expected("microsoft-forms")["correct"])
    anonymous = read_responses(form.assign(Email="anonymous", Name=None))
    assert anonymous["user_id"].unique().tolist() == [0, 1, 2, 3]


def test_datashops_hints_and_skills(tmp_path):
    path = tmp_path / "tx.tsv"
    path.write_text(export("datashop-tx").read_text().replace("INCORRECT", "HINT"))
    log = read_responses(path, time="Time")
    assert log.pop("time")[0] == pd.Timestamp("2026-05-04 09:00")
    pd.testing.assert_frame_equal(log, expected("datashop-tx"))
    skills = read_skills(export("datashop-step")).to_numpy().tolist()
    assert skills == [[i, s] for i in ("FENCE/area", "POND/area") for s in ("Measure", "Multiply")]


def test_the_harnesss_measure_is_named_and_can_be_chosen(tmp_path):
    folder = shutil.copytree(EXPORTS / "lm-eval", tmp_path / "runs")
    file = next((folder / "model-a").iterdir())
    samples = [json.loads(line) for line in file.read_text().splitlines()]
    other = samples[-1]["filter"]
    samples = [s | {"exact_match": float(s["filter"] != other)} for s in samples]
    file.write_text("\n".join(map(json.dumps, samples)))
    with pytest.warns(UserWarning, match=f'strict-match.*correct="exact_match,{other}"'):
        assert read_responses(file)["correct"].tolist() == [1, 1, 1]
    assert read_responses(folder, correct=other)["correct"][:3].tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="no measure 'bleu'"):
        read_responses(folder, correct="bleu")


@pytest.mark.parametrize("read", [read_responses, read_marks])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kahoot", 'sheet="RawReportData Data"'),
        ("spss", "SPSS.*CSV"),
        ("stata", "Stata.*CSV"),
        ("dkt-three-lines", "not a table with a header[^=]*$"),
        ("winsteps", "not a table with a header[^=]*$"),
    ],
)
def test_other_files_get_a_true_message(read, name, message):
    with pytest.raises(ValueError, match=message):
        read(export(name))


def test_the_advice_gives_the_right_result(save):
    kahoot = read_responses(export("kahoot"), sheet="RawReportData Data")
    assert kahoot.iloc[1].tolist() == ["Omar", "Largest planet?", 0]
    header, *body = cells("blackboard-long")
    rows = [[*header, "Score"], *([*row, row[-1] or row[-2]] for row in body)]
    for read in read_responses, read_marks:
        assert read(save(rows), item="Question").iloc[-1].tolist()[1:3] == [body[-1][4], 1]


def test_pairs_in_json_lines():
    pairs = read_responses(export("pairs"))
    assert pairs.iloc[:, :2].to_numpy().tolist() == [["ines", "Q2"], ["omar", "Q1"]]
    assert pairs["correct"].isna().all()


def test_what_was_added_or_lost_by_hand_is_refused(save):
    rows = cells("gradescope")
    with pytest.raises(ValueError, match="line 7.*row of totals"):
        read_marks(save([*rows, ["Average", *[""] * 10, 0.75, 1.5, 1.5]]))
    with pytest.raises(ValueError, match="after '7003: Chemical symbol of tin.' should hold"):
        read_marks(save(cells("canvas"), without=["2.0"]))


@pytest.mark.parametrize("name", ["moodle-grades", "moodle-grades-de"])
def test_moodles_average_is_left_out_even_when_it_was_given_a_false_name(name, save):
    header, *body = cells(name)
    rows = [
        ["student_id", *header[1:]],
        *([f"s{n}", "x", "", *row[3:]] for n, row in enumerate(body)),
    ]
    answers = read_responses(save(rows))
    assert answers["user_id"].unique().tolist() == ["s0", "s1", "s2", "s3", "s4"]
    assert answers["correct"].equals(expected(name)["correct"])
