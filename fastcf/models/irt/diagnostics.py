"""How well each item and user fits, and which items are suspect."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import row_sums
from fastcf.kernels.irt import quadrature
from fastcf.kernels.runtime.threads import balanced_spans
from fastcf.models.irt.curves import response_curves
from fastcf.models.irt.em import Expectation

MISKEYED = "probably mis-keyed"
FLAT = "does not discriminate"
ALL_WRONG = "everyone wrong"
ALL_RIGHT = "everyone right"
TOO_FEW = "too few answers"

_FEWEST_TO_JUDGE, _FEWEST_TO_TRUST = 5, 20
_ONE_PERCENT = 2.33  # standard errors, one-sided
_CLEARLY_FALLING, _NEARLY_FLAT = -0.1, 0.3  # logits for each standard deviation of ability


class _Part(NamedTuple):
    users: Array
    items: Array
    correct: Floats


def _parts(answers: Rows) -> Iterator[_Part]:
    """The answers in pieces, so that temporary arrays stay small."""
    for first, last in balanced_spans(answers.lengths, 500_000):
        part = answers.select(np.arange(first, last))
        yield _Part(
            first + part.row.astype(np.int64), part.column.astype(np.int64), 1.0 * part.value
        )


def fit_statistics(answers: Rows, curves: Floats, abilities: Floats, by_user: bool) -> pd.DataFrame:
    """Answer counts, and the infit and outfit mean squares at the estimated abilities."""
    size = len(abilities) if by_user else curves.shape[1]
    sums = np.zeros((5, size))
    for users, items, correct in _parts(answers):
        chance = response_curves(curves[:, items], abilities[users])
        square, variance = (correct - chance) ** 2, (chance * (1 - chance)).clip(min=1e-15)
        terms = None, correct, square, variance, square / variance
        sums += [np.bincount(users if by_user else items, term, size) for term in terms]
    count, right, square, variance, standardised = sums
    with np.errstate(invalid="ignore"):
        return pd.DataFrame({
            "n_answers": count.astype(np.int64),
            "proportion_correct": right / count,
            "infit": square / variance,
            "outfit": standardised / count,
        })  # fmt: skip


class _Association:
    """Running moments, within each item, of its answers and another measure of their users."""

    def __init__(self, n_items: int) -> None:
        self.sums = np.zeros((5, n_items))

    def add(self, items: Array, correct: Floats, measure: Floats) -> None:
        terms = None, correct, measure, measure**2, measure * correct
        self.sums += [np.bincount(items, term, self.sums.shape[1]) for term in terms]

    def moments(self) -> tuple[Floats, Floats]:
        """The covariance, and the product of the two variances (NaN if either is zero)."""
        rate, mean, square, product = self.sums[1:] / self.sums[0].clip(min=1)
        spread = rate * (1 - rate) * (square - mean**2)
        return product - rate * mean, np.where(spread > 1e-14, spread, np.nan)


def item_quality(answers: Rows, step: Expectation) -> pd.DataFrame:
    """Each item's correlation with the rest of its users' answers, and its flag.

    Flags rest on the slope of an item's answers against abilities estimated without them. Unlike
    the fitted discrimination, that slope is neither shrunk by a prior nor fixed by the model.
    """
    n_items = len(step.table) // 2
    with_rest, with_ability = _Association(n_items), _Association(n_items)
    scores, lengths = row_sums(answers, answers.value), answers.lengths
    removal = np.exp(-step.table.clip(min=-100))
    moment = removal * quadrature.NODES
    for users, items, correct in _parts(answers):
        has_rest = lengths[users] > 1
        users, items, correct = users[has_rest], items[has_rest], correct[has_rest]
        with_rest.add(items, correct, (scores[users] - correct) / (lengths[users] - 1))
        mass, first = (
            quadrature.expectations(step.weights, table, users, 2 * items + correct, step.threads)
            for table in (removal, moment)
        )
        with_ability.add(items, correct, (first / mass.clip(min=1.0)).clip(-7, 7))

    covariance, spread = with_rest.moments()
    wrong, right = step.cells.sizes.reshape(-1, 2).T
    flags = _flags(wrong, right, *with_ability.moments())
    return pd.DataFrame({"item_rest_correlation": covariance / np.sqrt(spread), "flag": flags})


def _flags(wrong: Array, right: Array, covariance: Floats, spread: Floats) -> Array:
    count = wrong + right
    slope, margin = covariance / spread, _ONE_PERCENT / np.sqrt(count * spread)
    typical = np.nanmedian(slope) if np.isfinite(slope).any() else 0.0
    rules = [
        (count < _FEWEST_TO_JUDGE, TOO_FEW),
        (wrong == 0, ALL_RIGHT),
        (right == 0, ALL_WRONG),
        ((slope < -margin) & (slope < _CLEARLY_FALLING), MISKEYED),
        (count < _FEWEST_TO_TRUST, TOO_FEW),
        ((slope < _NEARLY_FLAT) & (slope + margin < typical), FLAT),
    ]
    return np.select([test for test, _ in rules], [flag for _, flag in rules], "")
