"""The draws that a fit keeps, in a byte a number."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Singles, UInt8s
from fastcf.checks import check_memory
from fastcf.kernels.factors.draws import Draws, to_levels
from fastcf.kernels.factors.updates import width_for
from fastcf.kernels.runtime.simd import SINGLES
from fastcf.models.factor_model.chain import N_CHAINS, Chain

_BURN_IN = 0.25
_FEWEST_DRAWS, _MOST_DRAWS = 32, 96
_BYTES_OF_DRAWS = 12 * 2**20  # of the users and items
_DRAWS_IN_A_MEAN = 4  # of the exposure weights, which only `fold_in` reads


class Posterior(NamedTuple):
    """Draws from the chains in turn, so that draw d is of chain d % N_CHAINS."""

    users: Draws
    items: Draws
    exposure: Draws  # by item: what being given it adds to a user's prior mean
    is_feature: UInt8s  # by item: whether it counts as exposure
    user_prior: Singles  # [centre or precision, lane, draw]
    guess: Singles

    def exposure_weights(self, draw: int, items: Array) -> Singles:
        """`exposure` has one mean for several successive draws of a chain."""
        rank, chain = divmod(draw, N_CHAINS)
        in_a_mean = len(self.guess) // self.exposure.step.shape[1]
        return self.exposure.read(rank // in_a_mean * N_CHAINS + chain, items)


class Recorder:
    """Keeps evenly spaced draws after the burn-in, as many as `_BYTES_OF_DRAWS` affords."""

    def __init__(self, n_users: int, n_items: int, n_factors: int, n_sweeps: int) -> None:
        n_rows, n_lanes, n_burnt = (
            (n_users, n_items, n_items),
            n_factors + 2,
            int(_BURN_IN * n_sweeps),
        )
        affordable = max(_BYTES_OF_DRAWS // ((n_users + n_items) * n_lanes), _FEWEST_DRAWS)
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
        users, items = (
            Draws(np.ascontiguousarray(levels.transpose(1, 2, 0)), step)
            for levels, step in zip(self._levels[:2], self._steps, strict=False)
        )
        exposure = self._pool_exposure(is_feature > 0)
        return Posterior(users, items, exposure, is_feature, self._user_prior, self._guess)

    def _pool_exposure(self, is_feature: Array) -> Draws:
        """Average runs of draws. The spread that this removes goes to the users' prior instead."""
        (n_lanes, n_draws), n_features = self._steps.shape[1:], np.count_nonzero(is_feature)
        by_chain = np.arange(n_draws).reshape(-1, _DRAWS_IN_A_MEAN, N_CHAINS).transpose(0, 2, 1)
        runs = by_chain.reshape(-1, _DRAWS_IN_A_MEAN)
        levels = np.zeros((len(is_feature), n_lanes, len(runs)), np.int8)
        steps, precision = np.ones((n_lanes, len(runs)), np.float32), self._user_prior[1]
        for index, draws in enumerate(runs if n_features else []):
            weights = self._levels[2][draws, :n_features] * self._steps[2].T[draws, None]
            steps[:, index] = step = _step_for(weights)
            levels[is_feature, :, index] = to_levels(weights.mean(axis=0), step)
            spread = weights.var(axis=0).mean(axis=0)[:, None]
            precision[:, draws] = 1 / (1 / precision[:, draws] + spread)
        return Draws(levels, steps)


def _step_for(values: Singles) -> float:
    """The value of one level. The constant lane's 1 must be a whole number of them.

    The range is at least 4 either way, which leaves room for users who are folded in later.
    """
    return 1 / max(127 // max(values.max(initial=4), -values.min(initial=0)), 1)
