"""Notices a fit that has measured something other than getting answers right.

Free slopes follow whatever sets users furthest apart. Where that is a taste for one option, half of
the slopes are negative, and the users' totals vary in a way that the fitted trait cannot explain.
Wrong keys also give negative slopes, but then the trait explains the totals.
"""

import numpy as np

from fastcf.arrays import Floats
from fastcf.data.grouping import row_sums, to_csr
from fastcf.irt.fit.expectation import Sample, Shard
from fastcf.irt.fit.specification import Estimate, Specification
from fastcf.irt.model.families import SLOPE

_MANY_FALLING = 0.1
_UNEXPLAINED = 0.2  # of the totals' variance: ability would correlate with them by under 0.9
_STANDARD_ERRORS = 3.0


def is_measured(sample: Sample, spec: Specification, estimate: Estimate, counts: Floats) -> bool:
    """`counts` has the answers in each outcome."""
    family = spec.family
    if (family.sizes > 2).any() or not spec.has_unit_spread:
        return False
    if (estimate.items[SLOPE] < 0).mean() < _MANY_FALLING:
        return False
    share_right = counts[1::2] / family.by_item(counts).clip(min=1)
    total, excess, squares = sample.total(_variances, spec.point(estimate), share_right)
    return bool(excess > max(_UNEXPLAINED * total, _STANDARD_ERRORS * np.sqrt(squares)))


def _variances(shard: Shard, share_right: Floats) -> Floats:
    """Over users: their squared totals, what the model leaves of those, and that squared."""
    shard = shard.independent()
    answers, chances = shard.answers, np.exp(shard.table[1::2])
    right, met = row_sums(answers, answers.value), to_csr(answers, len(chances))
    expected, by_luck = (
        np.einsum("uq,uq->u", shard.weights, met @ table)
        for table in (chances, chances * (1 - chances))
    )
    excess = (right - expected) ** 2 - by_luck
    return np.array([((right - met @ share_right) ** 2).sum(), excess.sum(), (excess**2).sum()])
