"""How much of a test each skill is to have."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.checks import check_number
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.skills import skill_columns

SLACK = 1e-6


class Share(NamedTuple):
    skill: str
    share: float
    items: tuple[int, ...]

    def of(self, n_items: int) -> int:
        """The fewest that a test of this length must have."""
        return int(self.share * n_items + SLACK)


def skill_shares(skills: Any, shares: Any, items: Vocabulary) -> tuple[Share, ...]:
    """From the parameters of those names. By default, a skill's share is as in the whole bank.

    An item counts towards each of its skills. Rows of `skills` for other items are passed over.
    """
    if skills is None:
        if shares is not None:
            raise ValueError("shares needs skills=, to say which items are of each skill.")
        return ()
    item_ids, skill_ids = skill_columns(skills)
    (names, skill), item = Vocabulary.of(skill_ids), items.encode(item_ids)
    pairs = np.unique(np.stack([skill, item])[:, item != UNSEEN], axis=1)
    if not pairs.size:
        raise ValueError("None of the items in skills is in the test. Do their ids match?")
    sizes = np.bincount(pairs[0], minlength=len(names))
    n_untagged = len(items) - len(np.unique(pairs[1]))
    wanted = sizes / (sizes.sum() + n_untagged) if shares is None else _given(shares, names)
    members = np.split(pairs[1], sizes.cumsum()[:-1])
    return tuple(
        Share(str(name), float(share), tuple(own.tolist()))
        for name, share, own in zip(names.ids, wanted, members, strict=True)
        if share > 0
    )


def check_supply(share: Share, n_available: int, n_items: int) -> None:
    """Refuse a share that a test of `n_items` cannot fill."""
    if n_available < (needed := max(share.of(n_items), 1)):
        raise ValueError(
            f"The rules cannot all be met: a share of {share.share:.3g} needs {needed:,} items of "
            f"the skill {share.skill!r}, and there are {n_available:,}."
        )


def _given(shares: Any, names: Vocabulary) -> np.ndarray:
    if not isinstance(shares, Mapping | pd.Series) or not len(shares):
        raise ValueError(f"shares must be a dict or Series by skill; got {shares!r}.")
    wanted, listed = np.zeros(len(names)), [name for name, _ in shares.items()]
    codes = names.encode(pd.Series(listed, name="shares", dtype=object))
    for code, (name, share) in zip(codes, shares.items(), strict=True):
        if code == UNSEEN:
            raise ValueError(f"shares names the skill {name!r}, which is not in skills.")
        wanted[code] = check_number(f"The share of {name!r}", share, high=1 + SLACK)
    if wanted.sum() > 1 + SLACK:
        raise ValueError(f"The rules cannot all be met: shares add up to {wanted.sum():g}, past 1.")
    return wanted
