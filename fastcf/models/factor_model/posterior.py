"""The draws that a fit keeps, in a byte a number."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Singles, UInt8s
from fastcf.checks import check_memory
from fastcf.kernels.factors.draws import Draws, to_levels
from fastcf.kernels.factors.updates import width_for
from fastcf.kernels.runtime.simd import SINGLES
from fastcf.models.factor_model.chain import N_CHAINS, Chain

_BURN_IN = 0.25
_FEWEST_DRAWS, _MOST_DRAWS = 32, 96
_BYTES_OF_DRAWS = 2**26


class Posterior(NamedTuple):
    """Draws from the chains in turn, so that draw d is of chain d % N_CHAINS."""

    users: Draws
    items: Draws
    exposure: Draws  # by item: what being given it adds to a user's prior mean
    is_feature: UInt8s  # by item: whether it counts as exposure
    user_prior: Singles  # [centre or precision, lane, draw]
    guess: Singles


class Recorder:
    """Keeps evenly spaced draws after the burn-in, as many as `_BYTES_OF_DRAWS` affords."""

    def __init__(self, n_users: int, n_items: int, n_factors: int, n_sweeps: int) -> None:
        n_rows, n_lanes, n_burnt = (
            (n_users, n_items, n_items),
            n_factors + 2,
            int(_BURN_IN * n_sweeps),
        )
        affordable = max(_BYTES_OF_DRAWS // (sum(n_rows) * n_lanes), _FEWEST_DRAWS)
        n_draws = min(_MOST_DRAWS, N_CHAINS * (n_sweeps - n_burnt), affordable)
        n_draws -= n_draws % SINGLES  # predictions take a vector of draws at a time
        row_bytes = 2 * n_draws * n_lanes + 16 * N_CHAINS * width_for(n_factors)
        check_memory(sum(n_rows) * row_bytes, f"n_factors={n_factors}")

        sweeps = np.linspace(n_burnt, n_sweeps - 1, n_draws // N_CHAINS).round().astype(int)
        self._first_draw_of = {sweep: N_CHAINS * n for n, sweep in enumerate(sweeps.tolist())}
        self._levels = [np.zeros((n_draws, count, n_lanes), np.int8) for count in n_rows]
        self._steps = np.empty((3, n_lanes, n_draws), np.float32)
        self._user_prior = np.empty((2, n_lanes, n_draws), np.float32)
        self._guess = np.empty(n_draws, np.float32)

    def watch(self, sweep: int, index: int, chain: Chain) -> None:
        if sweep not in self._first_draw_of:
            return
        draw, lanes = self._first_draw_of[sweep] + index, slice(self._steps.shape[1])
        for part, values in enumerate(
            [chain.users.vectors, chain.items.vectors, chain.users.weights[0]]
        ):
            self._steps[part, :, draw] = step = _step_for(values)
            self._levels[part][draw, : len(values)] = to_levels(values[:, lanes], step)
        self._user_prior[:, :, draw] = chain.users.centre[lanes], chain.users.precision[lanes]
        self._guess[draw] = chain.guess

    def posterior(self, is_feature: UInt8s) -> Posterior:
        users, items, weights = (
            np.ascontiguousarray(part.transpose(1, 2, 0)) for part in self._levels
        )
        exposure = np.zeros_like(items)
        exposure[is_feature > 0] = weights[: np.count_nonzero(is_feature)]
        draws = list(map(Draws, (users, items, exposure), self._steps))
        return Posterior(draws[0], draws[1], draws[2], is_feature, self._user_prior, self._guess)


def _step_for(values: Singles) -> float:
    """The value of one level. The constant lane's 1 must be a whole number of them.

    The range is at least 4 either way, which leaves room for users who are folded in later.
    """
    return 1 / max(127 // max(values.max(initial=4), -values.min(initial=0)), 1)
