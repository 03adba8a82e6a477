"""A calibration that names no user, and no group or level of so few that it would tell of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.ids import Vocabulary
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.model.covariates import MISSING
from fastcf.irt.model.population import FEW_USERS, Exposure, Normal, Population

_UNNAMED = "(rare)"


def anonymous(
    calibration: Calibration, users: Vocabulary, group_sizes: Array | None
) -> Calibration:
    """Whoever has a label that is left out then counts as typical, and a rater as a stranger."""
    coding, population, panel = calibration.coding, calibration.population, calibration.panel
    if panel is None and group_sizes is None and population.is_one_normal:
        return calibration
    ids = _spellings(users.ids)
    names = ids[~ids.str.fullmatch(r"\d{1,5}")]  # a group called 2024 is not named after that user
    if len(coding.terms):
        n_users = calibration.convergence.n_users
        terms, population = _common_terms(coding.terms, population, n_users, names)
        coding = coding._replace(terms=terms)
    if group_sizes is not None and len(group_sizes):
        kept = (group_sizes >= FEW_USERS) & ~_spellings(coding.groups).isin(names)
        groups, population = _kept_groups(coding.groups, population, kept)
        coding = coding._replace(groups=groups)
    if panel is not None and (is_user := _spellings(panel.ids.ids).isin(ids)).any():
        warn(
            f"{is_user.sum():,} of the raters have a user's id, so the copy leaves them out too. "
            "If they are other people, fit again with ids of their own, such as 'rater 1'."
        )
        panel = panel.select(~is_user)
    population = population._replace(exposure=Exposure.none(len(population.means)))
    return replace(calibration, coding=coding, population=population, panel=panel)


def _spellings(ids: Any) -> pd.Index:
    """An address gives its owner away in any case."""
    return pd.Index(ids).astype(str).str.strip().str.lower()


def _kept_groups(
    names: pd.Index, population: Population, kept: Array
) -> tuple[pd.Index, Population]:
    means, spreads = population.means, population.spreads
    if kept.any():
        return names[kept], population._replace(means=means[kept], spreads=spreads[kept])
    means, spreads = np.array(population.ungrouped)[:, None]
    return pd.Index([MISSING], dtype=object), population._replace(means=means, spreads=spreads)


def _common_terms(
    terms: pd.DataFrame, population: Population, n_users: float, user_names: pd.Index
) -> tuple[pd.DataFrame, Population]:
    """What a column with only rare terms explained goes back into the means and the spreads."""
    share, fewest = terms["usual"].to_numpy(), (FEW_USERS - 0.5) / n_users
    is_level = (terms["baseline"] != "").to_numpy()
    is_indicator = (terms["centre"] == 0).to_numpy() & (terms["unit"] == 1).to_numpy() & (share > 0)
    is_rare = is_indicator & ((share < fewest) | (~is_level & (1 - share < fewest)))
    for part in "column", "level":
        is_rare |= _spellings(terms[part]).isin(user_names)
    # A number's mark of missing values cannot stand without it.
    is_rare |= terms["column"].isin(terms["column"][is_rare & (terms["level"] == "")]).to_numpy()
    has_rare_baseline = is_level & (1 - terms.groupby("column")["usual"].transform("sum") < fewest)
    has_rare_baseline |= _spellings(terms["baseline"]).isin(user_names)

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
