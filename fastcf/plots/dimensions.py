"""Figures of a fit of several abilities."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.models.irt import MultiIRT
from fastcf.plots.canvas import axes, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 40


def loadings(model: MultiIRT, *, ax: "Axes | None" = None) -> "Axes":
    """The standardised loadings, with each item beside those that load where it does.

    Examples
    --------
    >>> from fastcf import MultiIRT, plots, simulate
    >>> plots.loadings(MultiIRT(2).fit(simulate(300, 20, random_state=0).responses)).get_xlabel()
    'Dimension'
    """
    table = _checked(model).standardised_loadings_
    sizes = table.abs().to_numpy()[:, int(bool(model.general) and table.shape[1] > 1) :]
    table = table.iloc[np.lexsort((-sizes.max(axis=1), sizes.argmax(axis=1)))]
    ax = axes(ax, xlabel="Dimension", ylabel="Item")
    ax.grid(False)
    image = ax.imshow(table, "RdBu", aspect="auto", interpolation="nearest", vmin=-1, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="Standardised loading")
    for axis, names in (ax.xaxis, table.columns), (ax.yaxis, table.index):
        shown = range(0, len(names), -(-len(names) // _MOST_NAMES))
        axis.set_ticks(shown, [label(names[at]) for at in shown], fontsize="small")
    ax.tick_params("x", labelrotation=20)
    return ax


def profile(model: MultiIRT, user_id: Any, *, ax: "Axes | None" = None) -> "Axes":
    """One user's abilities with their 95% intervals, against the population's mean of 0.

    Examples
    --------
    >>> from fastcf import MultiIRT, plots, simulate
    >>> plots.profile(MultiIRT(2).fit(simulate(300, 20, random_state=0).responses), 7).get_title()
    'User 7'
    """
    (user,) = Vocabulary(_checked(model).user_ids_).encode(listed([user_id], "user_id"))
    if user == UNSEEN:
        raise ValueError(f"The model holds no user {user_id!r}. Give it their answers by fold_in.")
    mean, error = model.abilities().iloc[user], model.abilities_se().iloc[user]
    ax = axes(ax, xlabel="Ability, in standard deviations", title=label(f"User {user_id}"))
    ax.axvline(0, color="grey", linewidth=1)
    ax.errorbar(mean, range(len(mean)), xerr=1.96 * error, fmt="o", capsize=3)
    ax.set_yticks(range(len(mean)), [label(name) for name in mean.index])
    ax.set_ylim(len(mean) - 0.5, -0.5)
    return ax


def _checked(model: Any) -> MultiIRT:
    if not isinstance(model, MultiIRT):
        raise ValueError(f"This figure is of a MultiIRT; got {type(model).__name__}.")
    return model
