"""Tables of users' abilities."""

import numpy as np
import pandas as pd

from fastcf.checks import warn
from fastcf.data.grouping import row_sums
from fastcf.irt.fit.cautions import warn_of_streaming
from fastcf.irt.inference.items import fit_sums, mean_squares, share_name
from fastcf.irt.inference.posteriors import Posteriors
from fastcf.irt.inference.weighted_likelihood import weighted_likelihood
from fastcf.irt.model.grid import honest_error

# On simulated classes of 3 to 100 users by 5 to 2,000 items, intervals covered under 90% on the
# class's own scale only where the error was below this many spreads, over the number of users.
_UNIT_ERROR = 1.2


def ability_table(posteriors: Posteriors, method: str, n_fitted: int) -> pd.DataFrame:
    """`n_fitted` counts the first users, on whom the items were calibrated."""
    shard, calibration = posteriors.shard, posteriors.calibration
    if method == "eap":
        grid, (_, position, variance) = calibration.population.grid, shard.summary
        ability, error = (
            grid.abilities(position),
            grid.unit * honest_error(position, np.sqrt(variance)),
        )
    else:
        marked = shard.as_marked()
        ability, error = weighted_likelihood(marked.point, marked.evidence())
        error = error * np.sqrt(1 + error.clip(max=1e100) ** 2 * shard.doubt)
    columns = {"ability": ability[:-1], "ability_se": error[:-1]}
    table = pd.DataFrame(columns, posteriors.users.labels)
    constraints = calibration.constraints
    if n_fitted == len(table) > 0 and not (constraints.is_anchored or constraints.unit_is_held):
        warn_of_streaming(shard, calibration.point)
    if n_fitted and not constraints.is_anchored:
        _warn_of_few_users(table["ability_se"], calibration.population.pooled.sd, n_fitted)
    return table


def user_table(posteriors: Posteriors, n_fitted: int) -> pd.DataFrame:
    """`users_`: the posterior mean and its error, then what the answers show."""
    calibration, shard, answers = posteriors.calibration, posteriors.shard, posteriors.shard.answers
    counts = answers.lengths
    if calibration.is_right_or_wrong:
        marks, most = row_sums(answers, answers.value), 1.0 * counts
    else:
        marks = row_sums(answers, calibration.categories.scores[shard.by_user.column])
        most = row_sums(answers, calibration.categories.maxima[answers.column])
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = {"n_answers": counts, share_name(calibration): marks / most}
    columns |= mean_squares(fit_sums(shard)[1], counts)
    columns |= shard.fair_scores(calibration.categories)
    table = ability_table(posteriors, "eap", n_fitted)
    return table.assign(**{name: values[:-1] for name, values in columns.items()})


def _warn_of_few_users(errors: pd.Series, spread: float, n_fitted: int) -> None:
    """The users who calibrate the items also set the unit, to about one part in their number."""
    if errors.median() < _UNIT_ERROR * spread / n_fitted:
        warn(
            "ability_se takes the scale as known, but its unit and the items rest on only "
            f"{n_fitted:,} users, whose many answers fix their order more closely. Trust that "
            f"order, and take the gaps between them as uncertain by a further {1 / n_fitted:.0%}."
        )
