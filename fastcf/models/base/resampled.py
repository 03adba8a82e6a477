"""Models whose kernels can stand for many bootstrap members at once."""

from fastcf.arrays import Array, Floats, Words
from fastcf.models.base.unordered import Unordered


class Resampled(Unordered):
    """A model that weighs one copy of the answers by each member's resampling counts.

    Fitted by `fit`, it is a single member that counts every answer once.
    """

    def _fit_members(self, seeds: Words) -> None:
        """Become one bootstrap member for each seed."""
        raise NotImplementedError

    def _predict_members(self, users: Array, items: Array) -> Floats:
        """P(correct) as [member, pair], for pairs of known codes."""
        raise NotImplementedError

    def _predict(self, users: Array, items: Array) -> Floats:
        return self._predict_members(users, items)[0]
