"""The columns of a table of parameters, under our names and those of mirt, catR and ltm."""

import re
from typing import Any

import pandas as pd

from fastcf.data.columns import USUAL_NAMES, simplified
from fastcf.data.frames import bare

_OTHER_NAMES = {
    "discrimination": {"discrimination", "discrim", "disc", "dscrmn", "slope", "a", "a1", "alphaj"},
    "difficulty": {"difficulty", "diff", "dffclt", "b"},
    "guess": {"guess", "guessing", "gussng", "lowerasymptote", "c", "g"},
    "item_id": USUAL_NAMES["item"] | {"id", "unnamed0"},  # the last is R's row names, in pandas
}
_THRESHOLD = re.compile(r"(?:threshold|b|extrmt|catgr|betaj|deltaj)([1-9]\d*)")
_INTERCEPT = re.compile(r"d([1-9]\d*)?")
# The ceiling of a curve, with the value that leaves it at 1.
_CEILINGS = {"upper": 1, "upperasymptote": 1, "u": 1, "d": 1, "slip": 0}
_USED = re.compile(
    r"item_id|graded|discrimination|difficulty|guess|max_score|(threshold|score|floor)_\d+"
)
# What our own tables of items report beside the parameters, and the numbers of rows.
_REPORTED = re.compile(
    r".*_se|n_\w+|proportion_\w+|infit|outfit|item_rest_correlation|alpha_without|second_trait|flag"
    r"|statistic|df|p_value|rmsd|suspicion|Unnamed: 0|index"
)


def with_our_names(table: pd.DataFrame) -> pd.DataFrame:
    has_ids = table.index.name is not None or not isinstance(table.index, pd.RangeIndex)
    is_as_mirt_fits = "a1" in table and not {"b", "b1", "difficulty", "threshold_1"} & set(table)
    for name, others in _OTHER_NAMES.items():
        found = [column for column in table if simplified(column) in others]
        if found and name not in table and not (name == "item_id" and has_ids):
            table = table.rename(columns={min(found, key=lambda c: c == "Unnamed: 0"): name})
    for column in list(table):
        if (
            step := _THRESHOLD.fullmatch(simplified(column))
        ) and f"threshold_{step[1]}" not in table:
            table = table.rename(columns={column: f"threshold_{step[1]}"})
        elif is_as_mirt_fits and (step := _INTERCEPT.fullmatch(str(column))):
            # The log odds are a1 * ability + d, and several of them make a graded item.
            intercept, slope = (
                pd.to_numeric(table[c], errors="coerce") for c in (column, "discrimination")
            )
            name = f"threshold_{step[1]}" if step[1] else "difficulty"
            table = table.drop(columns=column).assign(**{name: -intercept / slope})
            table = table.assign(graded=True) if step[1] else table
    return table


def ceilings(table: pd.DataFrame) -> dict[Any, int]:
    return {name: _CEILINGS[simplified(name)] for name in table if simplified(name) in _CEILINGS}


def refuse_unknown(table: pd.DataFrame) -> None:
    """A column of numbers may be a parameter, without which every curve would be another."""
    for name, column in table.drop(columns=list(ceilings(table))).items():
        if (
            _USED.fullmatch(str(name))
            or _REPORTED.fullmatch(str(name))
            or column.dtype.kind in "bM"
        ):
            continue
        if 2 * pd.to_numeric(column.astype(object), errors="coerce").count() > column.count():
            raise ValueError(
                f"fixed_items has a column of numbers, {name!r}, that is no parameter that fastcf "
                "knows. If it is one, call it discrimination, difficulty, guess, or threshold_1 "
                "and so on. If not, drop it."
            )


def used_parameters(table: Any) -> Any:
    if not isinstance(table, pd.DataFrame) or not table.columns.is_unique:
        return table
    table = with_our_names(table)
    names = [name for name in table if _USED.fullmatch(str(name)) or name in ceilings(table)]
    return bare(table, names, pd.RangeIndex(len(table)) if "item_id" in table else table.index)
