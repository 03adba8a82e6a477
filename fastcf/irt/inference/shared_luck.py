"""What items have in common apart from ability, as loadings on a few further factors.

The most informative items are often alike in other ways too. An adaptive test asks just those, so
its luck does not average out as the model says it should.
"""

from math import isqrt

import numpy as np
from scipy.linalg import eigh

from fastcf.arrays import Array, Floats
from fastcf.blas import one_blas_thread
from fastcf.data.grouping import pair_means
from fastcf.irt.fit.expectation import Shard

# On gsm8k's training models, factors past the eighth changed coverage by under half a point.
_MOST_FACTORS = 12
_MOST_ITEMS, _MOST_USERS = 2500, 5000
_MOST_WORK = 5000 * 1500**2  # users times pairs of items


@one_blas_thread()
def residual_loadings(shard: Shard, scores: Floats, means: Floats, spreads: Floats) -> Floats:
    """[item, factor], whose products are the correlations between items at a given ability.

    `scores` is by outcome. `means` and `spreads` are those of each item's score at each node.
    """
    rng, shard = np.random.default_rng(0), shard.independent()
    users = _most(shard.answers.lengths, _MOST_USERS, rng)
    outcomes = shard.by_user.select(users).column
    answers = pair_means(shard.answers.select(users)._replace(value=scores[outcomes]))
    n_items = min(_MOST_ITEMS, isqrt(_MOST_WORK // len(users)))
    items = _most(np.bincount(answers.column, minlength=len(means)), n_items, rng)
    if len(items) < 3:
        return np.zeros((len(means), 0))
    place = np.full(len(means), len(items))  # the others go to a column that is dropped
    place[items] = np.arange(len(items))
    marks = np.full((len(users), len(items) + 1), np.nan, np.float32)
    marks[answers.row, place[answers.column]] = answers.value
    marks, weights = marks[:, :-1], shard.weights[users].astype(np.float32)
    is_answered = ~np.isnan(marks)
    residuals = np.where(is_answered, marks - weights @ means[items].T.astype(np.float32), 0)
    expected = is_answered * (weights @ spreads[items].T.astype(np.float32))
    # Four answers are added, which draw a pair that few users share towards no correlation.
    typical = spreads[items].max(axis=1).clip(min=1e-9)
    scale = expected.T @ expected + 4 * np.outer(typical, typical)

    def strongest(residuals: Array, n: int) -> tuple[Floats, Floats]:
        correlations = (residuals.T @ residuals / scale).astype(np.float32)
        np.fill_diagonal(correlations, 0)
        return eigh(correlations, subset_by_index=[max(len(items) - n, 0), len(items) - 1])

    # Parallel analysis: a factor counts if it beats the strongest in residuals of random sign.
    by_chance = strongest(residuals * rng.choice(np.array([-1, 1], np.int8), residuals.shape), 1)[
        0
    ][0]
    values, vectors = strongest(residuals, _MOST_FACTORS)
    is_real = values > 1.1 * by_chance + 1e-9
    loadings = np.zeros((len(means), is_real.sum()))
    loadings[items] = vectors[:, is_real] * np.sqrt(values[is_real])
    return loadings


def _most(counts: Array, n: int, rng: np.random.Generator) -> Array:
    """The places of up to `n` of the highest counts, with ties broken by lot."""
    return np.sort(np.argsort(-counts - rng.random(len(counts)))[:n])
