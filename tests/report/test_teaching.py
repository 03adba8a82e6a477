"""What a teacher takes from the page: keys, lessons, absences, versions and handouts."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fastcf
from bench.quizzes import quiz
from fastcf.cli import main

CLASS = quiz(1, 26, 0.25, 1000.0, miskeyed=False)
GRADESCOPE = """Name,SID,Email,Total Score,Max Points,Status,Submission ID,1: Planets (1.0 pts),2: Roots (2.0 pts)
Pupil A,11,,3,3,Graded,880,1,2
Pupil B,12,,1,3,Graded,881,1,1
Pupil C,13,,,3,Missing,,,
"""  # noqa: E501


def words(page, section=None):
    body = page.split("<body>")[1]
    body = body.split(f'id="{section}"')[1].split("</section>")[0] if section else body
    return " ".join(html.unescape(re.sub("<.*?>", " ", body)).split())


def page_of(marks, folder, **options):
    fastcf.write_report(marks, folder / "report.html", **options)
    return (folder / "report.html").read_text(encoding="utf-8")


def choosing(item, letters):
    marks = CLASS.copy()
    marks.loc[marks["item_id"] == item, "choice"] = [c if c != " " else None for c in letters]
    return marks.assign(score=1.0 * (marks["choice"] == marks["key"]))


def test_a_key_that_nobody_chose_comes_first_and_stands_out(tmp_path):
    marks = choosing(19, "B" * 22 + "CD  ")
    marks = marks.drop(marks.index[marks["item_id"] == 0])
    marks = pd.concat([marks, choosing(0, "B" * 22 + "AACD").query("item_id == 0")])
    page = page_of(marks.assign(score=1.0 * (marks["choice"] == marks["key"])), tmp_path)
    kinds = re.findall(r'class="card (\w*)">\s*<h3>Question (\d+)', page)
    assert kinds[0] == ("deserted", "19") and kinds[1][0] != "deserted"
    said = words(page, "check")
    assert "Nobody got this right. Should the key be B? 22 of 26 chose it" in said
    assert "Left blank 2" in said and re.search(r"Of the \d strongest students, \d chose", said)


def test_a_lure_of_the_weaker_students_is_taught_again(tmp_path):
    is_weak = CLASS.groupby("user_id")["score"].sum().rank(method="first") <= 18
    page = page_of(choosing(3, np.where(is_weak, "C", "A")), tmp_path)
    assert "Question 3 18 of 26 chose C , where the key is A" in words(page, "teach")
    assert "No question stands out" in words(page, "check")


def test_a_handout_has_one_student_and_a_name_is_no_path(tmp_path):
    names = [
        "../../up",
        "CON",
        "a/b",
        "A/B",
        "<b>x</b>",
        "all",
        *(f"Pupil {n}." for n in range(20)),
    ]
    marks = CLASS.assign(user_id=np.array(names)[CLASS["user_id"]])
    skills = pd.DataFrame({"item_id": range(20), "skill": ["Ratio", "Area"] * 10})
    page_of(marks, tmp_path, skills=skills, handouts=tmp_path / "pupils")
    assert len([*tmp_path.rglob("*")]) == 26 + 3
    everyone = (tmp_path / "pupils" / "all.html").read_text(encoding="utf-8")
    assert everyone.count("<article>") == 26 and "<b>x" not in everyone
    for path in (tmp_path / "pupils").glob("*-*.html"):
        page = path.read_text(encoding="utf-8")
        name = html.unescape(re.search("<h1>(.*)</h1>", page)[1])
        own = marks[marks["user_id"] == name]
        assert f"{own['score'].sum():.0f} / 20" in words(page)
        assert not any(other in words(page) for other in names[6:] if other != name)
        missed = own.loc[own["score"] == 0, ["item_id", "choice"]].astype(str).to_numpy().tolist()
        assert [*map(list, re.findall(r"Question (\d+) (\w) A 0 / 1", words(page)))] == missed
        assert ("Ratio: you got" in page) == (own["score"].to_numpy()[::2].mean() < 0.7)


def test_handouts_that_would_replace_the_report_are_refused(tmp_path):
    with pytest.raises(ValueError, match="handouts need"):
        fastcf.write_report(CLASS, tmp_path / "all.html", handouts=tmp_path)
    assert not [*tmp_path.iterdir()]


def test_the_page_has_what_only_the_file_said(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "marks.csv").write_text(GRADESCOPE)
    assert CliRunner().invoke(main, "report marks.csv --handouts pupils").exit_code == 0
    for page in (
        (tmp_path / "report.html").read_text("utf-8"),
        page_of(tmp_path / "marks.csv", tmp_path),
    ):
        assert "a finished attempt with a marked answer: Pupil C." in words(page)
        assert "2: Roots" in words(page, "questions") and "add up" in words(page, "summary")
        assert str(tmp_path) not in page
    assert "Pupil C" not in (tmp_path / "pupils" / "all.html").read_text("utf-8")


def test_nameless_papers_go_by_their_submissions(tmp_path):
    (tmp_path / "marks.csv").write_text(
        re.sub(r"Pupil \w,\d+", ",", GRADESCOPE).replace(",1,3", ",2,3")
    )
    assert set(fastcf.read_marks(tmp_path / "marks.csv")["user_id"]) == {880, 881}


def test_a_resit_stands_beside_the_first_attempt(tmp_path):
    first = CLASS.assign(score=CLASS["score"] * (CLASS["user_id"] > 0), attempt=1)
    marks = pd.concat([first, first[:20].assign(score=1.0, attempt=2)]).drop(
        columns=["choice", "key"]
    )
    assert "0 0 / 20 0% 20 / 20" in words(page_of(marks, tmp_path), "students")
    fastcf.write_report(marks, tmp_path / "marks.csv")
    results = pd.read_csv(tmp_path / "marks.csv")
    assert results["best_score"].tolist() == [20, *results["score"][1:]]


def test_each_student_is_shown_their_own_version(tmp_path):
    is_other = (CLASS["user_id"] % 2 == 1) & (CLASS["item_id"] < 10)
    turned = CLASS[["choice", "key"]].replace({"A": "B", "B": "A"})
    marks = CLASS.assign(**{name: CLASS[name].mask(is_other, turned[name]) for name in turned})
    marks = marks.drop([2, 21])  # a blank on each version
    grid = page_of(marks, tmp_path).split('id="answers"')[1].split("</section>")[0]
    assert re.findall(r"/ 20</td><td>(.)</td>", grid) == ["1", "2"] * 13
    assert "Key, version 2" in grid and re.search(r'>A<small title="B">B</small>', grid)


def test_marks_read_as_a_teacher_would_write_them(tmp_path):
    totals = np.array([33] * 16 + [30] * 8)
    user, item = np.divmod(np.arange(24 * 40), 40)
    log = pd.DataFrame(
        {"user_id": user, "item_id": item, "correct": (item + user) % 40 < totals[user]}
    )
    page = page_of(log[:-1].assign(user_id=user[:-1]), tmp_path)
    assert "33 / 40 83%" in words(page, "students")
    assert words(page, "help").count("/ 40") == 8  # all who tie
    assert '<td class="blank" data-v="">' in page
    assert not re.search(
        r"[a-z]\.[A-Z]", re.sub("</?(strong|span)[^>]*>", "", page.split("<body>")[1])
    )


def test_two_easy_questions_are_not_copies_on_one_students_word():
    log = fastcf.simulate(24, 20, 480, random_state=0).responses
    log["correct"] = log["correct"].mask(log["item_id"] < 2, 1 * (log["user_id"] != 5))
    log["correct"] = log["correct"].mask(log["item_id"].isin([2, 3]), log["user_id"] % 2)
    pairs = fastcf.IRT().fit(log).local_dependence()
    copies = pairs.loc[pairs["verdict"].str.contains("copies"), ["item_1", "item_2"]]
    assert copies.to_numpy().tolist() == [[2, 3]]


def test_a_handout_never_gives_a_classmates_words_as_the_key(tmp_path):
    essays = CLASS[::20].assign(item_id=20, key=None, score=[1.0] + [0.0] * 25)
    essays["choice"] = [f"My secret {n}" for n in range(26)]
    page_of(pd.concat([CLASS, essays]), tmp_path, handouts=tmp_path / "pupils")
    assert "secret 0" not in (tmp_path / "pupils" / "all.html").read_text("utf-8")


def test_a_handout_names_the_blanks_that_its_mark_leaves_out(tmp_path):
    page_of(CLASS[2:], tmp_path, blank="skip", handouts=tmp_path / "pupils")
    said = words((tmp_path / "pupils" / "all.html").read_text("utf-8"))
    assert said.count("left blank") == 1 and "too: 0; 1." in said


def test_absent_namesakes_are_two_students(tmp_path):
    (tmp_path / "marks.csv").write_text(GRADESCOPE + "Pupil C,14,,,3,Missing,,,\n")
    assert "2 students have no mark" in words(page_of(tmp_path / "marks.csv", tmp_path))


def test_a_handout_has_the_answer_as_it_was_typed(tmp_path):
    symbols = CLASS[::20].assign(item_id=20, key="Co", choice=["Co"] * 25 + ["CO"])
    marks = pd.concat([CLASS, symbols.assign(score=1.0 * (symbols["choice"] == "Co"))])
    page_of(marks, tmp_path, handouts=tmp_path / "pupils")
    assert "Question 20 CO Co 0 / 1" in words((tmp_path / "pupils" / "all.html").read_text("utf-8"))
