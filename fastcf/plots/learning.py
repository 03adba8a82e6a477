"""Figures of learning: one user's, and each skill's."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import check_choice
from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.data.times import NUMBERS
from fastcf.models.tracer import Tracer
from fastcf.plots.canvas import axes, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SKILLS = 6


def mastery(
    model: Tracer, user_id: Any, skills: Any = None, *, by: str = "answer", ax: "Axes | None" = None
) -> "Axes":
    """A user's mastery of skills over time. Dots are right answers, and crosses wrong ones.

    Parameters
    ----------
    model : a fitted Tracer
    user_id : a user that it knows, from `fit` or `fold_in`
    skills : a skill or a list of them, optional
        By default, the six that the user has practised most.
    by : "answer" or "time"
        What runs along the x axis.
    ax : Axes, optional

    Examples
    --------
    >>> from fastcf import Tracer, plots, simulate
    >>> log, _, _, skills = simulate(300, 60, n_skills=3, learning=0.2, random_state=0)
    >>> len(plots.mastery(Tracer(skills).fit(log), 7, [0, 2]).lines)
    2
    """
    if not isinstance(model, Tracer):
        raise ValueError(f"Only a Tracer follows mastery over time; got {type(model).__name__}.")
    check_choice("by", by, ("answer", "time"))
    table = model.trajectory(user_id)
    correct, seconds, practised = model.practice(user_id)
    columns = _columns(table.columns, skills, practised.sum(axis=0))

    x, xlabel = table.index.to_numpy(), "Answer"
    if by == "time":
        x, xlabel = _time_axis(seconds, model.clock_)
    ax = axes(ax, xlabel=xlabel, ylabel="Mastery", ylim=(0, 1), title=label(f"User {user_id}"))
    for column in columns:
        y, name = table.to_numpy()[:, column], label(table.columns[column])
        (line,) = ax.plot(x, y, drawstyle="steps-post", label=name)
        for answer, marker in enumerate("xo"):
            rows = practised[:, column] & (correct == answer)
            ax.scatter(x[rows], y[rows], 16, color=line.get_color(), marker=marker)
    if x.dtype.kind == "M":
        ax.tick_params("x", labelrotation=30)
    ax.legend(title="Skill")
    return ax


def learning_curves(
    curves: pd.DataFrame, skills: Any = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Each skill's error rate by opportunity, with its 95% band and any flag.

    Parameters
    ----------
    curves : what `fastcf.learning_curves` returns
    skills : a skill or a list of them, optional
        By default, the six with the most answers.
    ax : Axes, optional

    Examples
    --------
    >>> from fastcf import learning_curves, plots, simulate
    >>> log, _, _, skills = simulate(300, 60, n_skills=3, learning=0.2, random_state=0)
    >>> len(plots.learning_curves(learning_curves(log, skills)).lines)
    3
    """
    if not isinstance(curves, pd.DataFrame) or curves.index.names != ["skill", "opportunity"]:
        raise ValueError("curves must be the table that fastcf.learning_curves returns.")
    sizes = curves["n_users"].groupby("skill", sort=False).sum()
    ax = axes(ax, xlabel="Opportunity", ylabel="Error rate", ylim=(0, 1))
    for skill in sizes.index[_columns(sizes.index, skills, sizes.to_numpy())]:
        curve = curves.xs(skill, level="skill")
        name = f"{skill} ({flag})" if (flag := curve["flag"].iloc[0]) else skill
        (line,) = ax.plot(curve.index, curve["error_rate"], marker=".", label=label(name))
        ax.fill_between(
            curve.index, curve["low"], curve["high"], color=line.get_color(), alpha=0.15, lw=0
        )
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.legend(title="Skill")
    return ax


def _columns(names: pd.Index, skills: Any, counts: Array) -> Array:
    if skills is None:
        return np.argsort(-counts, kind="stable")[
            : np.clip(np.count_nonzero(counts), 1, _MOST_SKILLS)
        ]
    ids = listed(skills, "skills")
    codes = Vocabulary(names).encode(ids)
    if (codes == UNSEEN).any():
        raise ValueError(f"There is no skill {ids[codes == UNSEEN].tolist()[0]!r}.")
    return codes


def _time_axis(seconds: Array, clock: str) -> tuple[Array, str]:
    if not clock:
        raise ValueError("This model was fitted without times, so draw it by answer.")
    if clock == NUMBERS:
        return (seconds - seconds[0]) / 86_400, "Days since the first answer, if times are seconds"
    return pd.to_datetime(seconds, unit="s").to_numpy(), "Time"
