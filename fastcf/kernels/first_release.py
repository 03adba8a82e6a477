"""Shells for the two classes of this package that the first release's pickles name."""

from typing import Any, NamedTuple


class Bits(NamedTuple):
    seen: Any
    right: Any


class Matrix:
    """Receives the attributes of a pickled `KNNImputer`'s donors."""
