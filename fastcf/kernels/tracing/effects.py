"""How much easier than expected the answers in a slot are, such as the first tries at one item.

A network that trains on an easiness taken from the very answer that it predicts learns to trust it
too much. So each answer gets its slot's effect as the other users alone would estimate it.
"""

import math

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.tracing.layout import Sequences
from fastcf.kernels.tracing.ratings import sigmoid

# A slot's totals. They add over users.
USERS, ANSWERS, RIGHT, EXPECTED, ABILITY = range(5)
N_TOTALS = 5
# What they say: the effect in log odds, the users behind it, and those users' mean ability.
EFFECT, SUPPORT, AUDIENCE = range(3)
N_PROFILE = 3


def slot_effects(
    answers: Sequences, slot: Codes, ability: Singles, counted: Array, n_slots: int, variance: float
) -> tuple[Floats, Singles]:
    """The slots' totals over the users that `counted` marks, and each row's profile from others.

    A row is expected to be right with log odds `answers.easiness + ability`. Effects are normal
    with the given `variance`.
    """
    totals, own = np.zeros((n_slots, N_TOTALS)), np.zeros((n_slots, N_TOTALS))
    out = np.empty((len(slot), N_PROFILE), np.float32)
    _slot_effects(answers, slot, ability, counted, variance, totals, own, out)
    return totals, out


def profile(totals: Floats, variance: float) -> Singles:
    """The profile of each slot, for a user who is not in its totals."""
    out = np.empty((len(totals), N_PROFILE), np.float32)
    _profile(totals, variance, np.zeros(N_TOTALS), out)
    return out


@subroutine
def _weigh(totals: Floats, own: Floats, variance: float, out: Singles) -> None:
    """Write the profile of `totals` without `own`.

    The prior acts as 1 / (variance p (1 - p)) more answers at the expected rate p.
    """
    count, right = totals[ANSWERS] - own[ANSWERS], totals[RIGHT] - own[RIGHT]
    out[EFFECT] = out[SUPPORT] = out[AUDIENCE] = 0.0
    if count > 0:
        rate = min(max((totals[EXPECTED] - own[EXPECTED]) / count, 1e-6), 1 - 1e-6)
        more_right = 1 + variance * right * (1 - rate)
        more_wrong = 1 + variance * (count - right) * rate
        out[EFFECT] = math.log(more_right / more_wrong)
        out[SUPPORT] = totals[USERS] - own[USERS]
        out[AUDIENCE] = (totals[ABILITY] - own[ABILITY]) / (count + 2)


@inline
def _add(totals: Floats, is_new_user: bool, correct: int, chance: float, ability: float) -> None:
    totals[USERS] += is_new_user
    totals[ANSWERS] += 1
    totals[RIGHT] += correct
    totals[EXPECTED] += chance
    totals[ABILITY] += ability


@kernel
def _slot_effects(
    answers: Sequences,
    slot: Codes,
    ability: Singles,
    counted: Array,
    variance: float,
    totals: Floats,
    own: Floats,
    out: Singles,
) -> None:
    for summing in True, False:
        for user in range(len(counted)):
            rows = range(answers.start[user], answers.start[user + 1])
            if counted[user]:
                for row in rows:
                    chance = sigmoid(answers.easiness[row] + ability[row])
                    correct, is_new = answers.correct[row], own[slot[row], ANSWERS] == 0
                    _add(own[slot[row]], is_new, correct, chance, ability[row])
                    if summing:
                        _add(totals[slot[row]], is_new, correct, chance, ability[row])
            if not summing:
                for row in rows:
                    _weigh(totals[slot[row]], own[slot[row]], variance, out[row])
            for row in rows:
                for column in range(N_TOTALS):
                    own[slot[row], column] = 0.0


@kernel
def _profile(totals: Floats, variance: float, nobody: Floats, out: Singles) -> None:
    for slot in range(len(totals)):
        _weigh(totals[slot], nobody, variance, out[slot])
