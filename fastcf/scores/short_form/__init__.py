"""A few fixed items that stand in for a whole test."""

from fastcf.scores.short_form.estimator import ShortForm

__all__ = ["ShortForm"]
