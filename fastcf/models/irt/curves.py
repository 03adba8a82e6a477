"""What follows from items' curves, given as slope, intercept and guess along the first axis."""

import numpy as np
from scipy.special import expit

from fastcf.arrays import Floats, Rows
from fastcf.kernels.irt import quadrature
from fastcf.kernels.irt.binary import log_table
from fastcf.models.irt.em import as_cells


def response_curves(curves: Floats, abilities: Floats) -> Floats:
    """P(correct), broadcast over the last axes of slope, intercept and guess."""
    return curves[2] + (1 - curves[2]) * expit(curves[0] * abilities + curves[1])


def information(curves: Floats, abilities: Floats) -> Floats:
    """Fisher information as [item, ability]."""
    slope, intercept, guess = curves[:, :, None]
    x = (slope * abilities + intercept).clip(-300, 300)
    return slope**2 * (1 - guess) * expit(x) * expit(-x) / (1 + guess * np.exp(-x))


def posterior(answers: Rows, curves: Floats, nodes: Floats, threads: int) -> tuple[Floats, Floats]:
    """Weights and a summary by user. The weights end with the prior, where UNSEEN points."""
    table = log_table(curves, nodes, quadrature.node_array(2 * curves.shape[1]), threads)
    weights = quadrature.node_array(answers.n_rows + 1)
    weights[-1] = np.exp(quadrature.LOG_PRIOR)
    spans = quadrature.user_spans(answers)
    return weights, quadrature.posteriors(as_cells(answers), spans, table, weights, threads)
