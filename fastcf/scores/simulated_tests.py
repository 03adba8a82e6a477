"""Trying an adaptive test's rules on simulated examinees."""

from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from fastcf.arrays import Floats
from fastcf.checks import check_memory, warn
from fastcf.data.frames import MAX_ANSWERS, as_pandas
from fastcf.irt.adaptive.plan import allowed_exposure
from fastcf.irt.adaptive.rules import RuleArguments, Rules
from fastcf.irt.model.grid import honest_error
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.irt import IRT, OrdinalIRT
from fastcf.models.parameters import generator
from fastcf.numerics import rank_bins

_MOST_BANDS, _USERS_IN_A_BAND, _MOST_LEVELS = 15, 50, 41


class SimulatedTests(NamedTuple):
    """What `simulate_tests` found."""

    users: pd.DataFrame  # by user id: true_ability, ability, ability_se, n_items
    items: pd.DataFrame  # by item id: exposure, the share of users who were asked it
    responses: pd.DataFrame  # user_id, item_id, and correct or score, in the order asked
    by_ability: pd.DataFrame  # by band of true ability: n_users, bias, rmse, ability_se, n_items
    rmse: float
    overlap: float  # the share of a test's items that another user's test also has, on average


def simulate_tests(
    model: IRT | OrdinalIRT,
    abilities: Any,
    *,
    random_state: Any = None,
    n_jobs: int | None = None,
    **rules: Unpack[RuleArguments],
) -> SimulatedTests:
    """Run `model.session` with these rules for users who answer as the model says they would.

    Parameters
    ----------
    model : a fitted IRT or OrdinalIRT
    abilities : sequence of numbers, or a Series by user id
        The true ability of each user.
    max_items, min_items, stop_se, cut, confidence
        When to stop, as for `IRT.session`.
    top, max_exposure, exposure_for, exclude, skills, shares
        What to ask, likewise.
    random_state : int, optional
    n_jobs : int, optional

    Returns
    -------
    SimulatedTests
        A named tuple of the frames `users`, `items`, `responses` and `by_ability`, and the numbers
        `rmse` and `overlap`. `fastcf.plots.adaptive_tests` draws it.

    Examples
    --------
    >>> from fastcf import IRT, simulate, simulate_tests
    >>> _, users, items, _ = simulate(random_state=0)
    >>> simulate_tests(IRT.from_parameters(items), users["ability"], max_items=20).rmse < 0.4
    True
    """
    if not isinstance(model, IRT | OrdinalIRT):
        raise ValueError(f"model must be an IRT or an OrdinalIRT; got {type(model).__name__}.")
    calibration = model.calibration_
    asked, grid = Rules.of(calibration.items, rules), calibration.population.grid
    ids, truth = _abilities(abilities, grid.reach)
    plan, threads = model.examiner_.plan(asked), thread_count(n_jobs)
    longest = len(truth) * plan.pool.max_items
    if longest > MAX_ANSWERS:
        raise ValueError(f"These tests may take {longest:,} answers. Lower max_items.")
    stops_early = asked.stop_se is not None or asked.cut is not None
    check_memory(40 * (len(truth) if stops_early else longest), "This simulation")

    rng = generator(random_state)
    answers, means, variances = plan.simulate(grid.positions(truth), rng, threads)
    estimates, errors = grid.abilities(means), grid.unit * honest_error(means, np.sqrt(variances))
    columns = {"true_ability": truth, "ability": estimates, "ability_se": errors}
    users = pd.DataFrame(columns | {"n_items": answers.lengths}, ids)
    item_ids = calibration.labels
    log = {"user_id": ids.repeat(answers.lengths), "item_id": item_ids.take(answers.column)}
    if calibration.is_right_or_wrong:
        log["correct"] = answers.value.astype(np.int8)
    else:
        log["score"] = calibration.categories.scores[
            calibration.family.offsets[answers.column] + answers.value
        ]

    counts = np.bincount(answers.column, minlength=len(item_ids)).astype(float)
    exposure, n_pairs = counts / len(truth), counts.sum() * (len(truth) - 1)
    if asked.max_exposure and exposure.max() > allowed_exposure(asked.max_exposure, len(truth)):
        cause = (
            "These abilities are not like exposure_for" if asked.exposure_for else "Items run short"
        )
        warn(f"An item went to {exposure.max():.0%} of the users, past max_exposure. {cause}.")
    return SimulatedTests(
        users,
        pd.DataFrame({"exposure": exposure}, item_ids),
        pd.DataFrame(log, copy=False),
        _by_ability(truth, estimates, errors, answers.lengths),
        float(np.sqrt(np.mean((estimates - truth) ** 2))),
        float(counts @ (counts - 1) / n_pairs) if n_pairs else np.nan,
    )


def _abilities(given: Any, reach: Floats) -> tuple[pd.Index, Floats]:
    given = as_pandas(given)
    try:
        values = np.array(given, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values):
        raise ValueError("abilities must be a sequence of numbers, with one for each user.")
    if (odd := ~((values >= reach[0]) & (values <= reach[1]))).any():
        raise ValueError(
            f"abilities must be from {reach[0]:.3g} to {reach[1]:.3g}, which is all that the "
            f"model's population reaches; got {values[odd][0]:g}."
        )
    is_named = isinstance(given, pd.Series) and given.index.is_unique and given.index.nlevels == 1
    return (given.index if is_named else pd.RangeIndex(len(values))).rename("user_id"), values


def _by_ability(truth: Floats, estimates: Floats, errors: Floats, lengths: Any) -> pd.DataFrame:
    """By each distinct ability if many users share it, and otherwise by bands of equal size."""
    levels, band = np.unique(truth, return_inverse=True)
    if len(levels) > min(_MOST_LEVELS, len(truth) / 10):
        n_bands = np.clip(len(truth) // _USERS_IN_A_BAND, 1, _MOST_BANDS)
        band = np.unique(rank_bins(truth, n_bands, ties="min"), return_inverse=True)[1]
    n_users = np.bincount(band)

    def mean(values: Floats) -> Floats:
        return np.bincount(band, values) / n_users

    columns = {
        "n_users": n_users,
        "bias": mean(estimates - truth),
        "rmse": np.sqrt(mean((estimates - truth) ** 2)),
        "ability_se": mean(errors),
        "n_items": mean(lengths),
    }
    return pd.DataFrame(columns, pd.Index(mean(truth).round(9), name="true_ability"))
