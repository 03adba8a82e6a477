"""How consistently a test tells its users apart."""

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.grouping import row_sums, to_csr
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.expectation import Sample, Shard
from fastcf.irt.inference.alpha import consistency
from fastcf.irt.inference.dependence import passages
from fastcf.irt.model.families import SLOPE

_FALLING = -0.5  # such an item counts as reversed
_STEPS_OF_A_LONG_ITEM = 5  # at its full length, one essay's luck would drown the other items
_SOME_EVIDENCE, _CLEAR_EVIDENCE = 1.645, 3.0  # standard errors


def reliability(calibration: Calibration, sample: Sample) -> float:
    """var(ability) / (var(ability) + mean(ability_se ** 2)), if the answers bear the model out."""
    point, constraints = calibration.point, calibration.constraints
    n, first, second, errors = sample.total(_ability_sums, point)
    variance = max(second - first**2 / n, 0) / (n - 1) if n > 1 else 0.0
    estimate = float(variance / (variance + errors / n))
    if calibration.panel is not None:
        return estimate  # the fit has measured how alike the marks are
    estimate *= sample.of_one_shard(_beyond_passages, point)
    if constraints.is_anchored or constraints.unit_is_held:
        return estimate  # it rests on the bank or on the design, and not on these answers alone
    # A model can fit a trait to noise, which alpha cannot.
    family = point.family
    worth = np.where(point.items[SLOPE] < _FALLING, -1.0, 1.0)
    worth *= np.where(family.is_long, _STEPS_OF_A_LONG_ITEM / family.sizes, 1)
    scores = worth[family.item_of_outcome] * family.category_of_outcome
    alpha, evidence, _ = consistency(sample, point, scores)
    if evidence < _SOME_EVIDENCE:
        warn(
            "These answers hang together no more than random ones might, so reliability_ is held "
            "to Cronbach's alpha, and the abilities and discriminations may be noise."
        )
    return estimate if evidence > _CLEAR_EVIDENCE else min(estimate, float(np.fmax(alpha, 0)))


def _beyond_passages(shard: Shard) -> float:
    """The share of the reliability that is left when each passage's items count as one.

    It is the ratio of two of Feldt's (1975) estimates of the totals' true variance, which take the
    passages and the single items as the test's parts.
    """
    shard = shard.independent()
    passage, family = passages(shard), shard.point.family
    if passage.max() + 1 == len(passage):
        return 1.0
    counts, category, answers = shard.outcome_counts, family.category_of_outcome, shard.answers
    means = family.by_item(counts * category) / family.by_item(counts).clip(min=1)
    deviations = (answers.value - means[answers.column]) * np.sign(shard.point.items[SLOPE])[
        answers.column
    ]
    totals = row_sums(answers, deviations)

    def true_variance(part: Array) -> float:
        by_part = to_csr(
            answers._replace(column=part.astype(np.uint32)[answers.column]), len(part), deviations
        )
        by_part = by_part.tocoo().tocsr()  # which sums each user's entries in one part
        shares = by_part.T @ totals / (totals @ totals)
        return float((totals @ totals - by_part.power(2).sum()) / (1 - shares @ shares))

    of_items = true_variance(np.arange(len(passage)))
    return float(np.clip(true_variance(passage) / of_items, 0, 1)) if of_items > 0 else 1.0


def _ability_sums(shard: Shard) -> Floats:
    means, variances = (part[shard.active] for part in shard.abilities)
    terms = np.stack([np.ones_like(means), means, means**2, variances])
    return (terms * shard.background.weight[shard.active]).sum(axis=1)
