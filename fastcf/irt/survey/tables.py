"""The tables of `plausible_values` and `population_summary`."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.blas import one_blas_thread
from fastcf.checks import TooLargeError, warn
from fastcf.data.ids import Vocabulary
from fastcf.irt.inference.posteriors import Posteriors
from fastcf.irt.model.covariates import MOST_GROUPS, column_by_user, levels_of, texts
from fastcf.irt.survey.estimates import N_DRAWS, population_table
from fastcf.irt.survey.plausible import FEWEST_FOR_A_POPULATION, plausible_values
from fastcf.irt.survey.replicates import Replicates
from fastcf.numerics import check_numbers

_CLUSTERED = 2.0  # a design effect that weights alone would not explain


def plausible_table(
    posteriors: Posteriors, n_fitted: int, n: int, rng: np.random.Generator
) -> pd.DataFrame:
    """The fitted users are one sample, and any who were folded in another."""
    samples = np.split(np.arange(len(posteriors.users.ids)), [n_fitted])
    draws = [_draws(posteriors, users, n_fitted, n, rng) for users in samples if len(users)]
    names = [f"plausible_{k + 1}" for k in range(n)]
    return pd.DataFrame(np.hstack(draws).T, posteriors.users.labels, names)


def summary_table(
    posteriors: Posteriors, n_fitted: int, by: Any, cuts: Any, replicates: Any
) -> pd.DataFrame:
    """Of the fitted users or, if there are none, of those who were folded in."""
    cuts = check_numbers("cuts", cuts).tolist()
    users = np.arange(n_fitted or len(posteriors.users.ids))
    if len(users) < FEWEST_FOR_A_POPULATION:
        raise ValueError(
            f"A population needs {FEWEST_FOR_A_POPULATION} users or more; there are {len(users)}."
        )
    ids = Vocabulary(posteriors.users.ids.ids[users])
    background = posteriors.users.background.select(users)
    names, group = pd.Index(["all"], name="group"), np.zeros(len(users), np.intp)
    if by is not None:
        labels = column_by_user(by, ids, "by")
        names = pd.Index(levels_of(labels), name="group")
        group = names.get_indexer(texts(labels))
    if len(np.unique(group * (background.group.max() + 2) + background.group)) > MOST_GROUPS:
        raise TooLargeError(f"by, within the model's groups, makes over {MOST_GROUPS:,} groups.")

    is_clustered = _is_clustered(posteriors) and n_fitted > 0
    if replicates is None:
        design = Replicates.dropping_each(background.cluster if is_clustered else users)
    else:
        design = Replicates.read(replicates, ids, background.weight)
    draws = _draws(posteriors, users, n_fitted, N_DRAWS, np.random.default_rng(0), group)
    with one_blas_thread():
        table = population_table(draws, background.weight, design, group, names, cuts)
    if is_clustered:
        is_alone = pd.Series(background.cluster).groupby(names[group]).nunique()[table.index] == 1
        table.loc[is_alone, table.filter(like="_se").columns] = np.inf
    if replicates is not None and not is_clustered:
        _warn_of_hidden_clusters(table, background.weight)
    return table


def _draws(
    posteriors: Posteriors,
    users: Array,
    n_fitted: int,
    n: int,
    rng: np.random.Generator,
    by: Array | None = None,
) -> Floats:
    are_fitted = bool(users[0] < n_fitted)
    is_clustered = are_fitted and _is_clustered(posteriors)
    with one_blas_thread():
        return plausible_values(
            posteriors.shard, users, n, rng, are_fitted=are_fitted, is_clustered=is_clustered, by=by
        )


def _is_clustered(posteriors: Posteriors) -> bool:
    return posteriors.calibration.sampling.n_clusters > 0


def _warn_of_hidden_clusters(table: pd.DataFrame, weight: Floats) -> None:
    design_effects = (table["mean_se"] / table["sd"]) ** 2 * table["n_users"]
    if design_effects.median() > _CLUSTERED * np.mean(weight**2) / np.mean(weight) ** 2:
        warn(
            "The replicates show that users were sampled in clusters, such as schools, of which "
            "the model knows nothing. Its plausible values understate how those differ, and so do "
            "these errors. Fit it with clusters= too."
        )
