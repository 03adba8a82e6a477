"""Excel workbooks."""

import io
import warnings
from typing import Any

import pandas as pd

from fastcf.data.readers.cells import text
from fastcf.data.readers.table import Table, header_position, refusing_damage
from fastcf.extras import require


def read_workbook(data: bytes, source: str, sheet: str | int | None) -> Table:
    openpyxl = require("openpyxl", "excel")

    def load(data_only: bool) -> dict[str, list[Any]]:
        with refusing_damage(source, "an xlsx workbook"), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about styles, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)
            for page in book.worksheets:
                page.reset_dimensions()  # the stated size can be wrong, and would cut rows off
            return {page.title: list(page.iter_rows()) for page in book.worksheets}

    pages = load(data_only=False)
    used = [name for name in pages if any(text(c.value) for row in pages[name] for c in row)]
    if not used:
        raise ValueError(f"{source} is empty.")
    title = dict(enumerate(pages)).get(sheet) if isinstance(sheet, int) else sheet
    if sheet is None and len(used) == 1:
        title = used[0]
    if title is None or title not in used:
        raise ValueError(
            f'{source} has data in the sheets {used}. Choose one, as in sheet="{used[0]}".'
        )
    grid = pages[title]
    if formulas := [cell for row in grid for cell in row if cell.data_type == "f"]:
        grid = load(data_only=True)[title]
        for formula in formulas:
            result = grid[formula.row - 1][formula.column - 1]
            if result.value is None and result.data_type == "n":
                raise ValueError(
                    f"{source}: the formula in {formula.coordinate} has no saved result. "
                    "Open the file in a spreadsheet program and save it."
                )
    width = max(map(len, grid))
    rows = pd.DataFrame(
        [[*map(_shown, row), *[""] * (width - len(row))] for row in grid], dtype=object
    )
    rows = rows.iloc[:, int((rows != "").any().argmax()) :]  # the table need not start in column A
    rows.columns = pd.RangeIndex(rows.shape[1])
    top = header_position(rows.head(200).to_numpy().tolist())
    cells = rows.iloc[top + 1 :].reset_index(drop=True)
    return Table(
        source,
        rows.iloc[top].tolist(),
        cells,
        lambda row: f"row {top + row + 2}",
        above=rows.iloc[:top].to_numpy().tolist(),
    )


def _shown(cell: Any) -> str:
    """A workbook's cell as text: the number 7 in the format 000 is the id 007."""
    if type(cell.value) is int and cell.has_style:
        with refusing_damage("The workbook", "an xlsx workbook"):
            if set(cell.number_format) == {"0"}:
                return str(cell.value).zfill(len(cell.number_format))
    return text(cell.value)
