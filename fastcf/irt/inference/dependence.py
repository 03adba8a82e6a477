"""Local dependence, by Yen's Q3."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import binom, ndtr

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import check_memory
from fastcf.data.grouping import transpose, without_repeats
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.inference.items import fit_sums
from fastcf.irt.model.families import SLOPE
from fastcf.kernels.irt.pairs import closest_pairs
from fastcf.numerics import benjamini_hochberg

COPIES = "copies of one question"

_FEWEST_USERS = 20
_FALSE_DISCOVERIES = 0.05
_NOTICEABLE = 0.1  # above the mean Q3. Passages that cost 0.08 in reliability give about 0.15
_FEWEST_PARTNERS = 5
_MOST_PAIRS = 2e7  # of one user's answers, summed over the users who are searched for passages
_LONGEST_PASSAGE = 1 / 3  # of the items; a longer cluster is a trait
_COPIED = 0.9
_SURELY = 0.7  # of the expected Q3, whose formula runs high on short tests
_INDEPENDENT = "no sign of dependence"


def residuals(shard: Shard) -> Rows:
    """Each answer's category, less the expected one at its user's ability. One answer a pair."""
    varies = shard.point.family.by_item(1 * (shard.outcome_counts > 0)) > 1
    values = fit_sums(shard)[2] * varies[shard.answers.column]
    return without_repeats(shard.answers._replace(value=values))


def worst_pairs(shard: Shard, ids: pd.Index, n: int) -> pd.DataFrame:
    check_memory(48 * len(ids) * min(n, len(ids)), f"n={n}")
    return _pairs(shard, ids, max(n, _FEWEST_PARTNERS))[:n]


def passages(shard: Shard) -> Array:
    """A number for each item, which it shares with those that it depends on."""
    lengths, n_items = shard.answers.lengths, shard.point.family.n_items
    users = np.random.default_rng(0).permutation(len(lengths))
    users = np.sort(users[np.cumsum(lengths[users] ** 2.0) <= _MOST_PAIRS])
    if len(users) < _FEWEST_USERS:
        return np.arange(n_items)
    if len(users) < len(lengths):
        shard = Shard(
            shard.answers.select(users),
            shard.offsets,
            shard.background.select(users),
            shard.threads,
        ).at(shard.point)
    pairs = _pairs(shard, pd.RangeIndex(n_items), _FEWEST_PARTNERS)
    links = pairs.loc[pairs["verdict"] != _INDEPENDENT, ["item_1", "item_2"]].to_numpy().T
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), (n_items, n_items))
    cluster = connected_components(graph, directed=False)[1]
    is_trait = np.bincount(cluster)[cluster] > _LONGEST_PASSAGE * n_items
    return np.unique(
        np.where(is_trait, n_items + np.arange(n_items), cluster), return_inverse=True
    )[1]


def _pairs(shard: Shard, ids: pd.Index, n_partners: int) -> pd.DataFrame:
    """Each item with its closest partners, worst first."""
    by_user, kept = residuals(shard), max(min(n_partners, len(ids) - 1), 1)
    by_item = transpose(by_user, len(ids))
    pairs = closest_pairs(by_user, by_item, kept, _FEWEST_USERS, shard.threads)
    n_pairs, total = pairs.totals.sum(axis=0)
    first, rank = np.nonzero(pairs.partner >= 0)
    n_users, q3, z = pairs.measures[first, rank].T
    by_chance = _expected_q3(shard, by_user, first, pairs.partner[first, rank])
    p_values = ndtr(by_chance * np.sqrt(n_users) - z)
    is_clear = benjamini_hochberg(p_values, _FALSE_DISCOVERIES * len(p_values) / max(n_pairs, 1))
    is_clear |= (q3 > 0.99) & (p_values < 0.01)
    # A correlation near 1 may rest on one user who missed both items.
    close = np.flatnonzero(q3 > _COPIED)
    luck = _chance_of_matching(by_item, first[close], pairs.partner[first, rank][close])
    is_clear[close] &= luck * n_pairs < _FALSE_DISCOVERIES
    excess = q3 - total / max(n_pairs, 1)
    # Where slopes are held equal, two steep items also leave residuals that correlate.
    noticeable = _NOTICEABLE * (1 if np.ptp(shard.point.items[SLOPE]) else 2)
    flag = is_clear & (excess > noticeable)
    verdicts = {
        COPIES: flag & (q3 > _COPIED),
        "depend on each other": flag,
        "depend slightly on each other": is_clear & (excess > noticeable / 2),
    }
    table = pd.DataFrame({
        "item_1": ids[first],
        "item_2": ids[pairs.partner[first, rank]],
        "n_users": n_users.astype(np.int64),
        "q3": q3,
        "p_value": p_values,
        "flag": flag,
        "verdict": np.select(list(verdicts.values()), list(verdicts), _INDEPENDENT),
    })  # fmt: skip
    return table.iloc[np.lexsort((-q3 * np.sqrt(n_users), ~flag))].reset_index(drop=True)


def _chance_of_matching(by_item: Rows, first: Array, second: Array) -> Floats:
    """That the very same users would be above and below expectation on two unrelated items."""
    if not len(first):
        return np.zeros(0)
    signs = csr_array((np.sign(by_item.value), by_item.column, by_item.start), copy=True)
    above, below = ((side[first] * side[second]).sum(axis=1) for side in (signs > 0, signs < 0))
    return 1 / binom(above + below, above)


def _expected_q3(shard: Shard, by_user: Rows, first: Array, second: Array) -> Floats:
    """Estimating ability gives two residuals the covariance -(rise) (rise) (posterior variance).

    A rise is the slope of an item's expected category.
    """
    family, items, population = shard.point
    terms = np.exp(shard.table) * family.ability_scores(items, population.nodes)
    rises = family.by_item(terms * family.category_of_outcome[:, None])
    squares = np.bincount(by_user.column, by_user.value**2.0, family.n_items)
    variances = squares / np.bincount(by_user.column, minlength=family.n_items).clip(min=1)
    rises /= np.sqrt(variances.clip(min=1e-9))[:, None]
    lengths = by_user.lengths / by_user.lengths.sum()
    doubt = np.einsum("u,uq->q", lengths * shard.abilities[1], shard.weights)
    return -_SURELY * np.einsum("pq,pq,q->p", rises[first], rises[second], doubt)
