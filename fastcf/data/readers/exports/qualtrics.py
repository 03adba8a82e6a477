"""Qualtrics: under the header come each question's wording and its "ImportId"."""

import re

import numpy as np

from fastcf.data.cells import folded, text
from fastcf.data.readers.exports.questionnaire import read_questions
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

_OWN_COLUMNS = {
    *("startdate", "enddate", "status", "ipaddress", "progress", "durationinseconds", "finished"),
    *("recordeddate", "responseid", "recipientlastname", "recipientfirstname", "recipientemail"),
    *("externalreference", "locationlatitude", "locationlongitude", "distributionchannel"),
    "userlanguage",
}
# Free text, the order of display, and a timing question's clicks.
_NO_RATING = re.compile(r'_(TEXT|DO|FIRST_CLICK|LAST_CLICK|PAGE_SUBMIT|CLICK_COUNT)"')
_QUESTION = re.compile(r'"(\w+_)?QID\d')  # Loop & Merge puts the loop's number first
_NOT_A_RESPONSE = {"preview": 1, "test": 2, "spam": 8}  # a status is a sum of such bits


def read(table: Table, request: Request) -> Marks | None:
    response = table.first_called("responseid")
    if response is None or len(table.called(_OWN_COLUMNS)) < 3 or table.find("item") is not None:
        return None
    others = table.drop(*table.called(_OWN_COLUMNS))
    import_ids = {c: text(table.cell(min(1, len(table) - 1), c)) for c in others.columns}
    questions = list(others.columns)
    if found := [column for column, name in import_ids.items() if _QUESTION.search(name)]:
        questions = [c for c in found if not _NO_RATING.search(import_ids[c])]
    labels = table.map(response, folded, object)
    kept = np.array([label != "response id" and "importid" not in label for label in labels])
    if (status := table.first_called("status")) is not None:
        table.note(status, "tells previews and spam, which are left out")
        kept &= table.map(status, _is_response, bool)
    user = response if request.user is None else table.named(request.user)[0]
    return read_questions(table.where(kept), user, questions, request)


def _is_response(status: object) -> bool:
    if (word := folded(status)).isdecimal():
        return not int(word) & sum(_NOT_A_RESPONSE.values())
    return _NOT_A_RESPONSE.keys().isdisjoint(word.split())
