"""What each total on a new form is worth on an old one (Kolen and Brennan 2014, chapter 6).

Both methods work on the new form's scale, and weigh abilities for each total: true-score equating
takes the one whose expected total it is, and observed-score equating its posterior. To first order,

    the error of an equated score = the old total's error - the line's rise * the new total's error,

where each is the weighted error of that form's expected total.
"""

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.irt.inference.totals import Totals, spanning
from fastcf.irt.linking.drift import Drift
from fastcf.irt.linking.forms import CalibratedForm, FormCurves
from fastcf.irt.model.population import Normal

METHODS = "true", "observed"
_WIDER = 1.6  # than the population, so that the expected totals nearly reach their ends


def conversion_table(
    link: Drift | CalibratedForm, new_items: Array, old_items: Array, method: str
) -> pd.DataFrame:
    """`link` joins two calibrations, or is the one that has both forms."""
    new, old = link.line.forms if isinstance(link, Drift) else (link, link)
    mean, spread = new.calibration.population.pooled
    abilities, shares = spanning(Normal(mean, spread * (_WIDER if method == "true" else 1)))
    on_old_scale = abilities
    if isinstance(link, Drift):
        on_old_scale = link.line.slope * abilities + link.line.intercept
    ours, theirs = Totals(new.calibration, new_items), Totals(old.calibration, old_items)
    new_curves, old_curves = (
        FormCurves(new, new_items, abilities),
        FormCurves(old, old_items, on_old_scale),
    )
    joint = ours.chances(abilities) * shares
    possible = np.flatnonzero(joint.sum(axis=1) > 0)
    totals, joint = ours.values[possible], joint[possible]
    if method == "true":
        equated, weights = _by_true_score(totals, theirs.values, new_curves, old_curves)
    else:
        equated = _by_percentile(
            joint.sum(axis=1), theirs.values, theirs.chances(on_old_scale) @ shares
        )
        weights = joint / joint.sum(axis=1, keepdims=True)

    rise, variance = np.gradient(equated, totals), np.zeros(len(totals))
    for curves, scale in (new_curves, rise), (old_curves, 1):
        beyond = (1 - weights.sum(axis=1)) * curves.band_error[
            np.where(totals < totals.mean(), 0, -1)
        ]
        variance += (scale * (weights @ curves.band_error + beyond)) ** 2
    direct = (
        -rise[:, None, None] * new_curves.expected_gradients(weights),
        old_curves.expected_gradients(weights),
    )
    if isinstance(link, Drift):
        line = link.line
        by_line = (weights * old_curves.expected_rises.sum(axis=0)) @ line.by_constant(abilities).T
        variance += np.einsum("ta,ab,tb->t", by_line, link.line_covariance(), by_line)
        by_form = line.forms, (new_items, old_items), direct, line.anchors, line.gradients
        for form, items, of_items, anchors, of_line in zip(*by_form, strict=True):
            variance += _variances(
                form, (items, anchors), (of_items, np.tensordot(by_line, of_line, 1))
            )
    else:
        variance += _variances(link, (new_items, old_items), direct)
    return pd.DataFrame({"equated": equated, "equated_se": np.sqrt(variance)}, ours.index(possible))


def _variances(
    form: CalibratedForm, items: tuple[Array, Array], gradients: tuple[Floats, Floats]
) -> Floats:
    """Of the sum of two functions, whose items may overlap."""
    used = np.union1d(*items)
    summed = np.zeros((*gradients[0].shape[:2], len(used)))
    for own, gradient in zip(items, gradients, strict=True):
        summed[:, :, used.searchsorted(own)] += gradient
    return form.variances(summed, used)


def _by_true_score(
    totals: Floats, old_totals: Floats, new: FormCurves, old: FormCurves
) -> tuple[Floats, Floats]:
    """Past the expected totals, as below what guessing gives, a straight line runs to the end."""
    ours, theirs = (np.maximum.accumulate(each.expected.sum(axis=0)) for each in (new, old))
    ours = np.concatenate([totals[:1], ours.clip(totals[0] + 1e-9, totals[-1] - 1e-9), totals[-1:]])
    theirs = np.concatenate([old_totals[:1], theirs, old_totals[-1:]])
    places = np.arange(len(ours))
    place = np.interp(totals, ours, places)
    weights = (1 - np.abs(place[:, None] - places[1:-1])).clip(min=0)
    return np.interp(place, places, theirs), weights


def _by_percentile(shares: Floats, old_totals: Floats, old_shares: Floats) -> Floats:
    """The old total of the same percentile rank, with each spread evenly over its own step."""
    step = old_totals[1] - old_totals[0]
    edges = np.append(old_totals - step / 2, old_totals[-1] + step / 2)
    equated = np.interp(shares.cumsum() - shares / 2, np.append(0, old_shares.cumsum()), edges)
    return equated.clip(old_totals[0], old_totals[-1])
