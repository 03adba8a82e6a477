"""Tests each item by the gain in likelihood from giving it its own parameters in each group.

A short test is refitted whole for each item (Thissen, Steinberg and Wainer 1993). On a long one an
item barely moves the rest, so all are tested at once, each against its takers' posteriors from
their other answers.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc

from fastcf.arrays import Array, Floats
from fastcf.data.grouping import to_csr
from fastcf.irt.dif.study import Findings, Refit, Study
from fastcf.irt.fit import em
from fastcf.irt.fit.expectation import Point, Shard, statistics
from fastcf.irt.model.families import SLOPE, Family
from fastcf.irt.model.families.family import INTERCEPT
from fastcf.irt.model.families.priors import ItemPriors
from fastcf.kernels.irt import quadrature
from fastcf.numerics import falling_root

ENOUGH_FOR_A_SLOPE = 100  # answers in each group. With fewer, only the intercepts are freed
_MOST_REFITS, _MOST_ANSWERS_REFITTED = 60, 2e7
_UNKNOWN_ABILITIES = 1.15  # they widen an error this much, on simulated tests of 10 to 20 items
_MOST_STEPS, _SETTLED = 40, 1e-3


def likelihood_ratio(study: Study, base: Refit) -> Findings:
    sizes = study.counts.sum(axis=2)
    is_thick = np.where(study.compared, sizes, ENOUGH_FOR_A_SLOPE).min(axis=1) >= ENOUGH_FOR_A_SLOPE
    free = study.spec.free & study.tested & (study.family.is_intercept | is_thick)
    n_tests = study.tested.sum()
    is_short = n_tests <= _MOST_REFITS and n_tests * sizes.sum() <= _MOST_ANSWERS_REFITTED
    if is_short and is_thick.all():
        gain, items = _by_refits(study, base)
    else:
        gain, items = _all_at_once(study, base, free)
    df = np.where(study.tested, free.sum(axis=0) * (study.compared.sum(axis=1) - 1), np.nan)
    statistic = np.where(study.tested, 2 * gain.clip(0), np.nan)
    p_values = chdtrc(df, statistic / _williams(study))
    return Findings(
        statistic, df, p_values, _effects(study, base, items), _errors(study, base, items, free)
    )


def _by_refits(study: Study, base: Refit) -> tuple[Floats, Floats]:
    gain, items = np.zeros(len(base.freed)), base.estimate.items.copy()
    for item in np.flatnonzero(study.tested):
        other = study.refit(base.freed ^ (np.arange(len(gain)) == item), base)
        tied, apart = (other, base) if base.freed[item] else (base, other)
        gain[item] = apart.log_likelihood - tied.log_likelihood
        items[:, item] = apart.estimate.items[:, item]
    return gain, items


def _all_at_once(study: Study, base: Refit, free: Array) -> tuple[Floats, Floats]:
    shard, (n_items, n_groups) = study.apart(base), study.compared.shape
    owner, compared = np.arange(n_items).repeat(n_groups), study.compared.ravel()
    start = base.estimate.items[:, np.arange(n_items), study.first]
    tied, items = _maximise(
        shard, Point(study.family, start, shard.point.population), owner, free, compared
    )
    point = shard.point._replace(items=items[:, owner])
    apart, items = _maximise(
        shard, point, np.arange(len(owner)), free[:, owner] & compared, compared
    )
    return apart.reshape(-1, n_groups).sum(axis=1) - tied, items.reshape(-1, n_items, n_groups)


def _maximise(
    shard: Shard, point: Point, owner: Array, free: Array, counted: Array
) -> tuple[Floats, Floats]:
    """EM for each of `point`'s items alone. It stands in for the shard's items that it owns.

    Return each one's gain in log-likelihood over the shard's own parameters, and its parameters.
    """
    family, items, population = point
    users, outcomes, own = shard.by_user.row, shard.by_user.column, shard.point.family
    weight = counted[own.item_of_outcome] * 1.0
    replacing = family.outcomes_of(owner)
    pool = csr_array(
        (weight, (replacing, np.arange(len(replacing)))), (family.n_outcomes, len(replacing))
    )
    gain, of_users = np.full(family.n_items, -np.inf), shard.background.weight[users]
    for _ in range(_MOST_STEPS):
        table = family.log_table(items, population.nodes, shard.threads)
        ratio = np.exp((table[replacing] - shard.table).clip(-60, 60))
        means = quadrature.expectations(shard.weights, ratio, users, outcomes, shard.threads).clip(
            1e-30
        )
        before, gain = (
            gain,
            family.by_item(pool @ np.bincount(outcomes, of_users * np.log(means), len(ratio))),
        )
        if np.abs(gain - before).max() < _SETTLED:
            break
        counts = pool @ (
            ratio * (to_csr(shard.by_user, len(ratio), of_users / means).T @ shard.weights)
        )
        derivatives = family.derivatives(items, population.nodes, counts, shard.threads)
        at = Point(family, items, population)
        better = em.newton_step(
            at,
            counts,
            derivatives,
            ItemPriors(None, family, population, counts, free),
            shard.threads,
        )
        items = np.where(free, family.bounded(better), items)
    return gain, items


def _williams(study: Study) -> Floats:
    """How far a likelihood ratio runs above chi-square in a small table (Williams 1976)."""
    counts = study.counts * study.compared[:, :, None]
    factor = 1 / (6 * counts.sum(axis=(1, 2)).clip(1))
    for margin in counts.sum(axis=1), counts.sum(axis=2):
        inverses = np.where(margin > 0, 1 / margin.clip(1), 0).sum(axis=1)
        factor *= (margin.sum(axis=1) * inverses - 1) / ((margin > 0).sum(axis=1) - 1).clip(1)
    return 1 + factor


def _effects(study: Study, base: Refit, items: Floats) -> Floats:
    """The fall in log odds, at each group's mean ability, from the first group's item to its own.

    With partial credit, it is the one fall in every step that gives the same expected category.
    The steps' own falls can mislead: if a group never gets full marks, its first step looks easy.
    """
    abilities, every = _mean_abilities(study, base), np.arange(study.family.n_items)
    first = items[:, every, study.first]
    gaps = first[:, :, None] - items
    effects = gaps[INTERCEPT] + gaps[SLOPE] * abilities
    if len(graded := np.flatnonzero(study.family.sizes > 2)):
        family = study.family.select(graded)
        for group, ability in enumerate(abilities):
            own = _expected_category(family, items[:, graded, group], ability)
            effects[graded, group] = _fall_to(own, family, first[:, graded], ability)

    # A group whose answers are all in the lowest category, or all in the highest, has no estimate.
    n_answers, tops = study.counts.sum(axis=2), study.family.sizes[:, None] - 1
    totals = study.counts @ np.arange(study.counts.shape[2])
    is_extreme = (totals == 0) | (totals == n_answers * tops)
    endless = is_extreme | is_extreme[every, study.first, None]
    effects = np.where(endless, np.copysign(np.inf, effects), effects)
    effects[every, study.first] = 0
    return np.where(study.compared, effects, np.nan)


def _mean_abilities(study: Study, base: Refit) -> Floats:
    census, population = study.spec.census, base.estimate.population
    return population.means + census.x @ population.regression / census.n


def _errors(study: Study, base: Refit, items: Floats, free: Array) -> Floats:
    """Of the effects, from each group's information about a shift of the item and its slope.

    To that is added the doubt about the gap between the groups, which the other items measure.
    """
    shard, (n_items, n_groups) = study.apart(base), study.compared.shape
    family, nodes = shard.point.family, shard.point.population.nodes
    counts, own = statistics(shard).counts, items.reshape(len(items), -1)
    fisher = family.derivatives(own, nodes, counts, shard.threads).fisher
    levels = 1.0 * (family.is_intercept & family.used)
    of_shift, across = (
        np.einsum("ik,ijk,jk->k", levels, fisher, levels),
        (levels * fisher[SLOPE]).sum(axis=0),
    )
    of_shift, across, of_slope = (
        x.reshape(n_items, n_groups)
        for x in (of_shift.clip(min=1e-9), across, fisher[SLOPE, SLOPE])
    )
    centre = across / of_shift  # the ability at which the shift is best known
    by_slope = free[SLOPE, :, None] / (of_slope - across * centre).clip(min=1e-9)
    abilities, first = _mean_abilities(study, base), (np.arange(n_items), study.first, None)
    variances = 1 / of_shift + by_slope * (abilities - centre) ** 2
    variances += 1 / of_shift[first] + by_slope[first] * (abilities - centre[first]) ** 2
    squares = items[SLOPE] ** 2
    of_mean = 1 / (of_shift * squares)[~base.freed].sum(axis=0).clip(min=1e-9)
    return _UNKNOWN_ABILITIES * np.sqrt(
        variances + squares * (of_mean + of_mean[study.first, None])
    )


def _expected_category(family: Family, items: Floats, ability: float) -> Floats:
    chances = np.exp(family.log_table(np.ascontiguousarray(items), np.array([ability])))
    return family.by_item(chances[:, 0] * family.category_of_outcome)


def _fall_to(target: Floats, family: Family, items: Floats, ability: float) -> Floats:
    """The fall in each item's intercepts that brings its expectation to `target`."""

    def excess(fall: Floats) -> Floats:
        return _expected_category(family, items - family.is_intercept * fall, ability) - target

    longest = np.full(family.n_items, family.highest[INTERCEPT, 0])
    return falling_root(excess, -longest, longest)
