"""CSV, Excel and Parquet at their awkward edges, and the stated limits."""

import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastcf import read_responses
from fastcf.data.readers import sources, table

HEADER = "user,item,correct,note\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, **options):
    Path("log.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_responses("log.csv", **options).to_numpy(object).tolist()


@pytest.mark.parametrize(
    "note",
    [
        "x = 1;\ny = 2;\nz = 3;\n" * 9,
        "a\tb\r\nc\td\r\n" * 9,
        'He said "no",\n"twice"',
        "a, b; " * 50_000,
    ],
    ids=["semicolons", "tabs", "quotes", "long"],
)
def test_a_quoted_cell_may_hold_anything(note):
    quoted = '"' + note.replace('"', '""') + '"'
    content = f"{HEADER}a,1,1,{quoted}\nb,1,0,{quoted}\n"
    assert read(content, keep="note") == [["a", 1, 1, note.strip()], ["b", 1, 0, note.strip()]]
    with pytest.raises(ValueError, match=f"line {content.count(chr(10)) + 2}, column 'correct'"):
        read(content + "\nc,1,2,\n")


@pytest.mark.parametrize(
    "body",
    [
        'a,1,1,5" disk\n\n"b, c",1,0,\n',
        'a, 1, 1, "x"\n "b, c", "1", 0, ""\n',
        'a,1,1,\n \n,\n"b, c",1,0,\n',
    ],
)
def test_rows_as_people_type_them(body):
    assert read(HEADER + body) == [["a", 1, 1], ["b, c", 1, 0]]


def test_an_unclosed_quote_does_not_swallow_the_rest():
    with pytest.raises(ValueError, match="line 2: check its quotes"):
        read(HEADER + 'a,1,1,"oops\nb,1,0,\n')


def test_another_delimiter():
    content = "user|item|correct\na|1|1\n"
    assert read(content, delimiter="|") == [["a", 1, 1]]
    with pytest.raises(ValueError, match=r'delimiter="\|"'):
        read(content)
    with pytest.raises(ValueError, match="one character"):
        read(content, delimiter="||")


def test_a_wide_table_is_read_in_blocks_and_not_column_by_column(monkeypatch):
    calls, encode = [], table._encode_text
    monkeypatch.setattr(table, "_encode_text", lambda *given: calls.append(1) or encode(*given))
    answers = np.random.default_rng(0).integers(2, size=(12, 3000))
    sheet = pd.DataFrame(answers, pd.Index(list("abcdefghijkl"), name="model")).add_prefix("q")
    log = read(gzip.compress((sheet.to_csv() + "," * 3000).encode()))
    assert [row[2] for row in log] == answers.ravel().tolist() and len(calls) < 20


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_endless_line_is_refused(monkeypatch, pack):
    monkeypatch.setattr(sources, "LONGEST_ROW", 1000)
    with pytest.raises(ValueError, match="log.csv has a line of over"):
        read(pack(HEADER.encode() + b"1," * 5000))


@pytest.mark.parametrize("odd", ["0x7", "0X7", "-07", "00"])
def test_only_plain_integers_are_integers(odd):
    assert [row[0] for row in read(f"user,item,correct\n7,1,1\n{odd},1,1\n")] == ["7", odd]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def read_book(book, **options):
    book.save("book.xlsx")
    return read_responses("book.xlsx", **options).to_numpy(object).tolist()


def test_formatting_and_hidden_sheets_are_not_data():
    book, page = workbook(["student", "Q1"], ["ann", 1])
    page["XFD1048576"].fill = openpyxl.styles.PatternFill("solid", start_color="FFFF00")
    old = book.create_sheet("Old", 0)
    old.append(["student", "Q1"]), old.append(["bob", 0])
    old.sheet_state = "hidden"
    assert read_book(book) == [["ann", "Q1", 1]]
    assert read_book(book, sheet="Old") == [["bob", "Q1", 0]]


def test_an_error_is_not_an_id():
    book, _ = workbook(["user", "item", "correct"], ["ann", 1, 1], ["#N/A", 1, 0])
    with pytest.raises(ValueError, match="row 3, column 'user': '#N/A' where the user id"):
        read_book(book)


def test_merged_ids_and_the_zeros_that_a_format_shows():
    book, page = workbook(["user", "item", "correct"], ["ann", 1.1, 1], [None, 1.1, 0])
    page.merge_cells("A2:A3")
    page["B3"].number_format = "0.00"
    assert read_book(book) == [["ann", "1.1", 1], ["ann", "1.10", 0]]


def test_a_tenth_item_that_lost_its_zero_is_pointed_out():
    book, _ = workbook(
        ["user", "item", "correct"], *(["a", float(f"1.{n}"), 1] for n in range(1, 11))
    )
    with pytest.warns(UserWarning, match="turned 1.10 into 1.1"):
        read_book(book)


@pytest.mark.parametrize(
    "kind", [pa.binary(), pa.large_binary(), pa.string_view(), pa.binary_view()]
)
def test_parquets_kinds_of_text(kind):
    if "view" in str(kind):
        pytest.importorskip("pyarrow", "21", "earlier ones cannot write views")
    columns = {"user": ["zoë", "007"], "item": ["1", "2"], "correct": ["1", "0"]}
    pq.write_table(pa.table({n: pa.array(c, kind) for n, c in columns.items()}), "a.parquet")
    assert read_responses("a.parquet").to_numpy().tolist() == [["zoë", 1, 1], ["007", 2, 0]]


def test_a_partitioned_folder_is_one_table():
    log = pd.DataFrame({"user": ["007", "7"], "item": [1, 2], "correct": [1, 0], "year": [25, 26]})
    log.to_parquet("log", partition_cols=["year", "user"])
    Path("log/_SUCCESS").touch()
    expected = [["007", 1, 1, 25], ["7", 2, 0, 26]]
    assert read_responses("log", keep="year").to_numpy().tolist() == expected
