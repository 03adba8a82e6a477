"""What follows from the items' skills for mastery."""

import numpy as np

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.skills import Skills
from fastcf.kernels.factors.draws import Draws, average_chances, to_levels
from fastcf.models.factor_model.features import unit_rows
from fastcf.models.factor_model.posterior import Posterior


def mastery(posterior: Posterior, skills: Skills, threads: int) -> Floats:
    """[mean or standard deviation, user and skill] of P(correct) on the skill's mean item."""
    (levels, step), n_skills = posterior.items, len(skills.names)
    tags = unit_rows(skills.by_item, n_skills).sign()
    totals = tags.T.astype(np.float32) @ levels.reshape(len(levels), -1)
    typical = to_levels(totals, tags.sum(axis=0)[:, None].clip(min=1)).reshape(-1, *step.shape)
    pairs = np.divmod(np.arange(len(posterior.users.levels) * n_skills), n_skills)
    return average_chances(posterior.users, Draws(typical, step), posterior.guess, *pairs, threads)


def items_met(answers: Rows, skills: Skills) -> Array:
    """[user, skill]: how many of the skill's items the user has answered."""
    met = unit_rows(answers, skills.by_item.n_rows).sign()
    return (met @ unit_rows(skills.by_item, len(skills.names)).sign()).toarray().astype(np.int64)
