"""The closing section: fit, dependence and fairness."""

from typing import Any, NamedTuple

import pandas as pd

from fastcf.irt.inference.items import TOO_FEW
from fastcf.report.model import Estimates, collecting
from fastcf.scores.dif import dif

_MOST_ROWS = 200


class Check(NamedTuple):
    flagged: list[Any]  # the clearest of them
    n_flagged: int
    n_judged: int

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Check":
        flagged = table[table["flag"]].sort_values("p_value", kind="stable")
        n_judged = int((table["verdict"] != TOO_FEW).sum())
        return cls(list(flagged.head(_MOST_ROWS).itertuples()), len(flagged), n_judged)


class Checks(NamedTuple):
    items: Check
    people: Check
    pairs: Check
    dimensions: dict[str, Any]
    fairness: Check | None
    cautions: list[str]


def run_checks(fit: Estimates, groups: Any) -> Checks:
    model, cautions = fit.model, list(fit.cautions)
    with collecting(cautions):
        fairness = None if groups is None else Check.of(dif(fit.answers, groups))
        tables = model.item_fit(), model.person_fit(), model.local_dependence()
        items, people, pairs = map(Check.of, tables)
        dimensions = model.dimensionality()
    return Checks(items, people, pairs, dimensions, fairness, list(dict.fromkeys(cautions)))
