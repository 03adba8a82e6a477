"""The baseline."""

from fastcf.arrays import Array, Floats
from fastcf.models.base import Unordered
from fastcf.registry import public


@public
class ItemMean(Unordered):
    """Each item's rate of right answers, smoothed towards the overall rate. Users are all alike.

    Examples
    --------
    >>> from fastcf import ItemMean
    >>> ItemMean().fit([["a", 1], ["b", 1], ["b", 2]], [1, 1, 0]).predict([["a", 1]])
    array([1])
    """

    def check_parameters(self) -> None:
        pass

    def _fit(self) -> None:
        pass

    def _predict(self, users: Array, items: Array) -> Floats:
        return self._predict_unseen(users, items)

    def _predict_unseen(self, users: Array, items: Array) -> Floats:
        return self._rates_of_items(items)

    def _fold_in(self, users: Array, added: Array) -> None:
        pass
