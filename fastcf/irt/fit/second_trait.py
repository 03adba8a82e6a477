"""Draws the slopes together where they would measure something other than getting answers right.

Free slopes follow whatever sets users furthest apart. Where that is a taste for one option, half of
them are negative. Reversed keys give negative slopes too, but then one trait explains the answers,
and the slopes are left alone.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.sparse import diags_array
from scipy.sparse.linalg import svds

from fastcf.arrays import Floats
from fastcf.blas import one_blas_thread
from fastcf.checks import warn
from fastcf.data.grouping import row_sums, to_csr
from fastcf.irt.fit.allowances import Allowance, Fit
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.fit.repeats import one_for_each_pair
from fastcf.irt.model.families import SLOPE
from fastcf.irt.model.population import Normal
from fastcf.kernels.irt import quadrature
from fastcf.numerics import ramp

# Between these correlations of the slopes' weighted total with the plain one, the slopes go from
# free to equal. That leaves ability correlated with the total by about 0.9 or more.
_STRAYING = 0.88, 0.6
_TURNING = 0.85, 0.6  # likewise, for the first principal component
# Between these, one trait has failed. They are the standard errors, and the share, of the totals'
# variance that it leaves; and the residuals' first eigenvalue over chance's. They were chosen to
# part real exams with reversed keys from 30 items of a benchmark with a taste.
_CLEAR, _UNEXPLAINED, _SECOND_FACTOR = (2.0, 4.0), (0.1, 0.25), (1.04, 1.1)
_MOST_USERS = 500  # more would show the slight second factor that every real exam has
_ENOUGH_ITEMS = 10, 20  # to show such a factor
_RIGHT_OR_WRONG = 0.7, 0.9  # the share of such items. A rating scale may well have reversed ones
_SAMPLED, _FULL, _ENOUGH_USERS = (500, 120), (0.3, 0.6), (30, 100)  # for that component
_WHOLLY_HELD = 0.25


def allow_for(fit: Fit, outcome_counts: Floats, ids: pd.Index) -> tuple[Fit, Floats | None]:
    """Also the items under free slopes, if their pattern is clearly a trait of its own."""
    family, slopes = fit.spec.family, fit.estimate.items[SLOPE]
    size = np.sqrt(np.mean(slopes**2)) + 1e-12
    alike = slopes.mean() / size  # the correlation, were answers unrelated
    weight = ramp((family.sizes == 2).mean(), *_RIGHT_OR_WRONG) * fit.spec.has_unit_spread
    if not weight or family.n_items < 3:
        return fit, None
    counts = family.by_item(outcome_counts).clip(min=1)
    usual = family.by_item(outcome_counts * family.category_of_outcome) / counts
    ahead = fit.sample.of_one_shard(_straying_of_first_component, fit.point, usual)
    if alike > _STRAYING[0] and not ahead:
        return fit, None
    products = fit.sample.total(_totals, None, slopes, usual)
    weighted_sd, plain_sd = np.sqrt(products.diagonal()) + 1e-12
    correlation = max(products[0, 1] / (weighted_sd * plain_sd), alike)
    if not (weight := weight * max(ramp(correlation, *_STRAYING), ahead)):
        return fit, None
    of_totals, of_residuals = fit.sample.of_one_shard(_failure_of_one_trait, fit.point, usual)
    if not (weight := weight * max(of_totals, of_residuals)):
        return fit, None
    warn(
        "The strongest pattern in these answers is not ability: it helps far more on some items "
        "than on others, as a taste for one option would. So that ability follows right answers, "
        f"the discriminations are drawn {weight:.0%} of the way together. It helps least on "
        f"{ids[np.argsort(slopes)[:3]].tolist()}. If such items are worded the other way round, "
        "turn them with read_marks(..., reverse=[...]), or fit with priors=False."
    )
    drawn = (1 - weight) * slopes / weighted_sd + weight / plain_sd
    drawn *= ((1 - weight) * size + weight) / np.sqrt(np.mean(drawn**2))
    missed, n_users = 1 - correlation**2, fit.spec.n_users
    found = Allowance(missed, 2 * missed * np.sqrt((1 - missed + 1 / n_users) / n_users), weight)
    held = _holding(fit, drawn, weight, outcome_counts).noting("second_trait", found)
    return held, fit.estimate.items if weight > 0.5 else None


def _holding(fit: Fit, slopes: Floats, weight: float, outcome_counts: Floats) -> Fit:
    """As in Rasch's model, the spread is then free. Guesses are held, or they would take over."""
    family, old = fit.spec.family, fit.estimate
    spec = replace(fit.spec, free=fit.spec.free & family.is_intercept, has_unit_spread=False)
    start = fit.spec.start(outcome_counts, np.full(old.items.shape, np.nan), Normal(0.0, 1.0))
    start.items[:] += family.is_guess * (1 - weight) * (old.items - start.items)
    start.items[SLOPE] = slopes
    held = fit.run(spec, start)
    # At first, what holding them does comes in by degrees too.
    new, share = fit.spec.on_convention(held.estimate), ramp(weight, 0, _WHOLLY_HELD)
    if share == 1:
        return held
    return held.moved_to(fit.spec.nearest(share * new.flat() + (1 - share) * old.flat(), old))


@one_blas_thread()
def _straying_of_first_component(shard: Shard, usual: Floats) -> float:
    """From 0 to 1. A fit clings to ability as a taste grows, and then leaps. This turns sooner, and
    by degrees. It needs a fairly full table."""
    n_users, n_items = shard.answers.n_rows, len(usual)
    users, items = (
        np.linspace(0, n - 1, min(n, most)).astype(int)
        for n, most in zip((n_users, n_items), _SAMPLED, strict=True)
    )
    trust = ramp(len(shard.answers.value) / (n_users * n_items), *_FULL) * ramp(
        n_users, *_ENOUGH_USERS
    )
    if not trust:
        return 0.0
    answers = one_for_each_pair(shard.answers.select(users))
    table = to_csr(answers, n_items, answers.value - usual[answers.column])[:, items].toarray()
    products = table.T @ table
    values, vectors = eigh(products, subset_by_index=[len(items) - 1] * 2)
    correlation = abs(vectors.sum()) * np.sqrt(values[0] / (products.sum() + 1e-12))
    return trust * ramp(correlation, *_TURNING)


def _totals(shard: Shard, slopes: Floats, usual: Floats) -> Floats:
    """Sums of products of the users' weighted and plain totals, each about the usual one."""
    answers = shard.answers
    surprises = to_csr(answers, len(slopes), answers.value - usual[answers.column])
    totals = surprises @ np.column_stack([slopes, np.ones_like(slopes)])
    return np.einsum("ui,uj->ij", totals, totals)


@one_blas_thread()
def _failure_of_one_trait(shard: Shard, usual: Floats) -> tuple[float, float]:
    """From 0 to 1: how clearly the totals vary more than it allows, and a second factor shows."""
    shard = shard.independent()
    answers, family = shard.answers, shard.point.family
    means, squares = (
        family.by_item(np.exp(shard.table) * family.category_of_outcome[:, None] ** power)
        for power in (1, 2)
    )
    right, met = row_sums(answers, answers.value), to_csr(answers, len(means))
    at_nodes = (right[:, None] - met @ means) ** 2 - met @ (squares - means**2)
    excess = np.einsum("uq,uq->u", shard.weights, at_nodes)
    of_totals = ramp(excess.sum() / np.sqrt(excess @ excess + 1e-12), *_CLEAR)
    of_totals *= ramp(excess.sum() / (((right - met @ usual) ** 2).sum() + 1e-12), *_UNEXPLAINED)

    expected = quadrature.expectations(
        shard.weights, means, answers.row, answers.column, shard.threads
    )
    residuals = to_csr(answers, len(means), answers.value - expected)
    residuals = residuals.copy()  # `power` merges repeats in place, and the indices are ours
    residuals = residuals @ diags_array((residuals.power(2).sum(axis=0) + 1e-12) ** -0.5)
    n_users, n_items = residuals.shape
    start = np.random.default_rng(0).normal(size=min(n_users, n_items))
    first = svds(residuals, 1, v0=start, return_singular_vectors=False)[0]
    # Marchenko and Pastur's edge. The trait's own share of the variance goes to the other factors.
    by_chance = (1 + np.sqrt(n_items / min(n_users, _MOST_USERS))) ** 2 * n_items / (n_items - 1)
    return of_totals, ramp(first**2 / by_chance, *_SECOND_FACTOR) * ramp(n_items, *_ENOUGH_ITEMS)
