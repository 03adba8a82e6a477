"""A calibration that names no group or level of so few users that it would tell of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.irt.calibration import Calibration
from fastcf.irt.covariates import MISSING
from fastcf.irt.population import FEW_USERS, Normal, Population

_UNNAMED = "(rare)"
_PEERS = 0.2  # of the users


def without_rare_labels(calibration: Calibration, group_sizes: Array | None) -> Calibration:
    """Whoever has such a label then counts as typical, as with one that the fit never saw."""
    coding, population = calibration.coding, calibration.population
    if len(coding.terms):
        terms, population = _common_terms(coding.terms, population, calibration.convergence.n_users)
        coding = coding._replace(terms=terms)
    if group_sizes is not None and len(group_sizes):
        groups, population = _common_groups(coding.groups, population, group_sizes)
        coding = coding._replace(groups=groups)
    return replace(calibration, coding=coding, population=population)


def without_peer_raters(calibration: Calibration, users: Vocabulary) -> Calibration:
    """Where users marked each other, they become strangers. A few ids in common may be chance."""
    if (panel := calibration.panel) is None:
        return calibration
    is_user = users.find(panel.ids.ids) != UNSEEN
    if is_user.sum() < max(_PEERS * len(users), FEW_USERS):
        return calibration
    warn(f"{is_user.sum():,} of the raters have a user's id, so the copy leaves them out too.")
    return replace(calibration, panel=panel.select(~is_user))


def _common_groups(
    names: pd.Index, population: Population, sizes: Array
) -> tuple[pd.Index, Population]:
    means, spreads, kept = population.means, population.spreads, sizes >= FEW_USERS
    if kept.any():
        return names[kept], population._replace(means=means[kept], spreads=spreads[kept])
    means, spreads = np.array(population.ungrouped)[:, None]
    return pd.Index([MISSING], dtype=object), population._replace(means=means, spreads=spreads)


def _common_terms(
    terms: pd.DataFrame, population: Population, n_users: float
) -> tuple[pd.DataFrame, Population]:
    """What a column with only rare terms explained goes back into the means and the spreads."""
    share, fewest = terms["usual"].to_numpy(), (FEW_USERS - 0.5) / n_users
    is_level = (terms["baseline"] != "").to_numpy()
    is_indicator = (terms["centre"] == 0).to_numpy() & (terms["unit"] == 1).to_numpy() & (share > 0)
    is_rare = is_indicator & ((share < fewest) | (~is_level & (1 - share < fewest)))
    # A number's mark of missing values cannot stand without it.
    is_rare |= terms["column"].isin(terms["column"][is_rare & (terms["level"] == "")]).to_numpy()
    has_rare_baseline = is_level & (1 - terms.groupby("column")["usual"].transform("sum") < fewest)

    # Beside a common level, the baseline stays where it is.
    is_lost = ~terms["column"].isin(terms["column"][~is_rare]).to_numpy()
    effects: Floats = population.coefficients * is_lost
    shifts = pd.Series(share * effects).groupby(terms["column"]).sum()
    shift, variance = shifts.sum(), max(share @ effects**2 - shifts @ shifts, 0)
    mean, spread = population.ungrouped
    population = population._replace(
        means=population.means + shift,
        spreads=np.sqrt(population.spreads**2 + variance),
        coefficients=population.coefficients[~is_rare],
        ungrouped=Normal(mean + shift, float(np.sqrt(spread**2 + variance))),
    )
    terms = terms.assign(baseline=terms["baseline"].mask(has_rare_baseline, _UNNAMED))
    return terms[~is_rare].reset_index(drop=True), population
