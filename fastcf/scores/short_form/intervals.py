"""Intervals from the errors made on users who took no part in choosing the items or weights."""

import numpy as np
from scipy import stats

from fastcf.arrays import Array, Floats
from fastcf.irt.inference.full_scores import TAILS

_USERS_IN_A_BAND, _MOST_BANDS = 300, 10
_FEW = 100  # too few errors for their own quantiles


def margins(estimates: Floats, errors: Floats, n_users: int, modelled: float) -> Floats:
    """[estimate or low or high, band]: what to add to an estimate for the ends of its interval.

    Errors are smaller, and lopsided, near the ends of the scale, so each band has its own. A few
    errors may be small by luck, so they count as no less than the `modelled` standard deviation.
    """
    if n_users < _FEW:
        reach = stats.t.ppf(TAILS, n_users - 1) * max(np.sqrt(np.mean(errors**2)), modelled)
        return np.append(estimates.mean(), reach)[:, None]
    n_bands = np.clip(n_users // _USERS_IN_A_BAND, 1, _MOST_BANDS)
    bands = np.array_split(np.argsort(estimates, kind="stable"), n_bands)
    # With these ranks, a new error falls in each tail with just the stated chance.
    tails = np.array([np.quantile(errors[band], TAILS, method="weibull") for band in bands])
    centres = [estimates[band].mean() for band in bands]
    return np.stack([centres, tails[:, 0].clip(max=0), tails[:, 1].clip(min=0)])


def ends(table: Floats, estimates: Floats, more_error: Floats) -> Floats:
    """[low or high, user], from `margins` and the standard deviation of any further error."""
    own = np.stack([np.interp(estimates, table[0], side) for side in table[1:]])
    z = stats.norm.ppf(TAILS)[:, None]
    return estimates + np.sign(z) * np.hypot(own, z * more_error)


def beyond(estimates: Floats, fitted: Floats) -> Array:
    """Who may well lie below the range of fitted scores, and who above it: [side, user].

    An estimate leans towards the middle, so the test is of a point a third of the way from it to
    the end of its interval. About a quarter of true scores lie past that point.
    """
    score, ends = estimates[0], estimates[1:]
    low, high = score + (ends - score) / 3
    return np.stack([low < fitted[0] - 1e-9, high > fitted[1] + 1e-9])
