"""Each kernel beside its NumPy reference, on data that each side has already laid out."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import fastcf
from bench import data
from bench.races import Race, race
from fastcf.arrays import Rows
from fastcf.data.grouping import group, transpose
from fastcf.evaluation.metrics import losses
from fastcf.irt.fit.expectation import Point, Shard, statistics
from fastcf.irt.model.families import Binary
from fastcf.irt.model.population import Background, Population
from fastcf.kernels.bootstrap.counts import bootstrap_counts
from fastcf.kernels.bootstrap.scores import bootstrap_scores
from fastcf.kernels.factors import draws, priors, updates
from fastcf.kernels.irt import binary, gradient, quadrature, rough
from fastcf.kernels.irt.quadrature import NODES, node_array
from fastcf.kernels.neighbours import imputation, knn
from fastcf.kernels.neighbours.matrix import Matrix
from fastcf.models.factor_model.features import informative
from fastcf.reference.bootstrap import counts as plain_counts
from fastcf.reference.bootstrap import scores as plain_scores
from fastcf.reference.factors import draws as plain_draws
from fastcf.reference.factors import priors as plain_priors
from fastcf.reference.factors import updates as plain_updates
from fastcf.reference.irt import binary as plain_binary
from fastcf.reference.irt import gradient as plain_gradient
from fastcf.reference.irt import quadrature as plain_quadrature
from fastcf.reference.neighbours import knn as plain_knn

N_USERS, N_ITEMS, N_ANSWERS = 20_000, 2000, 1_000_000
N_FACTORS = 14


def kernel(label: str, *arguments: Any) -> Any:
    return race("kernels", label, "NumPy", *arguments)


def close(atol: float) -> Callable[[Any, Any], None]:
    return partial(assert_allclose, atol=atol)


@cache
def answers(*shape: int) -> Rows:
    log = fastcf.simulate(*shape, random_state=0).responses
    columns = (
        log["user_id"].to_numpy(),
        log["item_id"].to_numpy(),
        log["correct"].to_numpy(np.uint8),
    )
    return group(*columns, *shape[:2])


def million() -> Rows:
    return answers(N_USERS, N_ITEMS, N_ANSWERS)


def triples(table: Rows) -> tuple[Any, Any, Any]:
    return table.row.astype(np.intp), table.column.astype(np.intp), table.value


def dense(shape: tuple[int, int, int]) -> Any:
    return plain_knn.mean_matrix(*triples(answers(*shape)), np.ones(shape[2], int), shape[:2])


@kernel("Distances, floats, 2,000 x 50", lambda: data.gaussian(2000, 50, 0.2))
@kernel("Distances, 0/1, 542 x 1,774", lambda: dense(data.EEDI_SHAPE))
def distances(make: Callable[[], Any]) -> Race:
    matrix = make()
    rows, out = Matrix(matrix), np.empty((len(matrix),) * 2)
    return Race(
        lambda threads: imputation.nan_distances(rows, rows, True, out, threads),
        lambda: plain_knn.distances(matrix, matrix),
        lambda _, theirs: assert_allclose(out / matrix.shape[1], theirs, atol=1e-9),
    )


@kernel("Imputation, floats, 2,000 x 50", lambda: data.gaussian(2000, 50, 0.2))
@kernel("Imputation, 0/1, 542 x 1,774", lambda: dense(data.EEDI_SHAPE))
def impute(make: Callable[[], Any]) -> Race:
    matrix = make()
    matrix = np.ascontiguousarray(matrix[:, ~np.isnan(matrix).all(axis=0)])

    def ours(threads: int) -> Any:
        receivers = Matrix(matrix.copy())
        imputation.knn_impute(receivers, receivers, 11, "uniform", threads)
        return receivers.values

    return Race(ours, lambda: plain_knn.knn_impute(matrix, 11), close(1e-9))


@kernel("Neighbours by inverted index, 2,000 x 2,000", (2000, 2000, 40_000))
@kernel("Neighbours by bit sets, 542 x 1,774", data.EEDI_SHAPE)
def neighbours(shape: tuple[int, int, int]) -> Race:
    by_user, matrix, ks = answers(*shape), dense(shape), np.array([11])
    ones = np.ones((1, shape[2]), np.uint8)
    table = knn.Ballots(by_user, transpose(by_user, shape[1]), ones, ones, ones)
    asked = np.random.default_rng(0).integers(shape[:2], size=(7000, 2)).T
    cells = group(*asked, np.arange(7000, dtype=np.uint32), *shape[:2])
    return Race(
        lambda threads: knn.knn_predict(table, cells, ks, threads)[0, 0],
        lambda: plain_knn.knn_predict(matrix, *asked, ks),
        close(1e-12),
    )


@kernel("GradientIRT log-likelihood", "irt_scores", ())
@kernel("GradientIRT gradient", "irt_gradient", (True,))
def gradient_irt(name: str, extra: tuple[Any, ...]) -> Race:
    rng, counts = np.random.default_rng(0), np.ones((1, N_ANSWERS), np.uint8)
    ability, difficulty = rng.normal(size=(1, N_USERS)), rng.normal(size=(1, N_ITEMS))
    by_user = gradient.group_answers(million(), counts, np.full(N_ITEMS, 0.25), True)
    plain = triples(million()), counts[0], 0.25, ability[0], difficulty[0], *extra
    return Race(
        lambda threads: getattr(gradient, name)(by_user, ability, difficulty, threads).ravel(),
        lambda: getattr(plain_gradient, name)(*plain),
        close(1e-9),
    )


@kernel("Bootstrap counts, 16 x 56,688")
def counts() -> Race:
    arguments = np.arange(16, dtype=np.uint64), 56_688
    return Race(
        partial(bootstrap_counts, *arguments),
        lambda: plain_counts.bootstrap_counts(*arguments),
        close(0),
    )


@kernel("Bootstrap scores, 1,000 x 56,688")
def scores() -> Race:
    table, chances = answers(*data.EEDI_SHAPE), np.random.default_rng(0).random(56_688)
    seeds = np.arange(1000, dtype=np.uint64)
    arguments = table.row, table.value, chances, losses(chances, table.value), seeds
    return Race(
        partial(bootstrap_scores, *arguments),
        lambda: plain_scores.bootstrap_scores(*arguments),
        close(1e-12),
    )


@kernel("IRT item derivatives", "derivatives")
@kernel("IRT item curves", "curves")
@kernel("IRT predictions, 100,000 pairs", "expectations")
@kernel("IRT expected counts", "counts")
@kernel("IRT rough E-step", "rough")
@kernel("IRT posteriors", "posteriors")
def marginal(part: str) -> Race:
    rng = np.random.default_rng(0)
    curves = np.array([rng.lognormal(0, 0.3, N_ITEMS), rng.normal(size=N_ITEMS), [0.2] * N_ITEMS])
    family = Binary(curves[2])
    step = Shard(million(), family.offsets, Background.alike(N_USERS), 1)
    counts = step.total(statistics, Point(family, curves, Population.normal(0, 1))).counts
    cells, table, weights, out = step.outcomes, step.table, step.weights, node_array(2 * N_ITEMS)
    matrix = plain_quadrature.answer_matrix(*triples(million()), N_USERS, N_ITEMS)
    pairs = rng.integers([[N_USERS], [2 * N_ITEMS]], size=(2, 100_000))
    coarse = family.log_table(curves, rough.NODES).copy()

    def plain_rough() -> np.ndarray:
        posteriors = plain_quadrature.posteriors(matrix, coarse, rough.NODES)[0]
        return plain_quadrature.expected_counts(matrix, posteriors)

    return {
        "rough": Race(
            lambda n: rough.expectation(
                step.by_user, coarse, quadrature.STANDARD, np.ones(N_USERS), n
            )[0],
            plain_rough,
            lambda ours, theirs: assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4),
        ),
        "posteriors": Race(
            lambda n: quadrature.posteriors(step.by_user, step.user_spans, table, weights, n)[1],
            lambda: plain_quadrature.posteriors(matrix, table, NODES)[1][1],
            close(0.05),  # the reference does not refine narrow posteriors
        ),
        "counts": Race(
            lambda n: quadrature.expected_counts(cells, weights, out, n),
            lambda: plain_quadrature.expected_counts(matrix, weights),
            lambda _, theirs: assert_allclose(out, theirs, atol=1e-9),
        ),
        "expectations": Race(
            partial(quadrature.expectations, weights, table, *pairs),
            lambda: plain_quadrature.expectations(weights, table, *pairs),
            close(1e-12),
        ),
        "curves": Race(
            partial(binary.log_table, curves, NODES, out),
            lambda: plain_binary.log_table(curves, NODES),
            close(1e-12),
        ),
        "derivatives": Race(
            partial(binary.item_derivatives, curves, NODES, counts),
            lambda: plain_binary.item_derivatives(curves, NODES, counts),
            lambda ours, theirs: assert_allclose(
                np.vstack(ours[1:]), np.vstack(theirs[1:]), atol=1e-8
            ),
        ),
    }[part]


@kernel("ALS half-step", False)
@kernel("Gibbs draw of the users", True)
def update(sampling: bool) -> Race:
    rng, table, lanes = np.random.default_rng(0), million(), list(range(N_FACTORS + 1))
    side = updates.new_side(table, N_FACTORS, by_user=True)
    partners = updates.widened(rng.normal(0, 0.3, (N_ITEMS, N_FACTORS + 2)))
    partners[:, N_FACTORS], start = 1, side.vectors.copy()
    given = partners, np.zeros_like(start), np.full(16, 5, np.float32)
    plain = (
        csr_array((table.value, table.column, table.start), (N_USERS, N_ITEMS)),
        start,
        *given,
        lanes,
    )

    def ours(threads: int) -> Any:
        side.vectors[:] = start
        if sampling:
            updates.sample_side(side, *given, 0.2, 1, threads)
        else:
            updates.solve_side(side, *given, threads)
        return side.vectors

    if sampling:
        return Race(ours, lambda: plain_updates.sample_side(*plain, 0.2, 1)[0], close(0.01))
    return Race(ours, lambda: plain_updates.solve_side(*plain), close(0.001))


@kernel("Gibbs draw of the priors")
def prior() -> Race:
    features = informative(transpose(million(), N_ITEMS), N_USERS)[0]
    matrix = csr_array((features.scale[features.holder], features.holder, features.start))
    rng = np.random.default_rng(0)
    vectors, weights = (updates.widened(rng.normal(0, 0.3, (n, 16))) for n in matrix.shape[::-1])
    centre, seeds = (
        np.zeros(16, np.float32),
        [*plain_counts.random_words(np.uint64(1), 3).tolist(), 1],
    )

    def ours(_: int) -> Any:
        mean, drawn = updates.widened(np.zeros_like(vectors)), updates.widened(weights)
        priors.sample_prior(
            vectors, mean, centre.copy(), centre.copy(), 0.4, *features, drawn, 0.4, 1
        )
        return drawn

    arguments = vectors, centre, matrix, weights, (0.4, 0.4), seeds
    return Race(ours, lambda: plain_priors.sample_prior(*arguments)[2], close(0.002))


@kernel("Posterior-averaged predictions, 100,000 pairs")
def averages() -> Race:
    rng, step = np.random.default_rng(0), np.full((16, 96), 0.005, np.float32)
    levels = [rng.integers(-127, 128, (n, 16, 96), np.int8) for n in data.EEDI_SHAPE[:2]]
    rest = np.full(96, 0.2, np.float32), *rng.integers(data.EEDI_SHAPE[:2], size=(100_000, 2)).T
    vectors = [part * step for part in levels]
    return Race(
        partial(draws.average_chances, *(draws.Draws(part, step) for part in levels), *rest),
        lambda: plain_draws.average_chances(*vectors, *rest),
        close(1e-4),
    )
