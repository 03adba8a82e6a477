"""Users' abilities, and the predictions that integrate over them."""

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.ids import UNSEEN
from fastcf.irt.model.users import Users
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.records import Chunk, UserRecords
from fastcf.irt.multi.structure import GENERAL
from fastcf.kernels.runtime.threads import even_spans

_NUMBERS_AT_ONCE = 5_000_000
_TYPICAL_ITEMS = 50
_SUREST = 1e-12


def ability_table(
    calibration: MultiCalibration, errors: bool, threads: int, users: Users
) -> pd.DataFrame:
    """The posterior means, or with `errors` the standard deviations."""
    at = calibration.parameters

    def use(chunk: Chunk) -> Floats:
        if not errors:
            return chunk.found.mean
        variances = chunk.variances.copy()
        if at.panel is not None and len(chunk.rater):  # with what doubt about the severities adds
            scripts = chunk.scripts()
            doubts = at.panel.look_up(scripts.rater)[1][:, None] * scripts.moves**2
            np.add.at(variances, scripts.user, doubts)
        return np.sqrt(variances)

    parts = UserRecords.of(users, threads).in_chunks(at, use)
    table = np.vstack([np.zeros((0, at.structure.size)), *parts])
    return pd.DataFrame(table, users.labels, calibration.dimensions)


def category_chances(at: Parameters, known: UserRecords, users: Array, items: Array) -> Floats:
    """[pair, category]. An UNSEEN user is the last who is `known`, and an UNSEEN item gets NaN."""
    size = at.structure.size
    chances = np.full((len(items), at.intercepts.shape[1] + 1), np.nan)
    pairs = np.flatnonzero(items != UNSEEN)
    asked, user = np.unique(users[pairs] % known.answers.n_rows, return_inverse=True)
    per_user = size * (2 if at.structure.kind == GENERAL else size)
    for first, last in even_spans(len(asked), max(_NUMBERS_AT_ONCE // per_user, 1)):
        own = known.select(asked[first:last])
        parts = own.in_chunks(at, lambda chunk: (chunk.found.mean, chunk.found.covariance))
        mean, covariance = map(np.concatenate, zip(*parts, strict=True))
        is_own = (user >= first) & (user < last)
        item = items[pairs[is_own]]
        chances[pairs[is_own]] = at.chances(
            item, *_projected(at, mean, covariance, user[is_own] - first, item)
        )
    chances = np.where(at.has_category[items], chances.clip(_SUREST), chances * 0)
    return chances / chances.sum(axis=1, keepdims=True)


def shares(at: Parameters, known: UserRecords, users: Array, items: Array) -> Floats:
    """The expected share of the marks. An unknown item gets the mean of some typical ones."""
    categories, is_new = at.categories, items == UNSEEN
    worth = (at.worth - categories.minima[:, None]) / (categories.maxima - categories.minima)[
        :, None
    ]
    expected = (category_chances(at, known, users, items) * worth[items]).sum(axis=1)
    if is_new.any():
        ranks = (np.arange(_TYPICAL_ITEMS) + 0.5) * len(worth) / _TYPICAL_ITEMS
        typical = np.argsort(at.intercepts[:, 0], kind="stable")[ranks.astype(int)]
        asked, user = np.unique(users[is_new], return_inverse=True)
        each = shares(at, known, asked.repeat(len(typical)), np.tile(typical, len(asked)))
        expected[is_new] = each.reshape(len(asked), -1).mean(axis=1)[user]
    return expected


def _projected(
    at: Parameters, mean: Floats, covariance: Floats, users: Array, items: Array
) -> tuple[Floats, Floats]:
    """The mean and variance of each pair's slopes . abilities."""
    centre, variance = np.zeros((2, len(users)))
    terms = list(zip(at.structure.dimension[items].T, at.slopes[items].T, strict=True))
    for j, slope in terms:
        centre += slope * mean[users, j]
        for k, other in terms:
            place = (
                ((j == k).astype(int), np.maximum(j, k)) if at.structure.kind == GENERAL else (j, k)
            )
            variance += slope * other * covariance[users, *place]
    return centre, variance
