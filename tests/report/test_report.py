import html
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastcf
from bench.quizzes import quiz, rates, real
from fastcf.report import suspects, tables
from fastcf.report.sitting import sitting_of

LOG, USERS, ITEMS, SKILLS = fastcf.simulate(150, 24, 3600, n_skills=3, random_state=0)


@pytest.fixture
def report(tmp_path):
    def write(responses, **options):
        fastcf.write_report(responses, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


def cards(page):
    return re.findall(r'<h3>(?:Question )?(.*?)</h3>\s*<p class="flag">(.*?)</p>', page)


def rows(page, section, table=0):
    """The text of a table's cells, by the first of each row."""
    body = re.findall("<tbody>(.*?)</tbody>", page.split(f'id="{section}"')[1], re.S)[table]
    cells = [re.findall("<t[hd].*?>(.*?)</t[hd]>", row, re.S) for row in body.split("<tr>")[1:]]
    texts = [[html.unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in cells]
    return {first: rest for first, *rest in texts}


def flipped(log, items):
    return log.assign(correct=log["correct"] ^ log["item_id"].isin(items))


def test_flipped_ecpe_items_come_first(data_dir, report):
    log = fastcf.read_responses(data_dir / "ecpe" / "responses.csv")
    assert not cards(report(log))
    items = {"Item07", "Item12", "Item22"}
    first = cards(report(flipped(log, items)))[:3]
    assert set(first) == {(item, "probably mis-keyed") for item in items}


def test_each_suspect_has_its_reason_and_curve_in_order_of_urgency(report):
    log = flipped(LOG, [9]).astype(int)
    for item, answers in (1, 1), (2, log["user_id"] % 2), (3, 0):
        log["correct"] = log["correct"].mask(log["item_id"] == item, answers)
    page = report(log)
    assert [card for card in cards(page) if card[0] in "1239"] == [
        ("9", "probably mis-keyed"),
        ("3", "everyone wrong"),
        ("2", "does not discriminate"),
        ("1", "everyone right"),
    ]
    assert page.count("<polyline") == len(cards(page))
    weaker, stronger = re.search(r"(\d+)% of weaker students and (\d+)%", page).groups()
    assert int(weaker) > 2 * int(stronger)
    assert rows(page, "questions")["9 probably mis-keyed"][0] == "\N{EN DASH}"


def test_the_figures_are_the_models(report):
    page, model = report(LOG), fastcf.IRT().fit(LOG)
    assert f">{model.reliability_:.2f}<" in page
    assert next(iter(rows(page, "questions"))) == str(model.items_["difficulty"].idxmax())
    best = model.users_.loc[user := model.users_["ability"].idxmax()]
    assert rows(page, "students")[str(user)] == [
        f"{24 * best.proportion_correct:.0f} / 24",
        f"{best.proportion_correct:.0%}",
        f"+{best.ability:.1f} ±{1.96 * best.ability_se:.1f}",
        "",
    ]
    assert "Mastery" not in page


def test_few_skills_make_a_grid(report):
    of_skill_0 = LOG["item_id"].isin(SKILLS.query("skill == 0")["item_id"])
    log = LOG.assign(correct=LOG["correct"] * ~(of_skill_0 & (LOG["user_id"] < 100)))
    page = report(log[~of_skill_0 | (LOG["user_id"] != 5)], skills=SKILLS, blank="skip")
    assert next(iter(rows(page, "skills"))) == "0"
    students = rows(page, "skills", 1)
    assert len(students) == 150 and students["5"][0] == "\N{EN DASH}"
    assert all(
        re.fullmatch(r"\d+ of \d+ est\. \d+% \(\d\d?\W(\d\d?|100)\)", cell)
        for cell in students["6"]
    )


def test_many_skills_give_each_students_weakest(report):
    skills = pd.DataFrame(
        [(item, f"s{(item // 2 + n) % 12}:") for item in range(24) for n in (0, 1)]
    )
    page = report(LOG, skills=skills.set_axis(["item_id", "skill"], axis=1))
    assert len(rows(page, "skills")) == 12
    own = LOG.merge(skills, left_on="item_id", right_on=0).groupby(["user_id", 1])["correct"].sum()
    named = {
        (int(user), found[1]): int(found[2])
        for user, cells in rows(page, "skills", 1).items()
        for found in filter(None, (re.match(r"(s\d+:) (\d) of 4", cell) for cell in cells))
    }
    all_wrong = own[own == 0]
    assert named and named.items() <= all_wrong.to_dict().items()
    listed = {int(u) for u, cells in rows(page, "skills", 1).items() if cells[0] != "\N{EN DASH}"}
    assert listed == set(own[own < 3].index.get_level_values(0))  # 3 of 4 is no weakness
    assert len(named) == all_wrong.groupby("user_id").size().clip(upper=3).sum()


@pytest.mark.parametrize("n_skills", [2, 12])
def test_ids_are_escaped_and_nothing_is_fetched(report, n_skills):
    def marked(ids):
        return '"><b>{{é&' + ids.astype(str)

    log = flipped(LOG, [9]).assign(user_id=marked(LOG["user_id"]), item_id=marked(LOG["item_id"]))
    skills = pd.DataFrame({"item_id": SKILLS["item_id"], "skill": SKILLS["item_id"] % n_skills})
    page = report(log, skills=skills.apply(marked), title="</title><b>")
    assert '"><b>{{é&7' in rows(page, "students") and cards(page)
    assert page.count("<script") == 1
    assert not re.search(r'<b>|<link|src=|url\(|href="[^#]', page)


def test_long_lists_are_cut_and_say_so(report, monkeypatch):
    monkeypatch.setattr(tables, "_MOST_ROWS", 10)
    monkeypatch.setattr(suspects, "_MOST_CURVES", 2)
    page = report(log := flipped(LOG, [4, 9, 12, 15]), skills=SKILLS)
    order = fastcf.IRT().fit(log).users_["ability"].sort_values().index.astype(str)
    assert rows(page, "students").keys() == {*order[:5], *order[-5:]}
    assert len(rows(page, "questions")) == len(rows(page, "skills", 1)) == 10
    assert "Of 150 students, this table has the 10" in page
    assert len(cards(page)) == 2 and "Only the 2 most urgent" in page


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "log", [LOG[:1], LOG.query("user_id == 0"), LOG.query("item_id == 0"), LOG.assign(correct=1)]
)
def test_degenerate_logs_show_no_nan(report, log):
    assert not re.search(r"\b(nan|inf)\b", report(log, skills=SKILLS))


def test_a_missing_extra_is_named(report, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r"\[report\]"):
        report(LOG)


def test_a_blank_scores_zero_on_a_test_that_all_sat(report):
    log = LOG.query("user_id < 25 and item_id < 20 and (user_id > 0 or item_id < 8)")
    log = log.assign(correct=log["correct"].mask(log["user_id"] == 0, 1 * (log["item_id"] < 7)))
    page = report(log)
    assert rows(page, "students")["0"][:3] == ["7 / 20", "35%", "12"]
    assert "a blank scores zero: there are 12 blanks" in page
    assert re.search(r'id="help".*Student 0<.*left 12 blank.*id="check"', page, re.S)
    assert "".join(rows(page, "answers")["0"][1:]) == "✓" * 7 + "\N{MULTIPLICATION SIGN}" + "·" * 12
    skipping = report(log, blank="skip")
    assert rows(skipping, "students")["0"][:2] == ["7 / 8", "88%"] and "are left out" in skipping


@pytest.mark.parametrize(
    "met", ["(user_id + item_id) % 4 == 0", "(user_id % 2) * 20 // 4 != item_id // 4"]
)
def test_a_question_that_was_not_set_is_not_a_blank(report, met):
    log = LOG.query(met)
    n_met = (log["user_id"] == 0).sum()
    assert rows(report(log), "students")["0"][0].endswith(f"/ {n_met}")
    assert rows(report(log, blank="wrong"), "students")["0"][0].endswith("/ 24")


def test_an_exports_gaps_and_second_attempts_do_not_count(report):
    exports = Path(__file__).parents[1] / "fixtures" / "exports"
    assert (
        rows(report(fastcf.read_marks(exports / "canvas.csv")), "students")["Piet Lunde 4104"][0]
        == "2 / 2"
    )
    page = report(fastcf.read_marks(exports / "moodle-grades.csv"))
    assert rows(page, "students")["Omar Teal omar@school.example"][0] == "1 / 10"
    assert "only the first attempt counts" in page


def test_partial_credit_counts(report):
    marks = LOG.assign(score=LOG["correct"] * (1.5 + LOG["user_id"] % 2 / 2), max_score=2)
    page = report(marks.drop(columns="correct"))
    total = marks.query("user_id == 0")["score"].sum()
    assert rows(page, "students")["0"][0] == f"{total:g} / 48"
    assert "1.5" in rows(page, "answers")["0"] and "Partial credit counts" in page


def test_a_better_key_is_asked_about_with_who_chose_what(report):
    marks = quiz(0, 25, 0.25, 1000, miskeyed=True)
    marks.loc[marks["item_id"] == 0, ["choice", "key"]] = [[c, "A"] for c in "AABBD" + "C" * 20]
    page = report(marks.assign(score=1.0 * (marks["choice"] == marks["key"])))
    assert cards(page) == [("0", "probably mis-keyed")]
    assert "Should the key be C?</strong>\n20 of 25 chose it" in page
    assert re.search(r"A <small>\(the key\).*?<strong>2</strong>.*?<small>0, 1</small>", page, re.S)


def test_a_cards_figures_add_up(report):
    page = report(flipped(LOG.query("user_id < 101"), [4, 9, 12]))
    notes = re.findall(r"(\d+) of (\d+) right.*\((\d+) of (\d+) and (\d+) of (\d+)\)", page)
    assert notes
    for right, n, *halves in (map(int, note) for note in notes):
        assert (right, n) == (sum(halves[::2]), sum(halves[1::2]))


def test_a_small_class_is_told_what_it_can_show(report):
    log = LOG.query("user_id < 14")
    page = report(log.assign(correct=log["correct"] * (log["item_id"] != 3)))
    assert re.search(r"Nobody got questions? 3\b", page) and not cards(page)
    assert "What was checked" in page and "With 14 answers to a typical question" in page
    assert "too few answers" not in page


def test_a_csv_name_gets_the_students_results(tmp_path):
    log = LOG.assign(user_id="=" + LOG["user_id"].astype(str))
    fastcf.write_report(log, tmp_path / "scores.csv")
    results = pd.read_csv(tmp_path / "scores.csv", index_col="user_id")
    assert results["score"]["'=3"] == LOG.query("user_id == 3")["correct"].sum()
    assert all(dtype.kind in "if" for dtype in results.dtypes)
    with pytest.raises(ValueError, match="print to PDF"):
        fastcf.write_report(log, tmp_path / "report.pdf")


def test_specialists_are_told_of_dependence_and_unfairness(report):
    log = fastcf.simulate(600, 12, 7200, random_state=0).responses
    log.loc[(log["item_id"] == 3) & (log["user_id"] % 8 == 1), "correct"] = 0
    log.loc[(log["item_id"] == 3) & (log["user_id"] % 4 == 0), "correct"] = 1
    log = pd.concat([log, log.query("item_id == 5").assign(item_id=12)])
    groups = pd.Series(["even", "<b>odd"] * 300)
    section = report(log, groups=groups).split('id="specialists"')[1]
    assert re.search(r"<th>(5|12)</th><td[^>]*>(12|5)</td>.*copies of one question", section)
    assert re.search(r"<th>3</th>.*(harder for &lt;b&gt;odd|easier for even)", section)
    assert "fair to every group" not in report(log)


FIELD = Path(__file__).parents[1] / "fixtures" / "field"


def section(page, name):
    return page.split(f'id="{name}"')[1].split("</section>")[0]


def test_real_classes_are_seldom_accused_and_hear_of_many_wrong_keys(data_dir):
    found = pd.Series(rates(real(data_dir, 40, shuffled=False))).str.rstrip("%").astype(float)
    assert found['"Probably mis-keyed"'] <= 8 and found["Under either"] >= 30


def test_a_popular_option_is_a_lesson_and_blanks_are_no_evidence(report):
    marks = quiz(3, 26, 0, 2, miskeyed=False)
    by_total = marks.groupby("user_id")["score"].transform("sum").rank(method="dense")
    on_first = marks["item_id"] == 0
    marks.loc[on_first, "choice"] = np.select([by_total < 3, by_total > 8], [None, "A"], "B")[
        on_first
    ]
    marks.loc[on_first & (marks["user_id"] % 3 > 0) & marks["choice"].notna(), "choice"] = "B"
    page = report(marks.assign(score=1.0 * (marks["choice"] == marks["key"])))
    assert not cards(page) and "chose B</strong>" in section(page, "teach")
    assert "mis-keyed" not in page and "did better than the others" not in page


@pytest.mark.filterwarnings("ignore")
def test_unmarked_blank_and_wrong_are_told_apart(report):
    page = report(fastcf.read_marks(FIELD / "gradescope_ungraded.csv"))
    assert rows(page, "answers")["Wren Okoro 4103"] == ["2 / 2", "?", "✓", "?"]
    assert "Wren" not in section(page, "help") and "2 answers are not marked yet" in page
    moodle = fastcf.read_marks(FIELD.parent / "exports" / "moodle-grades.csv")
    for blank, mark in (None, "1 / 10"), ("skip", "1 / 3.5"):
        omar = rows(report(moodle, blank=blank), "answers")["Omar Teal omar@school.example"]
        assert omar == [mark, "\N{MULTIPLICATION SIGN}", "✓", "·"]


def test_a_card_has_the_name_and_a_better_attempt(report, tmp_path):
    marks = fastcf.read_marks(FIELD / "canvas_newest_first.csv")
    assert re.search(
        r"Ada Vole</span> <strong>0 / 4.*?later attempt got 4 / 4", report(marks), re.S
    )
    fastcf.write_report(marks, tmp_path / "scores.csv")
    results = pd.read_csv(tmp_path / "scores.csv")
    assert results["score"].tolist() == [0, 1, 2, 3, 4] and results["user_name"][0] == "Ada Vole"


def test_a_weak_class_is_called_so_and_the_lowest_are_always_shown(report):
    log = LOG.query("user_id < 26")
    page = report(log.assign(correct=log["correct"] * (log["item_id"] % 3 > 0)))
    assert "Much of the class does" in page and section(page, "help").count("<li>") >= 5


def test_versions_are_counted_apart(report):
    marks = quiz(0, 30, 0.25, 1000, miskeyed=False)
    turned = marks[["choice", "key"]].replace({"A": "C", "C": "A"})
    marks[["choice", "key"]] = turned.where(
        marks["user_id"] % 2 == 1, marks[["choice", "key"]], axis=0
    )
    counts = rows(report(marks), "questions")["0"][-1]
    n_a, n_c = marks.query("item_id == 0 and score == 1")["key"].value_counts().sort_index()
    assert re.search(f"key A: ✓ A: {n_a} .*key C:.*✓ C: {n_c} ", counts, re.S)


@pytest.mark.parametrize("met", ["user_id < 30", "(user_id + item_id) % 3 == 0"])
def test_a_question_that_nobody_got_is_the_hardest(report, met):
    log = LOG.query(met)
    page = report(log.assign(correct=log["correct"] * (log["item_id"] != 3)))
    assert next(iter(rows(page, "questions"))) == "3"


def test_one_grid_in_the_files_order_with_maxima(report):
    names = [f"Q{n}" for n in np.random.default_rng(0).permutation(50)]
    sheet = pd.DataFrame(np.random.default_rng(0).integers(3, size=(20, 50)) * 1.0, columns=names)
    sheet.iloc[0, 1] = np.nan
    grid = section(report(fastcf.read_marks(sheet)), "answers")
    assert re.findall(r"<span>(Q\d+)<", grid) == names and grid.count("<table") == 1
    assert "<th>Out of</th><td></td>" + "<td>2</td>" * 50 in grid


def test_copies_are_among_the_questions_to_check(report):
    log = fastcf.simulate(600, 12, 7200, random_state=0).responses
    page = report(pd.concat([log, log.query("item_id == 5").assign(item_id=12)]))
    assert "may be copies" in section(page, "check") and "No question stands out" not in page


def test_a_question_left_blank_at_first_is_not_filled_in_from_a_resit(tmp_path):
    sheet = "student,attempt,Q1,Q2\nann,1,1,\nann,2,1,\nann,3,0,1\nbob,1,1,1\ncy,1,0,1"
    (tmp_path / "quiz.csv").write_text(sheet)
    sitting = sitting_of(fastcf.read_marks(tmp_path / "quiz.csv"), None)
    assert sitting.responses.sum_by_user(sitting.responses.score).tolist() == [1, 2, 1]
    assert sitting.users.loc["ann", "later_score"] == 1


def test_questions_that_only_a_later_wave_asks_stay_in_the_report():
    asked = [(1, "Q1"), (1, "Q2"), (2, "Q2"), (2, "Q3")]
    rows = [(user, wave, item, 1) for user in "abc" for wave, item in asked]
    marks = pd.DataFrame(rows, columns=["user_id", "wave", "item_id", "score"])
    assert sitting_of(marks, None).responses.items.ids.tolist() == ["Q1", "Q2", "Q3"]
