"""Open a file or an object in memory as a table, whatever its format."""

import codecs
import gzip
import io
import json
import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from fastcf.data.columns import simplified
from fastcf.data.readers.cells import text
from fastcf.data.readers.delimited import DelimitedText
from fastcf.data.readers.table import KNOWN_NAMES, Table, refusing_damage
from fastcf.data.readers.workbook import read_workbook
from fastcf.extras import require

LARGE = 2**18  # bytes
BINARY = GZIP, ZIP, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"PAR1\x15"


def open_table(
    source: Any,
    sheet: str | int | None,
    encoding: str,
    wanted: Sequence[Hashable] = (),
    infer_types: bool = False,
) -> Table:
    """Open `source`. A DataFrame's index becomes a column if its name is usual or `wanted`.

    With `infer_types`, a large text file's columns other than its ids may come back as numbers.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "the DataFrame", wanted, in_memory=True)
    if isinstance(source, str | os.PathLike):
        return open_file(source, sheet, encoding, wanted, infer_types).without_blank_columns()
    if np.ndim(source) != 2:
        raise ValueError(
            f"Expected a path, a DataFrame or a 2-D array, not this {type(source).__name__}."
        )
    return _from_frame(pd.DataFrame(source), "the array", (), in_memory=True)


def open_file(
    name: str | os.PathLike[str],
    sheet: str | int | None,
    encoding: str,
    wanted: Sequence[Hashable] = (),
    infer_types: bool = False,
) -> Table:
    path, source = Path(name).expanduser(), str(name)
    if path.is_dir():
        raise ValueError(f"{source} is a folder. Name a file in it.")
    with path.open("rb") as file:
        data = file.read(LARGE)
        # Large plain text stays on disk. Anything else is read once, so that pipes work too.
        is_on_disk = len(data) == LARGE and path.is_file() and not data.startswith(BINARY)
        data += b"" if is_on_disk else file.read()
    if data.startswith(GZIP):
        with refusing_damage(source, "a gzip file"):
            data = gzip.decompress(data)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xls", ".ods", ".zip"):
        raise ValueError(
            f"{source}: {suffix} files are not supported. Save the table as CSV or xlsx."
        )
    if suffix == ".xlsx" or data.startswith(ZIP):
        return read_workbook(data, source, sheet)
    if sheet is not None:
        raise ValueError(f"{source} is not a workbook, so leave out sheet=.")
    if suffix == ".parquet" or data.startswith(PARQUET):
        parquet = require("pyarrow.parquet", "parquet")
        with refusing_damage(source, "a Parquet file"):
            contents = parquet.ParquetFile(io.BytesIO(data)).read(use_threads=False)
            contents.validate(full=True)
            frame = contents.to_pandas(integer_object_nulls=True)
        return _from_frame(frame, source, wanted, in_memory=False)

    def open_text() -> TextIO:
        return io.TextIOWrapper(
            path.open("rb") if is_on_disk else io.BytesIO(data), encoding=encoding
        )

    try:
        if suffix in (".jsonl", ".jsonlines", ".ndjson", ".json") or data.startswith(b'{"'):
            with open_text() as stream:
                return _from_json_lines(stream, source)
        delimited = DelimitedText(open_text, source)
        if infer_types and is_on_disk and codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            return delimited.read_inferring_types(path, wanted) or delimited.read()
        return delimited.read()
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{source} cannot be read as {encoding} text ({error}). "
            'Name its encoding, such as encoding="cp1252" or encoding="utf-16".'
        ) from None


def _from_frame(
    frame: pd.DataFrame, source: str, wanted: Iterable[Hashable], in_memory: bool
) -> Table:
    index, header = frame.index, list(frame.columns)
    cells = frame.set_axis(range(len(header)), axis=1).reset_index(drop=True)
    known = KNOWN_NAMES | {simplified(name) for name in wanted if name is not None}
    for level, name in enumerate(index.names):
        if name not in header and (index.nlevels > 1 or simplified(name) in known):
            cells[len(header)] = index.get_level_values(level)
            header.append(name)
    row_ids = index if index.nlevels == 1 else None
    return Table(source, header, cells, lambda row: f"row {index[row]}", row_ids, in_memory)


def _from_json_lines(stream: TextIO, source: str) -> Table:
    rows, lines = [], []
    for number, line in enumerate(stream, 1):
        if not line.strip():
            continue
        try:
            # Objects stay tuples of pairs, since a dict would drop the answers to a repeated item.
            fields = json.loads(line, object_pairs_hook=tuple)
            (user,) = (value for name, value in fields if name == "subject_id")
            (responses,) = (value for name, value in fields if name == "responses")
            if isinstance(user, list | tuple) or not isinstance(responses, tuple):
                raise TypeError("a field has the wrong type")
            rows += [(text(user), item, text(value)) for item, value in responses]
            lines += [number] * len(responses)
        except (ValueError, TypeError, RecursionError):
            raise ValueError(
                f"{source}, line {number}: expected one JSON object a line, such as "
                '{"subject_id": "ann", "responses": {"Q1": 1, "Q2": 0}}.'
            ) from None
    cells = pd.DataFrame(rows, columns=range(3), dtype=object)
    return Table(
        source, ["subject_id", "item", "response"], cells, lambda row: f"line {lines[row]}"
    )
