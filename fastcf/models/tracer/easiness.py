"""How easy each item is for an average user.

Easiness is the log's overall log odds, plus an effect of the item's set of skills, plus any lead
that its covariates give it, plus its own effect. First tries and retries are estimated apart: item
`i` has the slots `2 * i` and `2 * i + 1`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from fastcf.arrays import Array, Codes, Floats, Singles
from fastcf.kernels.tracing.effects import ANSWERS, EFFECT, slot_effects
from fastcf.kernels.tracing.effects import profile as weigh
from fastcf.kernels.tracing.layout import Course, Sequences
from fastcf.models.tracer.leads import ItemLeads

# Priors, in squared log odds. On held-out training users, half or twice these did as well.
SET_VARIANCE, ITEM_VARIANCE = 0.5, 1.0


class Easiness(NamedTuple):
    prior: Singles  # by slot: the easiness before the item's lead and its own effect
    leads: Singles  # by slot
    variance: float  # of the items' own effects
    totals: Floats  # by slot
    easiness: Singles  # by answer, and so is
    profile: Singles  # this; both are from the other users alone


def slots(item: Array, is_retry: Array) -> Codes:
    return (2 * item + is_retry).astype(np.uint32, copy=False)


def estimate_easiness(
    answers: Sequences,
    course: Course,
    is_retry: Array,
    ability: Singles,
    counted: Array,
    leads: ItemLeads | None = None,
) -> Easiness:
    """Estimate from the users that `counted` marks, given their ability at each answer.

    A lone user has no others to learn the effects from. Their own memory of each item serves.
    """
    kinds = (2 * is_retry.view(np.uint8) + answers.correct)[counted.repeat(answers.lengths)]
    wrong, right = np.array([np.count_nonzero(kinds == kind) for kind in range(4)]).reshape(2, 2).T
    rate = (right.sum() + 1) / (len(kinds) + 2)
    overall = logit((right + 2 * rate) / (right + wrong + 2)).astype(np.float32)

    counted = counted & (len(counted) > 1)

    def add_effects(group: Array, variance: float) -> tuple[Floats, Singles]:
        slot, n_slots = slots(group, is_retry), 2 * len(course.skill_set)
        totals, profile = slot_effects(answers, slot, ability, counted, n_slots, variance)
        answers.easiness[:] += profile[:, EFFECT]
        return totals, profile

    answers = answers._replace(easiness=np.where(is_retry, overall[1], overall[0]))
    of_sets = add_effects(course.skill_set[answers.item], SET_VARIANCE)[0]
    of_slots, variance = np.zeros(2 * len(course.skill_set), np.float32), ITEM_VARIANCE
    if leads is not None:
        of_slots[: len(leads.by_slot)], variance = leads.by_slot[:, 0], variance * leads.left
        of_slots[len(leads.by_slot) :].reshape(-1, 2)[:] = leads.regression.intercept
        fold = leads.fold.repeat(answers.lengths)
        answers.easiness[:] += leads.by_slot[slots(answers.item, is_retry), fold]
    totals, profile = add_effects(answers.item, variance)
    prior = overall + weigh(of_sets, SET_VARIANCE)[:, EFFECT].reshape(-1, 2)[course.skill_set]
    return Easiness(prior.ravel(), of_slots, variance, totals, answers.easiness, profile)


def skill_easiness(course: Course, found: Easiness) -> Floats:
    """The mean easiness of the first tries in each skill, and last in all of them."""
    easiness = (found.prior + found.leads + weigh(found.totals, found.variance)[:, EFFECT])[::2]
    count, item = found.totals[::2, ANSWERS], _items_of_skills(course)
    sums, counts = (
        np.bincount(course.skill, values[item], course.n_skills)
        for values in (count * easiness, count)
    )
    overall = np.average(easiness, weights=count if count.any() else None)
    return np.append((sums + overall) / (counts + 1), overall)  # for a skill with no answer too


def prior_with_new_sets(course: Course, found: Easiness, of_skills: Floats) -> Singles:
    """The prior, in which a set of skills that nobody has met takes the mean of those skills."""
    item, n_skills = _items_of_skills(course), np.diff(course.skill_start)
    is_met = np.bincount(course.skill_set, found.totals[::2, ANSWERS])[course.skill_set] > 0
    new, prior = np.flatnonzero(~is_met & (n_skills > 0)), found.prior.copy()
    prior[2 * new] = np.bincount(item, of_skills[course.skill], len(n_skills))[new] / n_skills[new]
    return prior


def _items_of_skills(course: Course) -> Array:
    return np.arange(len(course.skill_set)).repeat(np.diff(course.skill_start))
