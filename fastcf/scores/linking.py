"""`link` and `equate`: from one year's form of a test to another's."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import check_choice, warn
from fastcf.data.frames import as_pandas
from fastcf.data.ids import UNSEEN, listed
from fastcf.irt.inference.totals import items_on_test, warn_of_choice
from fastcf.irt.linking import constants, equating
from fastcf.irt.linking.drift import purified
from fastcf.irt.linking.forms import CalibratedForm
from fastcf.models.irt import OrdinalIRT
from fastcf.models.irt.bank import Bank
from fastcf.models.irt.marginal import MarginalIRT
from fastcf.numerics import check_flag


class Link(NamedTuple):
    """An ability on the old scale is slope * the ability on the new one + intercept."""

    slope: float
    intercept: float
    slope_se: float
    intercept_se: float
    anchors: pd.DataFrame


def link(new: Any, old: Any, method: str = "stocking-lord", *, purify: bool = True) -> Link:
    """Find the line that takes a new form's abilities to an old form's scale.

    Parameters
    ----------
    new, old : a fitted IRT or OrdinalIRT, or a table like `items_` or `parameters_`
        Each is calibrated on its own. The items whose ids they share are the anchors.
    method : {"stocking-lord", "haebara"}
    purify : bool
        Leave out the anchors that have drifted.

    Returns
    -------
    Link
        `slope` and `intercept`, with their errors, and `anchors`. That table has each one's
        `difficulty` in the old form, and its `drift`, which is how much harder it has become, both
        on the old scale. `rmsd` is the gap between its two curves, as a share of its marks.

    Examples
    --------
    >>> from fastcf import IRT, link, simulate
    >>> log, users, _, _ = simulate(2000, 20, 40_000, random_state=0)
    >>> bank = IRT().fit(log).parameters_
    >>> round(link(bank, bank.assign(difficulty=bank["difficulty"] + 0.5)).intercept, 3)
    0.5
    """
    check_choice("method", method, constants.METHODS)
    check_flag("purify", purify)
    drift, has_drifted = purified(_form(new, "new"), _form(old, "old"), method, purify)
    line = drift.line
    variances = line.sampling_variances(*line.gradients) + drift.line_covariance().diagonal()
    slope_se, intercept_se = np.sqrt(variances).tolist()
    return Link(
        line.slope, line.intercept, slope_se, intercept_se, drift.table().assign(flag=has_drifted)
    )


def equate(
    new: Any,
    old: Any,
    method: str = "true",
    *,
    linking: str = "stocking-lord",
    purify: bool = True,
    items: Any = None,
    old_items: Any = None,
) -> pd.DataFrame:
    """Convert each total score on a new form to the total that it is worth on an old one.

    Parameters
    ----------
    new, old, purify
        As for `link`, whose method is `linking`.
    method : {"true", "observed"}
        Match expected totals at one ability, or percentile ranks among the new form's users.
    items : list of item ids, optional
        Those of either form that count towards its total. By default all do, anchors included.
    old_items : list of item ids, optional
        The old form's, and then `items` are only the new form's. For two forms of one calibration,
        give it as both `new` and `old`. They need share no items.

    Returns
    -------
    DataFrame[equated, equated_se], by the new form's score
    """
    check_choice("method", method, equating.METHODS)
    check_choice("linking", linking, constants.METHODS)
    check_flag("purify", purify)
    forms = _form(new, "new"), _form(old, "old")
    counted = _counted_items(forms, items, old_items)
    if forms[0].is_same(forms[1]):
        if items is not None and old_items is None:
            raise ValueError(
                "new and old are one calibration, so name the old form with old_items."
            )
        return equating.conversion_table(
            forms[forms[0].covariance is None], *counted, method=method
        )
    drift, has_drifted = purified(*forms, linking, purify)
    if has_drifted.any():
        ids = forms[0].calibration.items.ids[drift.line.anchors.new[has_drifted]].tolist()
        outcome = "are left out of" if purify else "are still in"
        warn(f"Anchors that have drifted {outcome} the link: {ids[:10]}. link shows how far.")
    return equating.conversion_table(drift, *counted, method=method)


def _form(given: Any, name: str) -> CalibratedForm:
    if isinstance(table := as_pandas(given), pd.DataFrame):
        return CalibratedForm.of_table(
            OrdinalIRT.from_parameters(table).calibration_, Bank(table).table
        )
    if not isinstance(given, MarginalIRT):
        raise ValueError(
            f"{name} must be a fitted IRT or OrdinalIRT, or a table of its parameters; "
            f"got {type(given).__name__}."
        )
    if (covariance := given.covariance_) is None and given.n_iter_:
        warn(
            f"The {name} form was saved by an earlier release, without its parameters' covariance. "
            "They are taken as exact, so the errors are too small. Fit it again to mend that."
        )
    return CalibratedForm(given.calibration_, covariance)


def _counted_items(
    forms: tuple[CalibratedForm, CalibratedForm], item_ids: Any, old_ids: Any
) -> tuple[Array, Array]:
    new, old = (form.calibration for form in forms)
    if old_ids is not None:
        if item_ids is None:
            warn_of_choice(new)
        return items_on_test(new, item_ids), items_on_test(old, old_ids)
    if item_ids is None:
        warn_of_choice(new)
        warn_of_choice(old)
        return items_on_test(new, None), items_on_test(old, None)
    ids = listed(item_ids, "items").drop_duplicates()
    ours, theirs = new.items.encode(ids), old.items.encode(ids)
    if (is_unknown := (ours == UNSEEN) & (theirs == UNSEEN)).any():
        raise ValueError(f"items names {ids[is_unknown].tolist()[0]!r}, which is on neither form.")
    if (ours == UNSEEN).all() or (theirs == UNSEEN).all():
        raise ValueError("items must name some of each form's items.")
    return ours[ours != UNSEEN], theirs[theirs != UNSEEN]
