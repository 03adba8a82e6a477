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
from fastcf.irt.fit.allowances import Allowance, Fit
from fastcf.irt.fit.expectation import Shard, outcome_counts, statistics
from fastcf.irt.model.families import INTERCEPT, SLOPE
from fastcf.irt.model.families.blurred import Blurred
from fastcf.irt.model.families.priors import ItemPriors
from fastcf.numerics import ramp
from fastcf.storage.state import Saved

# Chosen on simulated Rasch logs of 3 to 30 answers each. The plain fit is kept where it is short by
# under about 5%, or by less than its own sampling error.
_NOTICEABLE, _SAMPLING_ERRORS = 0.05, 1.5
_GIVE_OR_TAKE = np.array([0.8, 1.2])
_OVERSHOOT = 0.15  # the first-order method errs by up to this share of its own correction
_LEAST_RELIABILITY = 0.25
_MOST_ROUNDS, _SETTLED, _LOOSE = 12, 2e-3, 1e-3


class Thinness(NamedTuple):
    blur: Annotated[Floats, Saved("items", within=(0, 1e9))]  # v, or 0 if the log is not thin
    unit_error: Annotated[float, Saved(within=(0, 1e9))]  # what may remain, as a share of the unit

    @classmethod
    def none(cls, n_items: int) -> Self:
        return cls(np.zeros(n_items), 0.0)


def allow_for(plain: Fit) -> tuple[Fit, Thinness]:
    """Integrate over the items, as far as that would change the `plain` fit."""
    spec, unchanged = plain.spec, Thinness.none(plain.spec.family.n_items)
    least, most = max(_NOTICEABLE, _SAMPLING_ERRORS / np.sqrt(spec.n_users)) * _GIVE_OR_TAKE
    n_answers = plain.sample.total(outcome_counts, None).sum()
    if spec.free[INTERCEPT].sum() / n_answers < least * _LEAST_RELIABILITY:
        return plain, unchanged
    if not (weight := ramp(_blurred(plain, 1.0)[1], least, most)):
        return plain, unchanged
    fit, family, n_iter = plain, _blurred(plain, weight)[0], plain.result.n_iter
    for _ in range(_MOST_ROUNDS):
        fit, before = fit.run(replace(spec, family=family), tol=_LOOSE), family.blur
        family, n_iter = _blurred(fit, weight)[0], n_iter + fit.result.n_iter
        if np.abs(family.blur - before).mean() < _SETTLED:
            break
    result = fit.run(replace(spec, family=family)).result
    fit = replace(plain, result=result._replace(n_iter=n_iter + result.n_iter)).moved_to(
        result.estimate
    )
    correction = abs(float(np.log(fit.estimate.unit / plain.estimate.unit)))
    found = Allowance(correction, _OVERSHOOT * correction, weight)
    return fit.noting("thin_log", found), Thinness(family.blur, found.se)


def _blurred(fit: Fit, weight: float) -> tuple[Blurred, float]:
    """The items with their doubt, and roughly the share of the spread that ignoring it costs."""
    sample, spec, (family, items, population) = fit.sample, fit.spec, (point := fit.point)
    counts = sample.total(statistics, point).counts
    fisher = family.derivatives(items, population.nodes, counts, sample.threads).fisher
    fisher, family = fisher / family.retained, family.sharp
    levels, n = 1.0 * (family.is_intercept & family.used), family.by_item(counts.sum(axis=1))
    information = np.einsum("ik,ijk,jk->k", levels, fisher, levels)
    priors = ItemPriors(fit.estimate.prior, family, population, counts, spec.free)
    per_answer = information / n.clip(min=1e-9)
    of_ability = per_answer * items[SLOPE] ** 2
    user_variance = sample.total(_variance_by_answer, point) / n.sum()
    retained = (1 - weight * of_ability * user_variance).clip(min=0.3)
    precision = information * retained + (priors.weight * levels).sum(axis=0)
    blur = weight * spec.free[INTERCEPT] / precision.clip(min=1e-9)
    absorbed = blur @ information / n.sum()  # the share of an answer's luck
    reliability = max(1 - user_variance / population.pooled.sd**2, _LEAST_RELIABILITY)
    return Blurred(family, blur, blur * per_answer * of_ability, retained), absorbed / reliability


def _variance_by_answer(shard: Shard) -> float:
    discount = shard.discount(shard.point.family)
    lengths = shard.evidence().sum(axis=1) if discount else shard.answers.lengths
    return float(np.einsum("u,u", lengths, shard.abilities[1]))
