"""Draws of users who have given new answers, against the kept draws of the items."""

import numpy as np

from fastcf.arrays import Int8s, Rows
from fastcf.data.grouping import keep_entries
from fastcf.kernels.factors.draws import to_levels
from fastcf.kernels.factors.updates import new_side, sample_side, widened
from fastcf.models.factor_model.chain import N_CHAINS
from fastcf.models.factor_model.features import unit_rows
from fastcf.models.factor_model.posterior import Posterior
from fastcf.progress import track

_SWEEPS_TO_SETTLE, _SWEEPS_TO_FOLLOW = 30, 4  # at a chain's first draw, and at each later one


def sample_users(posterior: Posterior, answers: Rows, seed: int, threads: int) -> Int8s:
    """Levels for the users who gave `answers`, by chains that follow those of the items."""
    met, columns = np.unique(answers.column, return_inverse=True)
    answers = answers._replace(column=columns.astype(np.uint32))
    exposure = unit_rows(keep_entries(answers, posterior.is_feature[met][columns]), len(met))
    n_lanes, n_draws = posterior.users.step.shape
    sides = [new_side(answers, n_lanes - 2, by_user=True) for _ in range(N_CHAINS)]
    mean, rng = np.zeros_like(sides[0].vectors), np.random.default_rng(abs(seed))
    precision = np.ones(mean.shape[1], np.float32)
    levels = np.empty((answers.n_rows, n_lanes, n_draws), np.int8)
    for draw in track(range(n_draws), "Folding in"):
        side, guess = sides[draw % N_CHAINS], float(posterior.guess[draw])
        partners = widened(posterior.items.read(draw, met))
        centre, precision[:n_lanes] = posterior.user_prior[:, :, draw]
        mean[:, :n_lanes] = centre + exposure @ posterior.exposure.read(draw, met)
        n_sweeps = _SWEEPS_TO_SETTLE if draw < N_CHAINS else _SWEEPS_TO_FOLLOW
        for stream in rng.integers(2**63, size=n_sweeps).tolist():
            sample_side(side, partners, mean, precision, guess, stream, threads)
        levels[:, :, draw] = to_levels(side.vectors[:, :n_lanes], posterior.users.step[:, draw])
    return levels
