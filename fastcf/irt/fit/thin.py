"""Logs with few answers from each user and to each item.

An item's mode then absorbs part of each answer's luck, and the spread of ability comes out too
small. So the items are integrated over. Each has a normal posterior for a shift of its intercepts,
of variance v. Against the posterior that leaves one answer out, that answer's log-likelihood is

    the mean of log P over the posterior  +  v (score - the user's mean score) ** 2 / 2,

to first order in v (Thouless, Anderson and Palmer 1977). The first term blurs the item. The second
takes v w ** 2 from the user's precision, where w is the answer's information about the shift. The
users' own doubt takes information from the items in the same way.
"""

from dataclasses import replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from fastcf.arrays import Floats
from fastcf.irt.fit import em
from fastcf.irt.fit.expectation import Sample, Shard, outcome_counts, statistics
from fastcf.irt.fit.specification import Estimate, Specification
from fastcf.irt.model.families import INTERCEPT, SLOPE
from fastcf.irt.model.families.blurred import Blurred
from fastcf.irt.model.families.priors import ItemPriors
from fastcf.storage.state import Saved

# Chosen on simulated Rasch logs of 3 to 30 answers each. The plain fit is kept where it is short by
# under about 5%, or by less than its own sampling error.
_NOTICEABLE, _SAMPLING_ERRORS = 0.05, 1.5
_OVERSHOOT = 0.15  # the first-order method errs by up to this share of its own correction
_LEAST_RELIABILITY = 0.25
_MOST_ROUNDS, _SETTLED, _LOOSE = 12, 2e-3, 1e-3


class Thinness(NamedTuple):
    blur: Annotated[Floats, Saved("items", within=(0, 1e9))]  # v, or 0 if the log is not thin
    unit_error: Annotated[float, Saved(within=(0, 1e9))]  # what may remain, as a share of the unit

    @classmethod
    def none(cls, n_items: int) -> Self:
        return cls(np.zeros(n_items), 0.0)


def refit(
    sample: Sample, spec: Specification, plain: em.Result, tol: float, max_iter: int
) -> tuple[em.Result, Thinness]:
    """Integrate over the items, if that would change the `plain` fit."""
    least, unchanged = (
        max(_NOTICEABLE, _SAMPLING_ERRORS / np.sqrt(spec.n_users)),
        Thinness.none(spec.family.n_items),
    )
    n_answers = sample.total(outcome_counts, None).sum()
    if spec.free[INTERCEPT].sum() / n_answers < least * _LEAST_RELIABILITY:
        return plain, unchanged
    family, shortfall = _blurred(sample, spec, plain.estimate)
    if shortfall < least:
        return plain, unchanged
    result, n_iter = plain, plain.n_iter
    for _ in range(_MOST_ROUNDS):
        blurred, before = replace(spec, family=family), family.blur
        result = em.fit(sample, blurred, result.estimate, max(tol, _LOOSE), max_iter)
        family, n_iter = _blurred(sample, blurred, result.estimate)[0], n_iter + result.n_iter
        if np.abs(family.blur - before).mean() < _SETTLED:
            break
    result = em.fit(sample, replace(spec, family=family), result.estimate, tol, max_iter)
    correction = abs(np.log(result.estimate.unit / plain.estimate.unit))
    result = em.rescored(sample, spec, result._replace(n_iter=n_iter + result.n_iter))
    return result, Thinness(family.blur, float(_OVERSHOOT * correction))


def _blurred(sample: Sample, spec: Specification, estimate: Estimate) -> tuple[Blurred, float]:
    """The items with their doubt, and roughly the share of the spread that ignoring it costs."""
    family, items, population = point = spec.point(estimate)
    counts = sample.total(statistics, point).counts
    fisher = family.derivatives(items, population.nodes, counts, sample.threads).fisher
    fisher, family = fisher / family.retained, family.sharp
    levels, n = 1.0 * (family.is_intercept & family.used), family.by_item(counts.sum(axis=1))
    information = np.einsum("ik,ijk,jk->k", levels, fisher, levels)
    priors = ItemPriors(estimate.prior, family, population, counts, spec.free)
    per_answer = information / n.clip(min=1e-9)
    of_ability = per_answer * items[SLOPE] ** 2
    user_variance = sample.total(_variance_by_answer, point) / n.sum()
    retained = (1 - of_ability * user_variance).clip(min=0.3)
    precision = information * retained + (priors.weight * levels).sum(axis=0)
    blur = spec.free[INTERCEPT] / precision.clip(min=1e-9)
    absorbed = blur @ information / n.sum()  # the share of an answer's luck
    reliability = max(1 - user_variance / population.pooled.sd**2, _LEAST_RELIABILITY)
    return Blurred(family, blur, blur * per_answer * of_ability, retained), absorbed / reliability


def _variance_by_answer(shard: Shard) -> float:
    discount = shard.discount(shard.point.family)
    lengths = shard.evidence().sum(axis=1) if discount else shard.answers.lengths
    return float(np.einsum("u,u", lengths, shard.abilities[1]))
