"""What a fit reads of the answers. All of it adds over users, so it serves a cluster too."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.special import logsumexp

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import to_csr
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.fit.repeats import one_for_each_pair
from fastcf.irt.multi.parameters import LARGEST, Parameters
from fastcf.irt.multi.structure import BY_SKILLS, GENERAL
from fastcf.kernels.irt.propagation import Beliefs, beliefs, gradient_sums
from fastcf.kernels.runtime.threads import balanced_spans, run
from fastcf.numerics import add

T = TypeVar("T")

_ANSWERS_IN_A_CHUNK, _MOST_CHUNKS, _MOST_NUMBERS = 5000, 64, 2e6


class Sums(NamedTuple):
    log_likelihood: float  # without the terms that the prior and the categories' widths add
    gradient: Floats  # as `Parameters.table`
    products: Floats  # of abilities: their posterior second moments


def in_chunks(
    answers: Rows, at: Parameters, threads: int, use: Callable[[Rows, Beliefs], T]
) -> list[T]:
    """`use` of each chunk of users and their beliefs. The chunks follow from the answers alone."""
    items, results = at.for_kernels, {}
    per_user = at.structure.size * (3 if items.general else at.structure.size + 1)
    budget = max(_ANSWERS_IN_A_CHUNK, len(answers.column) / _MOST_CHUNKS)
    costs = (answers.lengths + 1) / budget + per_user / _MOST_NUMBERS

    def task(first: int, last: int) -> None:
        part = answers._replace(start=answers.start[first : last + 1])
        results[first] = use(part, beliefs(part, items))

    run(task, balanced_spans(costs, 1), threads)
    return [results[first] for first in sorted(results)]


def variances(found: Beliefs, at: Parameters) -> Floats:
    """[user, dimension]."""
    is_general = at.structure.kind == GENERAL
    return found.covariance[:, 1] if is_general else found.covariance.diagonal(axis1=1, axis2=2)


def likelihood(shard: Shard, at: Parameters) -> Sums:
    def use(part: Rows, found: Beliefs) -> Sums:
        products = np.zeros(at.correlations.shape)
        if at.structure.kind == BY_SKILLS:
            products = found.mean.T @ found.mean + found.covariance.sum(axis=0)
        gradient = gradient_sums(part, found.scores, *at.table.shape)
        return Sums(found.log_likelihood.sum(), gradient, products)

    return add(in_chunks(_answers(shard), at, shard.threads, use))


def likelihood_correction(shard: Shard, at: Parameters, n_draws: int) -> float:
    """The likelihood by importance sampling from the beliefs, less that of the propagation."""

    def use(part: Rows, found: Beliefs) -> float:
        entries, rng = slice(part.start[0], part.start[-1]), np.random.default_rng(part.start[0])
        item, user = part.column[entries], np.arange(part.n_rows).repeat(part.lengths)
        outcome = at.for_kernels.first_outcome[item] + part.value[entries]
        lower, upper = at.for_kernels.lower[outcome, None], at.for_kernels.upper[outcome, None]
        # Opposite draws cancel most of the posterior's skew.
        normals = rng.normal(size=(*found.mean.shape, n_draws // 2))
        normals = np.concatenate([normals, -normals], axis=2)
        abilities, log_volume = _drawn(found, at, normals)
        z = np.einsum(
            "as,asd->ad", at.slopes[item], abilities[user[:, None], at.structure.dimension[item]]
        )
        odds = np.exp(-z.clip(-LARGEST, LARGEST))
        by_user = csr_array((np.ones(len(item)), np.arange(len(item)), part.start - part.start[0]))
        pulled = abilities if at.for_kernels.general else at.for_kernels.prior_precision @ abilities
        log_weights = by_user @ np.log(odds / ((1 + lower * odds) * (odds + upper)))
        log_weights += (normals**2 - abilities * pulled).sum(axis=1) / 2
        sampled = logsumexp(log_weights, axis=1) - np.log(n_draws) + log_volume
        return float((sampled - found.log_likelihood).sum())

    return add(in_chunks(_answers(shard), at, shard.threads, use))


def _drawn(found: Beliefs, at: Parameters, normals: Floats) -> tuple[Floats, Floats]:
    """[user, dimension, draw], and half the log-determinant of each user's covariance."""
    if at.structure.kind != GENERAL:
        root = np.linalg.cholesky(found.covariance)
        return found.mean[..., None] + root @ normals, np.linalg.slogdet(root)[1]
    shared = found.covariance[:, 0] / np.sqrt(found.covariance[:, :1, 0])
    own = np.sqrt((found.covariance[:, 1] - shared**2).clip(0))
    own[:, 0], shared[:, 0] = shared[:, 0], 0
    departures = shared[..., None] * normals[:, :1] + own[..., None] * normals
    return found.mean[..., None] + departures, np.log(own).sum(axis=1)


def census(shard: Shard, width: int) -> tuple[int, Array]:
    """The users, and the answers by [item, category]."""
    answers, n_items = _answers(shard), len(shard.offsets) - 1
    outcomes = answers.column.astype(np.int64) * width + answers.value
    return answers.n_rows, np.bincount(outcomes, minlength=n_items * width).reshape(-1, width)


def moments(shard: Shard, at: Parameters) -> Floats:
    """[3, dimension]: the sums of the posterior means, of their squares and of the variances."""

    def use(_: Rows, found: Beliefs) -> Floats:
        return np.array([found.mean, found.mean**2, variances(found, at)]).sum(axis=1)

    return add(in_chunks(_answers(shard), at, shard.threads, use))


def covariance_times(shard: Shard, centre: Floats, scale: Floats, vectors: Floats) -> Floats:
    """The products of different items' standardised categories, times `vectors`."""
    answers = _answers(shard)
    values = (answers.value - centre[answers.column]) * scale[answers.column]
    matrix = to_csr(answers, len(centre), values)
    return (
        matrix.T @ (matrix @ vectors)
        - np.bincount(answers.column, values**2, len(centre))[:, None] * vectors
    )


def item_information(shard: Shard, at: Parameters) -> Floats:
    """[item, parameter, parameter]: the sums of products of each item's own scores."""
    n_items, width = at.table.shape

    def use(part: Rows, found: Beliefs) -> Floats:
        item, scores = _scores(part, found, at)
        rows, columns = np.triu_indices(width)
        by_item = csr_array(
            (np.ones(len(item)), item, np.arange(len(item) + 1)), (len(item), n_items)
        )
        out = np.empty((n_items, width, width))
        out[:, rows, columns] = out[:, columns, rows] = by_item.T @ (
            scores[:, rows] * scores[:, columns]
        )
        return out

    return add(in_chunks(_answers(shard), at, shard.threads, use))


def joint_information(shard: Shard, at: Parameters, with_items: bool) -> Floats:
    """The sums of products of users' scores: for the items' used parameters, then correlations."""
    width, used = at.table.shape[1], np.flatnonzero(at.is_used)
    rows, columns = np.tril_indices(at.structure.size if at.structure.kind == BY_SKILLS else 0, -1)

    def use(part: Rows, found: Beliefs) -> Any:
        of_correlations = np.zeros((part.n_rows, len(rows)))
        if len(rows):
            inverse = at.for_kernels.prior_precision
            second = found.covariance + found.mean[:, :, None] * found.mean[:, None]
            of_correlations = (inverse @ second @ inverse - inverse)[:, rows, columns]
        if not with_items:
            return of_correlations
        item, scores = _scores(part, found, at)
        places = (item[:, None].astype(np.int64) * width + np.arange(width)).ravel()
        starts = (part.start - part.start[0]).astype(np.int64) * width
        of_items = csr_array((scores.ravel(), places, starts), (part.n_rows, at.table.size))
        return hstack([of_items[:, used], of_correlations], "csr")

    total = np.zeros((len(rows) + len(used) * with_items,) * 2)
    for scores in in_chunks(_answers(shard), at, shard.threads, use):
        for first in range(0, scores.shape[0], 1000):
            dense = (
                scores[first : first + 1000].toarray()
                if with_items
                else scores[first : first + 1000]
            )
            total += dense.T @ dense
    return total


def _scores(part: Rows, found: Beliefs, at: Parameters) -> tuple[Array, Floats]:
    """Each answer's item, and its derivatives in all of that item's parameters."""
    entries, n_slopes = slice(part.start[0], part.start[-1]), at.n_slopes
    item, category = part.column[entries], part.value[entries].astype(np.intp)
    gaps = np.where(at.has_intercept[:, 1:], -np.diff(at.intercepts), np.inf).clip(min=1e-3)
    of_width = np.pad(1 / np.expm1(gaps), ((0, 0), (1, 1)))[item, category]
    of_intercepts, rows = np.zeros((len(item), at.intercepts.shape[1] + 2)), np.arange(len(item))
    of_intercepts[rows, category] = found.scores[:, n_slopes] + of_width
    of_intercepts[rows, category + 1] = found.scores[:, n_slopes + 1] - of_width
    return item, np.hstack([found.scores[:, :n_slopes], of_intercepts[:, 1:-1]])


def _answers(shard: Shard) -> Rows:
    return shard.answers if shard.repeats is None else one_for_each_pair(shard.answers)
