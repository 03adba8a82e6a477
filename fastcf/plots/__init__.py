"""Figures of fitted models, which need the `plots` extra.

Each function draws on the matplotlib Axes `ax`, or on a new pyplot figure, and returns the Axes.
Where a function takes `models`, a mapping of names to models draws them together.
"""

from fastcf.plots.adaptive import adaptive_tests
from fastcf.plots.dimensions import loadings, profile
from fastcf.plots.learning import learning_curves, mastery
from fastcf.plots.linking import drift
from fastcf.plots.measurement import category_curves, information, response_curves, wright_map
from fastcf.plots.options import option_curves
from fastcf.plots.performance import calibration, history, validation_curve
from fastcf.plots.ranking import leaderboard

__all__ = [
    "adaptive_tests",
    "calibration",
    "category_curves",
    "drift",
    "history",
    "information",
    "leaderboard",
    "learning_curves",
    "loadings",
    "mastery",
    "option_curves",
    "profile",
    "response_curves",
    "validation_curve",
    "wright_map",
]
