"""What the figures share: their Axes, and the names in their legends."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fastcf.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ZERO_WIDTH_SPACE = "\u200b"


def axes(ax: "Axes | None", **settings: Any) -> "Axes":
    """`ax` or a new one, with these settings. Only a new one involves pyplot."""
    if ax is None:
        ax = import_extra("matplotlib.pyplot", "plots").subplots(layout="constrained")[1]
    ax.set(**settings)
    ax.grid(alpha=0.25)
    ax.set_axisbelow(True)
    return ax


def label(*names: Any) -> str:
    """The names that are not None, as text that matplotlib shows just as it is."""
    text = ", ".join(str(name) for name in names if name is not None).replace("$", r"\$")
    # A legend leaves out any label that starts with an underscore.
    return _ZERO_WIDTH_SPACE + text if text.startswith("_") else text


def by_name(models: Any) -> Mapping[Any, Any]:
    """A mapping of names to models, in which a lone model has the name None."""
    if not isinstance(models, Mapping):
        return {None: models}
    if not models:
        raise ValueError("models is empty: there is nothing to draw.")
    return models
