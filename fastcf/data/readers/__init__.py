"""Read responses, skills and numeric matrices from the files that people have."""

from fastcf.data.readers.matrix import read_matrix
from fastcf.data.readers.responses import read_responses
from fastcf.data.readers.skills import read_skills

__all__ = ["read_matrix", "read_responses", "read_skills"]
