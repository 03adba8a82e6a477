"""Draws of users who have given new answers, against the kept draws of the items."""

import numpy as np
from scipy.special import ndtr

from fastcf.arrays import Array, Floats, Int8s, Rows, Singles
from fastcf.checks import check_memory
from fastcf.data.grouping import keep_entries
from fastcf.kernels.factors.draws import to_levels
from fastcf.kernels.factors.updates import new_side, sample_side, widened
from fastcf.kernels.runtime.normal import LARGEST_SCORE
from fastcf.models.factor_model.chain import N_CHAINS
from fastcf.models.factor_model.features import unit_rows
from fastcf.models.factor_model.posterior import Posterior
from fastcf.progress import track

_SWEEPS_TO_SETTLE, _SWEEPS_TO_FOLLOW = 30, 4  # at a chain's first draw, and at each later one


def sample_users(
    posterior: Posterior, answers: Rows, leads: Floats, of_leads: Singles, seed: int, threads: int
) -> Int8s:
    """Levels for the users who gave `answers`, by chains that follow those of the items.

    `of_leads` is [lead, lane, draw]: what each of their `leads` adds to their prior's mean.
    """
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
        mean[:, :n_lanes] = centre + exposure @ posterior.exposure_weights(draw, met)
        mean[:, :n_lanes] += leads @ of_leads[..., draw]
        n_sweeps = _SWEEPS_TO_SETTLE if draw < N_CHAINS else _SWEEPS_TO_FOLLOW
        for stream in rng.integers(2**63, size=n_sweeps).tolist():
            sample_side(side, partners, mean, precision, guess, stream, threads)
        levels[:, :, draw] = to_levels(side.vectors[:, :n_lanes], posterior.users.step[:, draw])
    return levels


def move_user(
    posterior: Posterior, user: int, items: Array, correct: Array, is_new: Array
) -> Int8s:
    """A known user's levels, moved by the few of their answers that are new.

    Fresh draws would differ from the old by more noise than one answer is worth. So each old draw
    takes one Newton step, as in an ensemble Kalman filter:

        step = (prior precision + sum over all answers of w q q')^-1  sum over new answers of g q

    q is the item's vector in that draw; g and -w are the first two derivatives of the answer's
    log-likelihood in its score. g is half the draw's own and half the mean over the draws, which
    narrows the draws as much as Bayes' rule does. A right answer has g > 0, and raises its score in
    every draw.
    """
    (levels, step), n_lanes = posterior.users, len(posterior.users.step)
    check_memory(16 * step.size * (len(items) + n_lanes), "Folding in this user")
    partners = (posterior.items.levels[items] * posterior.items.step).transpose(2, 0, 1)
    scores = np.einsum("dal,ld->da", partners, levels[user] * step)  # [draw, answer]
    scores = scores.astype(np.float64).clip(-LARGEST_SCORE, LARGEST_SCORE)
    slope = _log_likelihood_slope(scores, correct > 0, posterior.guess[:, None])
    curvature = (slope * (slope + scores)).mean(axis=0).clip(min=0)
    pull = (slope + slope.mean(axis=0))[:, is_new] / 2

    q = np.ascontiguousarray(partners[:, :, :-1], np.float64)  # a user's last lane is constant
    precision = (q.mT * curvature) @ q + posterior.user_prior[1, :-1].T[:, None] * np.eye(
        n_lanes - 1
    )
    shift = np.linalg.solve(precision, q[:, is_new].mT @ pull[:, :, None])[:, :, 0].T
    moved = levels[user].astype(np.float64)
    moved[:-1] += _round_along_chains(shift / step[:-1])
    return to_levels(moved, 1.0)


def _log_likelihood_slope(s: Floats, right: Array, guess: Singles) -> Floats:
    """d/ds of log(guess + (1 - guess) Phi(s)) for a right answer, or else of log Phi(-s)."""
    density = np.exp(-s * s / 2) / np.sqrt(2 * np.pi)
    chance = ndtr(np.where(right, s, -s))
    return np.where(right, density / (chance + guess / (1 - guess)), -density / chance)


def _round_along_chains(shift: Floats) -> Floats:
    """Round [lane, draw], carrying each remainder on, so that small shifts survive on average."""
    totals = np.rint(shift.reshape(len(shift), -1, N_CHAINS).cumsum(axis=1))
    return np.diff(totals, axis=1, prepend=0).reshape(shift.shape)
