"""The OrdinalIRT estimator."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.frames import as_pandas
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.irt.adaptive.tracker import MarksTracker
from fastcf.irt.fit.calibration import Blueprint
from fastcf.irt.inference.posteriors import Posteriors
from fastcf.models.base.partitions import by_partition
from fastcf.models.irt import item_models
from fastcf.models.irt.bank import Bank
from fastcf.models.irt.bank_columns import hides_its_family
from fastcf.models.irt.base import mean_log_probability
from fastcf.models.irt.marginal import MarginalIRT
from fastcf.registry import public


@public
class OrdinalIRT(MarginalIRT):
    """IRT for marks with partial credit, among which right/wrong items may be mixed.

    An item's distinct scores, in order, are its categories. Past 12, its thresholds are smoothed.

    Parameters
    ----------
    model : {"gpcm", "pcm", "graded", "3pl", "2pl", "rasch"}, or a dict or Series of them by item
        In the generalised partial credit model, the log odds of category k against the one below
        are discrimination * (ability - threshold_k). "pcm" fixes discrimination at 1 and estimates
        the variance of ability. In "graded", they are the log odds of k or more.
        "3pl" gives right/wrong items a guessing floor. As the model of a whole test it leaves
        the other items "gpcm", and so does a dict those that it does not name.
    groups, covariates, item_covariates, weights, clusters
    priors, fixed_items, population, tol, max_iter, n_jobs
        As for `IRT`. `fixed_items` is a table like `parameters_`, whose items keep their families.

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

    _outlook = "expected_share"
    _answer_column = "score"
    _read = Responses.of_marks
    _tracker = MarksTracker

    def __init__(
        self,
        model: str | Mapping[Any, str] | pd.Series = "gpcm",
        *,
        priors: bool = True,
        fixed_items: pd.DataFrame | None = None,
        population: tuple[float, float] | None = None,
        groups: pd.Series | None = None,
        covariates: pd.DataFrame | None = None,
        item_covariates: pd.DataFrame | None = None,
        weights: pd.Series | None = None,
        clusters: pd.Series | None = None,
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
        self.item_covariates = item_covariates
        self.weights = weights
        self.clusters = clusters
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @classmethod
    def from_parameters(
        cls, table: Any, model: str | None = None, *, population: tuple[float, float] | None = None
    ) -> Self:
        """A model that knows these items, and no user.

        `table` is like `parameters_`. Its columns `guess` and `graded` give each item's family.
        Without the second, its thresholds mean what `model` says, which is "gpcm" by default.
        `population` is as for `IRT`.
        """
        bank = Bank(table)
        if model is None and hides_its_family(as_pandas(table)):
            raise ValueError(
                "The columns b1 and b2 may be of a graded model or of partial credit. Say which "
                'with OrdinalIRT.from_parameters(table, model="graded"), or "gpcm".'
            )
        return cls._of_bank(model or "gpcm", bank.table, population)

    @property
    def categories_(self) -> pd.DataFrame:
        """Each category of each item: what it is worth, and the lowest score that reaches it."""
        return self.calibration_.category_table()

    @by_partition
    def predict_proba(self, X: Any) -> Floats:
        """The chance of each category (columns) for each pair of user and item (rows).

        Categories that an item lacks have a chance of 0. An unknown item gets NaN.
        """
        return Posteriors.category_chances(*self._pairs(X))

    @by_partition
    def predict(self, X: Any) -> Floats:
        """The expected score for each pair of user and item. An unknown item gets NaN."""
        return Posteriors.scores(*self._pairs(X))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-probability of these scores, on the items that the model knows."""
        responses, items, categories = self._scorable(X, y)
        posteriors = self._with_users(pd.Series(responses.users.ids)).posteriors_
        users = posteriors.users.ids.find(responses.users.ids)[responses.user]
        return mean_log_probability(posteriors.chances(users, items, categories))

    def _pairs(self, X: Any) -> tuple[Posteriors, Array, Array]:
        model, users, items = self._marked_pairs(X)
        return model.posteriors_, users, items

    def check_parameters(self) -> None:
        item_models.check_models(self.model)
        super().check_parameters()

    @property
    def _learns_slopes(self) -> bool:
        return item_models.learns_slopes(self.model)

    def _blueprint(self, items: Vocabulary, scores: Callable[[], pd.DataFrame]) -> Blueprint:
        return item_models.blueprint(self.model, self.fixed_items, self.priors, items, scores())
