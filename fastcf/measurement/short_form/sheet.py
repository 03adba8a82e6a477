"""A log as a full sheet of marks. Any gaps are filled with draws from an IRT model."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows, Singles
from fastcf.checks import check_memory
from fastcf.data.grouping import cell_means, group
from fastcf.data.ids import Vocabulary
from fastcf.data.marks import split_marks
from fastcf.kernels.irt.quadrature import NODES
from fastcf.models.irt import IRT, OrdinalIRT

# A larger log is sampled, by user. More would cost time, and change the form by little.
_MOST_USERS, _MOST_CELLS, _FEWEST_SAMPLED = 20_000, 20_000_000, 300
_ENOUGH_ROWS = 4000
_CELLS_AT_ONCE = 1_000_000


class Marks(NamedTuple):
    """A log in codes, with the mean of any repeated answers."""

    users: Vocabulary
    items: Vocabulary
    by_user: Rows
    limits: Floats  # [lowest or highest, item]
    table: pd.DataFrame  # the answers as they came

    @classmethod
    def of(cls, X: Any, y: Any) -> "Marks":
        user_ids, item_ids, scores, max_scores = split_marks(X, y)
        (users, user), (items, item) = Vocabulary.of(user_ids), Vocabulary.of(item_ids)
        limits = np.zeros((2, len(items)))
        np.minimum.at(limits[0], item, scores)
        np.fmax.at(limits[1], item, scores if max_scores is None else np.fmax(scores, max_scores))
        limits[1, limits[1] == limits[0]] += 1  # nobody scored, and no maximum is stated
        by_user = group(user, item, scores, len(users), len(items))
        by_user = cell_means(by_user) if by_user.repeats.any() else by_user
        columns = {"user_id": user, "item_id": item, "score": scores}
        return cls(users, items, by_user, limits, pd.DataFrame(columns, copy=False))


class Sheet(NamedTuple):
    marks: Singles  # [row, item]
    users: Array  # of each row, counted from 0. A sparse record is completed several times over
    is_drawn: bool  # whether most of it is


def complete(marks: Marks, rng: np.random.Generator) -> Sheet:
    n_users, n_items = len(marks.users), len(marks.items)
    room = min(_MOST_USERS, max(_MOST_CELLS // n_items, _FEWEST_SAMPLED))
    users = np.sort(rng.permutation(n_users)[:room])
    filled = len(marks.by_user.value) / (n_users * n_items)
    copies = max(min(int(1 / filled), min(room, _ENOUGH_ROWS) // len(users)), 1)
    check_memory(24 * len(users) * copies * n_items, "This short form")
    rows = users.repeat(copies)
    sheet = np.empty((len(rows), n_items), np.float32)
    if filled < 1:
        _draw(_fitted_irt(marks), rows, rng, sheet)
    known = marks.by_user.select(rows)
    sheet[known.row, known.column] = known.value
    return Sheet(sheet, np.arange(len(users)).repeat(copies), filled < 0.5)


def _fitted_irt(marks: Marks) -> IRT | OrdinalIRT:
    """Its ids are our codes, so its codes are too."""
    table = marks.table
    if table["score"].isin([0, 1]).all():
        return IRT().fit(table[["user_id", "item_id"]], table["score"])
    return OrdinalIRT().fit(table.assign(max_score=marks.limits[1, table["item_id"]]))


def _draw(model: IRT | OrdinalIRT, users: Array, rng: np.random.Generator, out: Singles) -> None:
    """Write marks on every item, at an ability drawn from each user's posterior."""
    family, items, population = model._point
    means, variances = (part[users] for part in model._posterior.abilities)
    reach = population.grid[0] + population.grid[1] * NODES[[0, -1]]
    abilities = rng.normal(means, np.sqrt(variances)).clip(*reach)
    first, step = family.offsets[:-1].astype(np.intp), max(_CELLS_AT_ONCE // family.n_cells, 1)
    for start in range(0, len(users), step):
        chances = np.exp(family.log_table(items, abilities[start : start + step]))
        luck = rng.random((family.n_items, chances.shape[1]))
        cells = np.repeat(first[:, None], chances.shape[1], axis=1)
        for category in range(family.sizes.max() - 1):
            luck -= chances[first + np.minimum(category, family.sizes - 1)]
            cells += (luck > 0) & (category < family.sizes - 1)[:, None]
        out[start : start + step] = model._worth[cells].T
