"""Person fit."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit
from scipy.stats import binom, pearson3

from fastcf.arrays import Floats
from fastcf.data.grouping import row_sums
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.inference.items import TOO_FEW, fit_sums
from fastcf.kernels.irt.residuals import SURPRISE, SURPRISE_SKEW, SURPRISE_VARIANCE
from fastcf.numerics import benjamini_hochberg

_FEWEST_ANSWERS = 5
_FALSE_DISCOVERIES = 0.02
_SOME_ARE_RANDOM = 2.1  # a gain in log-likelihood that sound data gives 2% of the time
_FOUR_CHOICES = 0.25


def person_fit(shard: Shard) -> pd.DataFrame:
    sums = fit_sums(shard)[1]
    judged = (shard.answers.lengths >= _FEWEST_ANSWERS) & (sums[:, SURPRISE_VARIANCE] > 1e-9)
    spread = np.sqrt(np.where(judged, sums[:, SURPRISE_VARIANCE], np.nan))
    statistic = sums[:, SURPRISE] / spread
    # A log-likelihood has a long lower tail, so it is matched by a gamma and not by a normal.
    p_values = pearson3.cdf(statistic, (sums[:, SURPRISE_SKEW] / spread**3).clip(max=0))
    random = np.full(len(judged), np.nan)
    random[judged] = _chance_of_random(_evidence_of_random(shard)[judged])
    unusual = benjamini_hochberg(p_values, _FALSE_DISCOVERIES)
    verdicts = [TOO_FEW, "answers look random", "unusual answers", "answers may be random"]
    return pd.DataFrame({
        "statistic": statistic,
        "p_value": p_values,
        "random": random,
        "flag": unusual | (random > 0.5),
        "verdict": np.select([~judged, random > 0.5, unusual, random > 0.1], verdicts, "fits"),
    })  # fmt: skip


def _evidence_of_random(shard: Shard) -> Floats:
    """The log-likelihood ratio against the model, of picking any category or of blind guessing."""
    family, outcomes = shard.point.family, shard.by_user.column
    sizes = family.sizes[family.item_of_outcome]
    ways = -np.log(sizes), binom.logpmf(family.category_of_outcome, sizes - 1, _FOUR_CHOICES)
    even, blind = (row_sums(shard.answers, way[outcomes]) for way in ways)
    return np.logaddexp(even, blind) - np.log(2) - shard.summary[0]


def _chance_of_random(evidence: Floats) -> Floats:
    """By Bayes's rule, with the share of random users estimated. It is 0 unless that is clear."""

    def loss(log_odds: float) -> float:
        return -(np.logaddexp(0, evidence + log_odds) - np.logaddexp(0, log_odds)).sum()

    best = minimize_scalar(loss, bounds=(-20, logit(0.3)), method="bounded")
    return expit(evidence + best.x) * (-best.fun > _SOME_ARE_RANDOM)
