"""What a single cell means."""

import math
import re
import unicodedata
from typing import Any

import pandas as pd

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "."}
WORDS = dict.fromkeys(["true", "yes", "y", "correct", "right"], 1.0)
WORDS |= dict.fromkeys(["false", "no", "n", "incorrect", "wrong"], 0.0)
NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?")
NOT_A_SCORE = -math.inf
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!", "#NV"}


def text(value: Any) -> str:
    """A cell as a person would type it, so that 7, 7.0 and " 7" agree."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if pd.isna(value) is True:
        return ""
    return str(int(value)) if pd.api.types.is_float(value) and value.is_integer() else str(value)


def folded(value: Any) -> str:
    """A cell's text without differences of case, character width or minus sign."""
    return unicodedata.normalize("NFKC", text(value)).casefold().replace("\N{MINUS SIGN}", "-")


def is_missing(value: Any) -> bool:
    return folded(value) in MISSING


def score(value: Any) -> float:
    """A number, 1 for right and 0 for wrong, NaN if missing, and otherwise NOT_A_SCORE."""
    word = folded(value)
    if word in MISSING:
        return math.nan
    # "1,000" may be a thousand.
    if NUMBER.fullmatch(word) and not re.fullmatch(r"[1-9][0-9]{0,2},000", word):
        number = float(word.replace(",", "."))
        return number if math.isfinite(number) else NOT_A_SCORE
    return WORDS.get(word, NOT_A_SCORE)


def is_answer(value: Any) -> bool:
    """Whether a cell is right, wrong or missing."""
    number = score(value)
    return number in (0, 1) or math.isnan(number)


def is_letter(word: str) -> bool:
    return len(word) == 1 and word.isalpha()


def choice(value: Any) -> str | None:
    """What a user chose, as it is shown: a letter in upper case, and None for a blank."""
    word = text(value)
    return None if is_missing(word) else word.upper() if is_letter(word) else word


def comparable(value: Any) -> str:
    """A choice in the form in which it is held against the key: "b" is "B", and "9.0" is "9"."""
    word = " ".join(folded(value).split())
    if re.fullmatch(r"-?[0-9]+\.[0-9]+", word):
        return word.rstrip("0").removesuffix(".")
    return "" if word in MISSING else word
