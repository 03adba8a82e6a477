"""myfm, given all that `FactorModel` has: its rank, chains, sweeps, start and features."""

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed
from scipy.sparse import csr_matrix, diags, eye, hstack

import fastcf
from fastcf.arrays import Floats
from fastcf.models.factor_model.chain import N_CHAINS, START_SD

_OURS = fastcf.FactorModel()


def predict(train: pd.DataFrame, test: pd.DataFrame, n_sweeps: int = _OURS.n_sweeps) -> Floats:
    """P(correct) for `test`, averaged over chains that each run in a process of their own."""
    pytest.importorskip("myfm")
    chains = (delayed(_chain)(train, test, n_sweeps, seed) for seed in range(N_CHAINS))
    return np.mean(Parallel(N_CHAINS, max_nbytes=None)(chains), axis=0)


def _chain(train: pd.DataFrame, test: pd.DataFrame, n_sweeps: int, seed: int) -> Floats:
    import myfm

    users, items = (
        pd.factorize(pd.concat([train, test])[key])[0] for key in ("user_id", "item_id")
    )
    known, asked = slice(len(train)), slice(len(train), None)
    shape = users.max() + 1, items.max() + 1
    met = csr_matrix((np.ones(len(train)), (users[known], items[known])), shape)
    features = [  # as in SVD++: a row's own id, and whom it met
        hstack([eye(side.shape[0]), diags(side.getnnz(axis=1).clip(min=1) ** -0.5) @ side]).tocsr()
        for side in (met, met.T)
    ]

    def blocks(rows: slice) -> list[myfm.RelationBlock]:
        return list(map(myfm.RelationBlock, (users[rows], items[rows]), features))

    model = myfm.MyFMClassifier(rank=_OURS.n_factors, init_stdev=START_SD, random_seed=seed).fit(
        None,
        train["correct"].to_numpy(bool),
        X_rel=blocks(known),
        n_iter=n_sweeps,
        n_kept_samples=n_sweeps * 3 // 4,
        group_shapes=[*shape, *shape[::-1]],
    )
    return model.predict_proba(None, X_rel=blocks(asked))
