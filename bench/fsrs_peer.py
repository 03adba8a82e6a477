"""FSRS, optimised on a learner's earlier reviews, as a rival on flashcards."""

import fsrs_rs_python as fsrs
import numpy as np
import pandas as pd


def days_since_last(log: pd.DataFrame) -> pd.Series:
    """Whole days (UTC) since the card's last review, or 0 on its first."""
    day = log["time"].dt.floor("D")
    return (day - day.groupby(log["item_id"]).shift()).dt.days.fillna(0).astype(int)


def chances(log: pd.DataFrame, n_known: int) -> np.ndarray:
    """Of each review on a later day than its card's last, fitted to the first `n_known` rows."""
    days, histories, items = days_since_last(log), {}, {}
    for row, (card, rating, gap) in enumerate(
        zip(log["item_id"], log["rating"], days, strict=True)
    ):
        history = histories.setdefault(card, [])
        history.append(fsrs.FSRSReview(rating, gap))
        if gap:
            items[row] = history.copy()
    known = [fsrs.FSRSItem(history) for row, history in items.items() if row < n_known]
    parameters = fsrs.FSRS(fsrs.DEFAULT_PARAMETERS).compute_parameters(known)
    before = [fsrs.FSRSItem(history[:-1]) for history in items.values()]
    stability = [state.stability for state in fsrs.FSRS(parameters).memory_state_batch(before)]
    decay, out = -parameters[20], np.full(len(log), np.nan)
    rows = list(items)
    out[rows] = (1 + (0.9 ** (1 / decay) - 1) * days.to_numpy()[rows] / stability) ** decay
    return out
