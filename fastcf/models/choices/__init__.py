"""Which option a user will choose."""

from fastcf.models.choices.estimator import ChoiceModel

__all__ = ["ChoiceModel"]
