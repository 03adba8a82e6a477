"""What the caller said about a table."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from fastcf.data.cells import choice, comparable, score
from fastcf.data.readers.errors import Option, ReadError


class Request(NamedTuple):
    score_option: str  # the keyword that names the column of scores: "correct" or "score"
    takes_partial: bool  # any number is a score, and not only 0 and 1
    user: Hashable = None
    item: Hashable = None
    score: Hashable = None
    key: Any = None  # as it was given, and then as a `Key`
    layout: str | None = None
    blank: str = "skip"
    time: Hashable = None
    keep: Sequence[Hashable] = ()
    exclude: Sequence[Hashable] = ()
    items: Sequence[Hashable] = ()
    missing: Sequence[Any] = ()  # codes, and mappings from an item to its own
    reverse: Sequence[Hashable] = ()
    scale: Any = ()  # labels from the lowest, or a mapping from each to its score
    rater: Hashable = None
    task: Hashable = None
    max_score: Any = None  # a number, a mapping from items to numbers, or a column's name
    omitted: Sequence[Any] = ()  # as `missing`

    @property
    def extras(self) -> list[Hashable]:
        """The columns that are returned beside the answers."""
        named = self.time, self.rater, self.task, self.column_of_maxima, *self.keep
        return [name for name in named if name is not None]

    @property
    def column_of_maxima(self) -> str | None:
        return self.max_score if isinstance(self.max_score, str) else None

    @property
    def codes(self) -> set[str]:
        """The codes for no answer, in the form in which cells are compared."""
        return plain_codes([*self.missing, *self.omitted])

    @property
    def worths(self) -> dict[str, float]:
        """The score of each label of the scale."""
        if isinstance(self.scale, Mapping):
            pairs = [(label, score(worth)) for label, worth in self.scale.items()]
        else:
            pairs = [(label, float(rank)) for rank, label in enumerate(self.scale)]
        worths = {comparable(label): worth for label, worth in pairs if abs(worth) < 1e9}
        if pairs and (len(worths) < max(len(pairs), 2) or not all(choice(a) for a, _ in pairs)):
            raise ReadError(
                Option("scale"), " takes two or more different labels, from the lowest to the "
                f"highest, or a mapping from each to a number. It was given {self.scale!r}.",
            )  # fmt: skip
        return worths

    def also(self, option: str, values: Sequence[Any]) -> Option:
        """Advice that adds to a list, and so repeats what the caller has already put in it."""
        return Option(option, [*getattr(self, option), *values])


def plain_codes(codes: Sequence[Any]) -> set[str]:
    """Those that hold for every item."""
    return {comparable(code) for code in codes if not isinstance(code, Mapping)} - {""}
