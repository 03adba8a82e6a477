"""CSV and TSV. The csv module reads the first rows, which give the header, and pyarrow the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastcf.checks import refusing_damage
from fastcf.data.readers.errors import NOT_A_TABLE, SAVE_AGAIN, Option, ReadError
from fastcf.data.readers.header import SAMPLE_ROWS, header_position
from fastcf.data.readers.table import Table, ragged

LONGEST_ROW = 2**24  # bytes
MOST_COLUMNS = 1_000_000
DELIMITERS = "\t;,"  # on a tie the comma loses, since it is also found in names and in decimals
_MARK = "\x1f"  # ASCII's unit separator
_MOST_SHORT_ROWS = 10_000  # an export may leave a few unfinished, but more is a fault


class _Row(NamedTuple):
    cells: list[str]
    line: int  # its first, from 1
    end: int  # in bytes

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()


def read_delimited(data: bytes, source: str, delimiter: str | None) -> Table:
    """Every cell of UTF-8 `data` as the text that was typed."""
    if b"\0" in data:
        raise ReadError(
            f"{source} is damaged or is not text. If it is UTF-16, pass ",
            Option("encoding", "utf-16"),
            ".",
        )
    # A stray quote makes one cell of the whole file. The limit can only be set for the process.
    csv.field_size_limit(max(csv.field_size_limit(), min(2 * len(data), 2**31 - 1)))
    # DataShop never quotes a cell, so a quote in its files is what a student typed.
    is_datashop = b"Anon Student Id\t" in data[:1000].partition(b"\n")[0]
    file = _Text(
        data, source, "\t" if is_datashop else delimiter or _delimiter(data), not is_datashop
    )
    sample = list(islice(file.rows(), SAMPLE_ROWS))
    if all(row.is_blank for row in sample):
        raise ReadError(f"{source} is empty.")
    top = header_position([row.cells for row in sample])
    header = [name.strip() for name in sample[top].cells]
    if len(header) > MOST_COLUMNS:
        raise ReadError(f"{source} has {len(header):,} columns; the limit is {MOST_COLUMNS:,}.")

    # Some programs end the header with a delimiter, and some end every other line with one.
    n_named = max(n for n, name in enumerate(header, 1) if name)
    body = [row.cells for row in sample[top + 1 :] if len(row.cells) > 1]
    if body and all(len(row) == len(header) + 1 and not row[-1] for row in body):
        header.append("")
    elif body and len(sample) == SAMPLE_ROWS and all(len(row) == n_named for row in body):
        header = header[:n_named]
    if any("\n" in name for name in header):
        file.check_quotes(sample[top - 1].end if top else 0)
    rows = _Body(file, sample[top], len(header), n_named)
    cells, cut_short = rows.parse()
    if len(data) > LONGEST_ROW and b'"' in data:  # a quoted cell may run over many lines
        lengths = reduce(pc.add, map(pc.binary_length, cells.columns))
        if (pc.max(lengths).as_py() or 0) > LONGEST_ROW:
            raise ReadError(f"{source} has a row of over 16 MB, which is the limit.")
    above = [row.cells for row in sample[:top]]
    details = {"delimiter": file.delimiter, "above": above, "cut_short": cut_short}
    return Table.of(source, header, cells, rows.locate, **details)


def _delimiter(data: bytes) -> str:
    """The one that splits the most rows into one same number of cells.

    `csv.Sniffer` is misled by titles above the header, and by decimal commas.
    """
    if len(present := [each for each in DELIMITERS if each.encode() in data[:LONGEST_ROW]]) < 2:
        return "".join(present) or ","
    # With a mark after every candidate, one reading honours the quotes whichever of them it is.
    marks = str.maketrans({each: each + _MARK for each in DELIMITERS})
    lines = (line.translate(marks) for line in _Text(data, "", _MARK).lines(0))
    rows = islice(csv.reader(lines, delimiter=_MARK, skipinitialspace=True), SAMPLE_ROWS)
    counts = [Counter(cell[-1:] for cell in row) for row in rows]
    evenness = {
        each: max(Counter(row[each] for row in counts if row[each]).values(), default=0)
        for each in DELIMITERS
    }
    return max(evenness, key=evenness.__getitem__) if any(evenness.values()) else ","


@dataclass(frozen=True)
class _Text:
    data: bytes
    source: str
    delimiter: str
    has_quoting: bool = True

    def lines(self, start: int) -> io.TextIOWrapper:
        (file := io.BytesIO(self.data)).seek(start)
        return io.TextIOWrapper(file, "utf-8", newline="")

    def line_at(self, offset: int) -> int:
        feeds, returns, both = (self.data.count(end, 0, offset) for end in (b"\n", b"\r", b"\r\n"))
        return feeds + returns - both + 1

    def rows(self, start: int = 0) -> Iterator[_Row]:
        end, first, n_read = start, self.line_at(start), 0

        def counted(line: str) -> str:
            nonlocal end
            end += len(line.encode())
            return line

        lines = map(counted, self.lines(start))
        quoting: Any = csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, quoting=quoting)
        for cells in reader:
            yield _Row(cells, first + n_read, end)
            n_read = reader.line_num

    def check_quotes(self, start: int) -> None:
        """Refuse a quote that is never closed: a parser would let it swallow the next rows."""
        if not self.has_quoting:
            return
        blanks = re.compile(rf'" +(?={re.escape(self.delimiter)}|\s*$)')  # which do no harm
        lines = (blanks.sub('"', line) for line in self.lines(start))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        n_sound = 0
        try:
            for _ in reader:
                n_sound = reader.line_num
        except csv.Error:
            raise ReadError(
                f"{self.source}, line {self.line_at(start) + n_sound}: check its quotes. One is "
                "not closed, or has more text after it in the same cell."
            ) from None


@dataclass(frozen=True)
class _Body:
    """The rows under the header."""

    file: _Text
    header: _Row
    width: int
    n_named: int  # a row may leave out the unnamed columns at the end

    def parse(self) -> tuple[pa.Table, tuple[tuple[int, int], ...]]:
        """The cells, and the position and length of each row that was too short."""
        data, start = self.file.data, self.header.end
        try:
            cells = self._parse(pa.py_buffer(data)[start:], self.file.has_quoting)
        except pa.ArrowInvalid:
            self.file.check_quotes(start)
            return self._parse_unevenly()
        if b'"' in data:  # they can have done harm only in a row of several lines, or in the last
            n_lines = data.count(b"\n", start, len(data) - 1) + 1
            last_line = max(start, data.rfind(b"\n", 0, len(data) - 1) + 1)
            self.file.check_quotes(last_line if n_lines == len(cells) else start)
        return cells, ()

    def locate(self, row: int) -> str:
        """A negative row is the header, or one above it, read as data."""
        found = self.header if row < 0 else next(islice(self._rows(), row, None), self.header)
        return f"line {found.line}"

    def _rows(self) -> Iterator[_Row]:
        """Without empty lines, unless there is only one column."""
        rows = self.file.rows(self.header.end)
        return (row for row in rows if self.width == 1 or len(row.cells) > 1 or not row.is_blank)

    def _parse(self, body: pa.Buffer, has_quoting: bool = True) -> pa.Table:
        names = [str(column) for column in range(self.width)]
        if not body.size:
            return pa.table([pa.array([], pa.string())] * self.width, names)
        return pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=LONGEST_ROW, use_threads=body.size > LONGEST_ROW
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.file.delimiter,
                quote_char='"' if has_quoting else False,
                newlines_in_values=b'"' in self.file.data,
                ignore_empty_lines=self.width > 1,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )

    def _parse_unevenly(self) -> tuple[pa.Table, tuple[tuple[int, int], ...]]:
        """Write the rows again at one width, and parse that."""
        even, short = io.StringIO(), []
        writer = csv.writer(even, delimiter=self.file.delimiter)
        for position, row in enumerate(self._rows()):
            if not (self.n_named <= len(row.cells) <= self.width or row.is_blank):
                short.append((position, len(row.cells)))
                if len(row.cells) > self.width:
                    raise self._refusal(*short[-1])
                if len(short) > min(_MOST_SHORT_ROWS, 10**7 // self.width):
                    raise self._refusal(*short[0])
            writer.writerow((row.cells + [""] * self.width)[: self.width])
        with refusing_damage(
            f"{self.file.source} is damaged, or has a row of over 16 MB", SAVE_AGAIN
        ):
            return self._parse(pa.py_buffer(even.getvalue().encode())), tuple(short)

    def _refusal(self, row: int, n_cells: int) -> ReadError:
        if self.width == 1:
            return ReadError(f"{self.file.source}: {NOT_A_TABLE}")
        return ragged(self.file.source, self.locate(row), self.width, n_cells, self.file.delimiter)
