"""Local dependence, by Yen's Q3."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fastcf.analysis.items import fit_sums
from fastcf.arrays import Rows
from fastcf.checks import check_memory
from fastcf.data.grouping import transpose, without_repeats
from fastcf.irt.expectation import Shard
from fastcf.kernels.irt.pairs import closest_pairs

_FEWEST_USERS = 20
_FALSE_ALARMS = 0.05  # of any pair, by Bonferroni's bound
_NOTICEABLE = 0.2  # above the mean Q3, after Christensen, Makransky and Horton (2017)
_COPIES = 0.9


def residuals(shard: Shard) -> Rows:
    """Each answer's category, less the expected one at its user's ability. One answer a pair."""
    varies = shard.point.family.by_item(1 * (shard.outcome_counts > 0)) > 1
    values = fit_sums(shard)[2] * varies[shard.answers.column]
    return without_repeats(shard.answers._replace(value=values))


def worst_pairs(shard: Shard, ids: pd.Index, n: int) -> pd.DataFrame:
    by_user, kept = residuals(shard), max(min(n, len(ids) - 1), 1)
    check_memory(48 * len(ids) * kept, f"n={n}")
    pairs = closest_pairs(by_user, transpose(by_user, len(ids)), kept, _FEWEST_USERS, shard.threads)
    n_pairs, total = pairs.totals.sum(axis=0)
    first, rank = np.nonzero(pairs.partner >= 0)
    n_users, q3, z = pairs.measures[first, rank].T
    # Estimating ability makes Q3 negative, so this test of a positive one errs on the safe side.
    p_values = ndtr(-z)
    is_clear = (p_values * n_pairs < _FALSE_ALARMS) | ((q3 > 0.99) & (p_values < 0.01))
    flag = is_clear & (q3 - total / max(n_pairs, 1) > _NOTICEABLE)
    verdicts = ["copies of one question", "depend on each other"]
    table = pd.DataFrame({
        "item_1": ids[first],
        "item_2": ids[pairs.partner[first, rank]],
        "n_users": n_users.astype(np.int64),
        "q3": q3,
        "p_value": p_values,
        "flag": flag,
        "verdict": np.select([flag & (q3 > _COPIES), flag], verdicts, "no sign of dependence"),
    })  # fmt: skip
    return table.iloc[np.lexsort((-q3 * np.sqrt(n_users), ~flag))[:n]].reset_index(drop=True)
