"""Which anchors have drifted between two forms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.stats import chi2, rankdata, t

from fastcf.arrays import Array, Floats
from fastcf.irt.linking.constants import FEWEST_ANCHORS, POSITIONS, SHARES, Anchors, Line
from fastcf.irt.linking.forms import CalibratedForm
from fastcf.irt.model.sampling import few_clusters_factor
from fastcf.numerics import falling_root

# An anchor's two sorts of drift: in its mean score, and in how that rises with ability.
_CONTRASTS = np.stack([SHARES, SHARES * POSITIONS])
_FALSE_ALARMS = 0.05  # the chance that a link with no drift names an anchor
_ROUNDS = 3
_NOTICEABLE = 0.03  # between an anchor's two curves, as a share of its marks


class Drift:
    """How far each anchor is from the line: arrays are [sort of drift, anchor].

    On real tests every anchor moves a little, with its place and its neighbours. So each sort has a
    variance between anchors, beyond sampling. An anchor must stand out from that to be named, and
    it adds to the line's error.
    """

    def __init__(self, line: Line) -> None:
        self.line, new, old = line, line.new, line.old
        difference, rises = new.expected - old.expected, old.expected_rises
        self.gaps = _CONTRASTS @ difference.T
        self.rmsd = np.sqrt(difference**2 @ SHARES) / np.maximum.reduceat(
            new.worth[:, 0], new.family.offsets[:-1].astype(np.intp)
        ).clip(min=1e-9)
        self.sampling, self.between = np.empty((2, *self.gaps.shape))
        for sort, contrast in enumerate(_CONTRASTS):
            through_line = (rises * contrast) @ line.by_constant(line.abilities).T
            own = (
                new.expected_gradients(contrast[None])[0],
                -old.expected_gradients(contrast[None])[0],
            )
            by_form = zip(line.forms, line.anchors, own, line.gradients, strict=True)
            self.sampling[sort] = sum(
                form.variances_by_item(of_item, -through_line, of_line, codes)
                for form, codes, of_item, of_line in by_form
            )
            # An anchor's own deformation acts directly, and every anchor's through the line.
            direct, moves = rises @ (contrast * line.deformations[sort]), line.by_deformation[sort]
            self.between[sort] = direct**2 + np.vecdot(
                through_line, 2 * direct[:, None] * moves.T + through_line @ (moves @ moves.T)
            )

    def p_values(self) -> Floats:
        """By anchor. The median sets the variance between anchors, so that a few cannot hide."""
        typical = [self._variance_between(sort, np.median, chi2.median(1)) for sort in range(2)]
        variances = self.sampling + np.array(typical)[:, None] * self.between
        z = np.abs(self.gaps) / np.sqrt(variances.clip(min=1e-18))
        # A median is worth about half of the anchors. Only its part of the variance is in doubt.
        in_doubt = 1 - self.sampling / variances.clip(min=1e-18)
        df = len(self.rmsd) / 2 / in_doubt.clip(min=1e-3) ** 2
        return (4 * t.sf(z, df).min(axis=0)).clip(max=1)  # two sides of two tests

    def line_covariance(self) -> Floats:
        """What the variances between anchors add to the constants', where they are clear."""
        covariance, df = np.zeros((2, 2)), max(self.line.kept.sum() - 1, 1)
        mean = partial(np.mean, where=self.line.kept)
        for sort, moves in enumerate(self.line.by_deformation):
            if self._variance_between(sort, mean, chi2.isf(_FALSE_ALARMS, df) / df):
                variance = self._variance_between(sort, mean, 1.0)
                covariance += few_clusters_factor(1 / (df + 1)) ** 2 * variance * moves @ moves.T
        return covariance

    def _variance_between(self, sort: int, average: Callable[[Floats], Any], due: float) -> float:
        """The least that brings the average squared z down to `due` (Paule and Mandel 1982)."""

        def excess(variance: float) -> float:
            variances = self.sampling[sort] + variance * self.between[sort] + 1e-18
            return float(average(self.gaps[sort] ** 2 / variances) - due)

        return 0.0 if excess(0) <= 0 or excess(100) > 0 else float(brentq(excess, 0, 100))

    def table(self) -> pd.DataFrame:
        """The drift is the shift of the old curve that gives the new mean score."""
        line, old, codes = self.line, self.line.forms[1], self.line.anchors
        abilities, reach = line.slope * line.abilities + line.intercept, 6 * line.deformations[0, 0]
        family, items = line.old.family, old.calibration.parameters[:, codes.old]
        rise = line.old.expected_rises @ SHARES

        def easier_by(shifts: Floats) -> Floats:
            moved = family.made_harder(items, shifts)
            expected = family.by_item(np.exp(family.log_table(moved, abilities)) * line.old.worth)
            return np.sign(rise) * ((expected - line.new.expected) @ SHARES)

        drift = falling_root(easier_by, *np.outer([-1, 1], np.full(len(rise), abs(reach))))
        middle = np.nanmean(family.reported(items)[family.is_intercept[:, 0]], axis=0)
        columns = {
            "difficulty": middle,
            "drift": drift,
            "drift_se": np.sqrt(self.sampling[0]) / np.abs(rise).clip(min=1e-9),
            "rmsd": self.rmsd,
            "p_value": self.p_values(),
        }
        return pd.DataFrame(columns, line.forms[0].calibration.labels[codes.new])


def purified(
    new: CalibratedForm, old: CalibratedForm, method: str, purify: bool
) -> tuple[Drift, Array]:
    """Leave out the anchors that have drifted, and say which. Half always stay.

    Several that drift one way pull the line after them, and hide. So the search starts from the
    half that agree best, and takes back whichever are not clearly apart.
    """
    anchors = Anchors.of(new, old)
    n = len(anchors.new)
    fewest = max(FEWEST_ANCHORS, n // 2 + 1)

    def through(kept: Array) -> Drift:
        return Drift(Line(new, old, anchors, kept, method))

    drift = with_all = through(np.ones(n, bool))
    if n <= fewest:
        return drift, np.zeros(n, bool)
    for size in np.linspace(n, fewest, _ROUNDS + 1)[1:].astype(int):
        drift = through(rankdata(drift.rmsd, "ordinal") <= size)
    for _ in range(_ROUNDS):
        is_clear = (drift.p_values() < _FALSE_ALARMS / n) & (drift.rmsd > _NOTICEABLE)
        kept = ~is_clear | (rankdata(drift.rmsd, "ordinal") <= fewest)
        if (kept == drift.line.kept).all():
            break
        drift = with_all if kept.all() else through(kept)
    return drift if purify else with_all, ~drift.line.kept
