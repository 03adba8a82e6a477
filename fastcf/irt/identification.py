"""Designs whose answers cannot settle the whole model."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.grouping import keep_entries, to_csr, without_repeats
from fastcf.irt import em
from fastcf.irt.expectation import Point, Sample, Shard
from fastcf.irt.families import INTERCEPT, SLOPE
from fastcf.irt.population import FEW_USERS
from fastcf.irt.specification import Estimate, Specification
from fastcf.kernels.irt.links import linked_items

# Chosen on the simulated designs of bench/designs.py. In adaptive tests of 12 to 25 items, a
# collapse gains under 0.03 in log-likelihood for each user.
_STREAMED, _TARGETED = 0.02, 0.05  # see `targeting`; booklets by school year give 0.04 or more
_SHRUNK, _COLLAPSED = 0.85, 0.5  # the median slope times the population's spread
_CONVINCING_GAIN = 0.04
_CYCLES_TO_TELL = 40

_ENOUGH_USERS = 30  # for a thin design to be no mere toy
_STEEPEST = 20  # how many items are searched for copies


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


def warn_of_streaming(sample: Sample, point: Point) -> None:
    """One normal population assumes that nothing but earlier answers decided who got what."""
    if point.population.is_one_normal and targeting(sample, point) > _STREAMED:
        warn(
            "Abler users were given different items from the others. That is sound if only their "
            "earlier answers in this log decided it. If a school year, a track or a teacher did, "
            "pass it as groups= or covariates=; otherwise their lead is understated, and the "
            "standard errors are too small."
        )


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


def warn_of_weak_designs(
    sample: Sample, spec: Specification, outcome_counts: Array, ids: pd.Index
) -> None:
    graph, users_by_item = sample.total(_links, None)
    form = connected_components(graph, directed=False)[1]
    sizes = np.bincount(form, users_by_item)
    is_anchored = np.bincount(form, ~spec.free[INTERCEPT]) * (spec.is_anchored) > 0
    loose = np.flatnonzero((sizes >= FEW_USERS) & ~is_anchored)
    if len(loose) + is_anchored.any() > 1:
        example = ids[form == loose[-1]].tolist()[0]
        warn(
            f"The log falls into {(sizes >= FEW_USERS).sum():,} parts that share no user and no "
            f"item; one has the item {example!r}. Nothing links their scales, so their users are "
            "assumed to be equally able. Compare abilities and difficulties only within a part."
        )
    n_users, n_items = spec.n_users, np.count_nonzero(spec.family.by_item(outcome_counts))
    needed = 0 if spec.is_anchored else 3 if spec.has_unit_spread else 2
    if (
        n_users >= _ENOUGH_USERS
        and needed
        and (n_items < needed or outcome_counts.sum() == n_users)
    ):
        warn(
            f"This model needs at least {needed} items, and users who answered several. With "
            f"{n_items:,} items and {outcome_counts.sum() / n_users:.3g} answers a user, the "
            "answers cannot show how far abilities differ, or how well items discriminate."
        )


def _links(shard: Shard) -> tuple[csr_array, Array]:
    """A graph that joins the items that users link, and how many users start at each item."""
    answers, n_items = shard.answers, len(shard.offsets) - 1
    edges = np.ones(n_items), (np.arange(n_items), linked_items(answers, n_items))
    firsts = answers.column[answers.start[:-1][shard.active]]
    return csr_array(edges, shape=(n_items, n_items)), np.bincount(firsts, minlength=n_items)


def warn_of_copied_items(
    sample: Sample, spec: Specification, estimate: Estimate, ids: pd.Index
) -> Array:
    """Two copies of a question each predict the other, so their slopes soar. Return which."""
    slopes, is_copy = np.abs(estimate.items[SLOPE]), np.zeros(len(ids), bool)
    steep = np.flatnonzero(spec.free[SLOPE] & (slopes > max(2 * np.median(slopes), 3)))
    steep = steep[np.argsort(-slopes[steep], kind="stable")[:_STEEPEST]]
    if len(steep) > 1:
        shared, agreed, both_scored = sample.total(_agreement, None, steep)
        varied = np.minimum(both_scored, shared - both_scored) >= FEW_USERS
        pairs = steep[np.argwhere(np.triu(varied & (agreed >= 0.995 * shared), 1))]
        if len(pairs):
            first, second = ids[pairs[0]].tolist()
            warn(
                f"The items {first!r} and {second!r} have the same answers, as copies of one "
                "question would. That inflates their discriminations and the reliability: leave "
                "one out. local_dependence() lists such pairs."
            )
        is_copy[pairs] = True
    return is_copy


def _agreement(shard: Shard, items: Array) -> Floats:
    """For each pair: the users who answered both, who answered alike, and who scored on both."""
    place = np.full(len(shard.offsets) - 1, -1)
    place[items] = np.arange(len(items))
    answers = without_repeats(keep_entries(shard.answers, place[shard.answers.column] >= 0))
    answers = answers._replace(column=place[answers.column].astype(np.uint32))

    def pairs(chosen: Array) -> Floats:
        matrix = to_csr(answers, len(items), 1.0 * chosen)
        return (matrix.T @ matrix).toarray()

    alike = sum((pairs(answers.value == k) for k in np.unique(answers.value)), np.zeros(1))
    return np.stack(np.broadcast_arrays(pairs(answers.value >= 0), alike, pairs(answers.value > 0)))
