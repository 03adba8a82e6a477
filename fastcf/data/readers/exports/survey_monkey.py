"""SurveyMonkey: a question's text stands above its first column, and a second row names each."""

from collections import Counter
from dataclasses import replace

import numpy as np

from fastcf.data.cells import comparable, folded, text
from fastcf.data.readers.exports.gradebook import distinct
from fastcf.data.readers.exports.questionnaire import read_questions
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Header, Table

_OWN_COLUMNS = {
    *("respondentid", "collectorid", "startdate", "enddate", "ipaddress", "emailaddress"),
    *("firstname", "lastname", "customdata", "customdata1", "datecreated", "datemodified"),
}
_FREE_TEXT = "open-ended response", "other (please specify)"


def read(table: Table, request: Request) -> Marks | None:
    respondent = table.first_called("respondentid")
    if respondent is None or table.find("item") is not None:
        return None
    has_second_row = not text(table.cell(0, respondent)) and len(table) > 1
    if not has_second_row and not table.called({"collectorid"}):
        return None
    titles, labels, title = {}, {}, ""
    for column in table.drop(*table.called(_OWN_COLUMNS)).columns:
        titles[column] = title = table.header.texts[column] or title
        labels[column] = text(table.cell(0, column)) * has_second_row
    table = table.where(np.arange(len(table)) >= has_second_row)

    # A row of a matrix goes by its own label, unless another question has that too.
    n_uses, names = Counter(labels.values()), list(table.header)
    for column, label in labels.items():
        is_whole = folded(label) in ("", "response")
        own = label if n_uses[label] == 1 else f"{titles[column]} - {label}"
        names[column] = titles[column] if is_whole else own
    for column, name in zip(labels, distinct([text(names[c]) for c in labels]), strict=True):
        names[column] = name
    table = replace(table, header=Header(names))

    options = _options(table, labels)
    questions = [c for c in labels if c not in options and folded(labels[c]) not in _FREE_TEXT]
    table.note(options, "not read, since it is one option of a question")
    is_on_scale = any(comparable(labels[c].rpartition(" - ")[2]) in request.worths for c in options)
    if options and (is_on_scale or not questions):
        raise table.error(
            "each option has a column of its own. Export the responses from SurveyMonkey again, "
            "with the columns condensed."
        )
    user = respondent if request.user is None else table.named(request.user)[0]
    return read_questions(table, user, questions, request)


def _options(table: Table, labels: dict[int, str]) -> list[int]:
    """The columns that are either empty or hold their own label, or its number."""
    found = []
    for column, label in labels.items():
        answers = set(map(text, table.distinct(column)[1]))
        if "" in answers and len(answers) == 2 and folded(label) not in ("", "response"):
            answer = max(answers)
            is_number = answer.isdigit() and (~table.is_blank(column)).sum() > 2
            found += [column] * (label.endswith(answer) or is_number)
    return found
