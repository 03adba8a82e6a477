"""Quantiles of posteriors that are held as histograms."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

Floats = NDArray[np.float64]


def posterior_quantiles(
    log_likelihoods: Floats, means: Floats, spreads: Floats, shares: Floats
) -> Floats:
    """Step k of `log_likelihoods` stands for the places from k to k + 1."""
    centres = np.arange(log_likelihoods.shape[1]) + 0.5
    mass = softmax(log_likelihoods - ((centres - means[:, None]) / spreads[:, None]) ** 2 / 2, 1)
    below = mass.cumsum(axis=1)
    step = (below[:, :-1] < shares[:, None]).sum(axis=1)
    own = np.arange(len(step)), step
    return step + 1 - (below[own] - shares) / mass[own]
