"""JSON Lines: py-irt's responses, or any flat records."""

import io
import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from fastcf.data.cells import text
from fastcf.data.readers.errors import ReadError
from fastcf.data.readers.table import Table


class JsonObject(tuple[tuple[str, Any], ...]):
    """A JSON object. A dict would drop the answers to a repeated item."""


def read_json_lines(data: bytes, source: str) -> Table:
    rows: list[dict[str, str]] = []
    lines: list[int] = []
    for number, fields in json_objects(data, source):
        found = _rows(fields)
        if found is None:
            raise _not_an_object(source, number)
        rows += found
        lines += [number] * len(found)
    cells = pd.DataFrame(rows, dtype=object)
    return Table.of(source, cells.columns, cells, lambda row: f"line {lines[row]}")


def json_objects(data: bytes, source: str) -> Iterator[tuple[int, JsonObject]]:
    """Each line's number and its object."""
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8"), 1):
        if line.strip():
            try:
                fields = json.loads(line, object_pairs_hook=JsonObject)
            except (ValueError, RecursionError):
                fields = None
            if not isinstance(fields, JsonObject):
                raise _not_an_object(source, number)
            yield number, fields


def _rows(pairs: JsonObject) -> list[dict[str, str]] | None:
    """One row for a flat record, one for each of py-irt's responses, and None for anything else."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        return None
    if "responses" not in fields:
        is_nested = any(isinstance(value, JsonObject) for value in fields.values())
        has_item = any("item" in name or "question" in name for name in fields)
        return None if is_nested and not has_item else [{n: text(v) for n, v in fields.items()}]
    user, responses = fields.get("subject_id", []), fields["responses"]
    if isinstance(user, list | JsonObject) or not isinstance(responses, JsonObject):
        return None
    return [
        {"subject_id": text(user), "item": item, "response": text(value)}
        for item, value in responses
    ]


def _not_an_object(source: str, line: int) -> ReadError:
    return ReadError(
        f"{source}, line {line}: expected one JSON object a line, such as "
        '{"subject_id": "ann", "responses": {"Q1": 1, "Q2": 0}}.'
    )
