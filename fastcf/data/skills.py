"""Which skills each item needs."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Rows
from fastcf.data.frames import as_pandas, bare
from fastcf.data.grouping import group, without_repeats
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.labels import unified


class Skills(NamedTuple):
    """The skills' ids, and for each item the codes of its own. It may have several, or none."""

    names: Vocabulary
    by_item: Rows

    @classmethod
    def of(cls, table: Any, items: Vocabulary, answered: Array) -> Self:
        """From a `skills` parameter, whose ids `items` has. `answered` holds codes of items."""
        item_ids, skill_ids = skill_columns(table)
        (names, skill), item = Vocabulary.of(skill_ids), items.encode(item_ids)
        if len(item) and not np.isin(answered, item).any():
            raise ValueError("None of the items in skills has an answer. Do their ids match?")
        return cls.of_codes(names, item, skill, len(items))

    @classmethod
    def among(cls, table: Any, items: Vocabulary) -> Self:
        """The same, leaving out any other items, and the skills that only they have."""
        item_ids, skill_ids = skill_columns(table)
        pairs = pd.DataFrame({"item_id": item_ids.array, "skill": skill_ids.array})
        is_known = items.encode(item_ids) != UNSEEN
        return cls.of(pairs[is_known] if is_known.any() else pairs, items, np.arange(len(items)))

    @classmethod
    def of_codes(cls, names: Vocabulary, item: Array, skill: Array, n_items: int) -> Self:
        ones = np.ones(len(skill), np.uint8)
        return cls(names, without_repeats(group(item, skill, ones, n_items, len(names))))


def skill_columns(table: Any) -> tuple[pd.Series, pd.Series]:
    """The items and the skills of a `skills` parameter, which may be None."""
    table = pd.DataFrame({"item_id": [], "skill": []}) if table is None else _as_table(table)
    if not isinstance(table, pd.DataFrame) or not {"item_id", "skill"} <= set(table.columns):
        raise ValueError(
            "skills must be a DataFrame with the columns item_id and skill, "
            "such as fastcf.read_skills returns, or a dict from each item to its skill."
        )
    return table["item_id"], unified(table["skill"], "skills")


def _as_table(given: Any) -> Any:
    """A dict, or a Series, gives each item a skill or a list of them."""
    if not isinstance(given := as_pandas(given), Mapping | pd.Series):
        return given
    by_item = pd.Series(given, name="skill").explode().dropna().infer_objects()
    return by_item.rename_axis("item_id").reset_index()


def used_skills(table: Any) -> Any:
    """Each pair of item and skill once, sorted, since a log's order tells who met what."""
    table = _as_table(table) if isinstance(table, Mapping) else table
    if not isinstance(table, pd.DataFrame) or not {"item_id", "skill"} <= set(table.columns):
        return table
    pairs = table[["item_id", "skill"]].drop_duplicates()
    pairs = pairs.sort_values(["item_id", "skill"], key=lambda ids: ids.astype(str))
    return bare(pairs, pairs.columns, pd.RangeIndex(len(pairs)))
