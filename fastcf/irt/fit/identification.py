"""EM for a log whose answers may not show the unit of the scale, as an adaptive test's do not."""

from dataclasses import replace

import numpy as np

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.data.grouping import to_csr
from fastcf.irt.fit import em
from fastcf.irt.fit.expectation import Point, Sample, Shard
from fastcf.irt.fit.specification import Estimate, Specification

# Chosen on the simulated designs of bench/designs.py. In adaptive tests of 12 to 25 items, a
# collapse gains under 0.03 in log-likelihood for each user.
_TARGETED = 0.05  # see `targeting`
_SHRUNK, _COLLAPSED = 0.85, 0.5  # the median slope times the population's spread
_CONVINCING_GAIN = 0.04
_CYCLES_TO_TELL = 40


def fit(
    sample: Sample, spec: Specification, start: Estimate, tol: float, max_iter: int
) -> tuple[em.Result, Specification]:
    """Run EM, and return the specification that it ended with.

    If each item is chosen so that its taker has an even chance, the answers look like tosses of a
    coin. Then a scale on which all users are alike fits as well as the true one, and the likelihood
    slides towards it. The order of the items still follows from who was given what, so with priors
    the unit is held at its usual size, and the rest is estimated.
    """
    first_stage = min(max_iter, _CYCLES_TO_TELL)
    result = em.fit(sample, spec, start, tol, first_stage)
    may_collapse = not spec.is_anchored and result.estimate.unit < _SHRUNK
    if may_collapse and targeting(sample, spec.point(result.estimate)) > _TARGETED:
        holding = replace(spec, unit_is_held=True, priors=True)
        held = em.fit(sample, holding, start, tol, max_iter)
        result = em.fit(sample, spec, held.estimate, tol, first_stage)
        gain = (result.log_likelihood - held.log_likelihood) / spec.n_users
        follows_takers = held.estimate.prior.targeting > _SHRUNK
        collapses = result.estimate.unit < (_SHRUNK if gain < _CONVINCING_GAIN else _COLLAPSED)
        if follows_takers and collapses:
            remedy = (
                "It is held at the usual size: discriminations average 1, and abilities have a "
                "standard deviation of 1."
                if spec.priors
                else "Without priors it shrinks towards nothing: use priors=True."
            )
            warn(
                "Items were matched to their users so closely, as in an adaptive test, that the "
                f"answers cannot show the unit of the scale. {remedy} To measure it, give some "
                "items at random, or pass fixed_items."
            )
            if spec.priors:
                return held, holding
    return _finish(sample, spec, result, tol, max_iter), spec


def _finish(
    sample: Sample, spec: Specification, so_far: em.Result, tol: float, most: int
) -> em.Result:
    if so_far.change <= tol or so_far.n_iter >= most:
        return so_far
    result = em.fit(sample, spec, so_far.estimate, tol, most - so_far.n_iter)
    return result._replace(n_iter=so_far.n_iter + result.n_iter)


def targeting(sample: Sample, point: Point) -> float:
    """How much of the variance of its takers' estimates the item explains, beyond chance."""
    n, sums, squares = sample.total(_takers, point)
    n_items, overall = np.count_nonzero(n), sums.sum() ** 2 / n.sum()
    total, between = squares - overall, (sums**2 / n.clip(1)).sum() - overall
    by_chance = (n_items + 4 * np.sqrt(2 * n_items)) / n.sum()  # chi-square's mean, and 4 sd
    return float(between / total - by_chance) if total > 1e-9 * n.sum() else 0.0


def _takers(shard: Shard) -> tuple[Array, Array, float]:
    answers, means, n_items = shard.answers, shard.summary[1], shard.point.family.n_items
    sums = to_csr(answers, n_items).T @ means
    n = shard.point.family.by_item(shard.outcome_counts)
    return n, sums, float(np.einsum("u,u", answers.lengths, means**2))
