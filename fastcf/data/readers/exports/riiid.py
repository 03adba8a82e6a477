"""Riiid's and EdNet's logs, in which lectures lie among the questions."""

from fastcf.data.cells import score
from fastcf.data.readers.long import read_long
from fastcf.data.readers.marks import Marks, Request
from fastcf.data.readers.table import Table


def read(table: Table, request: Request) -> Marks | None:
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
