"""The files that programs export. Each module's `read` gives None for another's header."""

from dataclasses import replace

import numpy as np

from fastcf.data.readers.errors import Option
from fastcf.data.readers.exports import (
    blackboard,
    brightspace,
    canvas,
    canvas_gradebook,
    datashop,
    flashcards,
    google_forms,
    gradescope,
    microsoft_forms,
    moodle,
    prairielearn,
    qualtrics,
    riiid,
    survey_monkey,
    webwork,
    zipgrade,
)
from fastcf.data.readers.marks import Marks
from fastcf.data.readers.request import Request
from fastcf.data.readers.table import Table

SURVEYS = {"Qualtrics": qualtrics.read, "SurveyMonkey": survey_monkey.read}
# Those that have marked the answers. The first that knows the header reads the file.
PROGRAMS = {
    "Blackboard": blackboard.read,
    "Brightspace": brightspace.read,
    "PrairieLearn": prairielearn.read,
    "WeBWorK": webwork.read,
    "Anki or FSRS": flashcards.read,
    "Canvas's gradebook": canvas_gradebook.read,
    "Canvas": canvas.read,
    "DataShop": datashop.read,
    "Google Forms": google_forms.read,
    "Gradescope": gradescope.read,
    "Microsoft Forms": microsoft_forms.read,
    "Moodle": moodle.read,
    "Riiid": riiid.read,
    "ZipGrade": zipgrade.read,
}


def read_export(table: Table, request: Request) -> Marks | None:
    for program, read in SURVEYS.items():
        if (marks := read(table, request)) is not None:
            return replace(marks, layout=program)
    for program, read in PROGRAMS.items():
        if (marks := read(table, request._replace(items=()))) is None:
            continue
        for option in "key", "scale", "missing", "omitted":
            if getattr(request, option):
                raise table.error(
                    f"{program} has marked these answers already, so leave out ",
                    Option(option),
                    ".",
                )
        if request.items:
            marks = marks.without(~marks.is_among(request.items, "items"))
        # A program's own mark is never a slip, whatever the question was said to be worth.
        is_above = marks.scores > (np.nan if marks.maxima is None else marks.maxima)
        return replace(marks, is_export=True, extra_credit=is_above, layout=program)
    return None
