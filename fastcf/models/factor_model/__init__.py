"""Bayesian multidimensional IRT."""

from fastcf.models.factor_model.estimator import FactorModel

__all__ = ["FactorModel"]
