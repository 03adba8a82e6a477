"""Whether a model reproduces the items' margins and the correlations between them.

M2 is Maydeu-Olivares and Joe's (2005). With partial credit, each pair of items gives one moment,
the mean product of their categories, which makes it Cai and Monroe's C2 (2014).
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc, softmax

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import transpose, without_repeats
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.expectation import Shard
from fastcf.kernels.irt.pairs import all_pairs
from fastcf.kernels.runtime.threads import even_spans

_MOST_ITEMS, MOST_MOMENTS = 1000, 3000
_USERS_OF_A_PAIR, _FEWEST_COMPLETE = 100, 50
_NUDGE = 1e-5


class Implied(NamedTuple):
    """A model at some abilities. Chances, and their derivatives, are [ability, item, category]."""

    weights: Floats
    chances: Callable[[Array], Floats]  # of some items
    # For one parameter of every item at once, with the items in which it is free; or for a
    # parameter of the population, with None.
    derivatives: Iterable[tuple[Floats, Array | None]]
    n_redundant: int = 0  # of those, where the abilities are too coarse a sample to show it
    # Where users differ in their priors, the correlations are of pairs that nearly all answered.
    has_groups: bool = False


def of_one_trait(calibration: Calibration, shard: Shard) -> dict[str, Any]:
    family, parameters, population = shard.point
    nodes, every = np.linspace(-6, 6, 97), np.arange(family.n_items)
    priors, n_users = np.array([[0.0], [1.0]]), np.ones(1, np.intp)
    if not population.is_one_normal:
        each = population.priors_on_grid(shard.background).round(3)
        priors, n_users = np.unique(each, axis=1, return_counts=True)
    mean, spread = priors[..., None]
    weights = n_users @ softmax(-(((nodes - mean) / spread) ** 2) / 2, axis=1) / n_users.sum()
    abilities, cells = population.grid.abilities(nodes), calibration.coarse_categories
    sizes = cells[family.offsets[1:] - 1] + 1

    def chances(
        items: Array, parameters: Floats = parameters, abilities: Floats = abilities
    ) -> Floats:
        table = np.zeros((family.n_items, sizes.max(), len(abilities)))
        np.add.at(
            table, (family.item_of_outcome, cells), np.exp(family.log_table(parameters, abilities))
        )
        return table[items].transpose(2, 0, 1)

    def derivatives() -> Iterator[tuple[Floats, Array | None]]:
        specification = calibration.specification(shard)
        for nudge, free in zip(np.eye(len(parameters))[..., None], specification.free, strict=True):
            yield slope_at_zero(lambda x, nudge=nudge: chances(every, parameters + x * nudge)), free
        for nudge in () if specification.population_is_given else (1, nodes):
            yield (
                slope_at_zero(
                    lambda x, nudge=nudge: chances(every, abilities=abilities + x * nudge)
                ),
                None,
            )

    implied = Implied(weights, chances, derivatives(), has_groups=not population.is_one_normal)
    answers = shard.answers._replace(value=cells.astype(np.uint8)[shard.by_user.column])
    return overall_fit(answers, sizes, implied)


def overall_fit(answers: Rows, sizes: Array, implied: Implied) -> dict[str, Any]:
    answers, n_items = without_repeats(answers), len(sizes)
    result = _residual_correlations(answers, n_items, implied)
    result |= dict.fromkeys(["m2", "df", "p_value", "rmsea"], np.nan)
    complete = np.flatnonzero(answers.lengths == n_items)
    n_moments = int(sizes.sum()) + n_items * (n_items - 3) // 2
    if len(complete) < max(_FEWEST_COMPLETE, answers.n_rows / 2) or n_moments > MOST_MOMENTS:
        return result
    m2, df = _m2(answers.select(complete).value.reshape(-1, n_items), sizes, implied)
    if df > 0:
        rmsea = np.sqrt(max(m2 - df, 0) / (df * (len(complete) - 1)))
        result |= {"m2": m2, "df": df, "p_value": float(chdtrc(df, m2)), "rmsea": float(rmsea)}
    return result


def slope_at_zero(function: Callable[..., Floats]) -> Floats:
    return (function(_NUDGE) - function(-_NUDGE)) / (2 * _NUDGE)


def _residual_correlations(answers: Rows, n_items: int, implied: Implied) -> dict[str, Any]:
    counts = np.bincount(answers.column, minlength=n_items)
    items = np.sort(np.argsort(-counts, kind="stable")[:_MOST_ITEMS])
    by_item = transpose(answers._replace(value=answers.value.astype(np.float32)), n_items).select(
        items
    )
    n, observed = all_pairs(transpose(by_item, answers.n_rows), by_item, threads=1)
    fewest = (
        0.8 * answers.n_rows if implied.has_groups else min(_USERS_OF_A_PAIR, answers.n_rows / 2)
    )
    counted = (n >= fewest) & ~np.isnan(observed)
    if not counted.any():
        return dict.fromkeys(["srmsr", "srmsr_by_chance"], np.nan)

    chances, weights = implied.chances(items), implied.weights
    true, squares = (chances @ np.arange(chances.shape[2]) ** power for power in (1, 2))
    mean = weights @ true
    standard = (true - mean) / np.sqrt((weights @ squares - mean**2).clip(1e-12))
    expected = (standard.T * weights @ standard)[counted]
    return {
        "srmsr": float(np.sqrt(np.mean((observed[counted] - expected) ** 2))),
        "srmsr_by_chance": float(np.sqrt(np.mean((1 - expected**2) ** 2 / n[counted]))),
    }


def _m2(categories: Array, sizes: Array, implied: Implied) -> tuple[float, int]:
    """The moments are each category but the lowest, and then each pair's product."""
    varying = np.flatnonzero(np.ptp(categories, axis=0))  # the rest can show no misfit
    if len(varying) < 3:
        return np.nan, 0
    categories, sizes = categories[:, varying], sizes[varying]
    chances, weights = implied.chances(varying), implied.weights
    values = np.arange(chances.shape[2])
    item, category = np.nonzero((values > 0) & (values < sizes[:, None]))
    left, right = np.triu_indices(len(sizes), 1)
    true = chances @ values

    def mean_products(one: Floats, other: Floats) -> Floats:
        return one.T * weights @ other

    expected = np.append(
        weights @ chances[:, item, category], mean_products(true, true)[left, right]
    )
    products = categories.T.astype(float) @ categories / len(categories)
    observed = np.append((categories[:, item] == category).mean(axis=0), products[left, right])

    # Their covariance: what the abilities explain, and then the luck of any item that two share.
    covariance = np.zeros((len(expected),) * 2)
    for span in even_spans(len(weights), 1024):
        rows = slice(*span)
        given = np.hstack([chances[rows, item, category], true[rows, left] * true[rows, right]])
        given = (given - expected) * np.sqrt(weights[rows, None])
        covariance += given.T @ given
    luck = chances @ values**2 - true**2
    pairs = len(item) + np.arange(len(left))
    covariance[pairs, pairs] += mean_products(luck, luck)[left, right]
    for shared in range(len(sizes)):
        own, its_pairs = np.flatnonzero(item == shared), pairs[(left == shared) | (right == shared)]
        chance, others = chances[:, shared, category[own]], np.delete(true, shared, axis=1)
        across = mean_products(chance * (category[own] - true[:, [shared]]), others)
        covariance[np.ix_(*[np.append(own, its_pairs)] * 2)] += np.block([
            [np.diag(weights @ chance) - mean_products(chance, chance), across],
            [across.T, mean_products(others * luck[:, [shared]], others)],
        ])  # fmt: skip

    # What the parameters could have absorbed does not count.
    columns = []
    for of_all, free in implied.derivatives:
        change = of_all[:, varying]
        moved = mean_products(change @ values, true)
        by_item = np.zeros((len(expected), len(sizes)))
        by_item[np.arange(len(item)), item] = weights @ change[:, item, category]
        by_item[pairs, left], by_item[pairs, right] = moved[left, right], moved[right, left]
        columns.append(
            by_item.sum(axis=1, keepdims=True) if free is None else by_item[:, free[varying]]
        )
    root = np.linalg.cholesky(covariance + 1e-12 * np.eye(len(expected)))
    whitened = solve_triangular(root, np.column_stack([observed - expected, *columns]), lower=True)
    misfit, slopes = whitened[:, 0], whitened[:, 1:]
    directions, strengths, _ = np.linalg.svd(
        slopes / np.linalg.norm(slopes, axis=0).clip(1e-12), full_matrices=False
    )
    n_free = int(min((strengths > 1e-6).sum(), len(strengths) - implied.n_redundant))
    absorbed = misfit @ directions[:, :n_free]
    return float(len(categories) * (misfit @ misfit - absorbed @ absorbed)), len(expected) - n_free
