"""Riiid's log, in which lectures lie among the questions."""

from fastcf.data.cells import score
from fastcf.data.readers.errors import Option
from fastcf.data.readers.long import read_long
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table


def read(table: Table, request: Request) -> Marks | None:
    is_ednet = len(table.called({"solvingid", "questionid", "useranswer"})) == 3
    if is_ednet and request.user is None and table.find("user") is None:
        raise table.error(
            "this is one student's file from EdNet's KT1, which names no user and has no marks. "
            "Join the files into one table, with a column user_id from their names. Then pass "
            "questions.csv as ", Option("key"), ".",
        )  # fmt: skip
    item, answer = table.first_called("contentid"), table.first_called("answeredcorrectly")
    if item is None or answer is None or table.find("item") is not None:
        return None
    user = table.find("user", request.user, "user")
    if user is None:
        return None
    is_question = table.map(answer, score, float) != -1
    if (kind := table.first_called("contenttypeid")) is not None:
        is_question &= table.map(kind, score, float) != 1
    if not is_question.any():
        raise table.error("there are no answers, only lectures.")
    return read_long(table.where(is_question), user, item, request)
