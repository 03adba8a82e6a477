"""What follows from the items' skills: mastery, and items that nobody has answered."""

import numpy as np
from scipy.sparse import eye_array
from scipy.sparse.linalg import splu

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.skills import Skills
from fastcf.kernels.factors.draws import Draws, average_chances, to_levels
from fastcf.models.factor_model.features import unit_rows
from fastcf.models.factor_model.posterior import Posterior

_RIDGE = 10.0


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


def describe_unanswered_items(posterior: Posterior, skills: Skills, answered: Array) -> None:
    """Replace their draws, which come from a prior without exposure, by a regression on the skills.

    In each draw, with T the answered items' tags and V their vectors about their centre, the
    skills' weights are (T'T + ridge I)^-1 T'V.
    """
    users, items, n_skills = posterior.users, posterior.items, len(skills.names)
    tags = unit_rows(skills.by_item, n_skills)
    known, new = tags[answered], tags[~answered]
    ridge = splu((known.T @ known + _RIDGE * eye_array(n_skills)).tocsc())
    for draw in range(len(posterior.guess)):
        vectors = items.read(draw, answered)
        centre = vectors.mean(axis=0)
        weights = ridge.solve(known.T @ (vectors - centre))
        # What the skills leave unexplained acts as noise of some variance v on a typical user's
        # score s, and the mean of Phi(s + noise) is Phi(s / sqrt(1 + v)).
        unexplained = (vectors - known @ weights).var(axis=0)
        noise = unexplained @ np.square(users.read(draw)).mean(axis=0)
        expected = (centre + new @ weights) / np.sqrt(1 + noise)
        items.levels[~answered, :, draw] = to_levels(expected, items.step[:, draw])
