"""How much easier than expected the answers in a slot are, as the other users would estimate."""

from typing import Any

import numpy as np
from scipy.special import expit, logit


def slot_effects(
    answers: Any, slot: Any, ability: Any, counted: Any, n_slots: int, variance: float
) -> tuple[Any, Any]:
    user = np.arange(len(counted)).repeat(np.diff(answers.start))
    pair = np.unique(user * n_slots + slot, return_inverse=True)[1]
    share, chance = 1 / np.bincount(pair)[pair], expit(answers.easiness + ability)
    terms = [term * counted[user] for term in (share, 1.0, answers.correct, chance, ability)]
    totals = np.column_stack([np.bincount(slot, term, n_slots) for term in terms])
    own = np.column_stack([np.bincount(pair, term) for term in terms])
    return totals, profile(totals[slot] - own[pair], variance)


def profile(totals: Any, variance: float) -> Any:
    users, count, right, expected, ability = totals.T
    rate = (expected / count.clip(min=1)).clip(1e-6, 1 - 1e-6)
    prior = 1 / (variance * rate * (1 - rate))
    effect = logit((right + prior * rate) / (count + prior)) - logit(rate)
    return np.column_stack([effect, users, ability / (count + 2)]) * (count > 0)[:, None]
