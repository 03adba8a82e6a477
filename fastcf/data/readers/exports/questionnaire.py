"""What the exports of survey programs have in common. They hold answers, and no marks."""

import re
from collections.abc import Sequence
from dataclasses import replace

from fastcf.checks import warn
from fastcf.data.cells import comparable
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table
from fastcf.data.readers.wide import read_wide

_TICKED = re.compile(r"[1-9]\d*(,[1-9]\d*)+")


def read_questions(table: Table, user: int, questions: Sequence[int], request: Request) -> Marks:
    """As a wide table, without the questions whose answers are no marks."""
    asked = table.all_named([*request.extras, *request.items])
    if not request.items and request.key is None:
        reasons = {
            c: why for c in questions if c not in asked and (why := _fault(table, c, request))
        }
        if reasons and len(reasons) < len(questions):
            listing = "; ".join(f"{table.header[c]!r} {why}" for c, why in [*reasons.items()][:10])
            warn(f"{table.source}: {len(reasons):,} of the questions are left out: {listing}.")
            questions = [column for column in questions if column not in reasons]
            for column, why in reasons.items():
                table.note(column, f"not read, since it {why}")
        elif "lists the options ticked" in reasons.values():
            raise table.error("every question lists the options ticked, and those are no marks.")
    return read_wide(replace(table, columns=sorted({user, *questions, *asked})), user, request)


def _fault(table: Table, column: int, request: Request) -> str | None:
    answers = set(map(comparable, table.distinct(column)[1])) - {"", *request.codes}
    # After a trip through a spreadsheet that uses semicolons, "1,3" may be a slider's 1.3.
    is_list = any(
        _TICKED.fullmatch(a) and (table.delimiter != ";" or a.count(",") > 1) for a in answers
    )
    if is_list:
        return "lists the options ticked"
    if request.scale and answers and answers.isdisjoint(request.worths):
        return "has no label of the scale"
    return None
