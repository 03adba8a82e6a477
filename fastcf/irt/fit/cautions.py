"""Warnings of what a log could not settle, and of estimates that should not be trusted."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from sklearn.exceptions import ConvergenceWarning

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.grouping import keep_entries, to_csr, without_repeats
from fastcf.irt.fit.calibration import Blueprint
from fastcf.irt.fit.expectation import Point, Sample, Shard, repeat_count
from fastcf.irt.fit.exposure import Targeting
from fastcf.irt.fit.specification import Estimate, Specification
from fastcf.irt.model.families import INTERCEPT, SLOPE
from fastcf.irt.model.population import FEW_USERS
from fastcf.kernels.irt.links import linked_items

_STREAMED = 0.02  # of `Targeting.share`; simulated booklets by school year give 0.04 or more
_ENOUGH_USERS = 30  # for a thin design to be no mere toy
_STEEPEST = 20  # how many items are searched for copies
_CLEARLY_FALLING, _NEARLY_AS_MANY = -0.5, 0.6


def warn_of_streaming(sample: Sample, point: Point) -> None:
    """Beyond what the users' priors follow, only earlier answers should have chosen the items."""
    if Targeting.of(sample, point).share > _STREAMED:
        warn(
            "Abler users were given different items from the others. That is sound if only their "
            "earlier answers in this log decided it. If a school year, a track or a teacher did, "
            "pass it as groups= or covariates=; otherwise their lead is understated, and the "
            "standard errors are too small."
        )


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
    # Several marks of one answer, as by two raters, stand in for further items.
    is_marked_twice = sample.total(repeat_count, None) > 0 and spec.family.answers_count_in_full
    needed = 0 if spec.is_anchored or is_marked_twice else 3 if spec.has_unit_spread else 2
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


def _warn_of_copied_items(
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


def warn_of_runaways(
    blueprint: Blueprint, sample: Sample, spec: Specification, estimate: Estimate
) -> None:
    item_ids = blueprint.items.ids
    copies = _warn_of_copied_items(sample, spec, estimate, item_ids)
    is_unbounded = ~spec.free[INTERCEPT] | spec.family.runs_away(estimate.items)
    if (runaway := is_unbounded & np.isnan(blueprint.given[INTERCEPT]) & ~copies).any():
        warn(
            f"{runaway.sum():,} items have no finite estimate, such as "
            f"{item_ids[runaway].tolist()[0]!r}: their answers are all alike, or split "
            "the users perfectly. They are held at a large value; see items_['flag']."
            + ("" if spec.priors else " priors=True gives them finite estimates."),
            ConvergenceWarning,
        )


def warn_of_opposed_items(blueprint: Blueprint, spec: Specification, estimate: Estimate) -> None:
    slopes, ids = estimate.items[SLOPE] * estimate.population.pooled.sd, blueprint.items.ids
    rising, falling = -slopes < _CLEARLY_FALLING, slopes < _CLEARLY_FALLING
    if not spec.is_anchored and are_opposed(rising, falling):
        warn(
            f"{rising.sum():,} items, such as {ids[rising].tolist()[:5]}, run against "
            f"{falling.sum():,} others, such as {ids[falling].tolist()[:5]}. The answers cannot "
            "show which way the scale should run, and ability follows the first. If either are "
            "worded the other way round, turn them with read_marks(..., reverse=[...])."
        )


def are_opposed(rising: Array, falling: Array) -> bool:
    """Whether too many items run against the rest for them to be taken as the faulty ones."""
    return bool(falling.sum() >= max(_NEARLY_AS_MANY * rising.sum(), 2))
