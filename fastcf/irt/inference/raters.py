"""What the marks say of each rater, and what each user would have had from an average one."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from fastcf.arrays import Array, Floats
from fastcf.irt.fit.raters.panel import RatedAnswers, by_rater
from fastcf.irt.fit.raters.scoring import RatedShard
from fastcf.numerics import benjamini_hochberg

ONE_MARK, ERRATIC = "always gives one mark", "inconsistent"
_NOISY, _FALSE_DISCOVERIES = 1.5, 0.025  # Linacre's limit for a mean square that still measures


def rater_table(shard: RatedShard) -> pd.DataFrame:
    panel, ratings = shard.panel, shard.all_ratings
    squares, variance = _squared_residuals(shard)

    def sums(raters: Array, values: Array | None = None) -> Array:
        return by_rater(raters, len(panel.ids), values)

    n_marks, used = sums(ratings.rater), shard.ratings.rater
    n_others, n_same, n_near = (sums(ratings.rater, each) for each in _agreements(ratings))
    with np.errstate(invalid="ignore", divide="ignore"):
        infit = sums(used, squares) / sums(used, variance)
        columns = {
            "severity": np.where(panel.is_ignored, np.nan, panel.severity),
            "severity_se": np.where(panel.is_ignored, np.nan, np.sqrt(panel.variance)),
            "n_users": sums(ratings.rater_of_script),
            "n_marks": n_marks,
            "infit": infit,
            "outfit": sums(used, squares / variance) / sums(used),
            "agreement": n_same / n_others,
            "near_agreement": n_near / n_others,
        }
        # The marks on one script rise and fall together, so their squares do too.
        df = n_marks / (1 + (n_marks / columns["n_users"] - 1) * panel.halo**2)
    is_noisy = benjamini_hochberg(chdtrc(df, infit * df), _FALSE_DISCOVERIES) & (infit > _NOISY)
    columns["flag"] = np.select([panel.is_ignored, is_noisy], [ONE_MARK, ERRATIC], "")
    return pd.DataFrame(columns, panel.ids.ids.rename("rater"))


def _squared_residuals(shard: RatedShard) -> tuple[Floats, Floats]:
    """By mark, with its variance. Both are means over the posterior, so their ratio averages 1."""
    _, mean, variance = shard.summary
    squares, variances = np.zeros((2, len(shard.answers.value)))
    for side in -1, 1:  # Gauss-Hermite
        chances = shard.category_chances(mean + side * np.sqrt(variance), as_rated=True)
        category = np.arange(chances.shape[1])
        expected = chances @ category
        squares += (shard.answers.value - expected) ** 2 / 2
        variances += (chances @ category**2 - expected**2) / 2
    return squares, variances.clip(min=1e-9)


def _agreements(ratings: RatedAnswers) -> tuple[Array, Array, Array]:
    """By mark: how many others its answer got, and how many are the same or within a category."""
    answers = ratings.answers
    pair, width = ratings.pair, int(answers.value.max()) + 3
    cell = pair * width + answers.value + 1
    counts = np.bincount(cell, minlength=(pair[-1] + 1) * width)
    mark, marks = pd.factorize(ratings.marking.score)
    alike = pd.factorize(pair * len(marks) + mark)[0]
    near = counts[cell - 1] + counts[cell] + counts[cell + 1]
    return ratings.n_alike[0] - 1, np.bincount(alike)[alike] - 1, near - 1
