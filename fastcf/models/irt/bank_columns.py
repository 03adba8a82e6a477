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
_THRESHOLD = re.compile(r"(threshold|b|extrmt|catgr|betaj|deltaj)([1-9]\d*)")
_IS_GRADED = {"extrmt": True, "betaj": True, "catgr": False, "deltaj": False}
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
    table = _without_intercepts(table.rename(columns={"(Intercept)": "d", "z1": "a1"}))
    for name, others in _OTHER_NAMES.items():
        found = [column for column in table if simplified(column) in others]
        if found and name not in table and not (name == "item_id" and has_ids):
            table = table.rename(columns={min(found, key=lambda c: c == "Unnamed: 0"): name})
    for column in list(table):
        step = _THRESHOLD.fullmatch(simplified(column))
        if step and f"threshold_{step[2]}" not in table:
            table = table.rename(columns={column: f"threshold_{step[2]}"})
            if step[1] in _IS_GRADED:
                table = table.assign(graded=_IS_GRADED[step[1]])
    return table


def hides_its_family(table: Any) -> bool:
    """mirt calls the thresholds b1 and b2 in the graded model, and in partial credit too."""
    return "b2" in table.columns and "graded" not in table.columns


def _without_intercepts(table: pd.DataFrame) -> pd.DataFrame:
    """From the log odds a1 * ability + d, as mirt and ltm fit them, to thresholds."""
    names = [name for name in table if re.fullmatch(r"d\d*", str(name))]
    if "a1" not in table or not names or {"b", "b1", "difficulty", "threshold_1"} & set(table):
        return table
    numbers = table.filter(regex=r"^(a1|d\d*|ak\d+)$").apply(pd.to_numeric, errors="coerce")
    steps = {name: int(name[1:]) for name in names if name != "d"}
    found = {"difficulty": -numbers["d"] / numbers["a1"]} if "d" in names else {}
    # In partial credit, each d is the sum of the steps so far, and ak holds the categories' scores.
    is_graded = numbers["d0"].isna() if "d0" in names else pd.Series(True, table.index)
    for name, k in steps.items():
        if k:
            earlier = numbers.get(f"d{k - 1}", 0) * ~is_graded
            found[f"threshold_{k}"] = (earlier.where(~is_graded, 0) - numbers[name]) / numbers["a1"]
    plain = [
        f"ak{k}"
        for k in steps.values()
        if f"ak{k}" in table and (numbers[f"ak{k}"].dropna() == k).all()
    ]
    table = table.drop(columns=[*names, *plain]).assign(**found)
    return table.assign(graded=is_graded) if steps else table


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
