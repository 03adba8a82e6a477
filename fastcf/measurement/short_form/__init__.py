"""A few fixed items that stand in for a whole test."""

from fastcf.measurement.short_form.estimator import ShortForm

__all__ = ["ShortForm"]
