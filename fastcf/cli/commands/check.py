"""Showing how a file is read."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, mark_flags
from fastcf.cli.outputs import print_lines

if TYPE_CHECKING:
    import pandas as pd

_MOST_NAMED, _LONGEST_NAME, _N_SHOWN = 30, 40, 8


@click.command()
@click.argument("file", type=FILE)
@mark_flags
def check(file: Path, **flags: Any) -> None:
    """Show how FILE is read: its layout, each column's role, the counts and the first answers."""
    layout, roles, marks = inputs.read_with_roles(file, flags)
    first = marks.head(_N_SHOWN).map(_shown).to_string(index=False)
    print_lines(
        [f"Layout: {layout}", "", "Columns:", *_columns(roles), "", _counts(marks), "", first]
    )


def _columns(roles: list[tuple[str, str]]) -> list[str]:
    """Neighbours that have one role share a line."""
    width, lines = max(len(role) for _, role in roles), []
    for role, own in groupby(roles, key=lambda column: column[1]):
        names = [_shown(name) or "(no name)" for name, _ in own]
        if len(names) > _MOST_NAMED:
            names[_MOST_NAMED - 3 : -3] = [f"... {len(names) - _MOST_NAMED:,} more ..."]
        lines.append(f"  {role:<{width}}  {', '.join(names)}")
    return lines


def _counts(marks: "pd.DataFrame") -> str:
    scores, ids = marks["score"].dropna(), ["user_id", "item_id"]
    named = {
        name: marks[name].replace("", None) for name in (*ids, "rater", "task") if name in marks
    }
    counts = {name.removesuffix("_id"): column.nunique() for name, column in named.items()}
    counts |= {
        "answer": len(scores),
        "repeat": marks.duplicated(ids + ["rater"] * ("rater" in marks)).sum(),
        "empty answer": len(marks) - len(scores),
    }
    summary = ", ".join(f"{n:,} {noun}{'s' if n > 1 else ''}" for noun, n in counts.items() if n)
    if scores.empty:
        return f"Read: {summary}."
    ends = f"{scores.min():g} to {scores.max():g}"
    return f"Read: {summary}.\nMarks run from {ends}, and add up to {scores.sum():,.10g}."


def _shown(cell: Any) -> str:
    """Short, on one line, and with nothing that a terminal would obey."""
    from fastcf.data.cells import text

    word = "".join(letter if letter.isprintable() else " " for letter in text(cell))
    return word if len(word) <= _LONGEST_NAME else f"{word[: _LONGEST_NAME - 3]}..."
