"""Which of a table's first rows is its header: titles, notes and a key may come before it."""

from collections.abc import Sequence

from fastcf.data.cells import MISSING, NUMBER, folded, is_letter
from fastcf.data.columns import KNOWN_NAMES, simplified

SAMPLE_ROWS = 200
_SAMPLE_COLUMNS = 200


def header_position(rows: Sequence[Sequence[str]]) -> int:
    filled = [[cell for cell in map(folded, row[:_SAMPLE_COLUMNS]) if cell] for row in rows]
    firsts = ["".join(cells[:1]) for cells in filled[:30]]
    if {"prob number", "prob value", "student id"} <= set(firsts):  # WeBWorK's, under six others
        return firsts.index("student id")
    top = _first_with_names(rows, filled)
    # Letters, then names, then rows of letters: the first row is the key.
    letters = [_holds_letters(cells) for cells in filled[top:] if cells]
    is_key = letters[:2] == [True, False] and 2 * sum(letters[2:]) > len(letters[2:])
    return top + 1 if is_key and len(filled[top]) > 2 and len(filled[top + 1]) > 2 else top


def _holds_letters(cells: Sequence[str]) -> bool:
    """Whether a row is mostly choices, after a first cell that may be a label."""
    choices = [is_letter(cell.split(" or ")[0]) for cell in cells[1:] if cell not in MISSING]
    return 2 * sum(choices) > len(choices)


def _first_with_names(rows: Sequence[Sequence[str]], filled: list[list[str]]) -> int:
    widest = 1
    for position, cells in enumerate(filled[:30]):
        named = any(simplified(cell) in KNOWN_NAMES for cell in cells)
        if named and len(cells) > widest and not {"0", "1"}.issuperset(cells[1:]):
            return position
        # Nothing that could be a row of data, or the header itself, is passed over.
        if (named and len(cells) > 1) or (cells and NUMBER.fullmatch(cells[-1])):
            break
        widest = max(widest, len(cells))
    for position, (row, cells) in enumerate(zip(rows, filled, strict=True)):
        is_title = len(cells) == 1 and row[0].strip() and not NUMBER.fullmatch(cells[0])
        is_note = cells and cells[0].startswith("#") and len(row) < len(rows[-1])
        if cells and not is_title and not is_note:
            return position
    return next((position for position, cells in enumerate(filled) if cells), 0)
