"""Turns a fit so that it can be read, which changes none of its predictions."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from fastcf.arrays import Floats
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.structure import EXPLORATORY

_N_STARTS = 4


def readable(at: Parameters) -> tuple[Parameters, Floats]:
    """Each ability rises with most of its items. Exploratory ones are rotated, the largest first.

    Also the axes of the rotation, which is empty if there was none.
    """
    if at.structure.kind != EXPLORATORY:
        signs = _signs(at.structure.spread_out(at.standardised()))
        table = np.hstack([at.slopes * signs[at.structure.dimension], at.intercepts])
        correlations = (
            at.correlations * np.outer(signs, signs) if at.correlations.size else at.correlations
        )
        at = _turned(at, np.diag(signs[: at.structure.n_main]))
        return replace(at, table=table, correlations=correlations), np.zeros((0, 0))
    loadings, size, rng = at.standardised(), at.structure.size, np.random.default_rng(0)
    starts = [
        np.eye(size),
        *(np.linalg.qr(rng.normal(size=(size, size)))[0] for _ in range(_N_STARTS)),
    ]
    axes = min(
        (oblimin(loadings, start) for start in starts),
        key=lambda each: _complexity(each, loadings)[0],
    )
    turned = loadings @ np.linalg.inv(axes)
    axes = (axes * _signs(turned)[:, None])[np.argsort(-(turned**2).sum(axis=0), kind="stable")]
    return rotated(at, axes), axes


def rotated(at: Parameters, axes: Floats) -> Parameters:
    """Of uncorrelated abilities. Each row of `axes` is a new one, as a mixture of length 1."""
    table = np.hstack([at.slopes @ np.linalg.inv(axes), at.intercepts])
    correlations = (axes @ axes.T).clip(-1, 1)
    np.fill_diagonal(correlations, 1)
    return replace(_turned(at, axes), table=table, correlations=correlations)


def unrotated(at: Parameters, axes: Floats) -> Parameters:
    table = np.hstack([at.slopes @ axes, at.intercepts])
    return replace(
        _turned(at, np.linalg.inv(axes).astype(float)), table=table, correlations=np.eye(len(axes))
    )


def _turned(at: Parameters, axes: Floats) -> Parameters:
    """With only its regression on the new axes."""
    return at.with_effects(
        at.population.regression @ axes.T, at.population.log_spreads, at.severity
    )


def oblimin(loadings: Floats, start: Floats) -> Floats:
    """The axes near `start` on which items load most nearly on one each (Jennrich's quartimin)."""
    options = {"ftol": 1e-14, "gtol": 1e-9}
    found = minimize(_complexity, start.ravel(), (loadings,), "L-BFGS-B", jac=True, options=options)
    axes = found.x.reshape(start.shape)
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)


def _complexity(rows: Floats, loadings: Floats) -> tuple[float, Floats]:
    """The sum over items of the products of their squared loadings, and its gradient."""
    rows = rows.reshape(loadings.shape[1], -1)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    axes = rows / lengths
    inverse = np.linalg.inv(axes)
    turned = loadings @ inverse
    others = (turned**2).sum(axis=1, keepdims=True) - turned**2
    of_axes = -turned.T @ (turned * others) @ inverse.T
    gradient = (of_axes - (of_axes * axes).sum(axis=1, keepdims=True) * axes) / lengths
    return float((turned**2 * others).sum() / 4), gradient.ravel()


def _signs(loadings: Floats) -> Floats:
    return np.where(loadings.sum(axis=0) < 0, -1.0, 1.0)
