"""How well each item and user fits, and which items are suspect."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fastcf.arrays import Array, Floats, Singles
from fastcf.data.grouping import row_sums
from fastcf.kernels.irt import residuals
from fastcf.kernels.irt.residuals import SQUARE, STANDARDISED, VARIANCE
from fastcf.models.irt.expectation import Shard
from fastcf.models.irt.families import Family

MISKEYED = "probably mis-keyed"
FLAT = "does not discriminate"
ALL_WRONG = "everyone wrong"
ALL_RIGHT = "everyone right"
TOO_FEW = "too few answers"

_FEWEST_TO_JUDGE, _FEWEST_TO_TRUST = 5, 20
_ONE_PERCENT = 2.33  # standard errors, one-sided
_CLEARLY_FALLING, _NEARLY_FLAT = -0.1, 0.3  # logits for each standard deviation of ability
# Sound items differ too. Against the median itself, 5 to 9% of the sound quizzes of
# bench/quizzes.py are accused; against this share of it, 4 to 5%.
_SOUND_SHARE = 0.9
_FALSE_DISCOVERIES = 0.025  # for each of the two accusations


class Marking(NamedTuple):
    """What answers are worth."""

    scores: Floats  # by cell
    full_marks: Floats  # by item; nobody need have had them
    share_name: str  # of the column that gives the share of the marks


def discoveries(p_values: Floats, rate: float) -> Array:
    """Which tests to reject, by Benjamini and Hochberg (1995). A NaN is no test."""
    ordered = np.sort(p_values[~np.isnan(p_values)])
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    return p_values <= passing.max(initial=-1)


def fit_sums(shard: Shard) -> tuple[Floats, Floats, Singles]:
    """At the estimated abilities: sums by item, sums by user, and each answer's residual."""
    arguments = shard.answers, shard.sum_spans, shard.offsets, shard.table
    return residuals.fit_sums(*arguments, shard.summary[1], shard.threads)


def mean_squares(sums: Floats, counts: Array) -> dict[str, Floats]:
    with np.errstate(invalid="ignore"):
        return {
            "infit": sums[:, SQUARE] / sums[:, VARIANCE],
            "outfit": sums[:, STANDARDISED] / counts,
        }


def user_table(shard: Shard, marking: Marking) -> dict[str, Array]:
    """The columns of `users_`."""
    answers, family, (scores, full_marks, share_name) = shard.answers, shard.point.family, marking
    (ability, variance), counts = shard.abilities, answers.lengths
    marks, most = row_sums(answers, answers.value), 1.0 * counts
    if (scores != family.category_of_cell).any() or (full_marks != 1).any():
        marks = row_sums(answers, scores[shard.by_user.column])
        most = row_sums(answers, full_marks[answers.column])
    with np.errstate(invalid="ignore", divide="ignore"):
        share = {"n_answers": counts, share_name: marks / most}
    fit = mean_squares(fit_sums(shard)[1], counts)
    return {"ability": ability, "ability_se": np.sqrt(variance)} | share | fit


def rest_sums(shard: Shard) -> Floats:
    arguments = shard.answers, shard.sum_spans, shard.offsets, shard.table
    return residuals.rest_sums(*arguments, shard.weights, shard.threads)


def item_sums(shard: Shard) -> tuple[Array, Floats, Floats]:
    """All that `item_table` needs."""
    return shard.cell_counts, fit_sums(shard)[0], rest_sums(shard)


class Association(NamedTuple):
    """Within each item, of its categories with another measure of its users."""

    n: Floats
    covariance: Floats
    own_variance: Floats
    spread: Floats  # the product of the two variances, or NaN if either is zero

    @classmethod
    def of(cls, family: Family, n: Floats, sums: Floats, squares: Floats) -> "Association":
        """From sums by cell of 1, of the measure and of its square."""
        k = family.category_of_cell
        totals = family.by_item(np.column_stack([n, n * k, n * k**2, sums, squares, sums * k])).T
        own, own_square, mean, square, product = totals[1:] / totals[0].clip(min=1)
        spread = (own_square - own**2) * (square - mean**2)
        spread = np.where(spread > 1e-14, spread, np.nan)
        return cls(totals[0], product - own * mean, own_square - own**2, spread)


class Slopes(NamedTuple):
    """Of each item's answers against abilities estimated without them.

    Unlike the fitted discrimination, this is neither shrunk by a prior nor fixed by the model.
    """

    value: Floats
    error: Floats
    typical: float

    @classmethod
    def of(cls, family: Family, rest: Floats) -> "Slopes":
        n, covariance, own_variance, spread = Association.of(family, *rest[:, [0, 3, 4]].T)
        # Many categories count as one right/wrong answer with the same correlation.
        scale = np.maximum(2 * np.sqrt(own_variance.clip(0)), 1)
        slope = scale * covariance / spread
        typical = float(np.nanmedian(slope)) if np.isfinite(slope).any() else 0.0
        return cls(slope, scale / np.sqrt(n * spread), typical)

    @property
    def suspicion(self) -> Floats:
        """The log-likelihood ratio of a typical slope reversed, against a typical slope."""
        return np.nan_to_num(-2 * max(self.typical, _NEARLY_FLAT) * self.value / self.error**2)


def item_table(
    family: Family, sums: tuple[Array, Floats, Floats], marking: Marking
) -> pd.DataFrame:
    """The columns of `items_` that follow from the answers."""
    (cell_counts, fit, rest), (scores, full_marks, share_name) = sums, marking
    counts, best = family.by_item(cell_counts), family.offsets[1:] - 1
    with np.errstate(invalid="ignore", divide="ignore"):
        share = family.by_item(cell_counts * scores) / (counts * full_marks)
    with_rest = Association.of(family, *rest[:, :3].T)
    slopes = Slopes.of(family, rest)
    flags = _flags(counts, cell_counts[family.offsets[:-1]], cell_counts[best], slopes)
    correlation = with_rest.covariance / np.sqrt(with_rest.spread)
    return pd.DataFrame(
        {"n_answers": counts.astype(np.int64), share_name: share}
        | mean_squares(fit, counts)
        | {"item_rest_correlation": correlation, "flag": flags}
    )


def _flags(counts: Array, lowest: Array, highest: Array, slopes: Slopes) -> Array:
    """An accusation must stand out from what chance gives among all the items of the test."""
    slope, error, typical = slopes

    def below(sound: float, fewest: int) -> Array:
        p_values = np.where(counts >= fewest, ndtr((slope - sound) / error), np.nan)
        return discoveries(p_values, _FALSE_DISCOVERIES) & (slope < sound - _ONE_PERCENT * error)

    falls = (slope < -_ONE_PERCENT * error) & (slope < _CLEARLY_FALLING)
    rules = [
        (counts < _FEWEST_TO_JUDGE, TOO_FEW),
        (highest == counts, ALL_RIGHT),
        (lowest == counts, ALL_WRONG),
        (falls & below(max(typical, 0) / 2, _FEWEST_TO_JUDGE), MISKEYED),
        (counts < _FEWEST_TO_TRUST, TOO_FEW),
        ((slope < _NEARLY_FLAT) & below(_SOUND_SHARE * typical, _FEWEST_TO_TRUST), FLAT),
    ]
    return np.select([test for test, _ in rules], [flag for _, flag in rules], "")
