"""Errors and warnings that keep their advice in parts, so that a caller can word it its own way."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple


class Option(NamedTuple):
    """One of a reader's keywords, perhaps with a value to give it."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        value = (
            "" if self.value is None else json.dumps(self.value, ensure_ascii=False, default=str)
        )
        return f"{self.name}={value}"


Part = str | Option


class Advice(Exception):
    """A message made of text and of the options that it mentions."""

    def __init__(self, *parts: Part) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts

    def worded(self, spell: Callable[[Option], str]) -> str:
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.parts)


class ReadError(Advice, ValueError):
    """The input is damaged or ambiguous."""


class ReadWarning(Advice, UserWarning):
    """The input was read, but a choice was made that its owner should know of."""


KEEPING_MARKS = "read_marks and OrdinalIRT"
SAVE_AGAIN = "Save it again."
NOT_A_TABLE = (
    "this is not a table with a header. A table's first row names its columns, with commas, "
    "semicolons or tabs between them. Under it comes a row for each answer (user_id,item_id,"
    "correct) or a row for each user (user_id,Q1,Q2,...)."
)
