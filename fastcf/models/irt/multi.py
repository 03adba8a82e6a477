"""The MultiIRT estimator."""

from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import require
from fastcf.data.ids import Vocabulary
from fastcf.irt.fit.repeats import one_for_each_pair
from fastcf.irt.model.population import STRANGER
from fastcf.irt.multi import overall_fit, tables
from fastcf.irt.multi.records import UserRecords
from fastcf.irt.multi.structure import GENERAL
from fastcf.irt.multi.summary import MultiSummary
from fastcf.irt.multi.users import ability_table, category_chances, shares
from fastcf.models.base.partitions import by_partition
from fastcf.models.base.right_wrong import RightWrong
from fastcf.models.irt.anonymity import anonymous_of_several
from fastcf.models.irt.base import mean_log_probability
from fastcf.models.irt.multi_fitted import FittedMultiIRT
from fastcf.models.irt.store import UserStore
from fastcf.registry import public


@public
class MultiIRT(FittedMultiIRT, RightWrong):
    """IRT with several abilities, for right/wrong answers and ordered marks.

    The chance of category k or more is sigmoid(loadings . abilities + intercept_k), and each
    ability is standard normal, in the first group if there are several. Raters and repeated answers
    are allowed for as in `IRT`.

    Parameters
    ----------
    n_dimensions : int, optional
        With no `skills`, the abilities to find, which are then rotated by oblimin. By default, 2.
    skills : DataFrame[item_id, skill], optional
        Each skill has an ability, and these are correlated. An item may have several.
    general : bool
        Every item also measures one general ability, and the skills' are independent: the bifactor
        model, for passages. An item has one skill or none.
    priors : bool
        Draw each item towards the others, by as much as their spread suggests.
    groups, covariates, item_covariates, weights, clusters
        As for `IRT`. Groups and covariates move every ability but a passage's.
    tol : float
        Stop when four steps gain less log-likelihood than this, or more in a large test.
    max_iter : int
    n_jobs : int, optional
        Threads. By default, all cores.

    Attributes
    ----------
    loadings_, loadings_se_, standardised_loadings_ : DataFrame, of items by dimensions
    correlations_, correlations_se_ : DataFrame, of dimensions by dimensions
    reliability_, omega_ : Series, by dimension
    items_, passages_, groups_, coefficients_, item_coefficients_, raters_ : DataFrame
    log_likelihood_, aic_, bic_, converged_, n_iter_

    Examples
    --------
    >>> from fastcf import MultiIRT, simulate
    >>> log, _, _, skills = simulate(500, 30, 12_000, n_skills=3, random_state=0)
    >>> MultiIRT(skills=skills).fit(log).abilities().shape
    (500, 3)
    """

    def __init__(
        self,
        n_dimensions: int | None = None,
        *,
        skills: pd.DataFrame | None = None,
        general: bool = False,
        priors: bool = True,
        groups: pd.Series | None = None,
        covariates: pd.DataFrame | None = None,
        item_covariates: pd.DataFrame | None = None,
        weights: pd.Series | None = None,
        clusters: pd.Series | None = None,
        tol: float = 0.01,
        max_iter: int = 500,
        n_jobs: int | None = None,
    ):
        self.n_dimensions = n_dimensions
        self.skills = skills
        self.general = general
        self.priors = priors
        self.groups = groups
        self.covariates = covariates
        self.item_covariates = item_covariates
        self.weights = weights
        self.clusters = clusters
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def without_users(self) -> Self:
        """A small copy with nothing about any user, as for `IRT`."""
        model: Self = self._emptied()
        model._calibration, model._summary = anonymous_of_several(
            self._calibration, cast(MultiSummary, model._summary), self._store.named
        )
        model._store = UserStore.empty(len(model._calibration.coding.terms))
        return model

    # Estimates.

    @property
    def loadings_(self) -> pd.DataFrame:
        """Each item's slope on each ability, in log odds for one standard deviation."""
        return self.calibration_.by_item(self._calibration.parameters.slopes)

    @property
    def loadings_se_(self) -> pd.DataFrame:
        return self.calibration_.by_item(
            self._summaries.errors.table[:, : self._calibration.parameters.n_slopes]
        )

    @property
    def standardised_loadings_(self) -> pd.DataFrame:
        """As a factor analysis gives them, from about -1 to 1."""
        return self.calibration_.by_item(self._calibration.parameters.standardised())

    @property
    def correlations_(self) -> pd.DataFrame:
        return self._by_dimensions(self.calibration_.parameters.correlations, diagonal=1)

    @property
    def correlations_se_(self) -> pd.DataFrame:
        return self._by_dimensions(self._summaries.errors.correlations, diagonal=0)

    @property
    def items_(self) -> pd.DataFrame:
        """By item id: `discrimination` on all the abilities together, the intercepts and counts."""
        return tables.item_table(self.calibration_, self._summaries.errors, self._new_items)

    @property
    def groups_(self) -> pd.DataFrame:
        """By dimension and group: the mean and standard deviation, apart from any covariates."""
        if not len(self.calibration_.coding.groups):
            raise AttributeError("groups_ needs a model that was fitted with groups=.")
        return tables.group_table(
            self._calibration, self._summaries.errors, self._summaries.group_sizes
        )

    @property
    def coefficients_(self) -> pd.DataFrame:
        """By dimension and term: the regression on the covariates, in their own units."""
        if not len(self.calibration_.coding.terms):
            raise AttributeError("coefficients_ needs a model that was fitted with covariates=.")
        return tables.coefficient_table(self._calibration, self._summaries.errors)

    @property
    def raters_(self) -> pd.DataFrame:
        """By rater: `severity` on the scale of ability, with its error; counts and a flag."""
        if (panel := self.calibration_.panel) is None:
            raise AttributeError(
                "raters_ needs marks with a column 'rater' that names two or more."
            )
        return tables.rater_table(self._calibration.parameters, panel, self._summaries.rater_counts)

    @property
    def passages_(self) -> pd.DataFrame:
        """By passage: `n_items`, and its `variance` where the general ability's is 1."""
        if self.calibration_.parameters.structure.kind != GENERAL:
            raise AttributeError("passages_ needs a model that was fitted with general=True.")
        return tables.passages(self._calibration)

    @property
    def reliability_(self) -> pd.Series:
        """var(ability) / (var(ability) + mean(ability_se ** 2)) over the fitted users."""
        return pd.Series(
            self._summaries.reliability, self._calibration.dimensions, name="reliability", copy=True
        )

    @property
    def omega_(self) -> pd.Series:
        """The share of the variance of each dimension's sum of scores that its ability explains."""
        return tables.subscores(self.calibration_)["omega"]

    @property
    def log_likelihood_(self) -> float:
        return self._summaries.log_likelihood

    @property
    def aic_(self) -> float:
        return -2 * self.log_likelihood_ + 2 * self._calibration.n_parameters

    @property
    def bic_(self) -> float:
        return (
            -2 * self.log_likelihood_
            + float(np.log(self._calibration.n_users)) * self._calibration.n_parameters
        )

    def _by_dimensions(self, matrix: Floats, diagonal: float) -> pd.DataFrame:
        """The matrix is empty where the abilities are independent."""
        names = self._calibration.dimensions
        return pd.DataFrame(
            matrix if matrix.size else diagonal * np.eye(len(names)), names, names, copy=True
        )

    converged_ = property(attrgetter("calibration_.converged"))
    n_iter_ = property(attrgetter("calibration_.n_iter"))

    def abilities(self) -> pd.DataFrame:
        """By user id: each ability's posterior mean, as a Dask frame if the answers were one."""
        table_of = partial(ability_table, self.served_, False, self._threads)
        return self._store.table(table_of)

    def abilities_se(self) -> pd.DataFrame:
        """The posterior standard deviations that go with `abilities`."""
        table_of = partial(ability_table, self.served_, True, self._threads)
        return self._store.table(table_of)

    def subscores(self) -> pd.DataFrame:
        """Whether the sum of each dimension's items tells more of it than the total does.

        Returns
        -------
        DataFrame, by dimension
            `from_subscore` and `from_total` are the shares of the true subscore's variance that
            each predicts (Haberman's PRMSE). `adds_value` is whether the first is a tenth larger.
        """
        table = tables.subscores(self.calibration_).drop(columns="omega")
        return table.iloc[int(self._calibration.parameters.structure.kind == GENERAL) :]

    def overall_fit(self) -> dict[str, Any]:
        """As for `IRT`."""
        if self.calibration_.panel is not None or self._calibration.sampling.is_weighted:
            raise ValueError(
                "MultiIRT's overall_fit takes no raters or weights. "
                "Fit without them to check the items."
            )
        answers = one_for_each_pair(self._store.training_answers("overall_fit"))
        return overall_fit.of_several_abilities(self._calibration, answers)

    # Predictions.

    @by_partition
    def predict_proba(self, X: Any) -> Floats:
        """The chance of each category (columns) for each pair of user and item (rows).

        On right/wrong answers there are two columns, and an unknown item is an average one. On
        other marks it gets NaN.
        """
        return (
            super().predict_proba(X) if self.calibration_.is_right_or_wrong else self._chances(X)[0]
        )

    @by_partition
    def predict(self, X: Any) -> Array:
        """The likelier of 0 and 1 on right/wrong answers, and otherwise the expected score."""
        if self.calibration_.is_right_or_wrong:
            return super().predict(X)
        chances, items = self._chances(X)
        return (chances * self.served_.parameters.worth[items]).sum(axis=1)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy on right/wrong answers, and otherwise the marks' mean log-probability."""
        if self.calibration_.is_right_or_wrong:
            return super().score(X, y, sample_weight)
        require(sample_weight is None, "sample_weight is only for right/wrong answers.")
        responses, _, categories = self._scorable(X, y)
        chances = self._chances(responses.to_frame())[0]
        return mean_log_probability(chances[np.arange(len(chances)), categories])

    @property
    def classes_(self) -> Array:
        if not self.calibration_.is_right_or_wrong:
            raise AttributeError(
                "classes_ is only for right/wrong answers: items' categories differ."
            )
        return super().classes_

    def _chances(self, X: Any) -> tuple[Floats, Array]:
        model, users, items = self._marked_pairs(X)
        everyone = model._everyone  # noqa: SLF001 - it is this model, or one like it
        return category_chances(self.served_.parameters, everyone, users, items), items

    def _probabilities(self, users: Array, items: Array) -> Floats:
        return shares(self.served_.parameters, self._everyone, users, items)

    @cached_property
    def _everyone(self) -> UserRecords:
        stranger = self._calibration.coding.background(None, None, Vocabulary(pd.Index([0])))
        stranger.group[:] = STRANGER
        return UserRecords.of(self._store.held, self._threads).with_stranger(stranger)

    @property
    def _outlook(self) -> str:  # type: ignore[override]
        return "probability" if self.calibration_.is_right_or_wrong else "expected_share"
