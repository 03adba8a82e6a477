"""One quick pass over delimited text, for what pandas would change without a word."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

CHUNK = 2**18  # small enough to stay in cache through the comparisons below


@dataclass
class Scan:
    n_delimiters: int = 0
    has_quotes: bool = False
    has_spaced_quotes: bool = False  # which pandas honours only with skipinitialspace
    has_nul: bool = False
    has_lone_returns: bool = False
    has_padded_integers: bool = False  # such as 007 or +7, which pandas reads as 7
    may_have_blanks: bool = False


def scan(chunks: Iterable[bytes], delimiter: str) -> Scan:
    """Look through UTF-8 `chunks`, each of which holds whole lines."""
    seen = Scan()
    for chunk in chunks:
        data = np.frombuffer(b"".join((b"\n", chunk, b"\n\n")), np.uint8)
        is_delimiter = data == ord(delimiter)
        n_delimiters = int(np.count_nonzero(is_delimiter))
        seen.n_delimiters += n_delimiters
        # Control characters, blanks and quotes all sort before "#"; so does non-ASCII, if signed.
        is_special = data.view(np.int8) < ord("#")
        is_newline = data == ord("\n")
        n_expected = np.count_nonzero(is_newline) + n_delimiters * (delimiter == "\t")
        if b"\r" in chunk:
            is_return = data[:-1] == ord("\r")
            seen.has_lone_returns |= bool((is_return > is_newline[1:]).any())
            n_expected += np.count_nonzero(is_return)
        if np.count_nonzero(is_special) > n_expected:
            seen.may_have_blanks = True
            seen.has_quotes |= b'"' in chunk
            seen.has_spaced_quotes |= bool(((data[:-1] == ord(" ")) & (data[1:] == ord('"'))).any())
            seen.has_nul |= b"\0" in chunk
        first, second, third = data[1:-2], data[2:-1], data[3:]
        starts = (is_delimiter | is_special)[:-3]
        if b"+" in chunk or b"-" in chunk:
            is_minus_zero = (first == ord("-")) & (second == ord("0")) & (third != ord("."))
            seen.has_padded_integers |= bool((starts & ((first == ord("+")) | is_minus_zero)).any())
        starts &= first == ord("0")
        starts &= second - np.uint8(ord("0")) < 10
        seen.has_padded_integers |= bool(starts.any())
    return seen
