"""The figure of a leaderboard."""

from typing import TYPE_CHECKING

import pandas as pd

from fastcf.checks import check_count
from fastcf.plots.canvas import axes, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def leaderboard(board: pd.DataFrame, n: int = 25, *, ax: "Axes | None" = None) -> "Axes":
    """The first `n` scores with their intervals, and each rank's interval beside the name.

    Examples
    --------
    >>> from fastcf import leaderboard, plots, simulate
    >>> plots.leaderboard(leaderboard(simulate(8, 50, 400, random_state=0).responses)).get_xlabel()
    'Share of the marks'
    """
    if not isinstance(board, pd.DataFrame) or not {
        "score",
        "low",
        "high",
        "rank_low",
        "rank_high",
    } <= set(board):
        raise ValueError("board must be the table that fastcf.leaderboard returns.")
    top = board.head(check_count("n", n)).reset_index(names="name")
    ax = axes(
        ax, xlabel="Share of the marks", ylabel="User (range of ranks)", ylim=(len(top) - 0.5, -0.5)
    )
    ax.hlines(top.index, top["low"], top["high"], color="grey")
    for could_lead, name in (True, "Could be first"), (False, "Is behind"):
        if len(own := top[(top["rank_low"] == 1) == could_lead]):
            ax.scatter(
                own["score"], own.index, zorder=3, label=name, marker="o" if could_lead else "s"
            )
    names = [label(f"{row.name} ({row.rank_low} to {row.rank_high})") for row in top.itertuples()]
    ax.set_yticks(top.index, names, fontsize="small")
    ax.legend(loc="lower right")
    return ax
