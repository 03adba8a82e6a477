"""The names that people give to the user, item and correct columns."""

import re
from collections.abc import Hashable, Iterable

USUAL_NAMES = {
    "user": {"userid", "user", "studentid", "student"},
    "item": {"itemid", "item", "questionid", "question", "problemid"},
    "correct": {"correct", "iscorrect", "resp"},
}


def candidates(columns: Iterable[Hashable], role: str) -> list[Hashable]:
    """The columns with a usual name for `role`, in any case and with any punctuation."""
    return [name for name in columns if re.sub(r"[\W_]", "", str(name)).lower() in USUAL_NAMES[role]]
