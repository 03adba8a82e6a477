"""What students chose on each question, apart for each version that has a key of its own."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.scores.options import count_options

_MOST_VERSIONS = 6  # past that, as with random numbers, each student had a question of their own
_FEWEST_TO_SHARE = 3  # students who gave the very same answer


class Version(NamedTuple):
    key: str  # empty if the table does not say
    options: list[Any]  # rows of `count_options`, each with its `choice`
    entries: Array  # its answers

    @property
    def shown_key(self) -> str:
        """The key, or else the options that earned full marks."""
        return self.key or " or ".join(option.choice for option in self.options if option.is_key)

    @property
    def shareable_key(self) -> str:
        """As `shown_key`, but never what one student wrote in their own words."""
        right = [option for option in self.options if option.is_key]
        is_common = len(right) == 1 and right[0].n_answers >= _FEWEST_TO_SHARE
        return self.shown_key if self.key or is_common else ""

    @property
    def n_right(self) -> int:
        return sum(option.n_answers for option in self.options if option.is_key)

    @property
    def rival(self) -> Any:
        """The option that casts most doubt on the key, or None."""
        rivals = [option for option in self.options if option.is_rival]
        return max(rivals, key=lambda option: option.wrong_key, default=None)

    @property
    def lure(self) -> Any:
        """The wrong option that drew most of the students, or None."""
        lures = [option for option in self.options if option.is_lure]
        return max(lures, key=lambda option: option.n_answers, default=None)


def versions_by_question(responses: Responses) -> dict[Any, list[Version]]:
    if not responses.has_choices:
        return {}
    keys = pd.Series([None] * len(responses) if responses.key is None else responses.key)
    by_item = keys.groupby(responses.item)
    keys = keys.fillna(by_item.transform("first")).fillna("")
    is_varied = (by_item.transform("nunique") > _MOST_VERSIONS).to_numpy()
    version, pairs = pd.MultiIndex.from_arrays(
        [responses.item, keys.mask(is_varied, "")]
    ).factorize(sort=True)
    apart = replace(
        responses, items=Vocabulary(pd.RangeIndex(len(pairs))), item=version.astype(np.uint32)
    )
    options: dict[int, list[Any]] = {}
    for option in count_options(apart).reset_index().itertuples():
        options.setdefault(option.item_id, []).append(option)
    entries, versions = keys.groupby(version).indices, dict[Any, list[Version]]()
    for code, found in options.items():
        if not is_varied[entries[code][0]]:
            item, key = pairs[code]
            versions.setdefault(responses.items.ids[item], []).append(
                Version(key, found, entries[code])
            )
    return versions


def keys_by_answer(responses: Responses, versions: dict[Any, list[Version]]) -> Array:
    """Empty where it is not known, as for a blank on a question that has several keys."""
    keys = np.full(len(responses), "", object)
    for own in versions.values():
        for version in own:
            entries = version.entries
            if len(own) > 1 and responses.key is not None:
                entries = entries[pd.notna(responses.key[entries])]
            keys[entries] = version.shareable_key
    return keys
