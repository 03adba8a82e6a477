"""The tables of questions and of students, cut to a length that a browser shows at once."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.models.irt.diagnostics import TOO_FEW
from fastcf.report.charts import across

MARGIN = 1.96  # standard errors in a 95% interval

_MOST_ROWS = 3000


class Listing(NamedTuple):
    rows: list[Any]
    total: int  # with the rows that are left out


def difficulties(items: pd.DataFrame) -> pd.Series:
    """NaN for a suspect question, whose curve has no meaningful midpoint."""
    return items["difficulty"].where(items["flag"].isin(["", TOO_FEW]))


def questions(items: pd.DataFrame) -> Listing:
    """Hardest first, and then those with no difficulty."""
    table = _with_intervals(items, difficulties(items), items["difficulty_se"])
    table = table.sort_values("estimate", ascending=False, kind="stable")
    return Listing(list(extremes(table, table["estimate"]).itertuples()), len(table))


def students(users: pd.DataFrame) -> Listing:
    """In the order of their ids, for looking one up."""
    table = _with_intervals(users, users["ability"], users["ability_se"])
    return Listing(list(extremes(table, table["estimate"]).itertuples()), len(table))


def extremes(table: pd.DataFrame, scores: pd.Series) -> pd.DataFrame:
    """The whole of a short table; of a long one, the rows with the lowest and highest scores."""
    rank = scores.rank(method="first", na_option="bottom")
    return table[(rank <= _MOST_ROWS // 2) | (rank > len(table) - _MOST_ROWS // 2)]


def _with_intervals(table: pd.DataFrame, estimate: pd.Series, error: pd.Series) -> pd.DataFrame:
    margin = MARGIN * error.fillna(np.inf)
    return table.assign(
        estimate=estimate,
        margin=margin,
        left=across(estimate - margin),
        middle=across(estimate),
        right=across(estimate + margin),
    )
