"""How well each item fits, and which are suspect."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fastcf.arrays import Array, Floats, Singles
from fastcf.checks import check_memory
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.cautions import are_opposed
from fastcf.irt.fit.expectation import Point, Sample, Shard, weighted_outcome_counts
from fastcf.irt.fit.fitting import flattest_slopes
from fastcf.irt.inference.alpha import consistency
from fastcf.irt.model.families import INTERCEPT, SLOPE, Family
from fastcf.irt.model.item_covariates import NewItems
from fastcf.irt.model.population import Background, Population
from fastcf.kernels.irt import residuals
from fastcf.kernels.irt.quadrature import NODES
from fastcf.kernels.irt.residuals import SQUARE, STANDARDISED, VARIANCE
from fastcf.numerics import benjamini_hochberg, check_numbers

MISKEYED = "probably mis-keyed"
FLAT = "does not discriminate"
ALL_WRONG = "everyone wrong"
ALL_RIGHT = "everyone right"
TOO_FEW = "too few answers"
OPPOSED = "runs against other items"
OFF_SCALE = "too flat to place"

_FEWEST_TO_JUDGE, _FEWEST_TO_TRUST = 5, 20
_ONE_PERCENT, _CLEAR = 2.33, 3.0  # standard errors, one-sided
_CLEARLY_FALLING, _NEARLY_FLAT = -0.1, 0.3  # logits for each standard deviation of ability
# Sound items differ too. Against the median itself, 5 to 9% of the sound quizzes of
# bench/quizzes.py are accused; against this share of it, 4 to 5%.
_SOUND_SHARE = 0.9
_FALSE_DISCOVERIES = 0.025  # for each of the two accusations


def fit_sums(shard: Shard) -> tuple[Floats, Floats, Singles]:
    """At the estimated abilities: sums by item, sums by user, and each answer's residual."""
    shard = shard.unrated()
    return residuals.fit_sums(
        shard.answers, shard.sum_spans, shard.offsets, shard.table, shard.summary[1], shard.threads
    )


def mean_squares(sums: Floats, counts: Array) -> dict[str, Floats]:
    with np.errstate(invalid="ignore"):
        return {
            "infit": sums[:, SQUARE] / sums[:, VARIANCE],
            "outfit": sums[:, STANDARDISED] / counts,
        }


def rest_sums(shard: Shard) -> Floats:
    return residuals.rest_sums(
        shard.answers, shard.sum_spans, shard.offsets, shard.table, shard.weights, shard.threads
    )


def _item_sums(shard: Shard) -> tuple[Array, Array, Floats, Floats]:
    counts = shard.outcome_counts, weighted_outcome_counts(shard)
    return *counts, fit_sums(shard)[0], rest_sums(shard.independent())


def rest_forecasts(shard: Shard, asked: Floats) -> Floats:
    return residuals.rest_forecasts(
        shard.answers,
        shard.user_spans,
        shard.offsets,
        shard.table,
        shard.weights,
        asked,
        shard.threads,
    )


def _moments_with_second_trait(shard: Shard, second_trait: Floats) -> Floats:
    """By item, the sums of products of 1, the second trait, its square, ability and the answer."""
    shard = shard.independent()
    answers, family = shard.answers, shard.point.family
    equal = shard.point.items.copy()  # so that this ability owes nothing to the second trait
    equal[SLOPE] = np.abs(equal[SLOPE]).mean()
    other = Shard(answers, shard.offsets, shard.background, shard.threads)
    other.update(shard.point._replace(items=equal))
    ability = rest_forecasts(other, np.tile(NODES, (family.n_items, 1, 1)))[:, 0]
    other.describe(lambda _: Background.alike(answers.n_rows))
    pattern = second_trait.copy()  # nor that trait anything to ability
    pattern[SLOPE] -= pattern[SLOPE].mean()
    trait = other.at(Point(family, pattern, Population.normal(0, 1))).summary[1, answers.row]
    terms = np.ones_like(trait), trait, trait**2, ability, answers.value
    sums = [np.bincount(answers.column, a * b, family.n_items) for a in terms for b in terms]
    return np.array(sums, float).T.reshape(-1, len(terms), len(terms))


class Association(NamedTuple):
    """Within each item, of its categories with another measure of its users."""

    n: Floats
    covariance: Floats
    own_variance: Floats
    spread: Floats  # the product of the two variances, or NaN if either is zero

    @classmethod
    def of(cls, family: Family, n: Floats, sums: Floats, squares: Floats) -> "Association":
        """From sums by outcome of 1, of the measure and of its square."""
        k = family.category_of_outcome
        totals = family.by_item(np.column_stack([n, n * k, n * k**2, sums, squares, sums * k])).T
        own, own_square, mean, square, product = totals[1:] / totals[0].clip(min=1)
        spread = (own_square - own**2) * (square - mean**2)
        spread = np.where(spread > 1e-14, spread, np.nan)
        return cls(totals[0], product - own * mean, own_square - own**2, spread)

    @classmethod
    def partial(cls, moments: Floats) -> "Association":
        """Of the last two variables, with the others held. The first of them is 1."""
        n, held, across = moments[:, 0, 0], moments[:, :-2, :-2], moments[:, :-2, -2:]
        left = moments[:, -2:, -2:] - across.swapaxes(1, 2) @ np.linalg.pinv(held) @ across
        (variance, covariance), (_, own_variance) = left.T / n.clip(min=1)
        spread = variance * own_variance
        return cls(n, covariance, own_variance, np.where(spread > 1e-14, spread, np.nan))


class Slopes(NamedTuple):
    """Of each item's answers against abilities estimated without them.

    Unlike the fitted discrimination, this is neither shrunk by a prior nor fixed by the model.
    """

    value: Floats
    error: Floats
    typical: float

    @classmethod
    def of(cls, calibration: Calibration, sample: Sample, rest: Floats) -> "Slopes":
        association = Association.of(calibration.family, *rest[:, [0, 3, 4]].T)
        if (second_trait := calibration.facts.second_trait) is not None:
            moments = sample.total(_moments_with_second_trait, calibration.point, second_trait)
            association = Association.partial(moments)
        n, covariance, own_variance, spread = association
        if (is_long := calibration.family.is_long).any():
            # A long item can say too much to be taken out of a posterior. Its plain rest serves.
            plain = Association.of(calibration.family, *rest[:, :3].T)
            standard = plain.covariance * np.sqrt(own_variance / plain.spread)
            covariance, spread = np.where(is_long, [standard, own_variance], [covariance, spread])
        # Many categories count as one right/wrong answer with the same correlation.
        scale = np.maximum(2 * np.sqrt(own_variance.clip(0)), 1)
        slope = scale * covariance / spread
        typical = float(np.nanmedian(slope)) if np.isfinite(slope).any() else 0.0
        return cls(slope, scale / np.sqrt(n * spread), typical)

    @property
    def suspicion(self) -> Floats:
        """The log-likelihood ratio of a typical slope reversed, against a typical slope."""
        return np.nan_to_num(-2 * max(self.typical, _NEARLY_FLAT) * self.value / self.error**2)


def item_table(calibration: Calibration, sample: Sample, errors: Floats) -> pd.DataFrame:
    """`items_`: the parameters with their errors, then what the answers show."""
    family, constraints, items = calibration.family, calibration.constraints, calibration.parameters
    table = _observed(calibration, sample, *sample.total(_item_sums, calibration.point))

    slope, flattest = np.abs(items[SLOPE]), flattest_slopes(family, calibration.estimate)
    is_off_scale = (slope < 1.001 * flattest) & (slope < 2 * errors[SLOPE])
    has_one_category = ~constraints.free[INTERCEPT] & family.is_extreme(items)
    is_unbounded = family.is_intercept & (is_off_scale & constraints.priors | has_one_category)
    errors = np.where(family.used, np.where(is_unbounded, np.inf, errors), np.nan)
    table.loc[is_off_scale & (table["flag"] == "").to_numpy(), "flag"] = OFF_SCALE
    if (second_trait := calibration.facts.second_trait) is not None:
        table["second_trait"] = second_trait[SLOPE]
    return _beside_parameters(calibration, errors, table)


def with_new_rows(table: pd.DataFrame, served: Calibration, new: NewItems) -> pd.DataFrame:
    """`items_`, with the items that nobody has answered."""
    family, errors = served.family.select(new.like), np.zeros(served.parameters.shape)
    of_new = family.reported_errors(new.parameters, new.covariance)
    errors[:, len(table) :] = np.where(family.used, of_new, np.nan)
    unanswered = pd.DataFrame({"n_answers": 0, "flag": TOO_FEW}, served.labels)
    rows = _beside_parameters(served, errors, unanswered).iloc[len(table) :]
    return pd.concat([table, rows]).set_axis(served.labels)


def _beside_parameters(
    calibration: Calibration, errors: Floats, table: pd.DataFrame
) -> pd.DataFrame:
    parameters = calibration.parameter_table()
    columns: dict[str, Any] = {}
    for name, error in calibration.by_parameter(errors).items():
        columns |= {name: parameters.pop(name), f"{name}_se": error}
    # With the rest of the parameters' table, it serves as fixed_items.
    return pd.concat([pd.DataFrame(columns), table, parameters], axis=1)


def share_name(calibration: Calibration) -> str:
    """Of the column that gives the share of the marks."""
    return "proportion_correct" if calibration.is_right_or_wrong else "proportion_of_marks"


def _observed(
    calibration: Calibration,
    sample: Sample,
    outcome_counts: Array,
    weighted: Array,
    fit: Floats,
    rest: Floats,
) -> pd.DataFrame:
    family, categories = calibration.family, calibration.categories
    counts = family.by_item(outcome_counts)
    with np.errstate(invalid="ignore", divide="ignore"):
        share = family.by_item(weighted * categories.scores) / (
            family.by_item(weighted) * categories.maxima
        )
    with_rest = Association.of(family, *rest[:, :3].T)
    lowest, highest = outcome_counts[family.offsets[:-1]], outcome_counts[family.offsets[1:] - 1]
    columns = {
        "n_answers": counts.astype(np.int64),
        share_name(calibration): share,
        **mean_squares(fit, counts),
        "item_rest_correlation": with_rest.covariance / np.sqrt(with_rest.spread),
        "alpha_without": consistency(sample, calibration.point, categories.scores).without_item,
        "flag": _flags(counts, lowest, highest, Slopes.of(calibration, sample, rest)),
    }
    return pd.DataFrame(columns, calibration.labels)


def _flags(counts: Array, lowest: Array, highest: Array, slopes: Slopes) -> Array:
    """An accusation must stand out from what chance gives among all the items of the test."""
    slope, error, typical = slopes

    def below(sound: float, fewest: int) -> Array:
        p_values = np.where(counts >= fewest, ndtr((slope - sound) / error), np.nan)
        return benjamini_hochberg(p_values, _FALSE_DISCOVERIES) & (
            slope < sound - _ONE_PERCENT * error
        )

    falls = (slope < -_ONE_PERCENT * error) & (slope < _CLEARLY_FALLING)
    rises = (slope > _ONE_PERCENT * error) & (slope > -_CLEARLY_FALLING)
    is_clear = np.abs(slope) > _CLEAR * error
    rules = [
        (counts < _FEWEST_TO_JUDGE, TOO_FEW),
        (highest == counts, ALL_RIGHT),
        (lowest == counts, ALL_WRONG),
        ((rises | falls) & are_opposed(rises & is_clear, falls & is_clear), OPPOSED),
        (falls & below(max(typical, 0) / 2, _FEWEST_TO_JUDGE), MISKEYED),
        (counts < _FEWEST_TO_TRUST, TOO_FEW),
        ((slope < _NEARLY_FLAT) & below(_SOUND_SHARE * typical, _FEWEST_TO_TRUST), FLAT),
    ]
    return np.select([test for test, _ in rules], [flag for _, flag in rules], "")


def information_table(calibration: Calibration, abilities: Any) -> pd.DataFrame:
    abilities, family = check_numbers("abilities", abilities), calibration.family
    size = len(abilities) * family.n_outcomes * len(family.kinds)
    check_memory(24 * size, "This table of information")
    values = family.information(calibration.parameters, abilities).T
    return pd.DataFrame(values, pd.Index(abilities, name="ability"), calibration.labels)
