"""Open a file, a folder or an object in memory as a table, whatever its format."""

import codecs
import gzip
import io
import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.checks import check_memory, refusing_damage
from fastcf.data.columns import KNOWN_NAMES, simplified
from fastcf.data.frames import as_pandas
from fastcf.data.readers import anki, parquet
from fastcf.data.readers.delimited import LONGEST_ROW, read_delimited
from fastcf.data.readers.errors import SAVE_AGAIN, Option, ReadError
from fastcf.data.readers.json_lines import read_json_lines
from fastcf.data.readers.table import Table
from fastcf.data.readers.workbook import read_workbook

GZIP, ZIP, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"PAR1\x15"
_BINARY = GZIP, ZIP, PARQUET, anki.SQLITE

_JSON_SUFFIXES = {".jsonl", ".jsonlines", ".ndjson", ".json"}
# What we do not read, by its suffixes and its first bytes.
_OTHER_FORMATS = {
    "an SPSS file": ({".sav", ".zsav"}, (b"$FL2", b"$FL3")),
    "a Stata file": ({".dta"}, (b"<stata_dta>",)),
    "a SAS file": ({".sas7bdat", ".xpt"}, ()),
    "an R data file": ({".rds", ".rda", ".rdata"}, ()),
    # Not by its suffix, which Blackboard gives to text.
    "an old Excel workbook (.xls)": (set(), (b"\xd0\xcf\x11\xe0",)),
    "an OpenDocument spreadsheet (.ods)": ({".ods"}, ()),
    "a Numbers spreadsheet": ({".numbers"}, ()),
    "a .zip archive": ({".zip"}, ()),
}


class Format(NamedTuple):
    """How a file was saved."""

    sheet: str | int | None = None
    encoding: str = "utf-8-sig"
    delimiter: str | None = None


def open_table(
    source: Any, saved: Format, wanted: Sequence[Hashable] = (), *, may_be_short: bool = False
) -> Table:
    """Open `source`. A DataFrame's index becomes a column if its name is usual or `wanted`.

    With `may_be_short`, it is left to the caller to refuse rows that have too few cells.
    """
    if isinstance(source, str | os.PathLike):
        table = _open_path(Path(source).expanduser(), str(source), saved, wanted)
        if not may_be_short:
            table.refuse_short_rows()
        return table.without_blank_columns()
    source = as_pandas(source)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "the DataFrame", wanted, in_memory=True)
    if np.ndim(source) != 2:
        raise ReadError(
            f"Expected a path, a DataFrame or a 2-D array, not this {type(source).__name__}."
        )
    return _from_frame(pd.DataFrame(source), "the array", (), in_memory=True)


def _open_path(path: Path, source: str, saved: Format, wanted: Sequence[Hashable]) -> Table:
    if path.is_dir():
        return _from_frame(parquet.read_folder(path, source), source, wanted, in_memory=False)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in anki.SUFFIXES:
        return _from_frame(anki.reviews(path, source), source, wanted, in_memory=False)
    data = contents(path, source)
    if data.startswith(anki.SQLITE):
        raise ReadError(f"{source} is a database. Export its table of answers as CSV.")
    for kind, (suffixes, openings) in _OTHER_FORMATS.items():
        if suffix in suffixes or data.startswith(openings):
            raise ReadError(f"{source} is {kind}, which is not supported. Save the table as CSV.")
    if suffix == ".xlsx" or data.startswith(ZIP):
        return read_workbook(data, source, saved.sheet)
    if saved.sheet is not None:
        raise ReadError(f"{source} is not a workbook, so leave out ", Option("sheet"), ".")
    if suffix == ".parquet" or data.startswith(PARQUET):
        return _from_frame(parquet.read_file(data, source), source, wanted, in_memory=False)
    data = as_utf8(data, source, saved.encoding)
    if suffix in _JSON_SUFFIXES or data.startswith(b'{"'):
        return read_json_lines(data, source)
    return read_delimited(data, source, _checked(saved.delimiter))


def contents(path: Path, source: str) -> bytes:
    """A file's bytes, unzipped. It is read once, so that pipes work too."""
    with path.open("rb") as file:
        data = _read_all(file)
    if data is not None and data.startswith(GZIP):
        with refusing_damage(f"{source} is damaged or is not a gzip file", SAVE_AGAIN):
            data = _read_all(gzip.GzipFile(fileobj=io.BytesIO(data)))
    if data is None:
        raise ReadError(f"{source} has a line of over 16 MB, which is the limit. Is it a table?")
    return data


def _read_all(file: io.BufferedIOBase) -> bytes | None:
    """None as soon as a line of text runs past the limit."""
    data, unbroken, is_text = io.BytesIO(), 0, True
    while block := file.read(LONGEST_ROW // 64):
        is_text = is_text and (data.tell() > 0 or not block.startswith(_BINARY))
        first = min((at for end in b"\n\r" if (at := block.find(end)) >= 0), default=len(block))
        if is_text and unbroken + first > LONGEST_ROW:
            return None
        last = max(block.rfind(b"\n"), block.rfind(b"\r", first))
        unbroken = len(block) - last - 1 + unbroken * (last < 0)
        data.write(block)
        if data.tell() % 2**28 == 0:
            check_memory(3 * data.tell(), "Reading this file")
    return data.getvalue()


def as_utf8(data: bytes, source: str, encoding: str) -> bytes:
    try:
        if codecs.lookup(encoding).name.startswith("utf-8") and data.isascii():
            return data  # which spares two copies of a large file
        return data.decode(encoding).removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError) as error:
        raise ReadError(
            f"{source} cannot be read as {encoding} text ({error}). Name its encoding, such as ",
            Option("encoding", "cp1252"),
            " or ",
            Option("encoding", "utf-16"),
            ".",
        ) from None


def _checked(delimiter: Any) -> str | None:
    is_one = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii()
    if delimiter is not None and (not is_one or delimiter in '"\r\n\0'):
        raise ReadError(
            Option("delimiter"), f" takes one character, such as ';', not {delimiter!r}."
        )
    return delimiter


def _from_frame(
    frame: pd.DataFrame, source: str, wanted: Iterable[Hashable], in_memory: bool
) -> Table:
    index, header = frame.index, list(frame.columns)
    cells = frame.set_axis(range(len(header)), axis=1).reset_index(drop=True)
    known = KNOWN_NAMES | {simplified(name) for name in wanted if name is not None}
    for level, name in enumerate(index.names):
        if name not in header and (index.nlevels > 1 or simplified(name) in known):
            ids = pd.Series(index.get_level_values(level), name=len(header))
            cells = pd.concat([cells, ids], axis=1)
            header.append(name)
    row_ids = index if index.nlevels == 1 else None
    return Table.of(
        source, header, cells, lambda row: f"row {index[row]}", row_ids=row_ids, in_memory=in_memory
    )
