"""Models that take covariates."""

from typing import Any

import pandas as pd

from fastcf.checks import require
from fastcf.covariates.regression import Regression
from fastcf.covariates.tables import ids_in, later, rows_beyond, with_rows
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.models.base.model import Model


class Described(Model):
    """An id that has no answers is described by the model's own tables, which `fold_in` extends."""

    covariates: Any
    item_covariates: Any

    def _take_rows(
        self, name: str, table: Any, known: Vocabulary, was_fitted: Any
    ) -> tuple[pd.DataFrame, Vocabulary]:
        """Add to its own table of this name the rows that are not of `known` ids; return them."""
        require(was_fitted, f"{name} needs a model that was fitted with some.")
        rows = rows_beyond(later(table, known, name), known, name)
        if len(rows) and table is not getattr(self, name):
            setattr(self, name, with_rows(getattr(self, name), rows, name))
        return rows, Vocabulary.of(ids_in(rows, name))[0]

    def _take_users(self, table: Any, regression: Regression | None) -> None:
        rows, ids = self._take_rows("covariates", table, Vocabulary(self.user_ids_), regression)
        if regression is not None and len(ids):
            regression.forecast(rows, ids, "covariates")  # so that a fault shows now

    def _users_with(self, user_ids: pd.Series) -> Vocabulary:
        """Its users and then these, unless it has heard of none of them."""
        users = self._users.extended(user_ids)
        if users is self._users or (self._users.encode(user_ids) != UNSEEN).any():
            return users
        is_listed = users.encode(ids_in(self.covariates, "covariates")) >= len(self._users)
        return users if is_listed.any() else self._users
