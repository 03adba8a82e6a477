"""Figures of an IRT model's items and users."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fastcf.arrays import Array, Floats
from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.models.gradient_irt import GradientIRT
from fastcf.models.irt import IRT, OrdinalIRT
from fastcf.plots.canvas import axes, by_name, label
from fastcf.plots.observed import Measuring, observed_proportions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES, _LONGEST_LINE = 80, 66


def response_curves(
    models: Any, items: Any, *, observed: bool = True, ax: "Axes | None" = None
) -> "Axes":
    """Each item's P(correct) against ability; with partial credit, its expected share of the marks.

    Parameters
    ----------
    models : a fitted IRT, OrdinalIRT or GradientIRT, or a mapping of names to them
    items : an item id, or a list of them
    observed : bool
        Add the proportions correct in groups of users of like ability, as dots whose area grows
        with the number of answers.
    ax : Axes, optional

    Examples
    --------
    >>> from fastcf import IRT, simulate
    >>> model = IRT().fit(simulate(random_state=0).responses)
    >>> len(response_curves(model, [3, 5]).lines)
    2
    """
    models = by_name(models)
    abilities = _ability_grid(*models.values())
    positions = {name: _positions(model, items) for name, model in models.items()}
    has_marks = any(isinstance(model, OrdinalIRT) for model in models.values())
    height = "Expected share of the marks" if has_marks else "P(correct)"
    ax = axes(ax, xlabel="Ability", ylabel=height, ylim=(-0.03, 1.03))
    for name, model in models.items():
        seen = observed_proportions(model, positions[name]) if observed else None
        curves = _curves(model, positions[name], abilities)
        for row, item in enumerate(model.item_ids_[positions[name]]):
            (line,) = ax.plot(abilities, curves[row], label=label(name, item))
            if seen is not None:
                filled = seen.n_answers[row] > 0
                ability, proportion, count = (part[row, filled] for part in seen)
                areas = 10 + 40 * count / seen.n_answers.max(initial=1)
                ax.scatter(ability, proportion, areas, color=line.get_color(), alpha=0.6, lw=0)
    ax.legend(title="Item" if None in models else "Model, item")
    return ax


def category_curves(model: IRT | OrdinalIRT, item: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The chance of each of one item's scores against ability.

    A score whose curve is never the highest is one that the marking scheme could do without. A long
    scale is drawn in a few bands.
    """
    if not isinstance(model, IRT | OrdinalIRT):
        raise ValueError(f"model must be an IRT or an OrdinalIRT; got {type(model).__name__}.")
    position, abilities, calibration = (
        _positions(model, [item]),
        _ability_grid(model),
        model.calibration_,
    )
    family, parameters = calibration.family.select(position), calibration.parameters[:, position]
    outcomes = calibration.family.outcomes_of(position)
    scores, bands = calibration.categories.scores[outcomes], calibration.coarse_categories[outcomes]
    chances = np.exp(family.log_table(parameters, abilities))
    ax = axes(
        ax, xlabel="Ability", ylabel="Chance", ylim=(-0.03, 1.03), title=label("Item " + str(item))
    )
    for own in np.unique(bands)[:, None] == bands:
        name = " to ".join(f"{score:.3g}" for score in np.unique(scores[own][[0, -1]]))
        ax.plot(abilities, chances[own].sum(axis=0), label=name)
    ax.legend(title="Score", loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def information(model: IRT | OrdinalIRT, *, ax: "Axes | None" = None) -> "Axes":
    """The test information against ability, and on a second y axis the standard error it gives.

    Both are for a user who answers every item.
    """
    if not isinstance(model, IRT | OrdinalIRT):
        raise ValueError(f"model must be an IRT or an OrdinalIRT; got {type(model).__name__}.")
    abilities = _ability_grid(model)
    total = model.test_information(abilities).to_numpy()
    ax = axes(ax, xlabel="Ability", ylabel="Test information")
    twin = ax.twinx()
    errors = np.where(total > 0, total, np.nan) ** -0.5
    lines = [
        *ax.plot(abilities, total, label="Information"),
        *twin.plot(abilities, errors, "--", color="0.35", label="Standard error"),
    ]
    ax.set_ylim(bottom=0)
    twin.set(ylabel="Standard error", ylim=(0, None))
    ax.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def wright_map(model: Measuring, *, names: bool | None = None, ax: "Axes | None" = None) -> "Axes":
    """The users' abilities beside the items' difficulties, as two histograms on one scale.

    An item that barely discriminates can have any difficulty, so those far past every user are
    counted in the outermost bars. `names` writes the items on their bars, with each threshold's
    number after a dot. By default that is done for up to 80 of them.
    """
    low, high = _ability_grid(model)[[0, -1]]
    ability, margin = model.users_["ability"], (high - low) / 4
    table = model.items_ if isinstance(model, GradientIRT) else model.parameters_
    steps = table.filter(regex="^(difficulty|threshold_)").to_numpy()
    if isinstance(model, OrdinalIRT):  # of a long scale, only those between its bands
        family, bands = model.calibration_.family, model.calibration_.coarse_categories
        within = 1 + np.flatnonzero(np.diff(bands) == 0)
        steps = steps.copy()
        steps[family.item_of_outcome[within], family.category_of_outcome[within] - 1] = np.nan
    difficulty = steps[~np.isnan(steps)].clip(low - margin, high + margin)
    edges = np.histogram_bin_edges(np.concatenate([ability, difficulty]), 30)
    names = len(difficulty) <= _MOST_NAMES if names is None else names
    ax = axes(ax, xlabel="Share of users | Share of items", ylabel="Ability or difficulty")
    noun = "Thresholds" if isinstance(model, OrdinalIRT) else "Items"
    for name, values, side in ("Users", ability, -1), (noun, difficulty, 1):
        shares = side * np.histogram(values, edges)[0] / max(len(values), 1)
        text = f"{name} ({len(values):,})"
        alpha = 0.3 if names and side > 0 else 1
        ax.barh(edges[:-1], shares, 0.9 * np.diff(edges), align="edge", label=text, alpha=alpha)
    reach = np.abs(ax.get_xlim()).max()
    ax.set_xlim(-reach, reach)
    if names:
        ax.set_xlim(-reach, 2.5 * reach)
        _write_names(ax, table.index, ~np.isnan(steps), np.digitize(difficulty, edges[1:-1]), edges)
    ax.xaxis.set_major_formatter(lambda share, _: f"{abs(100 * share):.3g}%")
    ax.legend()
    return ax


def _write_names(ax: "Axes", ids: pd.Index, has_step: Array, bars: Array, edges: Floats) -> None:
    """`has_step` is [item, step], and `bars` has the bar of each step that there is."""
    items, steps = np.nonzero(has_step)
    has_several = has_step.sum(axis=1) > 1
    texts = [
        f"{ids[i]}.{k + 1}" if has_several[i] else str(ids[i])
        for i, k in zip(items, steps, strict=True)
    ]
    for bar, own in pd.Series(texts).groupby(bars):
        shown = own[(own.str.len() + 2).cumsum() <= _LONGEST_LINE]
        line = label(*shown, f"+{len(own) - len(shown)}" if len(shown) < len(own) else None)
        middle = edges[bar] + 0.45 * (edges[bar + 1] - edges[bar])
        ax.annotate(line, (0, middle), (3, 0), textcoords="offset points", va="center", fontsize=7)


def _curves(model: Measuring, items: Array, abilities: Floats) -> Floats:
    """[item, ability]."""
    if not isinstance(model, GradientIRT):
        return model.calibration_.expected_shares(items, abilities)
    difficulty, guess = model.items_[["difficulty", "guess"]].to_numpy()[items].T[:, :, None]
    return guess + (1 - guess) * expit(abilities - difficulty)


def _ability_grid(*models: Any) -> Floats:
    """Abilities that cover every user, and up to three logits either side of the average one."""
    ends = []
    for model in models:
        if not isinstance(model, Measuring):
            raise ValueError(f"This needs an IRT or a GradientIRT; got {type(model).__name__}.")
        ability = model.users_["ability"]
        if ability.empty:  # a bank
            ability = pd.Series(model.population_[:1])
        reach = 3 if isinstance(model, GradientIRT) else min(3, 5 * model.population_[1])
        ends += [ability.min(), ability.max(), ability.mean() - reach, ability.mean() + reach]
    return np.linspace(min(ends), max(ends), 121)


def _positions(model: Measuring, items: Any) -> Array:
    ids = listed(items, "items")
    if ids.empty:
        raise ValueError("items is empty: there is nothing to draw.")
    positions = Vocabulary(model.item_ids_).encode(ids)
    if UNSEEN in positions:
        raise ValueError(f"The model does not know the item {ids[positions.argmin()]!r}.")
    return positions
