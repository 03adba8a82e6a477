"""The figure of a link's anchors."""

from typing import TYPE_CHECKING

from fastcf.plots.canvas import axes, label
from fastcf.scores.linking import Link

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 40


def drift(link: Link, *, ax: "Axes | None" = None) -> "Axes":
    """Each anchor's drift with its 95% interval, from the easiest anchor to the hardest.

    Past 40 anchors, only those that have drifted are named.
    """
    if not isinstance(link, Link):
        raise ValueError("link must be what fastcf.link returns.")
    anchors = link.anchors.sort_values("difficulty").reset_index()
    ax = axes(
        ax, xlabel="Drift: how much harder in the new form", ylabel="Anchor, by its difficulty"
    )
    ax.axvline(0, color="grey", lw=1)
    for flag, name, marker in (False, "Stable", "o"), (True, "Has drifted", "s"):
        if len(own := anchors[anchors["flag"] == flag]):
            ax.errorbar(
                own["drift"], own.index, xerr=1.96 * own["drift_se"], fmt=marker, label=name
            )
    named = anchors if len(anchors) <= _MOST_NAMES else anchors[anchors["flag"]]
    ax.set_yticks(named.index, [label(name) for name in named["item_id"]], fontsize="small")
    sign = "-" if link.intercept < 0 else "+"
    ax.set_title(f"Old ability = {link.slope:.3f} x new {sign} {abs(link.intercept):.3f}")
    ax.legend()
    return ax
