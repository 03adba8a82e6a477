"""Blackboard, whose columns would mislead a plain reading."""

from fastcf.data.readers.errors import Option
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table


def read(table: Table, request: Request) -> Marks | None:
    has_positions = table.called({"questionid", "questionid1"})
    if not (has_positions and table.called({"autoscore", "autoscore1"})):
        return None
    raise table.error(
        "this is Blackboard's export. Its 'Question ID' is a position that differs by student, so "
        "the item is 'Question'; and 'Manual Score' overrides 'Auto Score'. In the download by "
        "question and user, add a column 'Score' that holds the manual score where there is one "
        "and otherwise the automatic one. Then pass ",
        Option("item", "Question"),
        ".",
    )
