"""The kernels of partial credit, standard errors and checks, beside their NumPy twins."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose

from bench.exams import exam
from bench.races import Race
from bench.races.kernels import close, kernel
from fastcf import OrdinalIRT
from fastcf.data.grouping import transpose
from fastcf.kernels.irt import draws, pairs, residuals, scores
from fastcf.kernels.irt.quadrature import NODES
from fastcf.reference.irt import draws as plain_draws
from fastcf.reference.irt import ordinal as plain_ordinal
from fastcf.reference.irt import pairs as plain_pairs
from fastcf.reference.irt import residuals as plain_residuals
from fastcf.reference.irt import scores as plain_scores

N_USERS, N_ITEMS, SIZE = 5000, 1000, 4


@kernel("IRT pairs of items", "pairs")
@kernel("IRT score products", "scores")
@kernel("IRT rest scores", "rest")
@kernel("IRT partial credit derivatives", "derivatives")
def sums(part: str) -> Race:
    marks = exam(N_USERS, N_ITEMS, sizes=(SIZE,), share=0.04).marks
    model = OrdinalIRT(fixed_items=exam(1, N_ITEMS, sizes=(SIZE,)).items).fit(marks)
    shard = model._training("this race")
    family, items, _ = shard.point
    users, outcomes, counts = shard.answers.row, shard.by_user.column, np.exp(shard.table)
    given = shard.answers, shard.user_spans, shard.offsets, shard.table
    table = np.ascontiguousarray(family.scores(items, NODES).transpose(1, 0, 2))
    by_user = shard.answers._replace(value=residuals.fit_sums(*given, shard.summary[1], 1)[2])
    by_item, wide = transpose(by_user, N_ITEMS), np.full((N_USERS, N_ITEMS), np.nan)
    wide[users, by_user.column] = by_user.value
    flat = table.reshape(-1, len(NODES))
    return {
        "derivatives": Race(
            lambda n: family.derivatives(items, NODES, counts, n).observed,
            lambda: plain_ordinal.item_derivatives(
                items, False, NODES, counts.reshape(N_ITEMS, SIZE, -1)
            )[1],
            close(1e-8),
        ),
        "rest": Race(
            partial(residuals.rest_sums, *given, shard.weights),
            lambda: plain_residuals.rest_sums(
                users, outcomes, SIZE, shard.table, shard.weights, NODES
            ),
            close(1e-6),
        ),
        "scores": Race(
            partial(
                scores.score_products, shard.by_user, shard.user_spans, shard.weights, flat, SIZE
            ),
            lambda: plain_scores.score_products(users, outcomes, shard.weights, table),
            close(1e-8),
        ),
        "pairs": Race(
            partial(pairs.closest_pairs, by_user, by_item, 5, 10),
            lambda: plain_pairs.closest_pairs(wide, 5, 10),
            lambda ours, theirs: assert_allclose(ours[1], theirs[1], atol=1e-8),
        ),
    }[part]


@kernel("IRT draws from posteriors, 20,000 users")
def drawing() -> Race:
    rng, n = np.random.default_rng(0), 20_000
    given = rng.normal(size=(n, 64)).cumsum(axis=1), *rng.uniform(10, 50, (2, n)), rng.random(n)
    return Race(
        partial(draws.posterior_quantiles, *given),
        partial(plain_draws.posterior_quantiles, *given),
        close(1e-6),
    )
