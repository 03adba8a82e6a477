"""Damaged files either read or raise ValueError. Set FASTCF_FUZZ_ROUNDS for a longer run."""

import gzip
import io
import os
import random
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fastcf.data.readers import read_matrix, read_responses, read_skills, sources

TEXT = {
    "long.csv": b'user,item,correct\n1,7,1\n2,"Q,2",0\n3,8,1\n',
    "numbers.csv": b"user,item,correct\n1,7,1\n2,9,0\n3,8,1\n",
    "wide.csv": b"Quiz;;\r\nkid;Q1;Q2\r\nann;1,0;0\r\nbob;;1\r\n",
    "bare.csv": b"1,0\n0,\n",
    "skills.csv": b'item,skill\n1,"[1, 2]"\n2,[3]\n',
    "a.jsonl": b'{"subject_id": "a", "responses": {"Q1": 1, "Q2": 0}}\n',
}
PIECES = [b"", *(bytes([byte]) for byte in b',;\t"\n\r 01-#[]\0\xff')]


def sample(name):
    frame, file = pd.DataFrame({"user": ["a", "b"], "Q1": [1, 0]}), io.BytesIO()
    if name == "a.xlsx":
        pytest.importorskip("openpyxl")
        frame.to_excel(file, index=False)
    elif name == "a.parquet":
        pytest.importorskip("pyarrow")
        frame.to_parquet(file)
    elif name == "a.npz":
        scipy.sparse.save_npz(file, scipy.sparse.csr_matrix([[1, np.nan], [0, 1]]))
    elif name == "a.csv.gz":
        return gzip.compress(TEXT["long.csv"], mtime=0)
    return TEXT.get(name) or file.getvalue()


def damaged(name):
    rng, original = random.Random(name), sample(name)
    for _ in range(int(os.environ.get("FASTCF_FUZZ_ROUNDS", 25))):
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
        for read in (read_responses, read_skills, read_matrix):
            try:
                read(path)
            except ValueError as error:
                assert name in str(error), data


@pytest.mark.parametrize("name", ["long.csv", "numbers.csv", "wide.csv"])
def test_the_route_for_large_files_reads_the_same(tmp_path, monkeypatch, name):
    path = tmp_path / name

    def outcome(large):
        monkeypatch.setattr(sources, "LARGE", large)
        with suppress(ValueError):
            return read_responses(path).to_json()

    for data in damaged(name):
        path.write_bytes(data)
        assert outcome(8) == outcome(2**18), data
