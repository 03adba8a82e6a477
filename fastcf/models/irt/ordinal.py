"""The OrdinalIRT estimator."""

from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, UInt8s
from fastcf.checks import check_choice, warn
from fastcf.data.frames import split_pairs
from fastcf.data.ids import UNSEEN
from fastcf.data.log import Log
from fastcf.data.marks import split_marks
from fastcf.models.base import Saved, UnseenIdsWarning, require
from fastcf.models.base.partitions import by_partition
from fastcf.models.irt import categories
from fastcf.models.irt.bank import Bank
from fastcf.models.irt.categories import Categories
from fastcf.models.irt.cluster import ClusterIRT
from fastcf.models.irt.families import Family, Graded, PartialCredit
from fastcf.registry import public


@public
class OrdinalIRT(ClusterIRT):
    """IRT for marks with partial credit, among which right/wrong items may be mixed.

    An item's distinct scores, in order, are its categories. More than 12 are merged into bands.

    Parameters
    ----------
    model : {"gpcm", "pcm", "graded"}
        In the generalised partial credit model, the log odds of category k against the one below
        are discrimination * (ability - threshold_k). "pcm" fixes discrimination at 1 and estimates
        the variance of ability. In "graded", they are the log odds of k or more.
    priors, fixed_items, population, groups, covariates, tol, max_iter, n_jobs
        As for `IRT`. `fixed_items` is a table like `parameters_`.

    Attributes
    ----------
    parameters_ : DataFrame[discrimination, threshold_1, ...], by item id
    categories_ : DataFrame[item_id, category, score, floor]
    The others are as for `IRT`.

    Examples
    --------
    >>> from fastcf import OrdinalIRT, simulate
    >>> log = simulate(500, 30, 15_000, random_state=0).responses
    >>> marks = log.groupby(["user_id", log["item_id"] // 3])["correct"].sum().rename("score")
    >>> OrdinalIRT().fit(marks.reset_index()).predict_proba([[0, 0]]).shape
    (1, 4)
    """

    _share_name = "proportion_of_marks"
    _outlook = "expected_share"
    _answer_column = "score"
    _read = staticmethod(split_marks)

    _is_graded: Annotated[bool, Saved("is_graded")]
    _sizes: Annotated[UInt8s, Saved("sizes", "items", within=(2, 255))]
    _cell_scores: Annotated[Floats, Saved("scores", "cells")]
    _floors: Annotated[Floats, Saved("floors", "cells")]
    _ceilings: Annotated[Floats, Saved("ceilings", "items", nan=True)]

    def __init__(
        self,
        model: str = "gpcm",
        *,
        priors: bool = True,
        fixed_items: pd.DataFrame | None = None,
        population: tuple[float, float] | None = None,
        groups: pd.Series | None = None,
        covariates: pd.DataFrame | None = None,
        tol: float = 1e-4,
        max_iter: int = 500,
        n_jobs: int | None = None,
    ):
        self.model = model
        self.priors = priors
        self.fixed_items = fixed_items
        self.population = population
        self.groups = groups
        self.covariates = covariates
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @classmethod
    def from_parameters(
        cls, table: Any, model: str = "gpcm", *, population: tuple[float, float] = (0.0, 1.0)
    ) -> Self:
        """A model that knows these items, and no user.

        `table` is like `parameters_`, and its thresholds mean what `model` says. `population` is
        the prior on each new user's ability.
        """
        return cls._from_table(model, Bank(table).table, population)

    @property
    def parameters_(self) -> pd.DataFrame:
        """By item id: the discrimination, and a threshold for each category above the lowest.

        Unless every item is scored 0, 1, 2, ..., the columns score_0, score_1, ... give what each
        category is worth. With bands, floor_0, floor_1, ... and max_score give their limits.
        """
        table, family = super().parameters_, self._point.family
        extra = {}
        if (self._cell_scores != family.category_of_cell).any():
            extra["score"] = self._cell_scores
        if (self._floors != self._cell_scores).any():
            extra["floor"] = self._floors
        for name, by_cell in extra.items():
            values = np.full((family.n_items, len(family.kinds)), np.nan)
            values[family.item_of_cell, family.category_of_cell] = by_cell
            table[[f"{name}_{k}" for k in range(values.shape[1])]] = values
        return table.assign(max_score=self._ceilings) if "floor" in extra else table

    @property
    def categories_(self) -> pd.DataFrame:
        """Each category of each item: what it is worth, and the lowest score that reaches it."""
        self._check_fitted()
        family = self._point.family
        return pd.DataFrame({
            "item_id": self._items.ids[family.item_of_cell],
            "category": family.category_of_cell,
            "score": self._cell_scores,
            "floor": self._floors,
        })  # fmt: skip

    @by_partition
    def predict_proba(self, X: Any) -> Floats:
        """The chance of each category (columns) for each pair of user and item (rows).

        Categories that an item lacks have a chance of 0. An unknown item gets NaN.
        """
        model, users, items = self._pairs(X)
        chances = np.zeros((len(items), len(self._estimate)))
        sizes, first = self._sizes[items] * (items != UNSEEN), self._point.family.offsets[items]
        for k in range(chances.shape[1]):
            has = sizes > k
            chances[has, k] = model._integrate(self._chances, users[has], first[has] + k).clip(
                1e-12
            )
        chances[items == UNSEEN] = np.nan
        return chances / chances.sum(axis=1, keepdims=True)

    @by_partition
    def predict(self, X: Any) -> Floats:
        """The expected score for each pair of user and item. An unknown item gets NaN."""
        model, users, items = self._pairs(X)
        expected = self._point.family.by_item(self._chances * self._cell_scores[:, None])
        return np.where(items == UNSEEN, np.nan, model._integrate(expected, users, items))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-probability of these scores, on the items that the model knows."""
        user_ids, items, category = self._usable_answers(X, y)
        if not len(items):
            raise ValueError("The model knows none of these items.")
        model, cells = self._meeting(user_ids), self._point.family.offsets[items] + category
        chances = model._integrate(self._chances, model._users.encode(user_ids), cells)
        return float(np.log(chances.clip(1e-15)).mean())

    def _chances_of_the_top(self, X: Any) -> Floats:
        """For each pair, the chance of the item's highest category."""
        top = self._sizes[self._items.encode(split_pairs(X)[1])] - 1
        return self.predict_proba(X)[np.arange(len(top)), top]

    def _pairs(self, X: Any) -> tuple[Self, Array, Array]:
        user_ids, item_ids = split_pairs(X)
        model = self._meeting(user_ids)
        items = self._items.encode(item_ids)
        if (unknown := items == UNSEEN).any():
            warn(
                f"{unknown.sum():,} of {len(items):,} rows get NaN, since the model does not know "
                f"how their items are scored, such as {item_ids[unknown].tolist()[0]!r}.",
                UnseenIdsWarning,
            )
        return model, model._codes("user", user_ids), items

    def _check_parameters(self) -> None:
        check_choice("model", self.model, ["gpcm", "pcm", "graded"])
        super()._check_parameters()

    def _training_log(self, X: Any, y: Any) -> Log:
        user_ids, item_ids, scores, max_scores = split_marks(X, y)
        log = self._adopt_ids(Log.of(user_ids, item_ids, np.empty(0, np.uint8)))
        self._learn_categories(categories.tally(log.item, scores, max_scores))
        return log._replace(outcome=self._categories.encode(log.item, scores, self._items.ids))

    def _learn_categories(self, tally: pd.DataFrame) -> None:
        self._is_graded, given = self.model == "graded", {}
        if self.fixed_items is not None:
            codes, _, scales = self._read_bank()
            given = dict(zip(codes.tolist(), scales, strict=True))
        learned = Categories.of(tally, self._items.ids, given)
        self._sizes, self._cell_scores, self._floors, self._ceilings = learned

    def _read_bank(self) -> tuple[Array, Floats, list[categories.Scale]]:
        bank = Bank(self.fixed_items)
        parameters = categories.read_bank(bank, self.model == "graded", not self._learns_slopes)
        return bank.codes(self._items), *parameters

    def _lay_out_bank(self) -> None:
        self._learn_categories(categories.tally(np.zeros(0, int), np.zeros(0), None))

    def _split(self, X: Any, y: Any) -> tuple[pd.Series, pd.Series, Array]:
        user_ids, item_ids, scores, _ = split_marks(X, y)
        items = self._items.encode(item_ids)
        known, category = items != UNSEEN, np.zeros(len(items), np.uint8)
        category[known] = self._categories.encode(items[known], scores[known], self._items.ids)
        self._categories.warn_of_unmet(
            items[known], scores[known], category[known], self._items.ids
        )
        return user_ids, item_ids, category

    @property
    def _categories(self) -> Categories:
        return Categories(self._sizes, self._cell_scores, self._floors, self._ceilings)

    @property
    def _scores(self) -> Floats:
        return self._cell_scores

    @property
    def _full_marks(self) -> Floats:
        return np.fmax(super()._full_marks, self._ceilings)

    @property
    def _learns_slopes(self) -> bool:
        return self.model != "pcm"

    def _given_parameters(self) -> Floats:
        given = np.full((self._sizes.max(), len(self._items)), np.nan)
        if self.fixed_items is not None:
            codes, parameters, _ = self._read_bank()
            given[: len(parameters), codes] = parameters
        return given

    @property
    def _family(self) -> Family:
        return (Graded if self._is_graded else PartialCredit)(self._sizes)

    def _check_state(self) -> None:
        super()._check_state()
        family = self._family
        require(len(self._floors) == family.n_cells, "OrdinalIRT.floors has the wrong shape")
        rising = np.diff([self._cell_scores, self._floors])[:, family.category_of_cell[1:] > 0] > 0
        require(rising.all(), "OrdinalIRT's scores are out of order")
