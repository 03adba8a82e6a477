"""The rules of an adaptive test: checked, in codes, and fit to be a cache's key or JSON."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np
import pandas as pd

from fastcf.checks import check_count, check_number, require
from fastcf.data.frames import as_pandas
from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.data.shares import SLACK, Share, check_supply, skill_shares

_JUST_PAST_ONE = float(np.nextafter(1, 2))


class RuleArguments(TypedDict, total=False):
    """As users give them. `IRT.session` describes them."""

    max_items: int | None
    min_items: int
    stop_se: float | None
    cut: float | None
    confidence: float
    top: int
    max_exposure: float | None
    exposure_for: tuple[float, float] | None
    exclude: Iterable[Any] | None
    skills: Any
    shares: Any


class Rules(NamedTuple):
    max_items: int | None = None
    min_items: int = 1
    stop_se: float | None = None
    cut: float | None = None
    confidence: float = 0.95
    top: int = 1
    max_exposure: float | None = None
    exposure_for: tuple[float, float] | None = None
    exclude: tuple[int, ...] = ()
    shares: tuple[Share, ...] = ()

    @classmethod
    def of(cls, items: Vocabulary, arguments: RuleArguments) -> Self:
        given: dict[str, Any] = dict(arguments)
        if unknown := given.keys() - RuleArguments.__optional_keys__:
            raise TypeError(f"Got an unexpected keyword argument {min(unknown)!r}.")
        if (exclude := given.pop("exclude", None)) is not None:
            given["exclude"] = _codes(exclude, items)
        given["shares"] = skill_shares(given.pop("skills", None), given.get("shares"), items)
        return cls(**given).checked()

    def checked(self) -> Self:
        """With each number in its range, and of a plain type."""
        max_items, stop_se, cut = self.max_items, self.stop_se, self.cut
        max_exposure, exposure_for = self.max_exposure, self.exposure_for
        if max_exposure is not None:
            max_exposure = check_number(
                "max_exposure", max_exposure, high=_JUST_PAST_ONE, exclusive=True
            )
        if exposure_for is not None:
            if max_exposure is None or np.array(exposure_for, object).shape != (2,):
                raise ValueError(
                    "exposure_for must be (mean, standard deviation), with max_exposure."
                )
            exposure_for = (
                check_number("exposure_for's mean", exposure_for[0], -1e6, 1e6),
                check_number("exposure_for's standard deviation", exposure_for[1], 0, 1e6),
            )
        return type(self)(
            max_items=None if max_items is None else check_count("max_items", max_items),
            min_items=check_count("min_items", self.min_items, 0),
            stop_se=None
            if stop_se is None
            else check_number("stop_se", stop_se, 0, 1e6, exclusive=True),
            cut=None if cut is None else check_number("cut", cut, -1e6, 1e6),
            confidence=check_number("confidence", self.confidence, 0.5, 1, exclusive=True),
            top=check_count("top", self.top, high=1000),
            max_exposure=max_exposure,
            exposure_for=exposure_for,
            exclude=self.exclude,
            shares=self.shares,
        )

    @property
    def is_random(self) -> bool:
        return self.top > 1 or self.max_exposure is not None

    def save(self) -> dict[str, Any]:
        saved = self._asdict() | {"exclude": list(self.exclude)}
        saved["exposure_for"] = self.exposure_for and list(self.exposure_for)
        return saved | {"shares": [[name, share, list(own)] for name, share, own in self.shares]}

    @classmethod
    def restore(cls, saved: Mapping[str, Any], items: Vocabulary) -> Self:
        """Undo `save`, with the same checks. A database may have written 20 as 20.0."""
        given = {name: saved[name] for name in cls._fields if name not in ("exclude", "shares")}
        for name in "max_items", "min_items", "top":
            given[name] = None if given[name] is None else int(given[name])
        shares = tuple(
            Share(str(name), check_number("a share", share, high=1 + SLACK), _within(own, items))
            for name, share, own in saved["shares"]
        )
        rules = cls(**given).checked()
        return rules._replace(exclude=_within(saved["exclude"], items), shares=shares)

    def check_feasible(self, n_items: int) -> None:
        """Refuse what a bank of this size cannot do. `Plan` checks the exposure further."""
        left = n_items - len(self.exclude)
        supply = f"the bank has {left:,}" + " that are not excluded" * bool(self.exclude)
        if self.max_items is not None and self.min_items > self.max_items:
            refuse(f"min_items is {self.min_items:,}, and max_items {self.max_items:,}")
        if left < (length := max(self.max_items or 1, self.min_items)):
            refuse(f"a test may need {length:,} items, and {supply}")
        stops_early = self.stop_se is not None or self.cut is not None
        shortest = self.min_items if stops_early else self.max_items or left
        if self.max_exposure is not None and shortest > self.max_exposure * left + SLACK:
            needed = int(np.ceil(shortest / self.max_exposure - SLACK))
            refuse(
                f"tests of {shortest:,} items with a max_exposure of {self.max_exposure:g} need "
                f"{needed:,} items, and {supply}"
            )
        for share in self.shares:
            check_supply(share, len(set(share.items).difference(self.exclude)), length)


def refuse(cause: str) -> None:
    raise ValueError(f"The rules cannot all be met: {cause}.")


def _codes(ids: Any, items: Vocabulary) -> tuple[int, ...]:
    ids = as_pandas(ids)
    if not isinstance(ids, Iterable) or isinstance(ids, str | bytes | pd.DataFrame):
        raise ValueError(f"exclude must be a list of item ids; got {type(ids).__name__}.")
    excluded = listed(ids, "exclude")
    codes = items.encode(excluded)
    if (unknown := codes == UNSEEN).any():
        raise ValueError(
            f"exclude has the item {excluded[unknown].iloc[0]!r}, which the model lacks."
        )
    return tuple(np.unique(codes).tolist())


def _within(codes: Iterable[Any], items: Vocabulary) -> tuple[int, ...]:
    distinct = sorted(set(map(int, codes)))
    require(
        not distinct or 0 <= distinct[0] <= distinct[-1] < len(items), "an item is out of range"
    )
    return tuple(distinct)
