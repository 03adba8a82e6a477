"""Standard errors, from the products of users' scores (Berndt, Hall, Hall and Hausman)."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fastcf.arrays import Floats
from fastcf.irt.fit.expectation import Sample
from fastcf.irt.multi import rotation, sums
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.structure import BY_SKILLS, EXPLORATORY
from fastcf.storage.state import Saved

_MOST_JOINTLY, _USERS_TO_A_PARAMETER = 2500, 2
_N_DRAWS, _NUDGE = 300, 1e-2
_FLAT = 1e-3  # a precision for directions that the answers leave open, such as rotations


class MultiErrors(NamedTuple):
    table: Annotated[Floats, Saved("items", "parameters")]
    correlations: Annotated[Floats, Saved("correlated", "correlated", empty=True)]


def standard_errors(sample: Sample, calibration: MultiCalibration) -> MultiErrors:
    at, priors, axes, n_users = (
        calibration.parameters,
        calibration.priors,
        calibration.axes,
        calibration.n_users,
    )
    at = rotation.unrotated(at, axes) if axes.size else at
    used, size = at.is_used, len(at.correlations)
    n_own, prior = int(used.sum()), priors.precision(at)
    n_all = n_own + size * (size - 1) // 2 * (at.structure.kind == BY_SKILLS)
    is_joint = n_all <= min(_MOST_JOINTLY, n_users / _USERS_TO_A_PARAMETER)
    information = sample.total(sums.joint_information, None, at, is_joint)
    # The inverse of a sum of n products in p dimensions is too large by n / (n - p).
    information *= n_users / max(n_users - len(information), n_users / _USERS_TO_A_PARAMETER)
    if is_joint:
        information[:n_own, :n_own] += block_diag(
            *(p[np.ix_(u, u)] for p, u in zip(prior, used, strict=True))
        )
    covariance = np.linalg.inv(information + _FLAT * np.eye(len(information)))

    variances, rng = np.zeros(used.shape), np.random.default_rng(0)
    if is_joint:
        variances[used] = covariance.diagonal()[:n_own]
    else:
        blocks = np.linalg.inv(sample.total(sums.item_information, None, at) + prior)
        # Taken alone, an item lacks the error of the scale's origin and unit.
        of_scale = np.hstack(
            [at.slopes**2 / 2, at.explained[:, None] * np.ones_like(at.intercepts)]
        )
        variances = (blocks.diagonal(axis1=1, axis2=2) + of_scale / n_users) * used
    correlations = np.zeros((size, size))
    if at.structure.kind == BY_SKILLS:
        correlations[np.tril_indices(size, -1)] = covariance.diagonal()[n_own * is_joint :]
    errors = MultiErrors(np.sqrt(variances), np.sqrt(correlations + correlations.T))
    if at.structure.kind != EXPLORATORY:
        return errors

    # The delta method, through the rotation: nudge the slopes at random, and rotate them again.
    root = np.linalg.cholesky(covariance if is_joint else blocks)
    draws = []
    for _ in range(_N_DRAWS):
        nudge = np.zeros(used.shape)
        if is_joint:
            nudge[used] = root @ rng.normal(size=n_own)
        else:
            nudge = np.einsum("ijk,ik->ij", root, rng.normal(size=used.shape))
            nudge[:, :size] += at.slopes @ rng.normal(0, (2 * n_users) ** -0.5, (size, size))
        nudged = replace(at, table=at.table + _NUDGE * nudge * used)
        turned = rotation.rotated(nudged, rotation.oblimin(nudged.standardised(), axes))
        draws.append(np.vstack([turned.slopes, turned.correlations]))
    spread = np.std(draws, axis=0) / _NUDGE
    return MultiErrors(np.hstack([spread[:-size], errors.table[:, size:]]), spread[-size:])
