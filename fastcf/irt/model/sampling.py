"""How the users were sampled: from the `weights` and `clusters` parameters to numbers."""

from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import norm, t

from fastcf.arrays import Array, Floats
from fastcf.covariates.tables import MISSING, column_by_id, crossed_labels, indexed_by_id
from fastcf.covariates.terms import term_names
from fastcf.data.ids import Vocabulary
from fastcf.irt.model.coding import Coding
from fastcf.irt.model.population import Background
from fastcf.storage.state import Saved, SavedBool

_FEWEST_TO_A_RUN = 3  # times what chance gives, for a list to be in the order of its clusters
_MOST_STRAYS = 0.1  # of the users, such as those who were added at the end


class Sampling(NamedTuple):
    is_weighted: SavedBool = False
    n_clusters: Annotated[int, Saved(within=(0, 2**31))] = 0

    @property
    def is_simple(self) -> bool:
        return not (self.is_weighted or self.n_clusters)


def with_sampling(
    background: Background, weights: Any, clusters: Any, users: Vocabulary, active: Array
) -> tuple[Background, Sampling]:
    """Each of the `active` users, who are those with answers, must be in both tables."""
    sampling = Sampling()
    if weights is not None:
        weight = checked_weights(column_by_id(weights, users, "weights")[active], users, "weights")
        if not weight.any():
            raise ValueError("weights are all 0, so no user would count.")
        background = background._replace(weight=np.ones(len(users)))
        background.weight[active] = weight / weight[weight > 0].mean()
        sampling = sampling._replace(is_weighted=bool(np.ptp(weight) > 0))
    if clusters is not None:
        names, codes = crossed_labels(clusters, users, "clusters")
        is_missing = (names.to_frame() == MISSING).any(axis=1).to_numpy()[codes]
        _refuse(active & is_missing, users.ids, "clusters has no value for")
        if len(np.unique(codes[active & (background.weight > 0)])) < 2:
            raise ValueError(
                "clusters puts every user in one cluster, which cannot show how clusters differ. "
                "Leave it out, and take the errors as those within that cluster."
            )
        _refuse_restarted_ids(indexed_by_id(clusters, "clusters"))
        background = background._replace(cluster=codes.astype(np.int32))
        sampling = sampling._replace(n_clusters=len(names))
    return background, sampling


def _refuse_restarted_ids(clusters: pd.DataFrame) -> None:
    """A survey lists its users school by school, so an id's second run is another school."""
    clusters = clusters.reset_index(drop=True)  # which may share its name with a column
    code = clusters.groupby(list(clusters), sort=False, dropna=False).ngroup().to_numpy()
    starts = np.flatnonzero(np.diff(code, prepend=-1))
    runs = pd.Series(np.diff(starts, append=len(code))).groupby(code[starts])
    runs_by_chance = len(code) * (1 - ((runs.sum() / len(code)) ** 2).sum())
    strays = runs.sum() - runs.max()
    is_in_order = _FEWEST_TO_A_RUN * len(starts) < runs_by_chance
    if is_in_order and strays.sum() - strays.max() > _MOST_STRAYS * len(code):
        example = ", ".join(map(str, clusters[code == strays.idxmax()].iloc[0]))
        raise ValueError(
            f"The ids in clusters seem to start again: {example} comes back after others. If they "
            "do so in each country or group, give that column too, as in clusters=users[["
            "'country', 'school']]. If one id is always one cluster, sort the table by it."
        )


def refuse_weightless(coding: Coding, background: Background) -> None:
    counted = background.select(background.weight > 0)
    is_empty = np.bincount(counted.group, minlength=len(coding.groups))[: len(coding.groups)] == 0
    terms = np.array(term_names(coding.own_terms))
    is_constant = np.ptp(counted.covariates[:, : len(terms)], axis=0) == 0
    if names := [*coding.groups[is_empty], *terms[is_constant].tolist()]:
        raise ValueError(
            f"The weights leave no users to estimate {names[0]!r} from. Leave those users out of "
            "the fit, and score them with fold_in."
        )


def checked_weights(values: pd.Series, users: Vocabulary, name: str) -> Floats:
    """`values` is indexed by the users' codes."""
    weight = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    ids = users.ids[values.index]
    advice = " A weight of 0 leaves a user out of the estimates, and still scores them."
    _refuse(values.isna().to_numpy(), ids, f"{name} has no value for", advice)
    _refuse(~np.isfinite(weight), ids, f"{name} holds something other than a finite number for")
    _refuse(weight < 0, ids, f"{name} is negative for", advice)
    return weight


def cluster_sizes(users: Background, shape: tuple[int, int]) -> csr_array:
    """[cluster, group]: the sum of their users' weights."""
    return csr_array((users.weight, (users.cluster, users.group)), shape)


def squared_shares(sizes: csr_array) -> tuple[float, Floats]:
    """As `few_clusters_factor` takes them: among all the users, and in each group."""
    in_groups = (sizes / sizes.sum(axis=0).clip(min=1e-300)).tocsr()
    return float(((sizes.sum(axis=1) / sizes.sum()) ** 2).sum()), in_groups.power(2).sum(axis=0)


def few_clusters_factor(shares: Any) -> Any:
    """What widens an error so that 1.96 of them are Student's interval.

    `shares` holds the sum of the clusters' squared shares of the weight. Its inverse is Kish's
    effective number of clusters, and one cluster gives inf.
    """
    df = 1 / np.maximum(shares, 1e-12) - 1
    return np.where(df > 0.1, t.ppf(0.975, np.maximum(df, 0.1)) / norm.ppf(0.975), np.inf)


def _refuse(bad: Array, ids: pd.Index, problem: str, advice: str = "") -> None:
    if bad.any():
        example = ids[bad][:1].tolist()[0]
        raise ValueError(f"{problem} {bad.sum():,} of the users, such as {example!r}.{advice}")
