"""Files of which a part could be dropped, guessed or misread with no sign of it."""

import json
import shutil
import sqlite3
from contextlib import closing, suppress
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastcf
from fastcf import IRT, OrdinalIRT, read_marks, read_responses
from fastcf.data.readers import read_with_roles
from fastcf.data.readers.errors import Option, ReadError

SILENT = Path(__file__).parents[1] / "fixtures" / "silent"
FIELD = SILENT.parent / "field"
LIKING = ["Dislike", "Neutral", "Like"]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def counts(marks):
    return marks["user_id"].nunique(), marks["item_id"].nunique(), len(marks), marks["score"].sum()


def on_first_advice(source, **options):
    """Take each refusal's first way out, which may be two options joined by "and"."""
    for _ in range(4):
        try:
            return read_marks(source, **options)
        except ReadError as error:
            at = next(at for at, part in enumerate(error.parts) if isinstance(part, Option))
            is_pair = error.parts[at + 1] == " and "
            advice = dict(error.parts[at : at + 1 + 2 * is_pair : 2])
            assert None not in advice.values(), error
            options |= advice
    raise AssertionError(f"still refused with {options}")


def written(tmp_path, content, name="file.csv"):
    (tmp_path / name).write_text(content)
    return tmp_path / name


RIGHT_TABLES = {
    "blackboard-by-user.csv": (2, 2, 4, 5),
    "canvas-gradebook-split-names.csv": (2, 2, 3, 15),
    "canvas-resit-new-question.csv": (3, 3, 9, 6),
    "collection.anki2": (1, 3, 12, 9),
    "example-id.jsonl": (2, 5, 10, 6),
    "id-called-pid.csv": (4, 2, 16, 26),
    "inspect-eval-set": (2, 2, 4, 2),
    "inspect-mixed": (2, 2, 4, 2),
    "inspect-shuffled": (2, 60, 120, 70),
    "inspect-stated-accuracy": (2, 10, 20, 14),
    "inspect-task-args": (2, 4, 8, 4),
    "inspect-two-solvers": (2, 10, 20, 11),
    "key-label-over-sex.csv": (4, 4, 16, 10),
    "penalties.csv": (3, 12, 36, -84),
    "plausible-values.csv": (200, 12, 2400, 1149),
    "plural-headers.csv": (6, 3, 54, 174),
    "prairielearn-unmarked.csv": (3, 2, 5, 8),
    "qualtrics-loop.csv": (3, 4, 12, 36),
    "qualtrics-multiselect.csv": (3, 2, 6, 17),
    "qualtrics-status-labels.csv": (2, 2, 4, 2),
    "raters-retyped.csv": (120, 4, 960, 1496),
    "two-header-rows.csv": (3, 3, 8, 10),
    "worker-column.csv": (8, 2, 48, 116),
    "written-by-anki.colpkg": (1, 3, 3, 3),  # one card failed, and was reset
    "written-by-inspect.eval": (1, 4, 8, 4),
}
N_RATERS = {"id-called": 3, "plural": 3, "raters": 4, "worker": 3}


@pytest.mark.parametrize("name", RIGHT_TABLES)
def test_the_first_advice_leads_to_the_right_table(name):
    marks = on_first_advice(SILENT / name, scale=LIKING * name.startswith("two-header"))
    assert counts(marks) == RIGHT_TABLES[name]
    n_raters = next((n for start, n in N_RATERS.items() if name.startswith(start)), 0)
    assert marks.get("rater", pd.Series()).nunique() == n_raters


@pytest.mark.parametrize("name", ["binary_code9", "likert_code99", "likert_background"])
def test_and_so_it_does_on_other_files_that_are_refused(name):
    twin = pd.read_csv(FIELD / "expected" / f"{name}.csv")
    assert counts(on_first_advice(FIELD / f"{name}.csv")) == counts(twin)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((SILENT / "questions-in-rows.csv").read_text(), "on its side"),
        ("Question,ann,bob\nq1,1,0\nq2,1,1\nq3,0,0\n", "on its side"),
        ("question_id,model_a,model_b,winner\n1,big,small,model_a\n", "pairwise votes"),
        ("winner,loser\nbig,small\n", "pairwise votes"),
        ("user,item,score,rater,judge\na,q,1,x,z\nb,q,1,x,w\n", "could each be the rater"),
    ],
)
def test_a_table_of_another_kind_is_called_what_it_is(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_marks(written(tmp_path, content))


# Which columns are items

RNG = np.random.default_rng(0)
TEST = pd.DataFrame(RNG.integers(2, size=(80, 8)), columns=[f"R{n}Q1" for n in range(8)])


@pytest.mark.parametrize(
    "facts",
    [
        {"migra": RNG.integers(2, size=80)},
        {"S1": RNG.normal(500, 90, 80), "S2": RNG.normal(500, 90, 80)},
        {"theta1": RNG.normal(size=80), "theta2": RNG.normal(size=80)},
        {"school_id": RNG.integers(2, size=80)},
        {"idgroup": RNG.integers(4, size=80), "SEX1": RNG.integers(1, 3, 80), "department": 1},
        {"R9": 10001 + np.arange(80)},
    ],
    ids=lambda facts: next(iter(facts)),
)
def test_what_does_not_look_like_marks_is_no_item(facts):
    assert counts(on_first_advice(TEST.assign(**facts))) == counts(read_marks(TEST))


def test_a_layout_is_read_alike_whatever_its_columns_correlate():
    level = RNG.normal(size=(300, 1))
    names = ["A1", "B1", "E1", "E2", "E3", "G1", "G2", "G3"]
    sheet = pd.DataFrame(1 * (level + RNG.normal(size=(300, 8)) > 0), columns=names)
    assert counts(read_marks(sheet.assign(A1=RNG.integers(2, size=300))))[1] == 8


# Columns that tell repeats apart


def repeated(name, values):
    index = pd.MultiIndex.from_product([range(6), values, range(5)], names=["user", name, "item"])
    return pd.DataFrame({"score": RNG.integers(2, size=len(index))}, index).reset_index()


@pytest.mark.parametrize(
    ("name", "values", "n_items", "n_raters"),
    [
        ("task", ["sums", "words"], 10, 0),
        ("subset", [0, 1], 10, 0),
        ("thing", ["sums", "words"], 10, 0),
        ("annotator", [7, 8], 5, 2),
        ("epoch", [1, 2], 5, 0),
    ],
)
def test_a_column_that_tells_repeats_apart_gets_its_role(name, values, n_items, n_raters):
    marks = on_first_advice(repeated(name, values))
    assert counts(marks)[:3] == (6, n_items, 60)
    assert marks.get("rater", pd.Series()).nunique() == n_raters
    assert counts(read_marks(marks)) == counts(marks)
    assert counts(read_marks(repeated(name, values), exclude=name))[1] == 5


@pytest.mark.parametrize(("name", "n_items"), [("epoch", 10), ("attempt", 10), ("benchmark", 20)])
def test_two_columns_tell_repeats_apart_between_them(name, n_items):
    log = pd.concat([repeated("subset", ["a", "b"]).assign(**{name: n}) for n in (1, 2)])
    log["score"] = RNG.integers(2, size=len(log))
    assert counts(on_first_advice(log))[1] == n_items


def test_a_tutors_log_has_columns_that_differ_by_chance_or_copy_a_row():
    log = repeated("order", [1, 2]).assign(seconds=RNG.random(60), hints=RNG.integers(3, size=60))
    assert len(read_marks(log)) == 60
    drill = pd.DataFrame(
        {"user": 1, "item": np.arange(400) % 4, "score": RNG.integers(2, size=400)}
    )
    assert (
        len(read_marks(drill.assign(problem_log_id=range(400), question_ms=RNG.random(400)))) == 400
    )
    assert len(read_marks(repeated("topic", ["a", "b"]).assign(score=1))) == 60


def test_tasks_keep_ids_that_are_their_own_and_split_a_wide_tables_columns():
    log = repeated("task", ["a"])
    assert read_responses(log)["item_id"].tolist() == log["item"].tolist()
    wide = pd.DataFrame({"student": [1, 1], "task": ["letter", "story"], "style": [2, 3]})
    assert read_marks(wide)["item_id"].tolist() == ["letter/style", "story/style"]
    right = read_responses(wide.assign(student=[1, 2]), partial="wrong", task="task")
    assert right["correct"].tolist() == [1, 1]  # each is the best of its own task
    assert read_marks(log, task="task")["item_id"][0] == "a/0"
    chosen = read_marks(repeated("task", ["a", "b"]), items="b/3")
    assert counts(chosen)[:3] == (6, 1, 6)


# Options

CODED = pd.DataFrame({"student": ["a", "b"], "Q1": [9, 1], "Q2": [8, 2], "Q3": [None, 0]})


@pytest.mark.parametrize("is_long", [False, True])
def test_an_omitted_question_scores_nothing_and_a_missing_one_was_not_given(is_long, tmp_path):
    table = (
        CODED.melt("student", var_name="item", value_name="score").dropna() if is_long else CODED
    )
    for blank in "skip", "wrong":
        marks = read_marks(table, missing=8, omitted=9, blank=blank, max_score=2)
        own = marks[(marks["user_id"] == "a") & (marks["item_id"] != "Q3")]
        assert own[["item_id", "score", "blank"]].to_numpy().tolist() == [["Q1", 0, True]]
    fastcf.write_report(read_marks(table, missing=8, omitted=9, max_score=2), tmp_path / "r.csv")
    results = pd.read_csv(tmp_path / "r.csv", index_col=0)
    assert results.loc["a", ["score", "max_score", "n_blank"]].tolist() == [0, 2, 1]
    with pytest.raises(ValueError, match="in both"):
        read_marks(table, missing=[8, 9], omitted=9)


def test_maxima_as_a_number_by_item_or_in_a_column():
    assert read_marks(CODED, max_score=10)["max_score"].unique().tolist() == [10]
    by_item = read_marks(CODED, max_score={"Q1": 9, "Q2": 8}).groupby("item_id")["max_score"]
    assert_allclose(by_item.max(), [9, 8, np.nan])
    log = pd.DataFrame({"user": 1, "item": [1, 2], "score": [2, 2], "worth": [2, 4]})
    assert read_responses(log, max_score="worth", partial="wrong")["correct"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="above the maximum of 5"):
        read_marks(CODED, max_score=5)
    with pytest.raises(ValueError, match="states other maxima"):
        read_marks(log.rename(columns={"worth": "max_score"}), max_score=5)


def test_options_together():
    log = pd.DataFrame({"user": 1, "item": [1, 2], "correct": [1, 0], "score": [5, 0]})
    assert read_marks(log, max_score=5)["score"].tolist() == [5, 0]
    with pytest.raises(ValueError, match="says right or wrong"):
        read_marks(log.drop(columns="score"), max_score=5)
    sheet = pd.DataFrame({"id": ["KEY", "a", "b"], "Q1": list("AAB"), "Essay": [None, 4, "."]})
    for maxima in 6, {"Essay": 6}:
        marks = read_marks(sheet, max_score=maxima, omitted=".")
        assert marks[["score", "max_score"]].to_numpy().tolist() == [[1, 1], [4, 6], [0, 1], [0, 6]]


@pytest.mark.parametrize(
    "names", [["HW1", "HW2", "HW3", "HW4", "Midterm"], ["Model 1", "Model 2"], ["id_0", "id_1"]]
)
def test_these_are_items(names):
    assert counts(read_marks(TEST.iloc[:, : len(names)].set_axis(names, axis=1)))[1] == len(names)


def test_each_column_has_a_role():
    log = repeated("judge", ["x", "y"]).assign(note="", school=1, out_of=1, spare=0)
    _, roles, _ = read_with_roles(log, exclude=["note"], keep=["school"])
    assert dict(roles) == {
        "user": "user", "judge": "rater", "item": "item", "score": "mark", "note": "left out",
        "school": "kept", "out_of": "maximum", "spare": "not read",
    }  # fmt: skip


# Labels


def test_labels_that_differ_in_case_or_spacing_are_one():
    typed = pd.read_csv(SILENT / "raters-retyped.csv").melt(
        ["user_id", "rater"], var_name="item_id", value_name="score"
    )
    years = pd.Series(["Year 7", "year 7", "Year7", "Year 8"] * 30)
    model = OrdinalIRT(groups=years).fit(typed)
    assert len(model.raters_) == 4 and model.groups_["n_users"].tolist() == [90, 30]
    later = typed[:1].assign(user_id="new")
    abilities = [
        model.fold_in(later.assign(rater=rater), groups={"new": year}).users_["ability"]["new"]
        for rater, year in (("Ben", "Year 8"), ("BEN ", "YEAR  8"))
    ]
    assert abilities[0] == abilities[1]
    skills = {"C0": "Plot", "C1": "plot ", "C2": "Unit 1 2", "C3": "Unit 12"}
    assert fastcf.read_skills(skills)["skill"].nunique() == 3
    assert fastcf.leaderboard(typed.drop(columns="rater"), skills=skills).shape[1] == 11 + 3


@pytest.mark.parametrize("word", ["#DIV/0!", "unknown"])
def test_a_word_in_a_column_of_numbers_is_named(word):
    income = pd.Series([word, *map(str, range(79))], name="income")
    with pytest.raises(ValueError, match=f"'income' holds '{word}'"):
        IRT(covariates=income).fit(read_responses(TEST))


# Tables of parameters


def parameters(name):
    return pd.read_csv(SILENT / f"parameters-{name}.csv")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (parameters("disc"), [[0.6, -1, 0], [2.1, 1, 0]]),
        (parameters("ltm"), [[2, 0, 0.2], [0.6, 1, 0.1]]),
        (parameters("catr").assign(d=1), [[1.5, 0, 0.2], [0.8, 1, 0.1]]),
        (
            pd.DataFrame({"a1": [2, 0.5], "d": [1, -1], "g": 0.1, "u": 1}),
            [[2, -0.5, 0.1], [0.5, 2, 0.1]],
        ),
        (pd.DataFrame({"Dffclt": [1, 0], "Dscrmn": 2, "topic": "sums"}), [[2, 1, 0], [2, 0, 0]]),
    ],
)
def test_other_programs_parameters(table, expected):
    found = IRT.from_parameters(table).parameters_.reindex(
        columns=["discrimination", "difficulty", "guess"], fill_value=0
    )
    assert_allclose(found, expected, atol=1e-9)


def test_mirts_graded_items_and_a_table_linked_to_itself():
    graded = OrdinalIRT.from_parameters(pd.DataFrame({"a1": [2.0], "d1": [2.0], "d2": [-1.0]}))
    assert_allclose(graded.parameters_[["threshold_1", "threshold_2"]], [[-1, 0.5]])
    assert_allclose(graded.predict_proba([("new", 0)]).sum(), 1)
    as_mirt = pd.DataFrame({"a1": [2.0], "ak0": 0, "ak1": 1, "ak2": 2, "d0": 0, "d1": 2, "d2": 1})
    as_ltm = pd.DataFrame({"Extrmt1": [-1], "Extrmt2": 0.5, "Dscrmn": 2})
    ours = pd.DataFrame({"discrimination": [2], "threshold_1": -1, "threshold_2": 0.5})
    for table, model in (as_mirt, "gpcm"), (as_ltm, "graded"):
        theirs, known = OrdinalIRT.from_parameters(table), OrdinalIRT.from_parameters(ours, model)
        assert_allclose(theirs.test_information([0.0, 1]), known.test_information([0.0, 1]))
    with pytest.raises(ValueError, match="Say which"):
        OrdinalIRT.from_parameters(ours.set_axis(["a", "b1", "b2"], axis=1))
    line = fastcf.link(parameters("abc"), parameters("abc"))
    assert_allclose([line.slope, line.intercept], [1, 0], atol=1e-6)


@pytest.mark.parametrize(("name", "message"), [("asymptote", "'asymptote'"), ("catr", "in 'd'")])
def test_a_parameter_is_never_dropped(name, message):
    table = parameters(name)
    log = pd.DataFrame({"user_id": 0, "item_id": table["item_id"], "correct": 1})
    for use in (
        IRT.from_parameters,
        lambda t: IRT(fixed_items=t).fit(log),
        lambda t: fastcf.link(t, t),
    ):
        with pytest.raises(ValueError, match=message):
            use(table)


# Programs


def test_a_resits_new_question_is_no_part_of_the_first_attempt(tmp_path):
    fastcf.write_report(read_marks(SILENT / "canvas-resit-new-question.csv"), tmp_path / "r.csv")
    assert pd.read_csv(tmp_path / "r.csv", index_col=0).loc[1, ["score", "max_score"]].tolist() == [
        2,
        2,
    ]


def test_canvas_tells_an_unmarked_essay_from_a_wrong_answer():
    marks = read_marks(FIELD / "canvas_essay.csv")
    assert marks[["user_id", "item_id", "score", "n_unmarked"]].to_numpy().tolist() == [
        [1, 11, 1, 1], [2, 11, 0, 1], [3, 11, 1, 0], [3, 14, 5, 0],
    ]  # fmt: skip
    assert len(read_marks(FIELD / "canvas_essay.csv", exclude="n incorrect")) == 6


def test_an_essay_that_earned_nothing_is_no_blank():
    assert "blank" not in read_marks(SILENT / "prairielearn-unmarked.csv")


def test_blackboards_downloads(tmp_path):
    long = read_marks(SILENT.parent / "exports" / "blackboard-long.csv")
    assert counts(long) == (4, 3, 12, 8)
    content = (SILENT / "blackboard-by-user.csv").read_text().replace(",", "\t")
    (tmp_path / "test.xls").write_text(content.replace("\t\t3", "\tNeeds Grading\t"), "utf-16")
    assert counts(on_first_advice(tmp_path / "test.xls")) == (2, 2, 3, 2)
    centre = written(
        tmp_path,
        "Last Name,Username,Total [Total Pts: up to 15 Score] |1,Quiz [Total Pts: 10 Score] |2,"
        "Essay [Total Pts: 5 Score] |3\nA,a,8,8.00,Needs Grading\nB,b,9,6.00,3.00\n",
    )
    assert counts(read_marks(centre)) == (2, 2, 3, 17)


def test_surveymonkeys_free_text_and_ticked_options_are_no_items(tmp_path):
    survey = written(
        tmp_path,
        "Respondent ID,Collector ID,Rate,,Again,Pets,,Why?\n"
        ",,Tea,Rain,Tea,Cat,Dog,Open-Ended Response\n"
        "1,9,1,2,3,Cat,,Because\n2,9,2,3,1,,Dog,\n",
    )
    assert read_marks(survey)["item_id"].unique().tolist() == ["Rate - Tea", "Rain", "Again - Tea"]


def test_ankis_previews_and_resets(tmp_path):
    shutil.copy(SILENT / "collection.anki2", file := tmp_path / "collection.anki2")
    with closing(sqlite3.connect(file)) as database, database:
        rows = [(1700045000000, 1, 0, 4), (1700200000000, 2, 3, 3)]
        database.executemany("INSERT INTO revlog VALUES (?, ?, 0, ?, 0, 0, 0, 0, ?)", rows)
    assert read_responses(file)["item_id"].value_counts().to_dict() == {0: 4, 1: 2, 2: 4}
    written(tmp_path, "pending", "collection.anki2-wal")
    with pytest.raises(ValueError, match="Close Anki"):
        read_responses(file)


@pytest.mark.filterwarnings("error::UserWarning")
def test_inspects_runs_are_paired_by_their_questions(tmp_path):
    board = fastcf.leaderboard(read_marks(SILENT / "inspect-shuffled"))
    assert -0.28 < board["gap_low"]["small"] < board["gap_high"]["small"] < -0.06
    assert len(read_marks(SILENT / "inspect-stated-accuracy")) == 20
    log = json.loads((SILENT / "inspect-mixed" / "a.json").read_text())
    for name, has_hint in ("a", False), ("b", True):
        log["eval"] |= {"task_args": {"hint": has_hint}, "model": name}
        written(tmp_path, json.dumps(log), f"{name}.json")
    assert counts(read_marks(tmp_path))[:2] == (2, 2)


def test_inspects_variants_span_tasks_and_ranges_add_up(tmp_path):
    log = json.loads((SILENT / "inspect-mixed" / "a.json").read_text())
    for n, (task, effort, sample) in enumerate(product("vw", ["low", "high"], log["samples"])):
        about, plan = log["eval"] | {"task": task}, {"config": {"reasoning_effort": effort}}
        run = log | {"eval": about, "plan": plan, "samples": [sample]}
        written(tmp_path, json.dumps(run), f"{n}.json")
    marks = read_marks(tmp_path)
    assert counts(marks) == (2, 4, 8, 4) and "made/a(reasoning_effort=low)" in set(marks["user_id"])


def test_a_leaderboard_of_penalties():
    board = fastcf.leaderboard(read_marks(SILENT / "penalties.csv"))
    assert board.index.tolist() == ["careful", "middling", "sloppy"]
    assert_allclose(board["score"], [-1, -2, -4], rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        *("written-by-inspect.eval", "written-by-anki.colpkg", "collection.anki2"),
        *("blackboard-by-user.csv", "two-header-rows.csv", "worker-column.csv"),
    ],
)
def test_damage_gives_a_table_or_a_message(name, tmp_path):
    rng, sound = np.random.default_rng(0), np.fromfile(SILENT / name, np.uint8)
    n_refused = 0
    for _ in range(60):
        damaged, places = sound.copy(), rng.integers(len(sound), size=3)
        damaged[places] = rng.choice(list(b',\n"0 \xff'), 3)
        damaged[: rng.choice([len(sound), places[0]])].tofile(tmp_path / name)
        n_refused += 1
        with suppress(ValueError):
            n_refused -= bool(len(read_marks(tmp_path / name, scale=LIKING * ("two" in name))))
    assert n_refused > 0


@pytest.mark.parametrize(
    "cell", ["x" * 17_000_000, '"' + "xxxxxxxxx\n" * 1_700_000 + '"'], ids="ab"
)
def test_a_row_past_the_limit_is_refused(cell, tmp_path):
    with pytest.raises(ValueError, match="16 MB"):
        read_marks(written(tmp_path, f"user,item,score,note\na,q,1,{cell}\n"))
