"""CSV and TSV: pandas parses the cells, and the csv module finds the line of a fault."""

import csv
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from fastcf.data.columns import FALLBACK_NAMES, USUAL_NAMES, simplified
from fastcf.data.readers.scan import CHUNK, Scan, scan
from fastcf.data.readers.table import Table, header_position

SAMPLE_LINES = 200


def _records(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _delimiter(lines: list[str]) -> str:
    """The delimiter that splits the most lines into one same number of cells."""

    def evenness(delimiter: str) -> int:
        with suppress(csv.Error):  # the wrong delimiter can leave a cell too long for csv
            widths = Counter(len(row) for row in _records(lines, delimiter) if len(row) > 1)
            return max(widths.values(), default=0)
        return 0

    # On a tie the comma loses, since it is also found in names and in decimals.
    best = max("\t;,", key=evenness)
    return best if evenness(best) else ","


class DelimitedText:
    """Delimited text whose delimiter and header are told from its first lines."""

    def __init__(self, open_text: Callable[[], TextIO], source: str) -> None:
        self.open_text, self.source = open_text, source
        with open_text() as stream:
            lines = list(islice(stream, SAMPLE_LINES))
        if any("\0" in line for line in lines):
            raise self._not_text()
        self.delimiter = _delimiter(lines)
        reader = _records(lines, self.delimiter)
        try:
            sample = [(record, reader.line_num) for record in reader]
        except csv.Error as error:
            raise ValueError(f"{source} is not a table: check its quotes ({error}).") from None
        if not any(cell.strip() for record, _ in sample for cell in record):
            raise ValueError(f"{source} is empty.")
        rows = [record for record, _ in sample]
        top = header_position(rows)
        self.above, self.header_line = rows[:top], sample[top][1]
        self.header = [name.strip() for name in rows[top]]
        # Some programs end the header with a delimiter, and some end every other line with one.
        self.n_named = max(n for n, name in enumerate(self.header, 1) if name)
        body = [row for row in rows[top + 1 :] if row]
        if body and all(len(row) == len(self.header) + 1 and not row[-1] for row in body):
            self.header.append("")
        self.width = len(self.header)
        if body and len(body[0]) > self.width:  # pandas would take the first cells for an index
            self._check_rows()

    def read(self) -> Table:
        """Every cell as the text that was typed."""
        seen = self._scan()
        if seen.has_nul:
            raise self._not_text()
        try:
            with self._body() as stream:
                # With blank lines kept, the rows are the csv module's records, one for one.
                cells = self._parse(
                    stream, dtype=object, skip_blank_lines=False, skipinitialspace=True
                )
        except pd.errors.ParserError as error:
            self._check_rows()
            raise ValueError(f"{self.source} is damaged: {error}") from None
        if self._may_be_ragged(cells, seen):
            cells = cells.drop(self._check_rows(), errors="ignore").reset_index(drop=True)
        return self._table(cells)

    def read_inferring_types(self, path: Path, id_names: Iterable[Hashable]) -> Table | None:
        """Many times faster than `read`. None if pandas' choice of types may have changed an id.

        pandas is at its fastest given a path, no types and no `skipinitialspace`.
        """
        if self.width < 2 or self.header_line != len(self.above) + 1:
            return None
        with self.open_text() as stream:
            list(islice(stream, SAMPLE_LINES))
            if stream.newlines not in ("\n", "\r\n"):
                return None
        with ThreadPoolExecutor(1) as pool:
            scanning = pool.submit(self._scan_file, path)
            try:
                cells = self._parse(path, skiprows=self.header_line, compression=None)
            except (ValueError, OverflowError):
                return None
        seen = scanning.result()
        if seen.has_nul or seen.has_lone_returns or seen.has_spaced_quotes:
            return None
        for column in self._possible_ids(id_names):
            is_exact = cells[column].dtype == np.int64 and not seen.has_padded_integers
            if not is_exact and not pd.api.types.is_string_dtype(cells[column]):
                return None
        if self._may_be_ragged(cells, seen):
            self._check_rows()
            if len(cells) != sum(1 for _ in self._filled_lines()):
                return None
        return self._table(cells, is_stripped=not seen.may_have_blanks)

    def _possible_ids(self, id_names: Iterable[Hashable]) -> set[int]:
        def called(names: set[str]) -> set[int]:
            return {c for c, name in enumerate(self.header) if simplified(name) in names}

        users = called(USUAL_NAMES["user"] | FALLBACK_NAMES["user"]) or {0}
        items = called(USUAL_NAMES["item"] | FALLBACK_NAMES["item"])
        return users | items | called(set(map(simplified, id_names)))

    def _table(self, cells: pd.DataFrame, is_stripped: bool = False) -> Table:
        return Table(
            self.source,
            self.header,
            cells,
            self._locate,
            delimiter=self.delimiter,
            above=self.above,
            is_stripped=is_stripped,
        )

    def _parse(self, source: Any, **options: Any) -> pd.DataFrame:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # the ids' types are checked
            return pd.read_csv(
                source,
                sep=self.delimiter,
                names=range(self.width),
                na_filter=False,
                **options,
            )

    def _body(self) -> TextIO:
        stream = self.open_text()
        for _ in range(self.header_line):
            stream.readline()
        return stream

    def _scan(self) -> Scan:
        with self._body() as stream:
            chunks = iter(lambda: (stream.read(CHUNK) + stream.readline()).encode(), b"")
            return scan(chunks, self.delimiter)

    def _scan_file(self, path: Path) -> Scan:
        with path.open("rb") as file:
            for _ in range(self.header_line):
                file.readline()
            return scan(iter(lambda: file.read(CHUNK) + file.readline(), b""), self.delimiter)

    def _not_text(self) -> ValueError:
        return ValueError(
            f'{self.source} is damaged or is not text. If it is UTF-16, pass encoding="utf-16".'
        )

    def _may_be_ragged(self, cells: pd.DataFrame, seen: Scan) -> bool:
        # pandas pads short rows silently, and quoted delimiters could hide that from the count.
        return (
            seen.n_delimiters != len(cells) * (self.width - 1)
            or not isinstance(cells.index, pd.RangeIndex)
            or (seen.has_quotes and bool(cells[self.width - 1].eq("").any()))
        )

    def _numbered(self) -> Iterator[tuple[int, list[str] | None]]:
        """Each record under the header (None for an empty line), and the line it starts on."""
        with self._body() as stream:
            reader, line = _records(stream, self.delimiter, strict=True), self.header_line + 1
            try:
                for record in reader:
                    is_empty = len(record) <= 1 < self.width and not "".join(record).strip()
                    yield line, None if is_empty else record
                    line = self.header_line + reader.line_num + 1
            except csv.Error as error:
                raise ValueError(
                    f"{self.source}, line {line}: check its quotes ({error})."
                ) from None

    def _filled_lines(self) -> Iterator[int]:
        return (line for line, record in self._numbered() if record is not None)

    def _locate(self, row: int) -> str:
        if row < 0:  # the header, or a row above it, read as data
            return f"line {self.header_line + row + 1}"
        return f"line {next(islice(self._filled_lines(), row, None), 'at the end')}"

    def _check_rows(self) -> list[int]:
        """Refuse a ragged row, and return the positions of the empty lines."""
        empty = []
        for row, (line, record) in enumerate(self._numbered()):
            if record is None:
                empty.append(row)
            elif record and not self.n_named <= len(record) <= self.width:
                raise ValueError(
                    f"{self.source}, line {line}: the header has {self.width} cells, but this "
                    f"line has {len(record)}. Complete or delete it, and put quotes round any "
                    f"cell that holds {self.delimiter!r}."
                )
        return empty
