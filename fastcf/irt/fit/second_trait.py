"""Draws the slopes together where they would measure something other than getting answers right.

Free slopes follow whatever sets users furthest apart. Where that is a taste for one option, half of
them are negative. Reversed keys give negative slopes too, but then one trait explains the answers,
and the slopes are left alone.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import svds

from fastcf.arrays import Floats
from fastcf.blas import one_blas_thread
from fastcf.checks import warn
from fastcf.data.grouping import row_sums, to_csr
from fastcf.irt.fit.allowances import Allowance, Fit
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.model.families import SLOPE
from fastcf.irt.model.population import Normal
from fastcf.kernels.irt import quadrature
from fastcf.numerics import ramp

# Between these correlations of the slopes' weighted total with the plain one, the slopes go from
# free to equal. That leaves ability correlated with the total by about 0.9 or more.
_STRAYING = 0.88, 0.6
# Between these, one trait has failed: standard errors of the totals' variance, and the residuals'
# first eigenvalue over chance's. They part reversed keys from 30 items of a benchmark with a taste.
_UNEXPLAINED, _SECOND_FACTOR = (2.0, 4.0), (1.04, 1.1)
_MOST_USERS = 1000  # more would show the slight second factor that every real exam has


def allow_for(fit: Fit, outcome_counts: Floats) -> Fit:
    family, slopes = fit.spec.family, fit.estimate.items[SLOPE]
    if (family.sizes > 2).any() or not fit.spec.has_unit_spread or family.n_items < 3:
        return fit
    counts, size = family.by_item(outcome_counts), np.sqrt(np.mean(slopes**2))
    if (alike := slopes.mean() / size) > _STRAYING[0]:  # the correlation, were answers unrelated
        return fit
    products = fit.sample.total(_totals, None, slopes, outcome_counts[1::2] / counts.clip(min=1))
    weighted_sd, plain_sd = np.sqrt(products.diagonal()) + 1e-12
    correlation = max(products[0, 1] / (weighted_sd * plain_sd), alike)
    if not (weight := ramp(correlation, *_STRAYING)):
        return fit
    if not (weight := weight * fit.sample.of_one_shard(_failure_of_one_trait, fit.point)):
        return fit
    warn(
        "The strongest pattern in these answers is not ability: it helps far more on some items "
        "than on others, as a taste for one option would. So that ability follows right answers, "
        f"the discriminations are drawn {weight:.0%} of the way together. If some items are worded "
        "the other way round, turn them with read_marks(..., reverse=[...])."
    )
    drawn = (1 - weight) * slopes / weighted_sd + weight / plain_sd
    drawn *= ((1 - weight) * size + weight) / np.sqrt(np.mean(drawn**2))
    missed, n_users = 1 - correlation**2, fit.spec.n_users
    error = 2 * missed * np.sqrt((1 - missed + 1 / n_users) / n_users)
    return _holding(fit, drawn, outcome_counts).noting(
        "second_trait", Allowance(missed, error, weight)
    )


def _holding(fit: Fit, slopes: Floats, outcome_counts: Floats) -> Fit:
    """As in Rasch's model, the spread of ability is then free."""
    free = fit.spec.free.copy()
    free[SLOPE] = False
    spec = replace(fit.spec, free=free, has_unit_spread=False)
    start = spec.start(outcome_counts, np.full(free.shape, np.nan), Normal(0.0, 1.0))
    start.items[SLOPE] = slopes
    return fit.run(spec, start)


def _totals(shard: Shard, slopes: Floats, share_right: Floats) -> Floats:
    """Sums of products of the users' weighted and plain totals, each about the usual one."""
    answers = shard.answers
    surprises = to_csr(answers, len(slopes), answers.value - share_right[answers.column])
    totals = surprises @ np.column_stack([slopes, np.ones_like(slopes)])
    return np.einsum("ui,uj->ij", totals, totals)


@one_blas_thread()
def _failure_of_one_trait(shard: Shard) -> float:
    """From 0 to 1: how clearly the totals vary more than it allows, or a second factor shows."""
    shard = shard.independent()
    answers, chances = shard.answers, np.exp(shard.table[1::2])
    right, met = row_sums(answers, answers.value), to_csr(answers, len(chances))
    at_nodes = (right[:, None] - met @ chances) ** 2 - met @ (chances * (1 - chances))
    excess = np.einsum("uq,uq->u", shard.weights, at_nodes)
    unexplained = excess.sum() / np.sqrt(excess @ excess + 1e-12)

    expected = quadrature.expectations(
        shard.weights, chances, answers.row, answers.column, shard.threads
    )
    residuals = to_csr(answers, len(chances), answers.value - expected)
    residuals = residuals @ diags_array((residuals.power(2).sum(axis=0) + 1e-12) ** -0.5)
    n_users, n_items = residuals.shape
    start = np.random.default_rng(0).normal(size=min(n_users, n_items))
    first = svds(residuals, 1, v0=start, return_singular_vectors=False)[0]
    # Marchenko and Pastur's edge. The trait's own share of the variance goes to the other factors.
    by_chance = (1 + np.sqrt(n_items / min(n_users, _MOST_USERS))) ** 2 * n_items / (n_items - 1)
    return max(ramp(unexplained, *_UNEXPLAINED), ramp(first**2 / by_chance, *_SECOND_FACTOR))
