"""Each item's options, and a choice among them as a chain of yes-or-no *steps*.

The first step is whether the user chose the key. If not, the next is whether they chose the first
wrong option, and so on. The wrong options go in the order of their labels: an order by popularity
would let the model see each count twice.
"""

from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import TooLargeError, require
from fastcf.data.accepted import marks_by_key
from fastcf.data.cells import comparable
from fastcf.data.frames import as_frame, given_marks
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.responses import Responses
from fastcf.storage.state import Saved

MOST_OPTIONS = 30
_ENOUGH_TO_RULE_OUT = 30  # wrong answers, after which a usual option that nobody chose is not there


def choices_of(X: Any, y: Any, consumer: str) -> Responses:
    """The rows that have a choice, which is `y` if that is given. Their scores mean nothing."""
    frame = as_frame(X)
    if y is not None:
        frame = frame.assign(choice=given_marks(frame, y, "choice").array)
    responses = Responses.of_pairs(frame).refusing_raters(consumer)
    if responses.choice is None or not (has_choice := pd.notna(responses.choice)).any():
        raise ValueError(
            f"{consumer} needs a column 'choice', with the option that each user chose. "
            "fastcf.read_marks gives one if the file holds them."
        )
    responses = responses.where(has_choice)
    if responses.key is None or not any(" or " in str(key) for key in pd.unique(responses.key)):
        return responses
    # The options that one key accepts are one option.
    is_right = marks_by_key(responses.choice, responses.key) == 1
    choices = np.where(is_right, responses.key, responses.choice)  # type: ignore[arg-type]
    return replace(responses, details=responses.details.assign(choice=choices))


class Menu(NamedTuple):
    labels: Annotated[Vocabulary, Saved("labels")]
    # By item, its options with the key first: their labels, and how often each was chosen.
    start: Annotated[NDArray[np.int64], Saved("bounds", within=(0, 2**31))]
    label: Annotated[NDArray[np.int64], Saved("options", within=(0, 2**31))]
    n_chose: Annotated[Floats, Saved("options", within=(0, 2.0**62))]

    @classmethod
    def of(cls, responses: Responses) -> Self:
        keys, n_items = _keys(responses), len(responses.items)
        assert responses.choice is not None
        spellings = {comparable(label): label for label in pd.unique(responses.choice)}
        keys = [spellings.get(comparable(key), key) for key in keys]
        labels, codes = Vocabulary.of(pd.Series([*keys, *responses.choice]))
        key, chosen = codes[:n_items], codes[n_items:]
        counts = pd.Series(1.0, [responses.item, chosen]).groupby(level=[0, 1]).sum()

        # An item that few got wrong may well have the usual options, though nobody chose them.
        n_wrong = responses.sum_by_item(chosen != key[responses.item])
        is_thin = n_wrong < _ENOUGH_TO_RULE_OUT
        item, label = (counts.index.get_level_values(level).to_numpy() for level in (0, 1))
        # A usual option is one that a quarter of the items have. A thin item's word counts less.
        usual = np.flatnonzero(
            np.bincount(label, 1 + 9 * ~is_thin[item]) > (1 + 9 * ~is_thin).sum() / 4
        )
        is_usual = np.bincount(item, ~np.isin(label, usual)) == 0
        likely = pd.MultiIndex.from_product([np.flatnonzero(is_thin & is_usual), usual])
        options = counts.index.union(likely).union(pd.MultiIndex.from_arrays([range(n_items), key]))
        item, label = (options.get_level_values(level).to_numpy(np.int64) for level in (0, 1))
        if (sizes := np.bincount(item)).max() > MOST_OPTIONS:
            raise TooLargeError(
                f"The item {responses.items.ids.tolist()[sizes.argmax()]!r} has {sizes.max():,} "
                f"options, past the limit of {MOST_OPTIONS}. Leave out questions of free text."
            )
        order = np.lexsort((label, label != key[item], item))
        n_chose = counts.reindex(options, fill_value=0.0).to_numpy()[order]
        return cls(labels, np.append(0, sizes.cumsum()), label[order], n_chose)

    @property
    def sizes(self) -> Array:
        return np.diff(self.start)

    def check(self, n_items: int) -> None:
        fits = (
            len(self.start) == n_items + 1
            and self.start[0] == 0
            and self.start[-1] == len(self.label)
        )
        fits = fits and 0 < self.sizes.min() <= self.sizes.max() <= MOST_OPTIONS
        require(fits and self.label.max() < len(self.labels), "the options do not match the items")

    def options_of(self, items: Array) -> Rows:
        """For each of these items, its options' places in the menu, and their ranks in the item."""
        sizes = self.sizes[items]
        start = np.append(0, sizes.cumsum())
        rank = np.arange(start[-1]) - start[:-1].repeat(sizes)
        return Rows(start, self.start[items].repeat(sizes) + rank, rank)

    def codes(self, choices: Array) -> Array:
        """In `labels`, whatever their case, or UNSEEN."""
        known = {comparable(label): code for code, label in enumerate(self.labels.ids)}
        places, distinct = pd.factorize(choices)
        return np.array([known.get(comparable(each), UNSEEN) for each in distinct], int)[places]

    def ranks(self, items: Array, choices: Array) -> Array:
        """Of each choice among its item's options, or UNSEEN."""
        options, ranks = self.options_of(items), np.full(len(items), UNSEEN)
        is_chosen = self.label[options.column] == self.codes(choices)[options.row]
        ranks[options.row[is_chosen]] = options.value[is_chosen]
        return ranks

    def step_ids(self, items: Array, ranks: Array) -> Array:
        """A first step has its item's code, and the later ones follow those."""
        return np.where(ranks, len(self.sizes) + self.start[items] + ranks, items)

    def steps(self, users: Array, items: Array, ranks: Array) -> pd.DataFrame:
        """Those that each answer took, as right and wrong answers. The last option needs none."""
        options = self.options_of(items)
        row, rank = options.row, options.value
        is_taken = (rank <= ranks[row]) & (rank < np.maximum(self.sizes[items][row] - 1, 1))
        row, rank = row[is_taken], rank[is_taken]
        columns = users[row], self.step_ids(items[row], rank), rank == ranks[row]
        return pd.DataFrame(dict(zip(["user_id", "item_id", "correct"], columns, strict=True)))

    def kinds_of_step(self, step_ids: Array) -> pd.DataFrame:
        """As a table of skills: steps with as many options left, or with one label, are alike."""
        n_items = len(self.sizes)
        options = step_ids[step_ids >= n_items] - n_items
        item = np.searchsorted(self.start, options, "right") - 1
        kinds = {
            "key": np.zeros(n_items, int),
            "left": self.start[item + 1] - options,
            "label": MOST_OPTIONS + 1 + self.label[options],
        }
        ids = np.concatenate([np.arange(n_items), n_items + options, n_items + options])
        return pd.DataFrame({"item_id": ids, "skill": np.concatenate(list(kinds.values()))})


def _keys(responses: Responses) -> list[str]:
    """By item."""
    if responses.key is None:
        raise ValueError("ChoiceModel needs a column 'key', as read_marks(file, key=...) gives.")
    by_item = pd.Series(responses.key).groupby(responses.item)
    if (is_odd := (n_keys := by_item.nunique().to_numpy()) != 1).any():
        advice = "Put each version's name in its id." if n_keys[is_odd][0] else "Give it one."
        item = responses.items.ids[is_odd].tolist()[0]
        raise ValueError(f"The item {item!r} has {n_keys[is_odd][0]} keys. {advice}")
    return by_item.first().tolist()
