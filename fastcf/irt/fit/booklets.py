"""Finds a test's booklets in its log, where they went to users of different ability.

One normal population would understate the abler users' lead, and so the difficulty of their items.
Each booklet's users are fitted as a group instead.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import f_oneway, mannwhitneyu

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import to_csr, without_repeats
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.model.population import FEW_USERS

_MOST_USERS, _MOST_BOOKLETS, _MOST_MISSES = 3000, 40, 8
_NEIGHBOURS, _ROUNDS = 20, 3
# A user may have left any share of their booklet blank, but nearly all that they met is in it.
_WITHIN, _MOST_FIT, _NESTED = 0.9, 0.8, 0.9
_STRAY = 1e-3  # the chance that an answer is to an item outside the user's booklet
_SIGNIFICANT = 0.001
_ROUTED = 0.98  # the area under the curve; a gap of 2.5 standard deviations gives under 0.96


class Booklets(NamedTuple):
    """The one whose users are nearest the average comes first."""

    items: Floats  # [item, booklet]: 1 if it is there
    means: Floats  # of their users' estimates

    def assign(self, answers: Rows) -> Array:
        """Each user's nearest booklet."""
        return _likeliest(_met(answers, len(self.items)), self.items)


def find(shard: Shard) -> Booklets | None:
    """None unless most users had one of a few booklets, and not by chance or by their answers."""
    users = np.random.default_rng(0).permutation(np.flatnonzero(shard.answers.lengths))[
        :_MOST_USERS
    ]
    answers = without_repeats(shard.answers.select(users))
    met = _met(answers, shard.point.family.n_items)
    if (items := _common_sets(met)).shape[1] < 2:
        return None
    booklet, fits = _likeliest(met, items), _share_within(met, items).max(axis=1) >= _WITHIN
    members = [np.flatnonzero(fits & (booklet == k)) for k in range(items.shape[1])]
    if fits.mean() < _MOST_FIT or min(map(len, members)) < FEW_USERS:
        return None
    abilities = shard.abilities[0][users]
    differ = (
        abilities.std() > 0 and f_oneway(*(abilities[own] for own in members)).pvalue < _SIGNIFICANT
    )
    if not differ or _follow_answers(
        to_csr(answers, len(items), 1.0 * answers.value), items, members
    ):
        return None
    means = np.array([abilities[own].mean() for own in members])
    order = np.argsort(np.abs(means - abilities.mean()), kind="stable")
    return Booklets(items[:, order], means[order])


def _met(answers: Rows, n_items: int) -> csr_array:
    return to_csr(without_repeats(answers), n_items)


def _share_within(met: csr_array, sets: Floats) -> Floats:
    """[user, set of items]: the share of the user's items that are in the set."""
    return met @ sets / np.diff(met.indptr)[:, None].clip(min=1)


def _likeliest(met: csr_array, sets: Floats) -> Array:
    """Each user's set, if they met its items at random."""
    chances = np.where(sets > 0, 1 / sets.sum(axis=0), _STRAY / len(sets))
    return (met @ np.log(chances)).argmax(axis=1).astype(np.int32)


def _common_sets(met: csr_array) -> Floats:
    """[item, set]. Each grows from one user and their nearest neighbours to all who fit it."""
    sets: list[Floats] = []
    is_left, n_misses, lengths = np.ones(met.shape[0], bool), 0, np.diff(met.indptr)
    while is_left.any() and len(sets) < _MOST_BOOKLETS and n_misses < _MOST_MISSES:
        leader = int((lengths * is_left).argmax())
        shared = met @ _items_of(met, np.array([leader]))
        jaccard = shared / (lengths + lengths[leader] - shared)
        members = np.argsort(-jaccard, kind="stable")[:_NEIGHBOURS]
        for _ in range(_ROUNDS):
            counts = _items_of(met, members)
            usual = 1.0 * (counts > counts.max() / 4)
            members = np.flatnonzero(_share_within(met, usual[:, None])[:, 0] >= _WITHIN)
        is_new = is_left[members].sum() >= max(FEW_USERS, len(members) / 4)
        is_left[[leader, *members]] = False
        if is_new:
            sets.append(usual)
        else:
            n_misses += 1
    return np.array(sets).reshape(-1, met.shape[1]).T


def _items_of(met: csr_array, users: Array) -> Floats:
    """How many of these users met each item."""
    return np.bincount(users, minlength=met.shape[0]) @ met


def _follow_answers(marks: csr_array, items: Floats, members: list[Array]) -> bool:
    """Whether earlier answers may have chosen a user's items, which one population allows for.

    A routing test sorts two booklets' users by their total on it, and a rule for stopping makes
    one booklet a part of another.
    """
    for one, other in combinations(range(len(members)), 2):
        shared = items[:, one] * items[:, other]
        if shared.sum() >= _NESTED * items[:, [one, other]].sum(axis=0).min():
            return True
        if shared.any():
            totals = marks @ shared
            ours, theirs = totals[members[one]], totals[members[other]]
            area = mannwhitneyu(ours, theirs, method="asymptotic").statistic / (
                len(ours) * len(theirs)
            )
            if max(area, 1 - area) > _ROUTED:
                return True
    return False
