"""Parameters that several models take."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fastcf.arrays import Floats
from fastcf.checks import check_number
from fastcf.data.frames import bare
from fastcf.data.ids import UNSEEN, Vocabulary, refuse_row_numbers

Guess: TypeAlias = float | Mapping[Any, float] | pd.Series


def generator(random_state: Any) -> np.random.Generator:
    """A generator from None, a seed, a `Generator` or a `RandomState`."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    is_seed = isinstance(random_state, Integral) and int(random_state) >= 0
    if not (is_seed or random_state is None or isinstance(random_state, np.random.Generator)):
        raise ValueError(
            "random_state must be None, a whole number from 0, or a NumPy generator; "
            f"got {random_state!r}."
        )
    return np.random.default_rng(random_state)


def guess_by_item(guess: Guess, items: Vocabulary, given: Floats | None = None) -> Floats:
    """Each item's guessing floor, from a number or a mapping of item ids.

    `given` holds floors that are settled already, and NaN for the items that `guess` must cover.
    """
    floors = np.full(len(items), np.nan)
    if isinstance(guess, pd.Series) and guess.nunique() > 1:
        refuse_row_numbers(guess.index, items, "guess", "item")
    if isinstance(guess, Mapping | pd.Series):
        codes = items.encode(
            pd.Series([id_ for id_, _ in guess.items()], name="guess", dtype=object)
        )
        for code, (id_, value) in zip(codes, guess.items(), strict=True):
            floor = check_number(f"guess for item {id_!r}", value, high=1)
            if code != UNSEEN:
                floors[code] = floor
    elif isinstance(guess, list | tuple | np.ndarray):
        raise ValueError(
            "guess must be one number, or a dict or Series by item id. "
            "A plain sequence does not say which value belongs to which item."
        )
    else:
        floors[:] = check_number("guess", guess, high=1)
    if given is not None:
        floors = np.where(np.isnan(given), floors, given)
    if (lacking := np.isnan(floors)).any():
        raise ValueError(
            f"guess has no value for {lacking.sum():,} of the items, "
            f"such as {items.ids[lacking].tolist()[0]!r}."
        )
    return floors


def used_by_item(values: Any) -> Any:
    """A column of a log has a row for each answer, in their order."""
    if not isinstance(values, pd.Series):
        return values
    once = values[~values.index.duplicated(keep="last")]
    once = once if values.index.is_unique else once.sort_index(key=lambda ids: ids.astype(str))
    return bare(once.to_frame(0), [0], once.index)[0].rename(values.name)
