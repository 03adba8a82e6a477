"""Which abilities each item draws on."""

from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Codes, Floats, Rows
from fastcf.checks import require
from fastcf.data.ids import Vocabulary, index_of
from fastcf.data.skills import Skills
from fastcf.storage.state import Saved

BY_SKILLS, GENERAL, EXPLORATORY = KINDS = "by skills", "general", "exploratory"
MOST_CORRELATED = 40


class Structure(NamedTuple):
    kind: Annotated[str, Saved()]
    names: Annotated[Vocabulary, Saved("dimensions")]
    n_slopes: Annotated[Codes, Saved("items")]
    dimension: Annotated[Codes, Saved("items", "slopes")]  # rising, and then padded with 0

    @classmethod
    def of(
        cls, items: Vocabulary, skills: pd.DataFrame | None, general: bool, size: int | None
    ) -> Self:
        if skills is None:
            return cls.exploratory(len(items), size)
        return cls.general(items, skills) if general else cls.by_skills(items, skills)

    @classmethod
    def exploratory(cls, n_items: int, size: int | None) -> Self:
        # Ledermann's bound: past it, there are more parameters than correlations between items.
        most = max(int((2 * n_items + 1 - np.sqrt(8 * n_items + 1)) / 2), 1)
        size = size or min(2, most)
        if size > most:
            raise ValueError(f"{n_items:,} items show at most {most} dimensions.")
        names = Vocabulary(pd.Index([f"F{k + 1}" for k in range(size)], dtype=object))
        dimension = np.tile(np.arange(size, dtype=np.uint32), (n_items, 1))
        return cls(EXPLORATORY, names, np.full(n_items, size, np.uint32), dimension)

    @classmethod
    def by_skills(cls, items: Vocabulary, table: pd.DataFrame) -> Self:
        names, needs = _needs(items, table)
        if (untagged := needs.lengths == 0).any():
            raise ValueError(
                f"{untagged.sum():,} items have no skill, such as "
                f"{items.ids[untagged].tolist()[0]!r}. Give each one, "
                "leave their answers out, or pass general=True."
            )
        if len(names) > MOST_CORRELATED:
            raise ValueError(
                f"There are {len(names):,} skills, and the answers can correlate at most "
                f"{MOST_CORRELATED}. Use broader skills, or general=True, which takes any number."
            )
        members = pd.Series(needs.row).groupby(needs.column).agg(tuple)
        if (is_alone := members.map(len).to_numpy() == 1).any():
            raise ValueError(
                f"The skill {names[is_alone].tolist()[0]!r} has one item, whose slope cannot "
                "be told from the skill's correlations. Merge it with another skill."
            )
        if (is_twin := members.duplicated().to_numpy()).any():
            twins = names[(members == members[is_twin].iloc[0]).to_numpy()].tolist()
            raise ValueError(f"The skills {twins} have the same items, so keep only one.")
        dimension = np.zeros((len(items), needs.lengths.max()), np.uint32)
        dimension[needs.row, np.arange(len(needs.column)) - needs.start[needs.row]] = needs.column
        return cls(BY_SKILLS, Vocabulary(names), needs.lengths.astype(np.uint32), dimension)

    @classmethod
    def general(cls, items: Vocabulary, table: pd.DataFrame) -> Self:
        """A passage with one item, or with all of them, has no ability of its own."""
        names, needs = _needs(items, table)
        sizes = np.bincount(needs.column)
        is_passage = (sizes > 1) & (sizes < len(items))
        item, passage = (each[is_passage[needs.column]] for each in (needs.row, needs.column))
        if len(shared := item[1:][np.diff(item) == 0]):
            raise ValueError(
                "With general=True an item has at most one skill, and "
                f"{items.ids[shared].tolist()[0]!r} has several."
            )
        if "general" in names[is_passage]:
            raise ValueError("With general=True no skill may be called 'general'. Rename it.")
        dimension = np.zeros((len(items), 2), np.uint32)
        dimension[item, 1] = is_passage.cumsum()[passage]
        all_names = Vocabulary(index_of(["general", *names[is_passage].tolist()]))
        return cls(GENERAL, all_names, (1 + (dimension[:, 1] > 0)).astype(np.uint32), dimension)

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def n_main(self) -> int:
        """The first abilities, which are all but the passages'."""
        return 1 if self.kind == GENERAL else self.size

    @property
    def is_used(self) -> Array:
        """[item, slope]."""
        return np.arange(self.dimension.shape[1]) < self.n_slopes[:, None]

    def check(self) -> None:
        """Raise ValueError for a loaded one that the kernels could not safely use."""
        require(self.kind in KINDS, "the structure is of no known kind")
        is_within = (self.n_slopes >= 1) & (self.n_slopes <= self.dimension.shape[1])
        require(is_within.all() and self.dimension.max() < self.size, "an ability is missing")

    def by_dimension(self, by_slope: Floats) -> Array:
        """The sums over items, where the slopes that an item lacks have 0."""
        return np.bincount(self.dimension.ravel(), by_slope.ravel(), self.size)

    def spread_out(self, by_slope: Floats) -> Floats:
        """From [item, slope] to [item, dimension]."""
        out = np.zeros((len(by_slope), self.size))
        out[self.is_used.nonzero()[0], self.dimension[self.is_used]] = by_slope[self.is_used]
        return out


def _needs(items: Vocabulary, table: pd.DataFrame) -> tuple[pd.Index, Rows]:
    names, by_item = Skills.among(table, items)
    require(len(names) > 0, "skills is empty.")
    return names.ids, by_item
