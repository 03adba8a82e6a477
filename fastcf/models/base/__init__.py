"""What models share. `Model` is for all of them; the other classes each add one assumption."""

from fastcf.models.base.model import Model, UnseenIdsWarning, load
from fastcf.models.base.right_wrong import RightWrong
from fastcf.models.base.unordered import Unordered

__all__ = ["Model", "RightWrong", "Unordered", "UnseenIdsWarning", "load"]
