"""Read responses, skills and numeric matrices from the files that people have."""

from .matrix import read_matrix
from .responses import read_responses
from .skills import read_skills

__all__ = ["read_matrix", "read_responses", "read_skills"]
