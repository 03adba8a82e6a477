"""Read responses, marks, skills, users and numeric matrices from the files that people have."""

from fastcf.data.readers.facts import read_facts
from fastcf.data.readers.matrix import read_matrix
from fastcf.data.readers.responses import (
    read_all_or_nothing,
    read_marks,
    read_responses,
    read_to_predict,
    read_with_roles,
)
from fastcf.data.readers.skills import read_skills

__all__ = [
    "read_all_or_nothing",
    "read_facts",
    "read_marks",
    "read_matrix",
    "read_responses",
    "read_skills",
    "read_to_predict",
    "read_with_roles",
]
