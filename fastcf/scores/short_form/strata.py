"""Items whose weighted mean stands for the full score, even for a user better than any seen.

The items are cut into strata by how the best known users do on them, and one is taken from each.
"""

import numpy as np

from fastcf.arrays import Array, Floats, Singles
from fastcf.scores.short_form.covariance import Covariance
from fastcf.scores.short_form.search import Quotas

_PASSES, _FEWEST_BEST = 4, 5
# Chosen with the constants of `analysis.outsiders`. An item that nobody known gets right seems to
# add no noise, but will for better users, so only a share of each item's own variance counts.
_BEST_SHARE, _OWN_VARIANCE = 0.2, 0.3
_CANDIDATES = 5  # drawn from each stratum. More find oddities, which do not last for better users


def choose(
    marks: Singles,
    limits: Floats,
    covariance: Covariance,
    n: int,
    quotas: Quotas,
    rng: np.random.Generator,
) -> tuple[Array, Floats]:
    """The codes of `n` items, ascending, and the share of the full test that each stands for."""
    width = limits[1] - limits[0]
    best = np.argsort(-marks.sum(axis=1), kind="stable")[
        : max(int(_BEST_SHARE * len(marks)), _FEWEST_BEST)
    ]
    of_all, of_best = (
        (rows.mean(axis=0, dtype=float) - limits[0]) / width for rows in (marks, marks[best])
    )
    order = np.lexsort((rng.random(len(width)), of_best + 0.1 * of_all))
    group, seats = _groups(quotas, width, n)
    strata = [
        each
        for g in np.flatnonzero(seats)
        for each in np.array_split(order[group[order] == g], seats[g])
    ]
    weights = np.array([width[stratum].sum() for stratum in strata])
    weights /= weights.sum()

    pools = [
        quotas.vouched(rng.permutation(stratum), 1)[: min(_CANDIDATES, 4000 // n)]
        for stratum in strata
    ]
    pool = np.concatenate(pools)
    # The mean square of a weighted mean's error is its variance, plus its squared bias among all
    # users and among the best.
    units = np.append(width[pool], width.sum())
    matrix = covariance.of(pool).covariance / np.outer(units, units)
    products, with_total = matrix[:-1, :-1], matrix[-1, :-1]
    products[np.diag_indices(len(pool))] *= _OWN_VARIANCE
    for means in of_all, of_best:
        bias = means[pool] - np.average(means, weights=width)
        products += np.outer(bias, bias)
    bounds = np.cumsum([0, *map(len, pools)])
    chosen = bounds[:-1].copy()
    for stratum in [*range(n)] * _PASSES:
        own, others = slice(*bounds[stratum : stratum + 2]), weights * (np.arange(n) != stratum)
        cost = weights[stratum] * products.diagonal()[own] + 2 * (
            products[own, chosen] @ others - with_total[own]
        )
        chosen[stratum] = own.start + cost.argmin()
    items = pool[chosen]
    if (quotas.members[:, items].sum(axis=1) < quotas.needs).any():
        raise ValueError(
            "These skills overlap too much to each get their share. Lower the shares, or pass "
            "extrapolate=False."
        )
    return np.sort(items), weights[np.argsort(items)]


def _groups(quotas: Quotas, width: Floats, n: int) -> tuple[Array, Array]:
    """Each item's group, and each group's number of strata. The last group is of no skill."""
    members, needs, _ = quotas
    group = np.full(len(width), len(needs))
    by_scarcity = [
        skill for skill in np.argsort(members.sum(axis=1), kind="stable") if needs[skill]
    ]
    for is_first_pass in True, False:  # every skill has its least before any takes more
        for skill in by_scarcity:
            free = np.flatnonzero(members[skill] & (group == len(needs)))
            free = free[np.argsort(members[:, free].sum(axis=0), kind="stable")]
            group[free[: needs[skill] if is_first_pass else None]] = skill
    sizes, marks = (np.bincount(group, each, len(needs) + 1) for each in (None, width))
    seats = np.minimum(np.append(needs, 0), sizes)
    for _ in range(n - seats.sum()):
        seats[np.argmax(marks / (seats + 1e-9) * (seats < sizes))] += 1
    return group, seats
