"""The figure of who chose which option."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastcf.data.ids import UNSEEN, Vocabulary, listed
from fastcf.data.responses import Responses
from fastcf.numerics import rank_bins
from fastcf.plots.canvas import axes, label
from fastcf.scores.classical import rest_abilities

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ANSWERS_IN_A_BIN, _MOST_BINS, _MOST_OPTIONS = 10, 8, 10


def option_curves(marks: Any, item: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The share who chose each option of one item, by their ability on the other items.

    The key is drawn thick, and should rise. A wrong option that rises too deserves a second look.
    Only the ten commonest options are drawn.
    """
    responses = Responses.of_marks(marks, blanks=True).refusing_raters("This plot")
    responses = responses.where(~responses.is_blank)
    if (code := responses.items.encode(listed([item], "item"))[0]) == UNSEEN:
        raise ValueError(f"marks has no answer to the item {item!r}.")
    rows = np.flatnonzero(responses.item == code)
    if responses.choice is None or not len(rows := rows[pd.notna(responses.choice[rows])]):
        raise ValueError(
            f"option_curves needs the options chosen on item {item!r}, in a column 'choice'. "
            "fastcf.read_marks gives one if the file holds them."
        )
    ability, choice = pd.Series(rest_abilities(responses)[rows]), pd.Series(responses.choice[rows])
    bins = rank_bins(ability.to_numpy(), np.clip(len(rows) // _ANSWERS_IN_A_BIN, 2, _MOST_BINS))
    commonest = Vocabulary.of(choice.value_counts().index.to_series()[:_MOST_OPTIONS])[0].ids
    ax = axes(
        ax, xlabel="Ability on the other items", ylabel="Share who chose it", ylim=(-0.03, 1.03)
    )
    for option in commonest:
        chose = choice == option
        is_key = (responses.share[rows][chose] == 1).all()
        curve = ability.groupby(bins).mean(), chose.groupby(bins).mean()
        ax.plot(
            *curve,
            "o-",
            lw=3 if is_key else 1.2,
            label=label(f"{option[:30]}{' (key)' * int(is_key)}"),
        )
    ax.set_title(label(f"Item {item}"))
    ax.legend(title="Option", loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
