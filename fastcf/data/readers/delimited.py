"""CSV and TSV. The first rows give the delimiter and the header, and pyarrow parses the rest."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastcf.data.readers.errors import NOT_A_TABLE, Option, ReadError
from fastcf.data.readers.header import SAMPLE_ROWS, header_position
from fastcf.data.readers.table import Table, ragged

LONGEST_ROW = 2**24  # bytes
MOST_COLUMNS = 1_000_000
DELIMITERS = "\t;,"  # on a tie the comma loses, since it is also found in names and in decimals

_MOST_SHORT_ROWS = 10_000  # an export may leave a few unfinished, but more is a fault
_QUOTED = rb'"(?:[^"]++|"")*+"'


def read_delimited(data: bytes, source: str, delimiter: str | None) -> Table:
    """Every cell of UTF-8 `data` as the text that was typed."""
    if b"\0" in data:
        raise ReadError(
            f"{source} is damaged or is not text. If it is UTF-16, pass ",
            Option("encoding", "utf-16"),
            ".",
        )
    file = _Text(data, source, delimiter or _delimiter(data))
    records = list(islice(_records(data, file.delimiter), SAMPLE_ROWS))
    sample = [file.split(record[0]) for record in records]
    if not any(cell.strip() for row in sample for cell in row):
        raise ReadError(f"{source} is empty.")
    top = header_position(sample)
    header = [name.strip() for name in sample[top]]
    if len(header) > MOST_COLUMNS:
        raise ReadError(f"{source} has {len(header):,} columns; the limit is {MOST_COLUMNS:,}.")
    # Some programs end the header with a delimiter, and some end every other line with one.
    n_named = max(n for n, name in enumerate(header, 1) if name)
    body = [row for row in sample[top + 1 :] if len(row) > 1]
    if body and all(len(row) == len(header) + 1 and not row[-1] for row in body):
        header.append("")
    elif body and len(sample) == SAMPLE_ROWS and all(len(row) == n_named for row in body):
        header = header[:n_named]
    if records[top][0].count(b'"') % 2:
        file.check_quotes(records[top].start())
    rows = _Body(file, records[top].end(), len(header), n_named)
    cells, cut_short = rows.parse()
    details = {"delimiter": file.delimiter, "above": sample[:top], "cut_short": cut_short}
    return Table.of(source, header, cells, rows.locate, **details)


def _records(data: bytes, delimiters: str, start: int = 0) -> Iterator[re.Match[bytes]]:
    """The lines of `data`, where a line break inside quotes does not end one."""
    cell_start = rb"(?<![^%s\r\n ])" % re.escape(delimiters.encode())
    record = rb'(?!\Z)(?:[^"\r\n]++|%s%s|")*+(?:\r\n?|\n|\Z)' % (cell_start, _QUOTED)
    return re.compile(record).finditer(data, start)


def _delimiter(data: bytes) -> str:
    """The delimiter that splits the most rows into one same number of cells."""
    records = islice(_records(data, DELIMITERS), SAMPLE_ROWS)
    unquoted = [re.sub(rb"(?<![^\t;, ])" + _QUOTED, b"", record[0]) for record in records]

    def evenness(delimiter: str) -> int:
        widths = Counter(record.count(delimiter.encode()) for record in unquoted)
        return max((n_rows for width, n_rows in widths.items() if width), default=0)

    best = max(DELIMITERS, key=evenness)
    return best if evenness(best) else ","


@dataclass(frozen=True)
class _Text:
    data: bytes
    source: str
    delimiter: str

    def split(self, record: bytes) -> list[str]:
        """The cells of one row. It is cut off at a cell too long for the csv module."""
        line = record.decode().rstrip("\r\n")
        for attempt in line, line[: csv.field_size_limit()]:
            try:
                return next(csv.reader([attempt], delimiter=self.delimiter, skipinitialspace=True))
            except csv.Error:
                continue
        return line.split(self.delimiter)

    def line_at(self, offset: int) -> str:
        n_feeds, n_returns, n_both = (
            self.data.count(ending, 0, offset) for ending in (b"\n", b"\r", b"\r\n")
        )
        return f"line {n_feeds + n_returns - n_both + 1}"

    def check_quotes(self, start: int) -> None:
        """Refuse a quote that is never closed: the parser would let it swallow the next rows."""
        edge = re.escape(self.delimiter.encode()) + rb"\r\n"
        whole_cell, within_a_cell = rb"%s *(?![^%s])" % (_QUOTED, edge), rb'(?<=[^%s])"' % edge
        sound = re.compile(rb'(?:[^"]++|(?<![^%s ])%s|%s)*+' % (edge, whole_cell, within_a_cell))
        match = sound.match(self.data, start)
        if match and match.end() < len(self.data):
            raise ReadError(
                f"{self.source}, {self.line_at(match.end())}: check its quotes. One is not closed, "
                "or has more text after it in the same cell."
            )


@dataclass(frozen=True)
class _Body:
    """The rows under the header."""

    file: _Text
    start: int
    width: int
    n_named: int  # a row may leave out the unnamed columns at the end

    def parse(self) -> tuple[pa.Table, tuple[tuple[int, int], ...]]:
        """The cells, and the position and length of each row that was too short."""
        data = self.file.data
        try:
            cells = self._parse()
        except pa.ArrowInvalid:
            self.file.check_quotes(self.start)
            return self._parse_unevenly()
        if b'"' in data:  # they can have done harm only in a row of several lines, or in the last
            n_lines = data.count(b"\n", self.start, len(data) - 1) + 1
            last_line = max(self.start, data.rfind(b"\n", 0, len(data) - 1) + 1)
            self.file.check_quotes(last_line if n_lines == len(cells) else self.start)
        return cells, ()

    def locate(self, row: int) -> str:
        if row < 0:  # the header, or a row above it, read as data
            return self.file.line_at(
                self.start - 1 - self.file.data.endswith(b"\r\n", 0, self.start)
            )
        records = _records(self.file.data, self.file.delimiter, self.start)
        filled = (record for record in records if self.width == 1 or record[0].strip())
        record = next(islice(filled, row, None), None)
        return self.file.line_at(record.start() if record else len(self.file.data))

    def _parse(self, on_uneven_row: Any = None) -> pa.Table:
        names = [str(column) for column in range(self.width)]
        body = pa.py_buffer(self.file.data)[self.start :]
        if not body.size:
            return pa.table([pa.array([], pa.string())] * self.width, names)
        return pyarrow.csv.read_csv(
            body,
            # Only a single thread knows the number of an uneven row.
            pyarrow.csv.ReadOptions(
                column_names=names,
                block_size=LONGEST_ROW,
                use_threads=on_uneven_row is None and body.size > LONGEST_ROW,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.file.delimiter,
                newlines_in_values=b'"' in self.file.data,
                ignore_empty_lines=self.width > 1,
                invalid_row_handler=on_uneven_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )

    def _parse_unevenly(self) -> tuple[pa.Table, tuple[tuple[int, int], ...]]:
        """Set aside the rows of another width, pad them, and put them back in their places."""
        uneven: dict[int, list[str]] = {}
        short: list[tuple[int, int]] = []
        too_long: list[tuple[int, int]] = []
        n_blank = 0

        def set_aside(row: Any) -> str:
            nonlocal n_blank
            if not row.text.strip():
                n_blank += 1
                return "skip"
            position, cells = row.number - 1 - n_blank, self.file.split(row.text.encode())
            uneven[position] = (cells + [""] * self.width)[: self.width]
            if len(cells) > self.width and "".join(cells).strip():
                too_long.append((position, len(cells)))
            elif len(cells) < self.n_named and "".join(cells).strip():
                short.append((position, len(cells)))
            is_hopeless = len(short) > min(_MOST_SHORT_ROWS, 10**7 // self.width)
            return "error" if too_long or is_hopeless else "skip"

        try:
            even = self._parse(set_aside)
        except pa.ArrowInvalid as error:
            raise self._refusal(too_long or short, error) from None
        padded = np.array(list(uneven.values()), object).reshape(-1, self.width)
        cells = pa.concat_tables([even, pa.table(list(padded.T), schema=even.schema)])
        is_uneven = np.zeros(len(cells), bool)
        is_uneven[list(uneven)] = True
        return cells.take(is_uneven.argsort(kind="stable").argsort()), tuple(short)

    def _refusal(self, faults: list[tuple[int, int]], error: Exception) -> ReadError:
        source = self.file.source
        if not faults:
            return ReadError(f"{source} is damaged, or has a row of over 16 MB ({error}).")
        if self.width == 1:
            return ReadError(f"{source}: {NOT_A_TABLE}")
        row, n_cells = faults[0]
        return ragged(source, self.locate(row), self.width, n_cells, self.file.delimiter)
