"""A calibration that names no user, and no group or level of so few that it would tell of them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import warn
from fastcf.covariates.tables import FEW_USERS, MISSING, is_named_after, spellings
from fastcf.covariates.terms import RARE
from fastcf.data.ids import Vocabulary
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.raters.panel import Panel
from fastcf.irt.model.coding import Coding
from fastcf.irt.model.population import Exposure, Normal
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.population import MultiPopulation
from fastcf.irt.multi.summary import MultiSummary


def anonymous(
    calibration: Calibration, users: Vocabulary, group_sizes: Array | None
) -> Calibration:
    """Whoever has a label that is left out then counts as typical, and a rater as a stranger."""
    coding, population, panel = calibration.coding, calibration.population, calibration.panel
    if panel is None and group_sizes is None and population.is_one_normal:
        return calibration
    n_users = calibration.convergence.n_users if len(coding.terms) else 1
    kept = _Kept.of(coding, users, n_users, group_sizes)
    # What a column with only rare terms explained goes back into the means and the spreads.
    share, effects = coding.terms["usual"].to_numpy(), population.coefficients * kept.is_lost
    shifts = pd.Series(share * effects).groupby(coding.terms["column"]).sum()
    shift, variance = shifts.sum(), max(share @ effects**2 - shifts @ shifts, 0)
    mean, spread = population.ungrouped
    ungrouped = Normal(float(mean + shift), float(np.sqrt(spread**2 + variance)))
    means, spreads = population.means + shift, np.sqrt(population.spreads**2 + variance)
    means, spreads = (
        (means[kept.groups], spreads[kept.groups])
        if kept.groups.any()
        else np.array(ungrouped)[:, None]
    )
    population = population._replace(
        means=means,
        spreads=spreads,
        coefficients=population.coefficients[kept.terms],
        ungrouped=ungrouped,
        exposure=Exposure.none(len(means)),
    )
    panel = panel and panel.select(_other_people(panel, users))
    return replace(calibration, coding=kept.coding, population=population, panel=panel)


def anonymous_of_several(
    calibration: MultiCalibration, summary: MultiSummary, users: Vocabulary
) -> tuple[MultiCalibration, MultiSummary]:
    at, coding, errors = calibration.parameters, calibration.coding, summary.errors
    kept, old = _Kept.of(coding, users, calibration.n_users, summary.group_sizes), at.population
    means = old.means + (coding.terms["usual"].to_numpy() * kept.is_lost) @ old.coefficients
    # Where no group may be named, one stands for them all.
    mix = np.eye(len(means))[kept.groups] if kept.groups.any() else old.shares[None]
    regression = np.vstack([mix @ means, old.coefficients[kept.terms]])
    population = MultiPopulation(
        regression, mix @ old.log_spreads, mix @ old.shares / (mix @ old.shares).sum()
    )
    of_means, of_terms = np.vsplit(errors.regression, [len(means)])
    errors = errors._replace(
        regression=np.vstack([mix @ of_means, of_terms[kept.terms]]),
        log_spreads=mix @ errors.log_spreads,
    )
    raters = _other_people(at.panel, users) if at.panel else np.zeros(0, bool)
    at = replace(at, population=population, panel=at.panel and at.panel.select(raters))
    summary = summary._replace(
        errors=errors,
        group_sizes=(mix > 0) @ summary.group_sizes,
        rater_counts=summary.rater_counts[:, raters],
    )
    if not (kept.groups.all() and kept.terms.all()):  # or it would give away what was dropped
        calibration = calibration._replace(explained=calibration.explained.round(1))
    return calibration._replace(parameters=at, coding=kept.coding), summary


def _other_people(panel: Panel, users: Vocabulary) -> Array:
    """Which raters are no users."""
    if (is_user := spellings(panel.ids.ids).isin(spellings(users.ids))).any():
        warn(
            f"{is_user.sum():,} of the raters have a user's id, so the copy leaves them out too. "
            "If they are other people, fit again with ids of their own, such as 'rater 1'."
        )
    return ~is_user


class _Kept(NamedTuple):
    coding: Coding
    groups: Array  # masks of the old ones
    terms: Array
    is_lost: Array  # a term whose whole column goes. Beside a common level, the baseline stays

    @classmethod
    def of(
        cls, coding: Coding, users: Vocabulary, n_users: float, group_sizes: Array | None
    ) -> Self:
        groups, terms, is_kept = coding.groups, coding.terms, np.ones(1, bool)
        users = users if len(groups) + len(terms) else Vocabulary.empty()  # to save reading them
        if len(groups) and group_sizes is not None:
            is_kept = (group_sizes >= FEW_USERS) & ~is_named_after(groups, users)
            groups = groups[is_kept] if is_kept.any() else pd.Index([MISSING], dtype=object)
        is_rare, has_rare_baseline = _rare_terms(terms, n_users, users)
        is_lost = ~terms["column"].isin(terms["column"][~is_rare]).to_numpy()
        terms = terms.assign(baseline=terms["baseline"].mask(has_rare_baseline, RARE))
        shrunk = coding.shrunk and coding.shrunk._replace(
            regression=coding.shrunk.regression.anonymous(users),
            added_errors=np.zeros(max(len(groups), 1) + (~is_rare).sum() - 1),
        )
        coding = Coding(groups, terms[~is_rare].reset_index(drop=True), shrunk)
        return cls(coding, is_kept, ~is_rare, is_lost)


def _rare_terms(terms: pd.DataFrame, n_users: float, users: Vocabulary) -> tuple[Array, Array]:
    """Which are rare themselves, and which have a rare baseline."""
    share, fewest = terms["usual"].to_numpy(), (FEW_USERS - 0.5) / n_users
    is_level = ((terms["baseline"] != "") & (terms["level"] != "")).to_numpy()
    is_indicator = (terms["centre"] == 0).to_numpy() & (terms["unit"] == 1).to_numpy() & (share > 0)
    is_rare = is_indicator & ((share < fewest) | (~is_level & (1 - share < fewest)))
    is_rare |= (terms["baseline"] != "").to_numpy() & ~is_level
    for part in "column", "level":
        is_rare |= is_named_after(terms[part], users)
    # A number's mark of missing values cannot stand without it.
    is_rare |= terms["column"].isin(terms["column"][is_rare & (terms["level"] == "")]).to_numpy()
    has_rare_baseline = is_level & (1 - terms.groupby("column")["usual"].transform("sum") < fewest)
    has_rare_baseline |= is_named_after(terms["baseline"], users)
    return is_rare, has_rare_baseline
