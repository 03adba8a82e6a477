"""KNN imputation as scikit-learn did it in 2020, on fastcf's distances."""

import numpy as np
import pandas as pd

from fastcf import nan_euclidean_distances
from fastcf.arrays import Array, Floats


class LegacyKNN:
    """Keeps two accidents that the published figures depend on.

    Of the donors tied at the k-th distance, it takes whichever NumPy's scalar selection leaves in
    front. And a donor that shares no column with the row still votes, if it is among the k.
    """

    def __init__(self, train: pd.DataFrame, by: str) -> None:
        self.roles = ["user_id", "item_id"] if by == "user" else ["item_id", "user_id"]
        self.table = train.pivot_table("correct", *self.roles)
        # NumPy has no SIMD selection for long doubles, so the choice is the same on every x86 CPU.
        self.distances = nan_euclidean_distances(self.table.to_numpy()).astype(np.longdouble)

    def predict(self, pairs: pd.DataFrame, k: int) -> Floats:
        rows = pairs[self.roles[0]].map(self.table.index.get_loc).to_numpy()
        chances = np.empty(len(pairs))
        for column, asked in pairs.groupby(self.roles[1]).indices.items():
            chances[asked] = self._impute(self.table[column].to_numpy(), rows[asked], k)
        return chances

    def score(self, answers: pd.DataFrame, k: int) -> float:
        return float(np.mean((self.predict(answers, k) >= 0.5) == answers["correct"]))

    def _impute(self, column: Floats, rows: Array, k: int) -> Floats:
        donors = np.flatnonzero(~np.isnan(column))
        distances = self.distances[np.ix_(rows, donors)]
        chosen = np.argpartition(distances, min(k, len(donors)) - 1)[:, :k]
        lonely = np.isnan(distances).all(axis=1)
        return np.where(lonely, column[donors].mean(), column[donors[chosen]].mean(axis=1))
