"""The simulated logs on which `IRT` meets its peers, and each peer's 2PL fit."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import fastcf
from bench import data
from fastcf.data.simulation import Simulation


def contest(
    n_items: int, with_errors: bool = False, seed: int = 0
) -> tuple[Simulation, Callable[[], tuple[Any, Any]]]:
    """A log of 20,000 users, and a call that gives the peer's discriminations and difficulties.

    60 items make a dense log, for theta-irt. More make a sparse one, for mirt.
    """
    dense = n_items == 60
    peer = pytest.importorskip("theta" if dense else "mirt")
    truth = fastcf.simulate(
        20_000, n_items, 20_000 * (60 if dense else 50), unevenness=0, random_state=seed
    )
    matrix = data.wide(truth.responses)

    def fit() -> tuple[Any, Any]:
        if dense:
            fitted = peer.fit(matrix)
            if with_errors:
                fitted.standard_errors(matrix)
            return np.asarray(fitted.a), np.asarray(fitted.b)
        fitted = peer.fit_mirt(matrix, compute_standard_errors=False).model.parameters
        return fitted["discrimination"], fitted["difficulty"]

    return truth, fit
