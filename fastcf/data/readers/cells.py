"""What a single cell means."""

import math
import re
import unicodedata
from typing import Any

import pandas as pd

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "."}
WORDS = dict.fromkeys(["true", "yes", "correct", "right"], 1.0)
WORDS |= dict.fromkeys(["false", "no", "incorrect", "wrong"], 0.0)
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?")
NOT_AN_ANSWER = -1.0


def text(value: Any) -> str:
    """A cell as a person would type it, so that 7, 7.0 and " 7" agree."""
    if isinstance(value, str):
        return value.strip()
    if pd.isna(value) is True:
        return ""
    return str(int(value)) if pd.api.types.is_float(value) and value.is_integer() else str(value)


def folded(value: Any) -> str:
    """A cell's text without differences of case, character width or minus sign."""
    return unicodedata.normalize("NFKC", text(value)).casefold().replace("\N{MINUS SIGN}", "-")


def is_integer(word: str) -> bool:
    """Whether `word` is exactly how an int64 prints."""
    return bool(INTEGER.fullmatch(word)) and -(2**63) <= int(word) < 2**63


def answer(value: Any) -> float:
    """1 for right, 0 for wrong, NaN for missing, and NOT_AN_ANSWER for anything else."""
    word = folded(value)
    if word in MISSING:
        return math.nan
    # "1,000" may be a thousand.
    if NUMBER.fullmatch(word) and word != "1,000":
        number = float(word.replace(",", "."))
        return number if number in (0, 1) else NOT_AN_ANSWER
    return WORDS.get(word, NOT_AN_ANSWER)
