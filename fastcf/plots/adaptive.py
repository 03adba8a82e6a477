"""A figure of simulated adaptive tests."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastcf.checks import check_choice
from fastcf.plots.canvas import axes, by_name, label
from fastcf.scores.simulated_tests import SimulatedTests

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABELS = {
    "error": ("True ability", "Root mean squared error"),
    "length": ("True ability", "Items asked"),
    "exposure": ("Items, from the most used", "Share of users asked"),
}


def adaptive_tests(results: Any, show: str = "error", *, ax: "Axes | None" = None) -> "Axes":
    """How well, how long or how evenly simulated tests ran.

    Parameters
    ----------
    results : what `simulate_tests` returned, or a dict of them by name
    show : "error", "length" or "exposure"
        The first two are drawn against the true ability.
    ax : Axes, optional

    Examples
    --------
    >>> from fastcf import IRT, plots, simulate, simulate_tests
    >>> _, users, items, _ = simulate(random_state=0)
    >>> tests = simulate_tests(IRT.from_parameters(items), users["ability"], stop_se=0.4)
    >>> len(plots.adaptive_tests(tests, "length").lines)
    1
    """
    check_choice("show", show, _LABELS)
    named = by_name(results)
    for each in named.values():
        if not isinstance(each, SimulatedTests):
            raise ValueError(f"results must come from simulate_tests; got {type(each).__name__}.")
    ax = axes(ax, xlabel=_LABELS[show][0], ylabel=_LABELS[show][1])
    for name, tests in named.items():
        if show == "exposure":
            rates = np.sort(tests.items["exposure"])[::-1]
            ax.plot(np.arange(1, len(rates) + 1), rates, label=label(name))
        else:
            curve = tests.by_ability["rmse" if show == "error" else "n_items"]
            ax.plot(curve.index, curve.to_numpy(), marker="o", markersize=3, label=label(name))
    ax.set_ylim(0, 1.08 * ax.dataLim.ymax)
    if None not in named:
        ax.legend()
    return ax
