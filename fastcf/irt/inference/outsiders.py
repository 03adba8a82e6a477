"""Full scores for users who may be better, or worse, than any that were fitted.

A fitted model draws every estimate towards the scores that it has seen. A *plain* estimate, from
the user's own marks alone, is noisier but has no such pull. Two accounts of the user are weighed by
how well they explain the plain estimate: that they lie within the fitted range, where the model is
right, and that they lie outside it, where only the plain estimate counts. The result mixes the two.
"""

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from fastcf.arrays import Array, Floats
from fastcf.kernels.runtime.threads import even_spans

_EDGES = np.linspace(0, 1, 501)
_SCORES = (_EDGES[1:] + _EDGES[:-1]) / 2
_QUANTILES = 0.5, 0.025, 0.975

# These were chosen on every other model of ifeval, musr, five and gsm8k-llms, and on gsm, for the
# least error beyond the range that cost little within it.
_ODDS_ABOVE, _ODDS_BELOW = 2.0, 0.5  # of lying outside, for a user whom the model puts at that end
_REACH = 0.35  # of the prior's tail past an end
_NEARNESS = 0.5  # of the range: the odds fall off with the model's own estimate on this scale
_WORTH = 1.1  # of an answer in the plain estimate, since the items' difficulty is allowed for


def readiness(length: Array | int, enough: int = 30) -> Floats:
    """A factor on the odds of lying outside, which is small for a test too short to tell."""
    return np.minimum(length / enough, 1) ** 3


def allowing_for_outsiders(
    estimates: Floats,
    plain: Floats,
    n_answers: Array,
    n_items: int,
    fitted: Floats,
    readiness: Floats,
) -> tuple[Floats, Array]:
    """[score or low or high, user] from the model's own, and who is likelier outside than not.

    `readiness` is as the function of that name gives it, by user.
    """
    mixed, chance = estimates.copy(), np.zeros(len(plain))
    unsure = np.flatnonzero((n_answers > 0) & (n_answers < n_items))
    for span in even_spans(len(unsure), 2000):
        users = unsure[slice(*span)]
        outside = _outside(
            estimates[0, users], plain[users], n_answers[users], n_items, fitted, readiness[users]
        )
        chance[users] = outside.sum(axis=1)
        matters = chance[users] > 0.01
        users, outside = users[matters], outside[matters]
        mixed[:, users] = _mixture(estimates[:, users], outside)
    return mixed, chance > 0.5


def _outside(
    modelled: Floats,
    plain: Floats,
    n_answers: Array,
    n_items: int,
    fitted: Floats,
    readiness: Floats,
) -> Floats:
    """[user, score]: the chance of lying outside, and at that score."""
    lowest, highest = fitted
    width = max(highest - lowest, 0.02)
    is_within = (_EDGES[1:] >= lowest) & (_EDGES[:-1] <= highest)
    is_above = highest < _SCORES
    distance = np.where(is_above, _SCORES - highest, lowest - _SCORES).clip(0)
    tail = np.where(is_above, _ODDS_ABOVE, _ODDS_BELOW) / _REACH / (1 + distance / _REACH) ** 2
    shortfall = np.where(is_above, highest - modelled[:, None], modelled[:, None] - lowest).clip(0)
    log_prior = np.log(tail) - (shortfall / (_NEARNESS * width)) ** 2 / 2
    log_prior += np.log(readiness)[:, None]
    log_prior[:, is_within] = -np.log(width)

    n_flips, plain = _WORTH * n_answers / (1 - n_answers / n_items), plain.clip(0, 1)
    log_likelihood = np.outer(n_flips * plain, np.log(_SCORES)) + np.outer(
        n_flips * (1 - plain), np.log1p(-_SCORES)
    )
    return softmax(log_prior + log_likelihood, axis=1) * ~is_within


def _mixture(estimates: Floats, outside: Floats) -> Floats:
    """The model's own account is a normal with each side as wide as that of its interval."""
    score, low, high = estimates[..., None]
    spread = np.where(score > _EDGES, score - low, high - score).clip(1e-9) / ndtri(_QUANTILES[2])
    below = np.pad(outside.cumsum(axis=1), ((0, 0), (1, 0)))
    below += (1 - below[:, -1:]) * ndtr((_EDGES - score) / spread)
    users, found = np.arange(len(below)), []
    for quantile in _QUANTILES:
        after = (below < quantile).sum(axis=1).clip(1, len(_SCORES))
        start, end = below[users, after - 1], below[users, after]
        found.append(
            (after - 1 + ((quantile - start) / (end - start + 1e-300)).clip(0, 1)) / len(_SCORES)
        )
    return np.array(found)
