"""The page in a real browser."""

import csv
import io
import shutil

import numpy as np
import pandas as pd
import pytest

import fastcf

playwright = pytest.importorskip("playwright.sync_api", reason="needs the playwright package")

AWKWARD = ["=SUM(A1)", "<img src=x onerror=alert(1)>", 'Zoë "Z", M', "</script>", "x" * 60]
NAMES = [*AWKWARD, *(f"Pupil {n}" for n in range(65))]
SKILLS = [f"Understanding long words {letter}" for letter in "ABCDEFGHIJ"]
LOG = fastcf.simulate(70, 40, 2800, random_state=0).responses
LOG = LOG.assign(user_id=np.array(NAMES)[LOG["user_id"]], item_id="Q" + LOG["item_id"].astype(str))
TOTALS = LOG.groupby("user_id")["correct"].sum()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    skills = pd.DataFrame({"item_id": [f"Q{n}" for n in range(40)], "skill": SKILLS * 4})
    fastcf.write_report(LOG, path, skills=skills)
    return path.as_uri()


@pytest.fixture
def page(browser, address):
    page, events = browser.new_page(), []
    for kind in "pageerror", "console", "dialog":
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: request.url == address or events.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert not events  # no error, no alert, and nothing fetched


def names(page):
    return page.locator("#students tbody tr:visible th").all_text_contents()


def downloaded(page, section):
    with page.expect_download() as waiting:
        page.locator(section).get_by_role("button", name="Download CSV").last.click()
    return list(csv.reader(io.StringIO(waiting.value.path().read_text(encoding="utf-8-sig"))))


def test_sorting_is_by_number_and_a_long_table_says_that_it_goes_on(page):
    mark = page.locator("#students").get_by_role("button", name="Mark")
    mark.click()
    assert TOTALS[names(page)].tolist() == sorted(TOTALS)[:40]
    page.locator("#students").get_by_role("button", name="Show all 70 rows").click()
    mark.press("Enter")
    assert TOTALS[names(page)].tolist() == sorted(TOTALS, reverse=True)


def test_search_reaches_every_row_and_limits_the_download(page):
    search = page.get_by_label("Search marks")
    search.fill("zoe")
    assert names(page) == [AWKWARD[2]]
    assert len(downloaded(page, "#students")) == 2
    search.fill("pupil 64")
    assert names(page) == ["Pupil 64"]


def test_downloads_have_numbers_and_keep_text_as_text(page):
    header, *rows = downloaded(page, "#students")
    assert header == ["Student", "Mark", "Out of", "Percent", "Ability", "Margin"]
    marks = {name: [float(number) for number in numbers][:2] for name, *numbers in rows}
    assert marks == {name.replace("=SUM", "'=SUM"): [total, 40] for name, total in TOTALS.items()}
    header, *rows = downloaded(page, "#answers")
    assert header[3:] == [f"Q{n}" for n in range(40)]
    assert all(sum(map(int, row[3:])) == int(row[1]) for row in rows)
    header, *rows = downloaded(page, "#skills")
    assert {len(row) for row in rows} == {len(header)} == {31}


def test_print_has_every_row_and_column(page):
    pypdf = pytest.importorskip("pypdf")
    pages = pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    text = "".join("".join(sheet.extract_text() for sheet in pages).split())
    assert text.count("Pupil64") >= 3 and "Q39" in text and "Download" not in text
    assert text.count("StudentMarkPercent") >= 2  # the heading repeats on the next sheet
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4 within its margins
    too_wide = "parts => parts.filter(part => part.scrollWidth > part.clientWidth + 1).length"
    assert page.locator("html, .scroll, td").evaluate_all(too_wide) == 0


def test_on_a_phone_names_stay_in_view(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    grid = page.locator("#answers .scroll")
    assert grid.evaluate("box => { box.scrollLeft = 9999; return box.scrollLeft }") > 0
    name, last = (grid.locator(cell).first.bounding_box() for cell in ("tbody th", "td:last-child"))
    assert 0 < name["x"] < name["x"] + name["width"] < last["x"] < 390
    cut_short = "boxes => boxes.some(box => box.scrollHeight > box.clientHeight + 1)"
    assert not page.locator(".scroll").evaluate_all(cut_short)


def test_the_page_is_whole_without_its_script(browser, address):
    page = browser.new_page(java_script_enabled=False)
    page.goto(address)
    assert sorted(names(page)) == sorted(NAMES) and not page.locator("button, input").count()
    page.close()


def test_an_exact_match_comes_first(page):
    page.locator("#questions").get_by_role("button", name="Question").click(click_count=2)
    for typed in "3", "Question 3", "q3":
        page.get_by_label("Search questions").fill(typed)
        assert page.locator("#questions tbody tr:visible th").first.text_content() == "Q3"


def test_the_grids_headings_stay_in_view(page):
    page.locator("#answers tbody tr").nth(20).evaluate("row => row.scrollIntoView()")
    page.wait_for_timeout(200)
    assert abs(page.locator("#answers thead").bounding_box()["y"]) < 2


def test_a_large_class_is_printed_whole(browser, tmp_path):
    fastcf.write_report(
        fastcf.simulate(150, 8, 1200, random_state=0).responses, tmp_path / "a.html"
    )
    page = browser.new_page()
    page.goto((tmp_path / "a.html").as_uri())
    page.emulate_media(media="print")
    assert len(names(page)) == 150
    page.close()


def test_names_are_searched_and_downloaded_and_a_long_page_prints_short(browser, tmp_path):
    pypdf = pytest.importorskip("pypdf")
    log = fastcf.simulate(900, 20, 18_000, random_state=0).responses
    log["user_name"] = "=Name " + (log["user_id"] + 1000).astype(str)
    fastcf.write_report(log, tmp_path / "report.html")
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    assert len(pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages) <= 10
    for typed in "Student 16", "name 1016":
        page.get_by_label("Search marks").fill(typed)
        assert [row[:2] for row in downloaded(page, "#students")] == [
            ["Student", "Name"],
            ["16", "'=Name 1016"],
        ]
    page.close()
