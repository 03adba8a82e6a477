"""Valid files read as they were written, and damaged ones either read or raise ValueError.

Set FASTCF_FUZZ_ROUNDS for a longer run.
"""

import csv
import gzip
import io
import os
import random
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fastcf.data.readers import read_facts, read_marks, read_matrix, read_responses, read_skills

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROUNDS = int(os.environ.get("FASTCF_FUZZ_ROUNDS", 12))
EXPORTS = Path(__file__).parents[1] / "fixtures" / "exports"
TEXT = {
    "long.csv": b'user,item,correct\n1,7,1\n2,"Q,2",0\n3,8,1\n',
    "numbers.csv": b"user,item,correct\n1,7,1\n2,9,0\n3,8,1\n",
    "wide.csv": b"Quiz;;\r\nkid;Q1;Q2\r\nann;1,0;0\r\nbob;;1\r\n",
    "bare.csv": b"1,0\n0,\n",
    "skills.csv": b'item,skill\n1,"[1, 2]"\n2,[3]\n',
    "a.jsonl": b'{"subject_id": "a", "responses": {"Q1": 1, "Q2": 0}}\n',
}
TEXT |= {path.name: path.read_bytes() for path in sorted(EXPORTS.glob("*.[ct]sv"))}
PIECES = [b"", *(bytes([byte]) for byte in b',;\t"\n\r 01-#[]\0\xff')]


def sample(name):
    frame, file = pd.DataFrame({"user": ["a", "b"], "Q1": [1, 0]}), io.BytesIO()
    if name == "a.xlsx":
        pytest.importorskip("openpyxl")
        frame.to_excel(file, index=False)
    elif name == "a.parquet":
        frame.to_parquet(file)
    elif name == "a.npz":
        scipy.sparse.save_npz(file, scipy.sparse.csr_matrix([[1, np.nan], [0, 1]]))
    elif name == "a.csv.gz":
        return gzip.compress(TEXT["long.csv"], mtime=0)
    return TEXT.get(name) or file.getvalue()


def damaged(name):
    rng, original = random.Random(name), sample(name)
    for _ in range(ROUNDS):
        data = bytearray(original)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 1, 1, 5, 999])] = rng.choice(PIECES)
        yield bytes(data)


@pytest.mark.parametrize("name", [*TEXT, "a.xlsx", "a.parquet", "a.npz", "a.csv.gz"])
def test_damage_raises_only_our_value_error(tmp_path, name):
    path = tmp_path / name
    for data in damaged(name):
        path.write_bytes(data)
        for read in (
            read_responses,
            read_marks,
            read_skills,
            read_matrix,
            partial(read_facts, role="user"),
        ):
            try:
                read(path)
            except ValueError as error:
                assert name in str(error), data


def written(rng, rows):
    """`rows` in one of the dialects that programs write."""
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=rng.choice(",;\t"),
        lineterminator=rng.choice(["\n", "\r\n"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    ).writerows(rows)
    return (rng.choice(["", "\ufeff"]) + text.getvalue()).encode()


def test_awkward_ids_come_back_as_they_were_written(tmp_path):
    rng, path = random.Random(0), tmp_path / "log.csv"

    def awkward():
        return "x" + "".join(rng.choices([*',;\t"\n é0#', '""', "\r\n"], k=rng.randrange(6))) + "y"

    for _ in range(10 * ROUNDS):
        rows = [[awkward(), awkward(), rng.randrange(2)] for _ in range(rng.randint(1, 6))]
        path.write_bytes(written(rng, [["user", "item", "correct"], *rows]))
        assert read_responses(path).to_numpy().tolist() == rows, path.read_bytes()


def saved_again(rng, rows):
    """A valid file of `rows`, with the titles, blank lines and padding that programs add."""
    width = len(rows[0])
    above = rng.choice([[], [], [["Spring quiz"]], [["Spring quiz"] + [""] * (width - 1), []]])
    padding = rng.choice([0, 0, 1, 3])
    rows = [[*row, *[""] * padding] for row in rows]
    for _ in range(rng.choice([0, 0, 2])):
        rows.insert(rng.randint(1, len(rows)), rng.choice([[], [""] * (width + padding)]))
    data = written(rng, [*above, *rows])
    data = data.rstrip(b"\r\n") if rng.random() < 0.3 else data
    return gzip.compress(data) if rng.random() < 0.2 else data


@pytest.mark.parametrize("layout", ["long", "wide"])
def test_a_valid_file_is_never_refused_or_misread(tmp_path, layout):
    rng, path = random.Random(layout), tmp_path / "marks.csv"
    for _ in range(20 * ROUNDS):
        name = rng.choice(["{}", "s{}", "Lee, A{}", "0{}", 'é "{}" x', "a;b {}"])
        users = [name.format(100 + n) for n in range(rng.randint(1, 9))]
        items = [rng.choice(["Q{}", "part {}, a"]).format(n) for n in range(rng.randint(2, 5))]
        top = rng.choice([1, 1, 3])
        sheet = [[rng.randint(0, top) / rng.choice([1, top]) for _ in items] for _ in users]
        truth = [
            [u, i, m]
            for u, row in zip(users, sheet, strict=True)
            for i, m in zip(items, row, strict=True)
        ]
        if layout == "long":
            rows = [["student", "question", "score", "max_score"], *([*row, top] for row in truth)]
        else:
            rows = [["student", *items], ["Out of", *[top] * len(items)]]
            rows += [[user, *row] for user, row in zip(users, sheet, strict=True)]
        path.write_bytes(saved_again(rng, rows))
        marks = read_marks(path).astype({"user_id": str})
        assert marks.to_numpy().tolist() == [[*row, top] for row in truth], path.read_bytes()
        answers = read_responses(path, partial="wrong")
        assert answers["correct"].tolist() == [row[2] == top for row in truth], path.read_bytes()


@pytest.mark.parametrize(
    "name",
    ["long.csv", "numbers.csv", "wide.csv", "a.jsonl", "a.xlsx", "a.parquet", "a.npz", "a.csv.gz"],
)
def test_the_samples_read_before_they_are_damaged(tmp_path, name):
    (tmp_path / name).write_bytes(sample(name))
    assert read_responses(tmp_path / name)["correct"].tolist()[:2] == [1, 0]


def test_a_damaged_file_that_reads_agrees_with_the_csv_module(tmp_path):
    rng, path, n_read = random.Random(0), tmp_path / "log.csv", 0
    body = "".join(f'user{n},"item,{n}",{n % 2}\n' for n in range(6))
    for _ in range(20 * ROUNDS):
        at = rng.randrange(len(body))
        text = body[:at] + rng.choice([*',;"\n x', ""]) + body[at + rng.randrange(2) :]
        path.write_text("user,item,correct\n" + text)
        try:
            log = read_responses(path)
        except ValueError:
            continue
        n_read += 1
        records = csv.reader(io.StringIO(text), skipinitialspace=True)
        truth = [[cell.strip() for cell in row[:3]] for row in records if "".join(row).strip()]
        log["correct"] = log["correct"].map({0: "0", 1: "1"}).fillna("")
        assert log.to_numpy().tolist() == truth, text
    assert n_read > 5 * ROUNDS
