"""Gibbs sampling of the priors' means: a regression of every lane on sparse 0/1 features."""

import numpy as np

from fastcf.arrays import Codes, Singles
from fastcf.kernels.factors import OVERRELAXATION
from fastcf.kernels.jit import kernel
from fastcf.kernels.normal import quantile, uniform
from fastcf.kernels.simd import SINGLES, load, splat, sqrt, store


@kernel
def sample_weights(
    start: Codes,
    holder: Codes,
    scale: Singles,
    weights: Singles,
    residuals: Singles,
    precision: Singles,
    weight_precision: Singles,
    seed: np.uint64,
) -> None:
    """Draw each feature's weights in turn, and keep `residuals` up to date.

    A feature has the value `scale[row]` in each row that holds it.
    """
    width = weights.shape[1]
    for lane in range(0, width, SINGLES):
        of_rows, of_weights = load(precision, lane), load(weight_precision, lane)
        for feature in range(len(weights)):
            slope, squares = splat(np.float32(0)), np.float32(0)
            for entry in range(start[feature], start[feature + 1]):
                row = holder[entry]
                slope += load(residuals, (row, lane)) * scale[row]
                squares += scale[row] * scale[row]
            old = load(weights, (feature, lane))
            variance = 1.0 / (of_rows * squares + of_weights)
            noise = quantile(uniform(seed, feature * width + lane))
            step = (of_rows * slope - of_weights * old) * variance * (1 + OVERRELAXATION)
            step += noise * sqrt(variance * (1 - OVERRELAXATION**2))
            store(weights, (feature, lane), old + step)
            for entry in range(start[feature], start[feature + 1]):
                row = holder[entry]
                store(residuals, (row, lane), load(residuals, (row, lane)) - step * scale[row])
