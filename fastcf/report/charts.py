"""The geometry of the charts, in percent of their width and height. Templates draw them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from fastcf.arrays import Array, Floats

REACH = 3  # every chart spans this many standard deviations of ability, either side of average

_PAST_THE_DOTS = 0.7  # how far a curve is drawn beyond the students that it rests on
_BARS = 24
_SMOOTHING = 0.05  # answers of each kind in each group, so that a fit exists when all are alike


class Curve(NamedTuple):
    line: list[list[float]]  # x and y of the fitted chance of a right answer
    dots: list[list[float]]  # x and y of the observed proportions


def across(abilities: Any) -> Floats:
    """Positions on the ability axis. What lies past either end is drawn at that end."""
    return np.round(50 + 50 * np.clip(abilities, -REACH, REACH) / REACH, 1)


def curve(abilities: Floats, right: Floats, counts: Array) -> Curve:
    """Observed proportions, with a logistic curve through them.

    The model's own curve would not do: its priors make even a faulty question look typical.
    """
    weights = np.concatenate([counts * (1 - right), counts * right]) + _SMOOTHING
    # Heavier weights make a lighter penalty, whose own parameter scikit-learn 1.10 renames.
    trend = LogisticRegression().fit(
        np.tile(abilities, 2)[:, None], np.repeat([0, 1], len(abilities)), 10 * weights
    )
    ends = np.clip(
        [abilities.min() - _PAST_THE_DOTS, abilities.max() + _PAST_THE_DOTS], -REACH, REACH
    )
    grid = np.linspace(ends[0], ends[1], 21)
    fitted = trend.predict_proba(grid[:, None])[:, 1]
    return Curve(_points(grid, fitted), _points(abilities, right))


def histogram(values: pd.Series) -> list[float]:
    """The heights of equal bars along the ability axis."""
    counts = np.histogram(values.clip(-REACH, REACH), _BARS, (-REACH, REACH))[0]
    return np.round(100 * counts / counts.max(initial=1), 1).tolist()


def _points(abilities: Floats, chances: Floats) -> list[list[float]]:
    return np.column_stack([across(abilities), np.round(100 * chances, 1)]).tolist()
