"""Judging predictions of the option that was chosen."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.models.choices.menu import Menu, choices_of

_PRIOR_CHOICES = 0.5  # of each wrong option
_UNKNOWN = 1 / 3  # the share of a wrong option that the training answers do not list


def with_keys(X: Any) -> tuple[pd.DataFrame, Array]:
    """The rows that have a choice, with each item's one key; and whether each chose that."""
    responses = choices_of(X, None, "compare")
    menu = Menu.of(responses)
    table = responses.to_frame()[["user_id", "item_id"]].assign(
        choice=responses.choice, key=menu.labels.ids[menu.label[menu.start[responses.item]]]
    )
    return table, (menu.ranks(responses.item, table["choice"].to_numpy()) == 0).astype(np.uint8)


def usual_shares(known: pd.DataFrame, asked: pd.DataFrame) -> Floats:
    """Each choice's share of its item's wrong answers in `known`, or 1 for the key.

    That is how a model of right and wrong answers takes part in a comparison of choices.
    """
    responses = choices_of(known, None, "compare")
    menu = Menu.of(responses)
    counts = menu.n_chose + _PRIOR_CHOICES
    counts[menu.start[:-1]] = 0
    shares = counts / np.add.reduceat(counts, menu.start[:-1]).clip(min=1e-9).repeat(menu.sizes)
    items = responses.items.encode(asked["item_id"])
    ranks = menu.ranks(some := items.clip(min=0), asked["choice"].to_numpy())
    found = np.where((items < 0) | (ranks < 0), _UNKNOWN, shares[menu.start[some] + ranks])
    return np.where(asked["choice"] == asked["key"], 1, found)
