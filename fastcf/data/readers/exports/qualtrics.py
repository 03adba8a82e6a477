"""Qualtrics: under the header come each question's wording and its "ImportId"."""

import re
from dataclasses import replace

import numpy as np

from fastcf.data.cells import folded, text
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table
from fastcf.data.readers.wide import read_wide

_OWN_COLUMNS = {
    *("startdate", "enddate", "status", "ipaddress", "progress", "durationinseconds", "finished"),
    *("recordeddate", "responseid", "recipientlastname", "recipientfirstname", "recipientemail"),
    *("externalreference", "locationlatitude", "locationlongitude", "distributionchannel"),
    "userlanguage",
}
# Free text, the order of display, and a timing question's clicks.
_NO_RATING = re.compile(r'_(TEXT|DO|FIRST_CLICK|LAST_CLICK|PAGE_SUBMIT|CLICK_COUNT)"')
_NOT_A_RESPONSE = {"1", "2", "8", "9", "12", "17", "survey preview", "survey test", "spam"}


def read(table: Table, request: Request) -> Marks | None:
    response = table.first_called("responseid")
    if response is None or len(table.called(_OWN_COLUMNS)) < 3 or table.find("item") is not None:
        return None
    others = table.drop(*table.called(_OWN_COLUMNS))
    import_ids = {c: text(table.cell(min(1, len(table) - 1), c)) for c in others.columns}
    questions = [column for column, name in import_ids.items() if '"QID' in name]
    if questions:  # the others are scores and embedded data
        others = replace(
            others, columns=[c for c in questions if not _NO_RATING.search(import_ids[c])]
        )
    labels = table.map(response, folded, object)
    kept = np.array([label != "response id" and "importid" not in label for label in labels])
    if (status := table.first_called("status")) is not None:
        kept &= ~table.map(status, lambda value: folded(value) in _NOT_A_RESPONSE, bool)
    user = response if request.user is None else table.named(request.user)[0]
    asked = table.all_named([*request.extras, *request.items])
    columns = sorted({user, *others.columns, *asked})
    return read_wide(replace(table.where(kept), columns=columns), user, request)
