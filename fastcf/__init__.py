"""Predict right and wrong answers, and measure users and items, from sparse logs."""

__version__ = "0.1.0"
