"""The figure of a leaderboard."""

from itertools import cycle
from typing import TYPE_CHECKING

import pandas as pd

from fastcf.checks import check_count
from fastcf.plots.canvas import axes, label
from fastcf.scores.leaderboard.board import COLUMNS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHAPES, _MOST_NAMED = "^vDPX<>*", 8


def leaderboard(board: pd.DataFrame, n: int = 25, *, ax: "Axes | None" = None) -> "Axes":
    """The first `n` scores with their intervals, ranges of ranks, and scores on any tasks.

    Examples
    --------
    >>> from fastcf import leaderboard, plots, simulate
    >>> plots.leaderboard(leaderboard(simulate(8, 50, 400, random_state=0).responses)).get_xlabel()
    'Share of the marks'
    """
    needed = {"score", "low", "high", "rank_low", "rank_high"}
    if not isinstance(board, pd.DataFrame) or not needed <= set(board):
        raise ValueError("board must be the table that fastcf.leaderboard returns.")
    users = board.index[: check_count("n", n)]
    top = board.head(n).reset_index(drop=True)
    is_new = ax is None
    ax = axes(
        ax, xlabel="Share of the marks", ylabel="User (range of ranks)", ylim=(len(top) - 0.4, -0.6)
    )
    ax.hlines(top.index, top["low"], top["high"], color="grey")
    for name, own, marker in [
        ("Could be first", top[top["rank_low"] == 1], "o"),
        ("Is behind", top[top["rank_low"] > 1], "s"),
    ]:
        if len(own):
            ax.scatter(own["score"], own.index, s=16, zorder=3, label=name, marker=marker)
    tasks = top.drop(columns=COLUMNS, errors="ignore").select_dtypes("number")
    _draw_tasks(ax, tasks)
    ranges = (
        f"{low:.0f} to {high:.0f}" if low > 0 else "lacks a task"
        for low, high in zip(top["rank_low"], top["rank_high"], strict=True)
    )
    names = [label(f"{user} ({ranks})") for user, ranks in zip(users, ranges, strict=True)]
    ax.set_yticks(top.index, names, fontsize="small")
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}  # tasks leave no corner empty
    ax.legend(**beside if tasks.shape[1] else {"loc": "lower right"})
    if is_new:  # long names must not squeeze the axes
        letters = max(map(len, names)) + max((len(str(name)) + 8 for name in tasks), default=0)
        size = 5.5 + 0.075 * min(letters, 100), max(1.5 + 0.22 * len(top), 3)
        ax.figure.set_size_inches(size)  # type: ignore[union-attr]
    return ax


def _draw_tasks(ax: "Axes", tasks: pd.DataFrame) -> None:
    """Just under each user's line, where they hide no interval."""
    if tasks.shape[1] > _MOST_NAMED:
        rows = tasks.index.repeat(tasks.shape[1]) + 0.25
        ax.scatter(tasks.to_numpy().ravel(), rows, 8, "grey", marker="|", label="One task")
        return
    for at, ((name, scores), shape) in enumerate(zip(tasks.items(), cycle(_SHAPES), strict=False)):
        ax.scatter(
            scores, tasks.index + 0.25, 14, f"C{at + 2}", marker=shape, label=label(str(name))
        )
