"""A log as a full sheet of marks. Any gaps are filled with draws from an IRT model."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Singles
from fastcf.checks import check_memory
from fastcf.data.copies import CopiedRowsWarning
from fastcf.data.grouping import group, pair_means
from fastcf.data.responses import Responses
from fastcf.models.irt import IRT, OrdinalIRT

# A larger log is sampled, by user. More would cost time, and change the form by little.
_MOST_USERS, _MOST_CELLS, _FEWEST_SAMPLED = 20_000, 20_000_000, 300
_ENOUGH_ROWS = 4000


class Sheet(NamedTuple):
    marks: Singles  # [row, item]
    users: Array  # of each row, counted from 0. A sparse record is completed several times over
    is_drawn: bool  # whether most of it is


def complete(responses: Responses, rng: np.random.Generator) -> Sheet:
    """A repeated answer counts as the mean of its marks."""
    n_users, n_items = len(responses.users), len(responses.items)
    by_user = group(responses.user, responses.item, responses.score, n_users, n_items)
    by_user = pair_means(by_user) if by_user.repeats.any() else by_user
    room = min(_MOST_USERS, max(_MOST_CELLS // n_items, _FEWEST_SAMPLED))
    users = np.sort(rng.permutation(n_users)[:room])
    filled = len(by_user.value) / (n_users * n_items)
    copies = max(min(int(1 / filled), min(room, _ENOUGH_ROWS) // len(users)), 1)
    check_memory(24 * len(users) * copies * n_items, "This short form")
    rows = users.repeat(copies)
    if filled < 1:
        sheet = _fitted_irt(responses).posteriors_.drawn_scores(rows, rng)
    else:
        sheet = np.empty((len(rows), n_items), np.float32)
    known = by_user.select(rows)
    sheet[known.row, known.column] = known.value
    return Sheet(sheet, np.arange(len(users)).repeat(copies), filled < 0.5)


def _fitted_irt(responses: Responses) -> IRT | OrdinalIRT:
    """Its ids are our codes, so its codes are too."""
    pairs = pd.DataFrame({"user_id": responses.user, "item_id": responses.item})
    with warnings.catch_warnings(action="ignore", category=CopiedRowsWarning):  # once is enough
        if np.isin(responses.score, [0, 1]).all():
            return IRT().fit(pairs, responses.score)
        maxima = responses.limits[1, responses.item]
        return OrdinalIRT().fit(pairs.assign(max_score=maxima), responses.score)
