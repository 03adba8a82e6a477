"""The MultiIRT estimator."""

import copy
from functools import cached_property, partial
from operator import attrgetter
from types import MappingProxyType
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.blas import one_blas_thread
from fastcf.checks import check_count, require
from fastcf.data.codes import refuse_codes
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.data.skills import used_skills
from fastcf.irt.fit.expectation import Sample, Shard
from fastcf.irt.fit.repeats import one_for_each_pair
from fastcf.irt.model.categories import MOST_CATEGORIES, Categories
from fastcf.irt.model.population import Background
from fastcf.irt.model.users import Users
from fastcf.irt.multi import fitting, overall_fit, tables
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.structure import GENERAL, MOST_CORRELATED, Structure
from fastcf.irt.multi.summary import MultiSummariser, MultiSummary
from fastcf.irt.multi.users import ability_table, category_chances, shares
from fastcf.models.base.partitions import by_partition, is_dask
from fastcf.models.base.right_wrong import RightWrong
from fastcf.models.irt.base import BaseIRT, mean_log_probability
from fastcf.models.irt.cluster import ClusterSample, one_frame
from fastcf.models.irt.store import UserStore
from fastcf.models.irt.upgrades import with_unexposed_users
from fastcf.numerics import check_flag
from fastcf.registry import public
from fastcf.storage.state import Saved


@public
class MultiIRT(BaseIRT, RightWrong):
    """IRT with several abilities, for right/wrong answers and ordered marks.

    The chance of category k or more is sigmoid(loadings . abilities + intercept_k), and each
    ability is standard normal. Where a user answered an item several times, one answer counts.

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
    items_, passages_ : DataFrame
    log_likelihood_, aic_, bic_, converged_, n_iter_

    Examples
    --------
    >>> from fastcf import MultiIRT, simulate
    >>> log, _, _, skills = simulate(500, 30, 12_000, n_skills=3, random_state=0)
    >>> MultiIRT(skills=skills).fit(log).abilities().shape
    (500, 3)
    """

    _state_version = 3
    _used_parts = MappingProxyType({"skills": used_skills})
    _read = Responses.of_marks

    _calibration: Annotated[MultiCalibration, Saved()]
    _summary: Annotated[MultiSummary | None, Saved()]  # once the training answers are gone

    def __init__(
        self,
        n_dimensions: int | None = None,
        *,
        skills: pd.DataFrame | None = None,
        general: bool = False,
        priors: bool = True,
        tol: float = 0.01,
        max_iter: int = 500,
        n_jobs: int | None = None,
    ):
        self.n_dimensions = n_dimensions
        self.skills = skills
        self.general = general
        self.priors = priors
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def fold_in(self, X: Any, y: Any = None) -> Self:
        """A copy that also knows these answers, from new or known users, without a refit.

        The items stay fixed. Answers to unknown items are left out with a warning.
        """
        if (usable := self._usable(X, y)) is None:
            return copy.copy(self)
        store = self._store.with_answers(
            usable, self._calibration.categories.sizes, lambda new: Background.alike(len(new))
        )
        return self._with_store(store)

    def without_users(self) -> Self:
        """A small copy with nothing about any user, which keeps the estimates and their errors."""
        return self._emptied()

    # Estimates.

    @property
    def calibration_(self) -> MultiCalibration:
        self._check_fitted()
        return self._calibration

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
        return tables.item_table(self.calibration_, self._summaries.errors)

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

    converged_ = property(attrgetter("calibration_.converged"))
    n_iter_ = property(attrgetter("calibration_.n_iter"))

    def abilities(self) -> pd.DataFrame:
        """By user id: each ability's posterior mean, as a Dask frame if the answers were one."""
        table_of = partial(ability_table, self.calibration_, False, self._threads)
        return self._store.table(table_of)

    def abilities_se(self) -> pd.DataFrame:
        """The posterior standard deviations that go with `abilities`."""
        table_of = partial(ability_table, self.calibration_, True, self._threads)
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
        self._check_fitted()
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
        return (chances * self._calibration.parameters.worth[items]).sum(axis=1)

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
        parameters, answers = self._calibration.parameters, model.store_.held.answers
        return category_chances(parameters, answers, users, items, self._threads), items

    def _probabilities(self, users: Array, items: Array) -> Floats:
        return shares(
            self._calibration.parameters, self._store.held.answers, users, items, self._threads
        )

    @property
    def _outlook(self) -> str:  # type: ignore[override]
        return "probability" if self.calibration_.is_right_or_wrong else "expected_share"

    # Fitting.

    def check_parameters(self) -> None:
        super().check_parameters()
        check_flag("general", self.general)
        if self.n_dimensions is not None:
            check_count("n_dimensions", self.n_dimensions, high=MOST_CORRELATED)
            if self.skills is not None:
                raise ValueError(
                    "Give n_dimensions or skills, and not both: each skill is a dimension."
                )
        if self.general and self.skills is None:
            raise ValueError("general=True needs skills, which say each item's passage.")

    @one_blas_thread()
    def _learn(self, X: Any, y: Any) -> None:
        if is_dask(X) or is_dask(y):
            return self._learn_on_cluster(one_frame(X, y, "score"))
        responses = Responses.of_marks(X, y)
        responses.warn_of_copies()
        items, users = responses.items, responses.users
        structure, categories = self._plan(items, responses.tally())
        answers = responses.by_user(
            categories.encode(responses.item, responses.score, items.ids), len(items)
        )
        del responses
        self._store, self._summary = (
            UserStore(Users(users, answers, Background.alike(len(users))), answers),
            None,
        )
        sample = _training_shard(categories, self._store, self._threads)
        return self._calibrate(sample, items, structure, categories)

    def _learn_on_cluster(self, frame: Any) -> None:
        cluster = ClusterSample(self.n_jobs)
        inventory = cluster.inventory(frame, Responses.of_marks)
        structure, categories = self._plan(
            items := Vocabulary(inventory.items), inventory.tally.copy()
        )
        cluster.split(frame, Responses.of_marks, inventory, items, categories)
        cluster.settle(categories.offsets, Background.alike(0))
        self._calibrate(cluster, items, structure, categories)
        self._store = UserStore.empty(0, cluster)
        self._summary = MultiSummariser(self._calibration, lambda: cluster).summary()

    def _plan(self, items: Vocabulary, tally: pd.DataFrame) -> tuple[Structure, Categories]:
        refuse_codes(tally, items.ids)
        models = np.full(len(items), "graded") if self.priors else None
        categories = Categories.of(tally, items.ids, {}, models, longest=MOST_CATEGORIES)
        return Structure.of(items, self.skills, self.general, self.n_dimensions), categories

    def _calibrate(
        self, sample: Sample, items: Vocabulary, structure: Structure, categories: Categories
    ) -> None:
        settings = bool(self.priors), self.tol, self.max_iter
        self._calibration = fitting.fit(sample, items, structure, categories, *settings)

    # The parts.

    @cached_property
    def _summariser(self) -> MultiSummariser:
        return MultiSummariser(
            self._calibration,
            partial(_training_shard, self.calibration_.categories, self._store, self._threads),
        )

    @property
    def _summaries(self) -> MultiSummary | MultiSummariser:
        self._check_fitted()
        return self._summary or self._summariser

    def _by_dimensions(self, matrix: Floats, diagonal: float) -> pd.DataFrame:
        """The matrix is empty where the abilities are independent."""
        names = self._calibration.dimensions
        return pd.DataFrame(
            matrix if matrix.size else diagonal * np.eye(len(names)), names, names, copy=True
        )

    def _check_state(self) -> None:
        super()._check_state()
        self._calibration.check()
        self._store.check(self._calibration.categories.sizes, n_groups=1)

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return with_unexposed_users(super()._upgrade(state, version))


def _training_shard(categories: Categories, store: UserStore, threads: int) -> Shard:
    """Repeats are dropped here, so that no step of a fit has to."""
    answers = one_for_each_pair(store.training_answers("This summary"))
    return Shard(answers, categories.offsets, Background.alike(answers.n_rows), threads)
