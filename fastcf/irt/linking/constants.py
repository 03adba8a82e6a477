"""The line from the new form's scale to the old one's.

    old ability = slope * new ability + intercept

Stocking and Lord (1983) make the anchors' expected totals agree, over the new form's population.
Haebara (1980) makes the chance of each of their categories agree.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.ids import UNSEEN
from fastcf.irt.linking.forms import CalibratedForm, FormCurves
from fastcf.irt.model.families import SLOPE

METHODS = "stocking-lord", "haebara"

POSITIONS = np.linspace(-4, 4, 40)  # in the new population's standard deviations
SHARES = np.exp(-(POSITIONS**2) / 2) / np.exp(-(POSITIONS**2) / 2).sum()
FEWEST_ANCHORS = 3


class Anchors(NamedTuple):
    """The common items' codes in each form."""

    new: Array
    old: Array

    @classmethod
    def of(cls, new: CalibratedForm, old: CalibratedForm) -> "Anchors":
        ours, theirs = new.calibration, old.calibration
        places = theirs.items.find(ours.items.ids)
        common = np.flatnonzero((places != UNSEEN) & ours.facts.is_on_test)
        if not len(common):
            raise ValueError(
                "The forms have no item in common, so nothing links their scales. The new one's "
                f"ids look like {ours.items.ids[:1].tolist()[0]!r}, and the old one's like "
                f"{theirs.items.ids[:1].tolist()[0]!r}."
            )
        is_alike = np.isclose(
            ours.categories.maxima[common], theirs.categories.maxima[places[common]]
        )
        if not is_alike.all():
            example = ours.items.ids[common[~is_alike]].tolist()[0]
            problem = f"Item {example!r} is out of different marks in the two forms"
            if not is_alike.any():
                raise ValueError(f"{problem}, and so is every other common item.")
            warn(f"{problem}, so it is no anchor. If it is the same item, state its max_score.")
        if is_alike.sum() <= FEWEST_ANCHORS:
            warn("With under four anchors, a link cannot show whether any of them has drifted.")
        return cls(common[is_alike], places[common[is_alike]])


class Line:
    """Fitted through the `kept` anchors. Its gradients are by [constant, parameter, anchor]."""

    def __init__(
        self, new: CalibratedForm, old: CalibratedForm, anchors: Anchors, kept: Array, method: str
    ) -> None:
        self.forms, self.anchors, self.kept = (new, old), anchors, kept
        mean, spread = new.calibration.population.pooled
        self.abilities = abilities = mean + spread * POSITIONS
        self.new = FormCurves(new, anchors.new, abilities)
        from_new, from_old = _compared_curves(self.new, self._old_curves(1, 0), kept, method)
        target = from_new @ self.new.chances
        # Two Rasch models have one unit already.
        slopes = (each.calibration.parameters[SLOPE] for each in (new, old))
        free = slice(int(all((each == 1).all() for each in slopes)), 2)
        self.slope, self.intercept = self._constants(from_old, target, free)
        self.old = self._old_curves(self.slope, self.intercept)
        # By Gauss and Newton, how the constants answer to a gap in each curve at each ability.
        moves = (from_old @ self.old.rises) * self.by_constant(abilities)[free, None]
        inverse = np.linalg.pinv(np.einsum("arq,brq,q->ab", moves, moves, SHARES))
        answer = np.zeros((2, *target.shape))
        answer[free] = np.tensordot(inverse, moves * SHARES, 1)
        of_new, of_old = (
            np.stack([rows.T @ each for each in answer]) for rows in (from_new, from_old)
        )
        self.gradients = self.new.gradients(of_new), -self.old.gradients(of_old)
        # The same for one anchor's old curve that moves, or stretches, by one standard deviation.
        self.deformations = self.slope * spread * np.stack([np.ones_like(POSITIONS), POSITIONS])
        by_outcome = np.einsum("coq,oq,dq->odc", of_old, self.old.rises, self.deformations)
        self.by_deformation = -self.old.family.by_item(by_outcome).transpose(1, 2, 0)

    @staticmethod
    def by_constant(abilities: Floats) -> Floats:
        """The derivatives of the old ability in the slope and the intercept."""
        return np.stack([abilities, np.ones_like(abilities)])

    def _old_curves(self, slope: float, intercept: float) -> FormCurves:
        return FormCurves(self.forms[1], self.anchors.old, slope * self.abilities + intercept)

    def _constants(self, from_old: sparse.csr_array, target: Floats, free: slice) -> list[float]:
        """By least squares, from those of two equally able populations. A held slope is 1."""
        ours, theirs = (each.calibration.population.pooled for each in self.forms)
        held = [1.0] * free.start
        slope = 1.0 if held else theirs.sd / ours.sd

        def gaps(trial: Floats) -> Floats:
            curves = from_old @ self._old_curves(*held, *trial).chances
            return ((curves - target) * np.sqrt(SHARES)).ravel()

        start = [slope, theirs.mean - slope * ours.mean][free]
        return held + least_squares(gaps, start, xtol=1e-12, ftol=1e-12, gtol=1e-12).x.tolist()

    def sampling_variances(self, of_new: Floats, of_old: Floats) -> Floats:
        (new, old), anchors = self.forms, self.anchors
        return new.variances(of_new, anchors.new) + old.variances(of_old, anchors.old)


def _compared_curves(
    new: FormCurves, old: FormCurves, kept: Array, method: str
) -> list[sparse.csr_array]:
    """For each form, the sums of chances that should agree: [curve, outcome]."""
    sizes = new.family.sizes
    is_by_category = (sizes == old.family.sizes) & (method == "haebara")
    n_curves = np.where(is_by_category, sizes, 1)
    first = n_curves.cumsum() - n_curves if method == "haebara" else np.zeros_like(sizes)
    sums = []
    for curves in new, old:
        item, category = curves.family.item_of_outcome, curves.family.category_of_outcome
        values = kept[item] * np.where(is_by_category[item], 1.0, curves.worth[:, 0])
        places = first[item] + is_by_category[item] * category, np.arange(len(item))
        sums.append(sparse.csr_array((values, places)))
    return sums
