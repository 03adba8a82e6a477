"""From `OrdinalIRT`'s `model`, which may name one for each item, to a `Blueprint`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import check_choice, warn
from fastcf.data.codes import refuse_codes
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.irt.fit.calibration import Blueprint
from fastcf.irt.model.categories import MOST_CATEGORIES, Categories
from fastcf.irt.model.families import BINARY, GRADED, GUESS, PARTIAL_CREDIT, SLOPE, Membership
from fastcf.irt.model.families.long import usual_gains
from fastcf.models.irt.bank import Bank, GivenItems, ordinal_items

# With two categories, partial credit is the 2PL, and with a slope of 1 it is Rasch's model.
MODELS = "gpcm", "pcm", "graded", "3pl", "2pl", "rasch"
_RIGHT_OR_WRONG, _UNIT_SLOPE = ["3pl", "2pl", "rasch"], ["pcm", "rasch"]


def check_models(model: Any) -> None:
    if not _is_by_item(model):
        return check_choice("model", model, MODELS)
    for item, name in model.items():
        check_choice(f"The model of item {item!r}", name, MODELS)
    return None


def learns_slopes(model: Any) -> bool:
    return _is_by_item(model) or model not in _UNIT_SLOPE


def blueprint(
    model: Any, fixed_items: Any, priors: bool, items: Vocabulary, tally: pd.DataFrame
) -> Blueprint:
    """`tally` is as the function of that name gives it. A given item keeps its own family."""
    names, anchors, codes = _names(model, items), GivenItems.none(), np.zeros(0, np.intp)
    if fixed_items is not None:
        bank = Bank(fixed_items)
        codes = bank.codes(items)
        has_unit_slopes = bool(np.isin(names[codes], _UNIT_SLOPE).all())
        anchors = ordinal_items(bank, names[codes] == "graded", has_unit_slopes)
    refuse_codes(tally[~tally["item"].isin(codes)], items.ids)
    scales = dict(zip(codes.tolist(), anchors.scales, strict=True))
    models = np.where(names == "rasch", "pcm", names) if priors else None
    categories = Categories.of(tally, items.ids, scales, models)
    if _is_by_item(model):
        _refuse_partial_credit(names, categories.sizes, items.ids)

    has_guess = (names == "3pl") & (categories.sizes == 2)
    families = np.select([has_guess, names == "graded"], [BINARY, GRADED], PARTIAL_CREDIT)
    families[codes] = anchors.families
    sizes = categories.sizes.astype(np.intp)
    gains = np.where(np.isin(names, ["graded", *_UNIT_SLOPE]), 1.0, usual_gains(sizes))
    gains[sizes <= MOST_CATEGORIES] = gains[codes] = 0
    kinds = Membership(families, sizes, gains, np.empty(0)).kinds
    given = np.full((len(kinds), len(items)), np.nan)
    given[SLOPE] = np.where(np.isin(names, _UNIT_SLOPE), _unit_slopes(categories), np.nan)
    given[: len(anchors.parameters), codes] = anchors.parameters
    if GUESS in kinds:
        given[-1] = np.where(families == BINARY, np.nan, 0.0)
        given[-1, codes] = anchors.guess
    return Blueprint(items, categories, families.astype(np.uint8), gains, given)


def _unit_slopes(categories: Categories) -> Floats:
    """1 for each step. With long scales it is 1 for each mark, so a half mark changes no unit."""
    steps = categories.scores[categories.first + 1] - categories.scores[categories.first]
    is_long = categories.maxima.max() >= MOST_CATEGORIES
    return np.where(is_long & ~categories.has_bands, steps.clip(max=1), 1.0)


def _is_by_item(model: Any) -> bool:
    return isinstance(model, Mapping | pd.Series)


def _names(model: Any, items: Vocabulary) -> Array:
    """An item that is not named is "gpcm"."""
    names = np.full(len(items), "gpcm" if _is_by_item(model) else model, object)
    if not _is_by_item(model) or not len(model):
        return names
    ids, given = (pd.Series(each, dtype=object) for each in zip(*model.items(), strict=True))
    is_known = (codes := items.encode(ids.rename("model"))) != UNSEEN
    if not is_known.any():
        raise ValueError(
            f"model names none of the items. It has {ids[0]!r}, and they look like "
            f"{items.ids[:1].tolist()[0]!r}."
        )
    if not is_known.all() and is_known.sum() < len(items):
        warn(
            f"model names {ids[~is_known].iloc[0]!r}, which is not an item, and leaves "
            f"{len(items) - is_known.sum():,} items to be 'gpcm'. Is that id misspelt?"
        )
    names[codes[is_known]] = given[is_known]
    return names


def _refuse_partial_credit(names: Array, sizes: Array, ids: pd.Index) -> None:
    if (has_more := np.isin(names, _RIGHT_OR_WRONG) & (sizes > 2)).any():
        item = int(has_more.argmax())
        raise ValueError(
            f"Item {ids[[item]].tolist()[0]!r} has {sizes[item]} possible scores, and "
            f"{names[item]!r} is for right and wrong answers. Use 'gpcm', 'pcm' or 'graded'."
        )
