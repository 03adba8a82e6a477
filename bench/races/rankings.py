"""A leaderboard of 5,000 models on 10,000 items, from a table of 50 million rows."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import fastcf
from bench.races import Race, race


def results(n_users: int = 5000, n_items: int = 10_000) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.2, 0.8, (n_users, 1)).astype(np.float32)
    correct = rng.random((n_users, n_items), np.float32) < chance
    user, item = np.indices(correct.shape, np.int16).reshape(2, -1)
    return pd.DataFrame({"user_id": user, "item_id": item, "correct": correct.ravel()})


@race("leaderboard", "5,000 x 10,000, against a loop of resamples", "NumPy", False, slow=True)
@race("leaderboard", "5,000 x 10,000, against one matrix product", "NumPy", True, slow=True)
def bootstrap(as_product: bool) -> Race:
    marks = results()

    def rival(n_resamples: int = 1000) -> np.ndarray:
        """Percentile intervals of the scores, the gaps from the best and the ranks."""
        (user, users), (item, items) = (
            pd.factorize(marks[name]) for name in ("user_id", "item_id")
        )
        sheet, rng = np.zeros((len(items), len(users)), np.float32), np.random.default_rng(1)
        sheet[item, user] = marks["correct"]
        draws = rng.integers(len(items), size=(n_resamples, len(items)))
        if as_product:
            counts = np.array(
                [np.bincount(each, minlength=len(items)) for each in draws], np.float32
            )
            means = counts @ sheet / len(items)
        else:
            means = np.array([sheet[each].mean(axis=0) for each in draws])
        gaps, ranks = means - means[:, [sheet.mean(axis=0).argmax()]], (-means).argsort().argsort()
        return np.quantile([means, gaps, ranks], [0.025, 0.975], axis=1)[:, 0]

    def check(board: pd.DataFrame, theirs: np.ndarray) -> None:
        assert_allclose(board.sort_index()[["low", "high"]].T, theirs, atol=0.003)

    return Race(lambda _: fastcf.leaderboard(marks), rival, check, lambda: rival(2))
