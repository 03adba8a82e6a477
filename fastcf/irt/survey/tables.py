"""The tables of `plausible_values`, `population_summary` and `regression`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.blas import one_blas_thread
from fastcf.checks import TooLargeError, check_memory, warn
from fastcf.covariates.tables import crossed_labels
from fastcf.covariates.terms import term_names
from fastcf.data.ids import Vocabulary
from fastcf.irt.model.coding import MOST_GROUPS, Coding
from fastcf.irt.model.population import Background
from fastcf.irt.survey.conditioning import FEWEST_FOR_A_POPULATION, Conditioning
from fastcf.irt.survey.estimates import N_DRAWS, population_table, regression_rows
from fastcf.irt.survey.replicates import Replicates
from fastcf.numerics import check_numbers

_CLUSTERED = 2.0  # a design effect that weights alone would not explain


class Survey(NamedTuple):
    """The users whom a model holds, with the fitted ones first."""

    ids: pd.Index
    background: Background
    n_fitted: int
    has_clusters: bool
    dimensions: pd.Index | None  # for one ability
    sampler: Callable[[Array, Conditioning, int, np.random.Generator], Floats]

    @one_blas_thread()
    def draws(
        self,
        users: Array,
        n: int,
        rng: np.random.Generator,
        by: Array | None = None,
        terms: Floats | None = None,
    ) -> Floats:
        """[ability, draw, user]. The first `n` are independent, and any more mirror them."""
        size = 1 if self.dimensions is None else len(self.dimensions)
        check_memory((32 * n * size + 60 * size**2 + 1100) * len(users), "These plausible values")
        are_fitted, own = bool(users[0] < self.n_fitted), self.background.select(users)
        conditioning = Conditioning.of(own, are_fitted, are_fitted and self.has_clusters, by, terms)
        if conditioning.users.group.max() >= MOST_GROUPS:
            raise TooLargeError(
                f"by, within the model's groups, makes over {MOST_GROUPS:,} groups."
            )
        return self.sampler(users, conditioning, n, rng)

    def joined(self, tables: list[pd.DataFrame], axis: Any = 0) -> pd.DataFrame:
        """From one for each ability."""
        return (
            tables[0]
            if self.dimensions is None
            else pd.concat(tables, axis=axis, keys=self.dimensions)
        )


class _Surveyed:
    """The fitted users or, if there are none, those who were folded in."""

    def __init__(self, survey: Survey, replicates: Any) -> None:
        self.users = users = np.arange(survey.n_fitted or len(survey.ids))
        if len(users) < FEWEST_FOR_A_POPULATION:
            raise ValueError(
                f"A population needs {FEWEST_FOR_A_POPULATION} users or more, not {len(users)}."
            )
        self.ids, own = Vocabulary(survey.ids[users]), survey.background.select(users)
        self.weight, self.is_clustered = own.weight, survey.has_clusters and survey.n_fitted > 0
        self.cluster = own.cluster if self.is_clustered else users
        self.design = (
            Replicates.dropping_each(self.cluster)
            if replicates is None
            else Replicates.read(replicates, self.ids, own.weight)
        )


def plausible_table(survey: Survey, n: int, rng: np.random.Generator) -> pd.DataFrame:
    """The fitted users are one sample, and any who were folded in another."""
    samples = np.split(np.arange(len(survey.ids)), [survey.n_fitted])
    draws = np.dstack([survey.draws(users, n, rng)[:, :n] for users in samples if len(users)])
    ids, names = survey.ids.rename("user_id"), [f"plausible_{k + 1}" for k in range(n)]
    return survey.joined([pd.DataFrame(each.T, ids, names) for each in draws], axis=1)


@one_blas_thread()
def summary_table(survey: Survey, by: Any, cuts: Any, replicates: Any) -> pd.DataFrame:
    cuts, sample = check_numbers("cuts", cuts).tolist(), _Surveyed(survey, replicates)
    names, group = pd.Index(["all"], name="group"), np.zeros(len(sample.users), np.intp)
    if by is not None:
        names, group = crossed_labels(by, sample.ids, "by")
    n_clusters, tables = pd.Series(sample.cluster).groupby(group).nunique(), []
    for draws in survey.draws(sample.users, N_DRAWS, np.random.default_rng(0), by=group):
        table = population_table(draws, sample.weight, sample.design, group, cuts)
        if sample.is_clustered:
            table.loc[n_clusters[table.index] == 1, table.filter(like="_se").columns] = np.inf
        tables.append(table.set_axis(names[table.index]))
    if replicates is not None and not sample.is_clustered:
        _warn_of_hidden_clusters(pd.concat(tables), sample.weight)
    return survey.joined(tables)


@one_blas_thread()
def regression_table(survey: Survey, covariates: Any, replicates: Any) -> pd.DataFrame:
    sample = _Surveyed(survey, replicates)
    coding, background = Coding.learn(None, covariates, sample.ids, sample.weight > 0)
    terms = background.covariates
    centre, unit = coding.terms[["centre", "unit"]].to_numpy(float).T
    in_own_units = np.diag(np.append(1, 1 / unit))
    in_own_units[0, 1:] = -centre / unit
    names = pd.Index(["intercept", *term_names(coding.terms)], name="term")
    draws = survey.draws(sample.users, N_DRAWS, np.random.default_rng(0), terms=terms)
    rows = (
        regression_rows(each, sample.weight, sample.design, terms, in_own_units) for each in draws
    )
    return survey.joined([pd.DataFrame(each, names, ["estimate", "se"]) for each in rows])


def _warn_of_hidden_clusters(table: pd.DataFrame, weight: Floats) -> None:
    design_effects = (table["mean_se"] / table["sd"]) ** 2 * table["n_users"]
    if design_effects.median() > _CLUSTERED * np.mean(weight**2) / np.mean(weight) ** 2:
        warn(
            "The replicates show that users were sampled in clusters, such as schools, of which "
            "the model knows nothing. Its plausible values understate how those differ, and so do "
            "these errors. Fit it with clusters= too."
        )
