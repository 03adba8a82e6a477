import html
import re
import sys

import pandas as pd
import pytest

import fastcf
from fastcf.report import suspects, tables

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
        f"+{best.ability:.1f} ±{1.96 * best.ability_se:.1f}",
        "",
        f"{best.proportion_correct:.0%}",
        "24",
    ]
    assert "Mastery" not in page


def test_few_skills_make_a_grid(report):
    of_skill_0 = LOG["item_id"].isin(SKILLS.query("skill == 0")["item_id"])
    log = LOG.assign(correct=LOG["correct"] * ~(of_skill_0 & (LOG["user_id"] < 100)))
    page = report(log[~of_skill_0 | (LOG["user_id"] != 5)], skills=SKILLS)
    assert next(iter(rows(page, "skills"))) == "0"
    students = rows(page, "skills", 1)
    assert len(students) == 150 and students["5"][0] == "\N{EN DASH}"
    assert all(re.fullmatch(r"\d+% ±\d+", cell) for cell in students["6"])


def test_many_skills_give_each_students_weakest(report):
    page = report(LOG, skills=SKILLS.assign(skill=[f"s{n // 2}:" for n in range(24)]))
    assert len(rows(page, "skills")) == 12
    for cells in rows(page, "skills", 1).values():
        chances = [int(re.search(r":(\d+)%", cell)[1]) for cell in cells]
        assert len(chances) == 3 and chances == sorted(chances)


@pytest.mark.parametrize("n_skills", [2, 12])
def test_ids_are_escaped_and_nothing_is_fetched(report, n_skills):
    def marked(ids):
        return '"><b>{{é&' + ids.astype(str)

    log = flipped(LOG, [9]).assign(user_id=marked(LOG["user_id"]), item_id=marked(LOG["item_id"]))
    skills = pd.DataFrame({"item_id": SKILLS["item_id"], "skill": SKILLS["item_id"] % n_skills})
    page = report(log, skills=skills.apply(marked), title="</title><b>")
    assert '"><b>{{é&7' in rows(page, "students") and cards(page)
    assert not re.search(r'<b>|<script|<link|src=|url\(|href="[^#]', page)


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
