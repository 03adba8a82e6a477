"""Tables as CSV that a spreadsheet opens safely."""

import re
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def write_csv(table: pd.DataFrame, file: BinaryIO, name: Path | None, header: bool = True) -> None:
    """Write UTF-8 CSV, or TSV if the file's `name` asks for it."""
    table = table.apply(lambda column: column.map(_as_text) if column.dtype.kind == "O" else column)
    table.rename(columns=_as_text).to_csv(
        file,
        sep="\t" if name and name.suffix.lower() == ".tsv" else ",",
        header=header,
        index=False,
        lineterminator="\n",
        float_format=lambda number: str(number).removesuffix(".0"),
    )


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if not isinstance(cell, str):
        return cell
    cell = re.sub("\r\n?", "\n", cell)  # a bare return goes unquoted, and would start a row
    return f"'{cell}" if _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell) else cell
