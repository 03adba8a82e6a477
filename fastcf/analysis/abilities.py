"""Tables of users' abilities."""

import numpy as np
import pandas as pd

from fastcf.analysis.items import fit_sums, mean_squares, share_name
from fastcf.analysis.posteriors import Posteriors
from fastcf.analysis.scoring import weighted_likelihood
from fastcf.checks import warn
from fastcf.data.grouping import row_sums
from fastcf.irt.identification import warn_of_streaming


def ability_table(posteriors: Posteriors, method: str, n_fitted: int) -> pd.DataFrame:
    """`n_fitted` counts the first users, on whom the items were calibrated."""
    if method == "eap":
        ability, variance = posteriors.shard.abilities
        error = np.sqrt(variance)
    else:
        ability, error = weighted_likelihood(posteriors.calibration.point, posteriors.shard.by_user)
    columns = {"ability": ability[:-1], "ability_se": error[:-1]}
    table = pd.DataFrame(columns, posteriors.users.labels)
    if n_fitted and not posteriors.calibration.constraints.is_anchored:
        _warn_of_doubts(posteriors, table["ability_se"], n_fitted)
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
    table = ability_table(posteriors, "eap", n_fitted)
    return table.assign(**{name: values[:-1] for name, values in columns.items()})


def _warn_of_doubts(posteriors: Posteriors, errors: pd.Series, n_fitted: int) -> None:
    """The users who calibrate the items also set the scale."""
    calibration = posteriors.calibration
    if n_fitted == len(errors) and not calibration.constraints.unit_is_held:
        warn_of_streaming(posteriors.shard, calibration.point)
    doubt = calibration.population.pooled.sd * np.sqrt(1.5 / n_fitted)
    if doubt > 0.7 * errors.median():  # then under 90% of the intervals would cover
        warn(
            "ability_se takes the items and the scale as known, but they rest on only "
            f"{n_fitted:,} users. It serves to compare those users with each other. Against "
            f"a wider population, each ability is uncertain by a further {doubt:.2f} or so."
        )
