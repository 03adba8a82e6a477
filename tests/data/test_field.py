"""Files in the shapes that real programs and real people write."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from fastcf import OrdinalIRT, read_marks, read_responses, write_report
from fastcf.data.readers import read_facts

FIELD = Path(__file__).parents[1] / "fixtures" / "field"
EXPORTS = FIELD.parent / "exports"
COLUMNS = ["user_id", "item_id", "score"]
OPTIONS = {
    "binary_code9": {"missing": 9},
    "likert_code0": {"missing": 0},
    "likert_code99": {"missing": [99]},
    "likert_background": {"items": [f"L{n}" for n in range(1, 9)]},
    "y_n": {"score": "r2"},
}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def rows(marks):
    return marks[COLUMNS].to_numpy().tolist()


def by_user(name, **options):
    return read_marks(FIELD / name, **options).groupby("user_id", sort=False)["score"].agg(list)


def changed(tmp_path, path, *pairs):
    content = path.read_text(encoding="utf-8")
    for old, new in pairs:
        assert old in content
        content = content.replace(old, new)
    (tmp_path / path.name).write_text(content, encoding="utf-8")
    return tmp_path / path.name


@pytest.mark.parametrize("name", sorted(path.stem for path in (FIELD / "expected").iterdir()))
def test_each_file_reads_as_its_twin_before_and_after_a_trip_through_csv(name, tmp_path):
    marks = read_marks(FIELD / f"{name}.csv", **OPTIONS.get(name, {}))
    twin = pd.read_csv(FIELD / "expected" / f"{name}.csv")
    assert rows(marks[: len(twin)]) == rows(twin)
    assert marks[len(twin) :].get("attempt", pd.Series()).ne(1).all()
    marks.to_csv(tmp_path / "saved.csv", index=False)
    again = read_marks(tmp_path / "saved.csv")
    shared = marks.columns.difference(["time", "rating", "seconds"], sort=False)
    pd.testing.assert_frame_equal(again[shared], marks[shared], check_dtype=False)


def test_a_table_of_answers_can_be_its_own_table_of_users():
    users = read_facts(FIELD / "irw_waves.csv", "user")
    assert list(users) == ["cov_gender"] and len(users) == 150


def test_moodles_tries():
    assert by_user("moodle_first_try.csv").tolist() == [[1, 1], [0, 1], [0, 0], [1, 1]]
    marks = read_marks(FIELD / "moodle_all_tries.csv").query("user_id == 'bo@x.example'")
    assert marks[["item_id", "score"]].to_numpy().tolist() == [[1, 0], [2, 1], [1, 1]]


@pytest.mark.parametrize(("name", "n_rows"), [("four_attempts", 8), ("two_averages", 2)])
def test_moodle_with_one_student(name, n_rows):
    marks = read_marks(FIELD / f"moodle_one_student_{name}.csv")
    assert marks["user_id"].tolist() == ["ada@x.example"] * n_rows
    assert set(marks["user_name"]) == {"Ada Quill"}


def test_moodles_newest_attempt_comes_last(tmp_path):
    header, row, *_ = (FIELD / "moodle_cbm.csv").read_text().splitlines()
    older = row.replace("2 March", "1 March").replace("8.00,6.00", "2.00,0.00")
    (tmp_path / "quiz.csv").write_text("\n".join([header, row, older]))
    assert read_marks(tmp_path / "quiz.csv")["score"].tolist() == [0, 2, 6, 2]


@pytest.mark.parametrize("name", ["moodle_ordering.csv", "moodle_case.csv"])
def test_moodles_grade_settles_whether_case_and_order_matter(name, tmp_path):
    assert by_user(name).tolist() == [[1, 1], [0, 0]]
    lenient = changed(tmp_path, FIELD / name, ("mins,0.00", "mins,2.00"))
    assert by_user(lenient).tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("name", "items"),
    [
        ("moodle_custom_numbers", ["Q. 1", "Q. 2.1", "Q. 2.2", "Q. Bonus"]),
        ("moodle_responses_custom", ["1", "2a", "2b"]),
        ("moodle_grade_items", ["Q. 1", "Q. 2", "Q. 3", "Q. 4"]),
        ("canvas_gradebook", ["Week 1", "Week 2"]),
        ("pattern_counts", ["Q1", "Q2", "Q3", "Q4"]),
    ],
)
def test_which_columns_are_items(name, items):
    assert read_marks(FIELD / f"{name}.csv")["item_id"].unique().tolist() == items


def test_counted_patterns_become_users():
    log = read_responses(FIELD / "pattern_counts.csv")
    assert log["user_id"].nunique() == 200
    assert (log.groupby("user_id")["correct"].sum() == 0).sum() == 36


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("moodle_zero_decimals", "rounded some questions' maxima"),
        ("moodle_responses_only", "without both the responses"),
        ("ednet_kt1_u1", "names no user and has no marks"),
        ("y_n", "'no', 'perhaps', 'yes' are the steps of a scale.*scale="),
        ("likert_background", "'education'.*'accuracy'.*'scale_mean'.*items=..L1"),
    ],
)
def test_refusals(name, message):
    with pytest.raises(ValueError, match=message):
        read_marks(FIELD / f"{name}.csv")


def test_what_is_not_marked_yet_is_no_zero():
    with pytest.warns(UserWarning, match="2 of the answers are not marked yet"):
        marks = read_marks(FIELD / "gradescope_ungraded.csv")
    assert len(marks) == 7 and marks["n_unmarked"].tolist() == [0] * 6 + [2]
    assert by_user("canvas_gradebook.csv").tolist() == [[8], [6, 5]]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "totals", "out_of"), [("canvas_fudge_over", [7, 3], 6), ("moodle_cbm", [8, -2], 4)]
)
def test_extra_credit_and_penalties_keep_the_programs_totals(name, totals, out_of, tmp_path):
    marks = read_marks(FIELD / f"{name}.csv")
    write_report(marks, tmp_path / "scores.csv")
    results = pd.read_csv(tmp_path / "scores.csv")
    assert results["score"].tolist() == totals and set(results["max_score"]) == {out_of}
    assert OrdinalIRT().fit(marks).users_["ability"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (EXPORTS / "canvas.csv", "2,1,2.0", "2,1,3.0"),
        (EXPORTS / "google-forms.csv", "2.00 / 4", "3.00 / 4"),
        (EXPORTS / "zipgrade-web.csv", "4101,,2,3", "4101,,3,3"),
        (EXPORTS / "gradescope.csv", "ines@school.example,3.0", "ines@school.example,4.0"),
        (FIELD / "moodle_custom_numbers.csv", "mins,2.00", "mins,3.00"),
        (FIELD / "moodle_responses_custom.csv", "mins,4.00", "mins,3.00"),
        (FIELD / "webwork.csv", "0,2.0", "0,3.0"),
        (FIELD / "scanner_blank_mult.csv", "d,3,", "d,2,"),
    ],
)
def test_a_stated_total_is_checked(path, old, new, tmp_path):
    read_marks(path)
    with pytest.warns(UserWarning, match="own total"):
        read_marks(changed(tmp_path, path, (old, new)))


def test_questionnaires():
    marks = read_marks(FIELD / "y_n.csv", scale=["no", "perhaps", "yes"], reverse="sulk")
    assert marks["score"][:3].tolist() == [2, 2, 0] and set(marks["max_score"]) == {2}
    mixed = read_marks(FIELD / "letters_and_marks.csv", key={"Q1": "A", "Q2": "C"})
    assert mixed["score"].tolist()[:6] == [1, 1, 3, 0, 1, 1]
    assert mixed["max_score"][:3].isna().tolist() == [False, False, True]


def test_qualtrics_with_labels_a_preview_and_free_text(tmp_path):
    ids = ["startDate", "status", "finished", "_recordId", "QID1", "QID2", "QID3_TEXT", "SC0"]
    sheet = pd.DataFrame(
        [
            [
                "Start Date",
                "Response Type",
                "Finished",
                "Response ID",
                "Tea?",
                "Jam?",
                "Why?",
                "Sum",
            ],
            [json.dumps({"ImportId": name}) for name in ids],
            ["2026-03-01", "Survey Preview", "True", "R_0", "Agree", "Agree", "", 2],
            ["2026-03-01", "IP Address", "True", "R_1", "Agree", "Disagree", "Habit", 1],
            ["2026-03-01", "IP Address", "False", "R_2", "Disagree", "-99", "", 0],
        ],
        columns=["StartDate", "Status", "Finished", "ResponseId", "Q1", "Q2", "Q3", "SC0"],
    )
    sheet.to_csv(tmp_path / "survey.csv", index=False)
    marks = read_marks(tmp_path / "survey.csv", scale=["Disagree", "Agree"], missing=-99)
    assert rows(marks) == [["R_1", "Q1", 1], ["R_1", "Q2", 0], ["R_2", "Q1", 0]]


def test_flashcards_bring_their_times_and_ratings(tmp_path):
    path = changed(tmp_path, FIELD / "anki_revlog.csv", ("0001,5,1,2", "0001,5,0,2"))
    log = read_responses(path)
    assert len(log) == 11 and log.iloc[0].tolist()[3:] == [
        pd.Timestamp(1770000000, unit="s", tz="UTC"),
        3,
        3,
    ]
    with pytest.raises(ValueError, match="how long each review took"):
        read_responses(path, time="time")


def test_real_flashcards(data_dir):
    log = read_responses(data_dir / "flashcards" / "reviews.csv")
    assert len(log) == 12_580 and log["time"].is_monotonic_increasing
    assert log["correct"].eq(log["rating"] > 1).all()


@pytest.mark.parametrize(
    ("name", "n_answers", "n_items"), [("two_samples", 2, 1), ("hierarchy", 3, 2), ("quote", 4, 3)]
)
def test_datashop(name, n_answers, n_items):
    log = read_responses(FIELD / f"datashop_{name}.tsv")
    assert (len(log), log["item_id"].nunique()) == (n_answers, n_items)


def test_the_harnesss_models_and_questions():
    assert by_user("lm_by_task").map(len).to_dict() == {"lab__big": 6, "lab__small": 6}
    assert by_user("lm_lambada").to_dict() == {"lab__big": [1, 1, 0], "lab__small": [0, 1, 0]}
    shuffled = read_marks(FIELD / "lm_doc_hash").pivot(index="user_id", columns="item_id")["score"]
    assert shuffled.shape == (2, 3) and shuffled.nunique().eq(1).all()
    with pytest.warns(UserWarning, match="left out: .'cola_like'"):
        assert read_marks(FIELD / "lm_cola")["item_id"].str.startswith("birds").all()
    with pytest.warns(UserWarning, match="first metric and filter"):
        assert by_user("lm_nofilter")["alpha"][:3] == [0, 0, 1]


def test_checkpoints_stay_apart_unless_their_settings_agree(tmp_path):
    with pytest.warns(UserWarning, match="different checkpoints"):
        assert by_user("lm_checkpoints").map(len).tolist() == [6, 3]
    folder = shutil.copytree(FIELD / "lm_checkpoints", tmp_path / "runs")
    for hour in 10, 11:
        results = folder / "lab__small" / f"results_2026-03-02T{hour}-00-00.123456.json"
        results.write_text(json.dumps({"config": {"model_args": "pretrained=lab/small"}}))
    with pytest.warns(UserWarning, match="run twice"):
        assert by_user(folder).to_dict() == {"lab__small": [1, 1, 0, 0, 0, 0]}


def test_inspects_logs(tmp_path):
    def write(model, grades, accuracy):
        samples = [
            {"id": n % 2, "epoch": 1 + n // 2, "scores": grade and {"match": {"value": grade}}}
            for n, grade in enumerate(grades)
        ]
        results = {"scores": [{"name": "match", "metrics": {"accuracy": {"value": accuracy}}}]}
        about = {"created": "2026-03-02T10:00:00+00:00", "task": "evals/birds", "model": model}
        log = {"version": 2, "status": "success", "eval": about, "results": results}
        (tmp_path / f"{model}.json").write_text(json.dumps(log | {"samples": samples}, indent=2))

    write("big", "CCPI", 0.625)
    write("small", "NIIC", 0.25)
    marks = read_marks(tmp_path)
    assert rows(marks)[:3] == [
        ["big", "birds/0", 1],
        ["big", "birds/1", 1],
        ["big", "birds/0", 0.5],
    ]
    assert marks["attempt"].tolist() == [1, 1, 2, 2] * 2
    write("small", ["C", None, "C", "C"], 0.5)
    with pytest.warns(UserWarning, match="own total"), pytest.warns(UserWarning, match="no score"):
        assert len(read_responses(tmp_path / "small.json")) == 3
    (tmp_path / "run.eval").write_bytes(b"PK")
    with pytest.raises(ValueError, match="damaged"):
        read_marks(tmp_path / "run.eval")


def inspect_log(folder, day, model, task, grades, **task_args):
    about = {"created": f"2026-03-0{day}", "task": task, "model": model, "task_args": task_args}
    scores = {scorer: {"value": grade} for scorer, grade in grades.items()}
    log = {"status": "success", "eval": about, "samples": [{"id": 0, "epoch": 1, "scores": scores}]}
    (folder / f"{day}.json").write_text(json.dumps(log))


def test_running_one_task_again_does_not_split_a_model(tmp_path):
    inspect_log(tmp_path, 1, "m", "birds", {"match": "I"}, shots=5)
    inspect_log(tmp_path, 2, "m", "birds", {"match": "C"}, shots=5)
    inspect_log(tmp_path, 3, "m", "trees", {"match": "C"}, language="cy")
    with pytest.warns(UserWarning, match="run twice"):
        assert rows(read_marks(tmp_path)) == [["m", "birds/0", 1], ["m", "trees/0", 1]]
    inspect_log(tmp_path, 2, "m", "birds", {"match": "C"}, shots=0)
    sizes = read_marks(tmp_path)["user_id"].value_counts().to_dict()
    assert sizes == {"m(shots=5)": 2, "m(shots=0)": 1}


def test_the_runs_of_one_task_are_read_by_one_scorer(tmp_path):
    inspect_log(tmp_path, 1, "big", "birds", {"judge": "C", "match": "I"})
    inspect_log(tmp_path, 2, "small", "birds", {"match": "I"})
    with pytest.raises(ValueError, match="lacks the scorer 'judge'"):
        read_marks(tmp_path, score="judge")
    with pytest.warns(UserWarning, match="scorer 'match'"):
        assert read_marks(tmp_path)["score"].tolist() == [0, 0]


def test_parquet_folders():
    parts = [FIELD / "parquet_part_order" / f"part.{n}.parquet" for n in range(12)]
    assert rows(read_marks(parts[0].parent)) == rows(pd.concat(map(read_marks, parts)))
    assert by_user("parquet_range_index").index.tolist() == [101, 102, 103, 201, 202, 203]


def test_a_class_that_is_marked_question_by_question_keeps_its_zeros(tmp_path):
    path = changed(tmp_path, FIELD / "gradescope_ungraded.csv", (",Graded", ",Ungraded"))
    with pytest.warns(UserWarning, match="half marked"):
        assert len(read_marks(path)) == 9


def test_brightspaces_questions_with_the_same_words_stay_apart(tmp_path):
    same = ("Which is a fish?", "Is it so?"), ("Name a red fruit.", "Is it so?")
    path = changed(
        tmp_path, FIELD / "d2l_attempt_details.csv", *same, ("Is ice cold?", "Is it so?")
    )
    assert read_marks(path).groupby("item_id").size().tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,cid,ease,time\n1e19,7,3,900\n1760000000000,7,1,900", "not a time in milli"),
        (
            "Anon Student Id\tTime\tProblem Name\tStep Name\tOutcome\n"
            "s\t2026-05-04 09:00:00\tp\tq\tSTUDY",
            "no answers",
        ),
    ],
)
def test_an_export_with_impossible_times_or_no_answers_says_so(content, message, tmp_path):
    (tmp_path / "export.txt").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_marks(tmp_path / "export.txt")


STEPS = """\
Anon Student Id\tProblem Name\tStep Name\tStep Start Time\tFirst Transaction Time\tFirst Attempt
ann\tP\td\t\t2026-05-06 09:00:00\tcorrect
ann\tP\tc\t2026-05-04 09:00:10\t2026-05-04 09:00:40\tcorrect
ann\tP\tb\t2026-05-04 09:00:10\t2026-05-04 09:00:20\thint
ann\tP\ta\t2026-05-04 09:00:00\t2026-05-04 09:00:10\tcorrect
"""


@pytest.mark.parametrize("time", [None, "Step Start Time", "First Transaction Time"])
def test_datashops_steps_come_in_order_whichever_time_is_named(tmp_path, time):
    (tmp_path / "steps.tsv").write_text(STEPS)
    log = read_responses(tmp_path / "steps.tsv", time=time)
    assert log["item_id"].tolist() == ["P/a", "P/b", "P/c", "P/d"]
    if time:  # a step after a break has no start
        assert log["time"].iloc[-1] == pd.Timestamp("2026-05-06 09:00")


def test_a_step_with_no_time_at_all_keeps_its_place():
    steps = pd.DataFrame({"Anon Student Id": "ann", "Problem Name": "P", "Step Name": [*"abc"]})
    steps["First Attempt"] = "correct"
    steps["Step Start Time"] = ["2026-05-04 09:00", None, "2026-05-06 09:00"]
    log = read_responses(steps, time="Step Start Time")
    assert log["item_id"].tolist() == ["P/a", "P/b", "P/c"] and log["time"].notna().all()
