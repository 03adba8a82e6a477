"""Models that keep a regression for each table of covariates."""

from typing import Any

import pandas as pd

from fastcf.checks import require
from fastcf.covariates.regression import Regression
from fastcf.covariates.tables import ids_in, later, rows_beyond, with_rows
from fastcf.data.ids import Vocabulary
from fastcf.models.base.model import Model


def later_rows(
    table: Any, regression: Regression | None, known: Vocabulary, name: str
) -> tuple[pd.DataFrame, Vocabulary]:
    """The rows of a table that comes after the fit, but for the `known` ids; and their ids."""
    require(regression is not None, f"{name} needs a model that was fitted with some.")
    rows = rows_beyond(later(table, known, name), known, name)
    return rows, Vocabulary.of(ids_in(rows, name))[0]


class Described(Model):
    """A user whom it does not hold gets their prior from its own table, which `fold_in` extends."""

    covariates: Any
    item_covariates: Any

    def _keep_covariates(self, table: Any, regression: Regression | None) -> None:
        rows, ids = later_rows(table, regression, self._users, "covariates")
        if regression is not None and len(ids):
            regression.forecast(rows, ids, "covariates")  # so that a fault shows now
            self.covariates = with_rows(self.covariates, rows, "covariates")
