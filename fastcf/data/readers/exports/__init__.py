"""The files that programs export. Each module's `read` gives None for another's header."""

from dataclasses import replace

from fastcf.data.readers.errors import Option
from fastcf.data.readers.exports import (
    blackboard,
    canvas,
    datashop,
    google_forms,
    gradescope,
    microsoft_forms,
    moodle,
    riiid,
    zipgrade,
)
from fastcf.data.readers.marks import Marks, Request
from fastcf.data.readers.table import Table

PROGRAMS = {
    "Blackboard": blackboard.read,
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
    for program, read in PROGRAMS.items():
        if (marks := read(table, request)) is not None:
            if request.key is not None:
                raise table.error(
                    f"{program} has marked these answers already, so leave out ", Option("key"), "."
                )
            return replace(marks, is_export=True)
    return None
