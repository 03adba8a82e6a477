"""How well a cut on the total score sorts users, by Lee's (2010) method."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import warn
from fastcf.data.grouping import row_sums, without_repeats
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.inference.totals import Totals, items_on_test, spanning, warn_of_choice
from fastcf.irt.model.families import SLOPE
from fastcf.irt.model.families.blurred import shifted
from fastcf.irt.model.population import Normal
from fastcf.irt.model.users import Users
from fastcf.numerics import add, check_numbers

_MOST_OF_A_FORM, _FEWEST_TAKERS = 0.8, 10


def takers(
    calibration: Calibration, items: Array, threads: int, users: Users
) -> tuple[Floats, int]:
    """The posterior mass of those who sat these items, and how many sat others.

    Whoever left much of a form blank still sat it, unless they answered much else.
    """
    shard = calibration.shard(users.answers, users.background, threads, users.marking)
    answers = without_repeats(users.answers)
    n_on_form = row_sums(answers, 1.0 * np.isin(answers.column, items))
    is_taker = n_on_form >= _MOST_OF_A_FORM * np.minimum(len(items), answers.lengths).clip(min=1)
    mass = shard.weighted_posteriors()[: answers.n_rows][is_taker].sum(axis=0).clip(min=0)
    return mass, int(((answers.lengths > 0) & ~is_taker).sum())


def density_of_takers(calibration: Calibration, parts: list[tuple[Floats, int]]) -> Floats | None:
    """From `takers` of each part of the users. None if the items are not one of several forms."""
    if not parts:
        if 0 < calibration.facts.answers_each < _MOST_OF_A_FORM * len(calibration.items):
            warn("This model has no users, so these figures are for the takers of all its forms.")
        return None
    mass, n_others = add(parts)
    return mass / mass.sum() if n_others and mass.sum() >= _FEWEST_TAKERS else None


def classification_table(
    calibration: Calibration, cuts: Any, item_ids: Any, cohort: Normal, density: Floats | None
) -> pd.DataFrame:
    """A user deserves to pass if their expected total reaches the cut."""
    cuts, items = check_numbers("cuts", cuts), items_on_test(calibration, item_ids)
    if item_ids is None:
        warn_of_choice(calibration)
    totals = Totals(calibration, items)
    lowest, highest = totals.values[[0, -1]]
    if not len(cuts) or (cuts <= lowest).any() or (cuts > highest).any():
        raise ValueError(
            f"cuts are total scores, each above {lowest:g} and up to {highest:g}; "
            f"got {cuts.tolist()}. If the marks can go further than anybody's did, state max_score."
        )
    grid = Normal(*calibration.population.grid)
    abilities, shares = spanning(cohort) if density is None else spanning(grid, density)
    versions = [(1.0, totals.parameters)]
    if (panel := calibration.panel) is not None:  # one rater, drawn at random, marks the script
        blur = panel.is_rated[items] * (panel.spread * totals.parameters[SLOPE]) ** 2
        versions = [*shifted(totals.family, totals.parameters, blur)]
    chances = np.sum(
        [weight * totals.chances(abilities, each) for weight, each in versions], axis=0
    )

    expected = totals.values @ chances
    passes = (totals.values >= cuts[:, None] - 1e-9) @ chances  # [cut, ability]
    deserves, pass_rate = expected >= cuts[:, None], passes @ shares
    false_pass, false_fail = (passes * ~deserves) @ shares, ((1 - passes) * deserves) @ shares
    disagreement, by_chance = 2 * (passes * (1 - passes)) @ shares, 2 * pass_rate * (1 - pass_rate)
    columns = {
        "ability": np.interp(cuts, np.maximum.accumulate(expected), abilities, -np.inf, np.inf),
        "pass_rate": pass_rate,
        "accuracy": 1 - false_pass - false_fail,
        "false_pass": false_pass,
        "false_fail": false_fail,
        "consistency": 1 - disagreement,
        "kappa": 1 - disagreement / by_chance.clip(min=1e-300),
    }
    return pd.DataFrame(columns, pd.Index(cuts, name="cut"))
