"""Lets a user's prior follow which items they were given, as it should when school years differ.

One normal population understates the lead of users who got harder items, and those items'
difficulty. So the leading patterns of who met what become terms of the regression of ability.

That would count answers twice where they chose the items themselves, as in a routed or an adaptive
test, for which the plain model is right. The terms fade out as a log looks more like one.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, eigsh

from fastcf.arrays import Floats
from fastcf.blas import one_blas_thread
from fastcf.data.grouping import to_csr, without_repeats
from fastcf.irt.fit.allowances import Allowance, Fit
from fastcf.irt.fit.expectation import Point, Sample, Shard, census
from fastcf.irt.model.population import COEFFICIENT_SD, Background, Census, Population
from fastcf.numerics import ramp

_MOST_PATTERNS = 12
_PATTERN_SD = 0.5  # of its effect, in the population's spread
_INFORMATION = 0.6  # roughly, of one user about such an effect
_FEWEST_USERS = 2 * _MOST_PATTERNS
# The terms come in between each pair of values, which part the designs of bench/allowances.py.
_WORTH_A_SEARCH, _CLEAR = (2.0, 5.0), (3.0, 7.0)  # standard deviations of chance
_NOT_STOPPED, _NOT_ROUTED = (0.05, 0.2), (0.04, 0.14)
# Over the number of users, these widen those ranges, since one answer moves a small class further.
_SLOWER_TO_CLEAR, _SLOWER_TO_TELL = np.array([0, 400]), np.array([-20, 2])
_USERS_TO_SHOW_AN_EDGE = 100
_POWERS = np.arange(1, 6)  # of a polynomial that can follow a step


class Targeting(NamedTuple):
    """How much of the variance of its takers' estimates the item explains."""

    share: float  # beyond chance and four of its standard deviations
    z: float  # in chance's standard deviations

    @classmethod
    def of(cls, sample: Sample, point: Point) -> Self:
        n, sums, squares = sample.total(_takers, point)
        n_items, overall = np.count_nonzero(n), sums.sum() ** 2 / n.sum()
        total, between = squares - overall, (sums**2 / n.clip(1)).sum() - overall
        share = between / total if total > 1e-9 * n.sum() else 0.0
        chance_sd = np.sqrt(2 * n_items)  # of a chi-square
        z = (share * n.sum() - n_items) / chance_sd
        return cls(float((z - 4) * chance_sd / n.sum()), float(z))


def _takers(shard: Shard) -> tuple[Floats, Floats, float]:
    answers, family = shard.answers, shard.point.family
    leads = _leads(shard, shard.summary)
    sums = to_csr(answers, family.n_items).T @ leads
    return family.by_item(shard.outcome_counts), sums, (answers.lengths * leads**2).sum()


def _leads(shard: Shard, summary: Floats) -> Floats:
    """Of each user's estimate over their prior, in the grid's units."""
    return summary[1] - shard.priors(shard.point.population)[0]


def with_terms(fit: Fit) -> Fit | None:
    """The fit to go on from, with coefficients of 0; or None if exposure gets no weight."""
    sample, old = fit.sample, fit.estimate.population
    z, n_users = Targeting.of(sample, fit.point).z, fit.spec.census.heads.sum()
    if not (weight := ramp(z, *(_WORTH_A_SEARCH + _SLOWER_TO_CLEAR / n_users))):
        return None
    loadings, weight = sample.of_one_shard(_loadings, fit.point, weight)
    if not weight:
        return None
    sums = sample.total(_census, None, loadings, len(old.means))
    sample.describe(partial(_placed, loadings, *_expected_scores(sums)))
    spec = replace(fit.spec, census=sample.total(census, None, len(old.means)))
    regression = np.append(old.coefficients, np.zeros(loadings.shape[1]))
    population = Population.of(old.means, old.spreads, regression, spec.census)
    start = fit.result._replace(estimate=fit.estimate._replace(population=population))
    return replace(fit, spec=spec, result=start).noting("exposure", Allowance(weight=weight))


def with_size_noted(fit: Fit) -> Fit:
    population, found = fit.estimate.population, fit.allowances.get("exposure", Allowance())
    size = population.exposure.sd(fit.spec.census) / population.pooled.sd
    return fit.noting("exposure", found._replace(estimate=size))


@one_blas_thread()
def _loadings(shard: Shard, weight: float) -> tuple[Floats, float]:
    """[item, pattern], scaled so that a coefficient's usual prior gives them their weight."""
    if (n_users := np.count_nonzero(shard.answers.lengths)) < _FEWEST_USERS:
        return np.empty(0), 0.0
    loadings, strengths = _leading_patterns(_met(shard))
    if not len(strengths):
        return loadings, 0.0
    sums = _census(shard, loadings, len(shard.point.population.means))
    weight *= _credence(shard, _placed(loadings, *_expected_scores(sums), shard).exposure)
    variance = weight / (weight / _PATTERN_SD**2 + (1 - weight) * _INFORMATION * n_users)
    spreads = _scores(shard, loadings)[shard.active].std(axis=0)
    return loadings * np.sqrt(strengths * variance) / (COEFFICIENT_SD * spreads), weight


def _met(shard: Shard) -> sparse.csr_array:
    return to_csr(without_repeats(shard.answers), len(shard.offsets) - 1)


def _scores(shard: Shard, loadings: Floats) -> Floats:
    """[user, pattern]: the mean over their items."""
    met = _met(shard)
    return met @ loadings / np.diff(met.indptr).clip(min=1)[:, None]


def _leading_patterns(met: sparse.csr_array) -> tuple[Floats, Floats]:
    """By correspondence analysis, with how far each stands out from noise and from those left out.

    Padded counts keep the patterns off tiny cliques (Qin and Rohe 2013).
    """
    by_user, by_item = met.sum(axis=1), met.sum(axis=0)
    of_users, of_items = ((counts + counts.mean() / 2) ** -0.5 for counts in (by_user, by_item))
    scaled = sparse.diags_array(of_users) @ met @ sparse.diags_array(of_items)
    rows, columns = by_user * of_users / met.nnz, by_item * of_items  # what independence gives
    centred = aslinearoperator(scaled) - aslinearoperator(rows[:, None]) @ aslinearoperator(
        columns[None]
    )
    squares = scaled.data @ scaled.data - 2 * rows @ scaled @ columns
    squares += (rows @ rows) * (columns @ columns)
    if squares < 1e-9:  # everybody met the same items, though some did so more often
        return np.empty((len(columns), 0)), np.empty(0)
    n_wanted = min(_MOST_PATTERNS + 1, len(columns) - 1)
    start = np.random.default_rng(0).normal(size=len(columns))
    values, vectors = eigsh(centred.T @ centred, n_wanted, v0=start, tol=1e-4)
    noise = squares * (len(rows) ** -0.5 + len(columns) ** -0.5) ** 2  # Marchenko and Pastur's edge
    strengths = 1 - max(noise, values[0], 1e-9) / values.clip(min=1e-12)
    kept = strengths > 0
    return vectors[:, kept] * of_items[:, None], strengths[kept]


def _census(shard: Shard, loadings: Floats, n_groups: int) -> Census:
    background = shard.background._replace(exposure=_scores(shard, loadings))
    return Census.of(background.select(shard.active), n_groups)


def _expected_scores(sums: Census) -> tuple[Floats, Floats]:
    """Their regression on the groups and on the covariates, which so keep their own effects."""
    n, named = sums.n.clip(min=1e-9), slice(sums.n_covariates)
    gram = sums.xx.sum(axis=0) - (sums.x.T / n) @ sums.x
    slopes = np.linalg.lstsq(gram[named, named], gram[named, named.stop :])[0]
    return (sums.x[:, named.stop :] - sums.x[:, named] @ slopes) / n[:, None], slopes


def _placed(loadings: Floats, by_group: Floats, slopes: Floats, shard: Shard) -> Background:
    users = shard.background
    scores = _scores(shard, loadings) - by_group[users.group] - users.covariates @ slopes
    return users._replace(exposure=scores * (shard.answers.lengths > 0)[:, None])


def _credence(shard: Shard, scores: Floats) -> float:
    """From 0 to 1: how clearly ability follows these scores, other than through the answers."""
    met, leads = _met(shard)[shard.active], _leads(shard, shard.summary)[shard.active]
    foretold, explained = _regression(leads, scores[shard.active])
    clarity = ramp(
        len(leads) * explained / np.sqrt(2 * scores.shape[1]),
        *(_CLEAR + _SLOWER_TO_CLEAR / len(leads)),
    )
    # A rule for stopping only takes items away. Booklets give some in place of others.
    n, gains = met.sum(axis=0).clip(min=1), met.T @ foretold
    fewer, more = sorted([gains.clip(min=0).sum(), (-gains).clip(min=0).sum()])
    # A routing test is among the items whose takers differ in their exposure.
    variety = (met.T @ foretold**2 / n - (gains / n) ** 2).clip(min=1e-12)
    slack = _slack(shard, foretold, variety * (n @ variety) / (n @ variety**2))
    return (
        clarity
        * ramp(fewer / (more + 1e-12), *_NOT_STOPPED)
        * ramp(slack, *(_NOT_ROUTED + _SLOWER_TO_TELL / len(leads)))
    )


def _slack(shard: Shard, foretold: Floats, item_weights: Floats) -> float:
    """How loosely exposure follows the answers to some items. It is about 0 or less if they chose.

    Where only ability joins the two, they correlate less than those answers do with ability. And a
    cut leaves a sharp edge, which is lost when each user's scatter about the line is mirrored.
    """
    table = shard.table * item_weights[shard.point.family.item_of_outcome, None]
    summary = shard.summary_under(table)
    leads, doubt = _leads(shard, summary)[shard.active], summary[2, shard.active].mean()
    line, explained = _regression(leads, foretold[:, None])
    as_given, mirrored = (
        1 - _regression(foretold, np.tanh(each / (leads.std() + 1e-9))[:, None] ** _POWERS)[1]
        for each in (leads - leads.mean(), 2 * line - leads + leads.mean())
    )
    reliability = leads.var() / (leads.var() + doubt) + 1e-9
    edge = max(1 - as_given / (mirrored + 1e-9), 0) / (1 + _USERS_TO_SHOW_AN_EDGE / len(leads))
    return 1 - explained / reliability - edge / 2


def _regression(y: Floats, x: Floats) -> tuple[Floats, float]:
    """The fitted values about their mean, and the adjusted R squared."""
    y, x = y - y.mean(), x - x.mean(axis=0)
    coefficients, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-6)
    fitted = x @ coefficients
    left = ((y - fitted) ** 2).sum() / max(len(y) - 1 - rank, 1)
    return fitted, 1 - left / (y.var(ddof=1) + 1e-12)
