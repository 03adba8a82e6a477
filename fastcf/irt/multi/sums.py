"""What a fit reads of the answers. All of it adds over users, so it serves a cluster too."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from fastcf.arrays import Array, Floats
from fastcf.data.grouping import to_csr
from fastcf.irt.fit.raters.panel import by_rater
from fastcf.irt.fit.repeats import one_for_each_pair
from fastcf.irt.model.population import Census
from fastcf.irt.multi.parameters import LARGEST, Parameters
from fastcf.irt.multi.population import design_matrix
from fastcf.irt.multi.records import Chunk, UserRecords
from fastcf.irt.multi.structure import BY_SKILLS, GENERAL
from fastcf.kernels.irt.propagation import Beliefs, gradient_sums
from fastcf.numerics import add


class Gradient(NamedTuple):
    table: Floats
    correlations: Floats
    regression: Floats
    log_spreads: Floats
    severity: Floats


def likelihood(records: UserRecords, at: Parameters) -> tuple[float, Gradient]:
    """Without the terms that the correlations' determinant and the categories' widths add. In
    place of the correlations' gradient, it has the standardised abilities' second moments."""
    population = at.population

    def use(chunk: Chunk) -> tuple[float, Gradient]:
        found, weight = chunk.found, chunk.background.weight
        if (weight != 1).any():
            found.scores[:] *= weight[chunk.user, None]
        products, severity = np.zeros(at.correlations.shape), np.zeros(0)
        regression, log_spreads = 0 * population.regression, 0 * population.log_spreads
        if at.structure.kind == BY_SKILLS:
            gaps, covariance = _standardised(chunk)
            products = gaps.T * weight @ gaps + np.tensordot(weight, covariance, 1)
        if not population.is_standard:
            design = design_matrix(chunk.background, len(log_spreads)).T * weight
            by_mean, by_spread = _scores_of_priors(chunk)
            regression, log_spreads = design @ by_mean, (design @ by_spread)[: len(log_spreads)]
        if at.panel is not None:
            severity = -by_rater(chunk.rater, len(at.severity), chunk.by_offset)
        table = gradient_sums(chunk.answers, found.scores, *at.table.shape)
        gradient = Gradient(table, products, regression, log_spreads, severity)
        return float(weight @ found.log_likelihood), gradient

    return add(records.in_chunks(at, use))


def _standardised(chunk: Chunk) -> tuple[Floats, Floats]:
    """The main abilities' posterior mean and covariance, about their priors and in their units."""
    main = slice(chunk.at.structure.n_main)
    mean, covariance = chunk.found.mean[:, main], chunk.found.covariance[:, main, main]
    if chunk.at.population.is_standard:
        return mean, covariance
    scale = chunk.context.prior_scale[:, main]
    gaps = (mean - chunk.context.prior_mean[:, main]) / scale
    return gaps, covariance / (scale[:, :, None] * scale[:, None])


def _scores_of_priors(chunk: Chunk) -> tuple[Floats, Floats]:
    """By user: the derivatives in their prior's means, and in its log spreads."""
    at, (gaps, covariance) = chunk.at, _standardised(chunk)
    inverse = np.eye(1) if at.structure.kind == GENERAL else at.for_kernels.prior_precision
    by_spread = gaps * (gaps @ inverse) + (covariance * inverse).sum(axis=2) - 1
    if at.structure.kind != BY_SKILLS:
        by_spread = by_spread.sum(axis=1, keepdims=True)
    return gaps @ inverse / chunk.context.prior_scale[:, : len(inverse)], by_spread


def likelihood_correction(records: UserRecords, at: Parameters, n_draws: int) -> float:
    """The likelihood by importance sampling from the beliefs, less that of the propagation."""

    def use(chunk: Chunk) -> float:
        part, found, item, (prior_mean, scale, offset, weight) = (
            chunk.answers,
            chunk.found,
            chunk.item,
            chunk.context,
        )
        outcome = at.for_kernels.first_outcome[item] + part.value[chunk.entries]
        lower, upper = at.for_kernels.lower[outcome, None], at.for_kernels.upper[outcome, None]
        # Opposite draws cancel most of the posterior's skew.
        normals = np.random.default_rng(part.start[0]).normal(
            size=(*found.mean.shape, n_draws // 2)
        )
        normals = np.concatenate([normals, -normals], axis=2)
        abilities, log_volume = _drawn(found, at, normals)
        own = abilities[chunk.user[:, None], at.structure.dimension[item]]
        z = np.einsum("as,asd->ad", at.slopes[item], own) + offset[:, None]
        odds = np.exp(-z.clip(-LARGEST, LARGEST))
        by_user = sparse.csr_array((weight, np.arange(len(item)), part.start - part.start[0]))
        gaps = (abilities - prior_mean[..., None]) / scale[..., None]
        pulled = gaps if at.for_kernels.general else at.for_kernels.prior_precision @ gaps
        log_weights = by_user @ np.log(odds / ((1 + lower * odds) * (odds + upper)))
        log_weights += (normals**2 - gaps * pulled).sum(axis=1) / 2
        sampled = logsumexp(log_weights, axis=1) - np.log(n_draws) + log_volume
        sampled -= np.log(scale).sum(axis=1)
        return float(chunk.background.weight @ (sampled - found.log_likelihood))

    return add(records.in_chunks(at, use))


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


def census(records: UserRecords, n_groups: int) -> Census:
    return Census.of(records.background, n_groups)


def counts(records: UserRecords, shape: tuple[int, int], at: Parameters | None = None) -> Array:
    """The answers by [item, category]. Given a model, each counts for what it is worth there."""
    answers, weights = records.answers, None
    if at is not None:
        weights = records.offsets_and_weights(at, slice(None))[1]
        weights *= records.background.weight.repeat(answers.lengths)
    outcomes = answers.column.astype(np.int64) * shape[1] + answers.value
    return np.bincount(outcomes, weights, shape[0] * shape[1]).reshape(shape)


def moments(records: UserRecords, at: Parameters) -> Floats:
    """[3, dimension]: the sums of the posterior means, of their squares and of the variances."""

    def use(chunk: Chunk) -> Floats:
        mean = chunk.found.mean
        return chunk.background.weight @ np.array([mean, mean**2, chunk.variances])

    return add(records.in_chunks(at, use))


def covariance_times(
    records: UserRecords, centre: Floats, scale: Floats, vectors: Floats
) -> Floats:
    """The products of different items' standardised categories, times `vectors`."""
    answers = one_for_each_pair(records.answers)
    values = (answers.value - centre[answers.column]) * scale[answers.column]
    matrix = to_csr(answers, len(centre), values)
    squares = np.bincount(answers.column, values**2, len(centre))
    return matrix.T @ (matrix @ vectors) - squares[:, None] * vectors


def item_information(records: UserRecords, at: Parameters) -> Floats:
    """[item, parameter, parameter]: the sums of products of each item's own scores."""
    n_items, width = at.table.shape
    rows, columns = np.triu_indices(width)

    def use(chunk: Chunk) -> Floats:
        item, scores, out = chunk.item, _scores(chunk), np.empty((n_items, width, width))
        # A score is weighted already, and its square should be only once.
        weight = chunk.background.weight[chunk.user] / chunk.context.weight.clip(min=1e-9)
        by_item = sparse.csr_array((weight, item, np.arange(len(item) + 1)), (len(item), n_items))
        sums = by_item.T @ (scores[:, rows] * scores[:, columns])
        out[:, rows, columns] = out[:, columns, rows] = sums
        return out

    return add(records.in_chunks(at, use))


def user_scores(chunk: Chunk) -> sparse.csr_array:
    """[user, parameter], in the order of `Gradient`, with the correlations' lower triangle."""
    at, part, users = chunk.at, chunk.answers, chunk.background
    width, n_groups = at.table.shape[1], len(at.population.shares)
    places = (chunk.item[:, None].astype(np.int64) * width + np.arange(width)).ravel()
    starts = (part.start - part.start[0]).astype(np.int64) * width
    blocks = [
        sparse.csr_array((_scores(chunk).ravel(), places, starts), (part.n_rows, at.table.size))
    ]
    if at.structure.kind == BY_SKILLS:
        (gaps, covariance), inverse = _standardised(chunk), at.for_kernels.prior_precision
        second = covariance + gaps[:, :, None] * gaps[:, None]
        blocks.append((inverse @ second @ inverse - inverse)[:, *np.tril_indices(len(inverse), -1)])
    design = design_matrix(users, n_groups)
    for terms, scores in zip((design, design[:, :n_groups]), _scores_of_priors(chunk), strict=True):
        each_way = sparse.kron(terms, np.ones((1, scores.shape[1])), "coo")
        each_way.data = each_way.data * scores[each_way.row, each_way.col % scores.shape[1]]
        blocks.append(each_way)
    if at.panel is not None:
        entries = -chunk.by_offset, (chunk.user, chunk.rater + 1)
        blocks.append(sparse.csr_array(entries, (part.n_rows, len(at.severity) + 1))[:, 1:])
    return sparse.hstack(blocks, "csr")


def _scores(chunk: Chunk) -> Floats:
    """By answer: its derivatives in all of its item's parameters."""
    at, scores, n_slopes = chunk.at, chunk.found.scores, chunk.at.n_slopes
    item, category = chunk.item, chunk.answers.value[chunk.entries].astype(np.intp)
    gaps = np.where(at.has_intercept[:, 1:], -np.diff(at.intercepts), np.inf).clip(min=1e-3)
    of_width = np.pad(1 / np.expm1(gaps), ((0, 0), (1, 1)))[item, category] * chunk.context.weight
    of_intercepts, rows = np.zeros((len(item), at.intercepts.shape[1] + 2)), np.arange(len(item))
    of_intercepts[rows, category] = scores[:, n_slopes] + of_width
    of_intercepts[rows, category + 1] = scores[:, n_slopes + 1] - of_width
    return np.hstack([scores[:, :n_slopes], of_intercepts[:, 1:-1]])
