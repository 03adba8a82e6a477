"""Tables of the items, and of the sums of their scores."""

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.irt.fit.raters.panel import Panel
from fastcf.irt.inference.raters import ONE_MARK
from fastcf.irt.model.item_covariates import NewItems
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.errors import MultiErrors
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.structure import EXPLORATORY, GENERAL
from fastcf.kernels.irt.propagation import NODES, WEIGHTS
from fastcf.kernels.runtime.threads import even_spans

_N_DRAWS, _ITEMS_AT_ONCE = 4096, 200
_WORTHWHILE = 1.1  # Feinberg and Jurich's least ratio of the two shares of variance


def item_table(
    calibration: MultiCalibration, errors: MultiErrors, new: NewItems | None
) -> pd.DataFrame:
    at, table, n_answers = calibration.parameters, errors.table, calibration.counts.sum(axis=1)
    if new:
        calibration = calibration.with_new(new._replace(flattening=np.ones(len(new.ids))))
        at, n_answers = calibration.parameters, np.pad(n_answers, (0, len(new.ids)))
        table = np.vstack([table, np.sqrt(new.covariance.diagonal())])
    columns = {"discrimination": np.sqrt(at.explained)}
    for k in range(at.intercepts.shape[1]):
        for suffix, values in {"": at.table, "_se": table}.items():
            columns[f"intercept_{k + 1}{suffix}"] = np.where(
                at.has_intercept[:, k], values[:, at.n_slopes + k], np.nan
            )
    return pd.DataFrame(columns | {"n_answers": n_answers}, calibration.items.ids.rename("item_id"))


def group_table(calibration: MultiCalibration, errors: MultiErrors, sizes: Floats) -> pd.DataFrame:
    population = calibration.parameters.population
    columns = {
        "mean": population.means,
        "mean_se": errors.regression[: len(sizes)],
        "sd": population.spreads,
        "sd_se": population.spreads * errors.log_spreads,
        "n_users": sizes.astype(int)[:, None].repeat(population.means.shape[1], axis=1),
    }
    return _by_dimension(calibration, calibration.coding.groups.rename("group"), columns)


def coefficient_table(calibration: MultiCalibration, errors: MultiErrors) -> pd.DataFrame:
    coding, coefficients = calibration.coding, calibration.parameters.population.coefficients
    by_dimension = zip(coefficients.T, errors.regression[-len(coefficients) :].T, strict=True)
    parts = [coding.coefficient_table(*each) for each in by_dimension]
    return pd.concat(parts, keys=calibration.main_dimensions)


def _by_dimension(
    calibration: MultiCalibration, rows: pd.Index, columns: dict[str, Array]
) -> pd.DataFrame:
    """From arrays that are [row, main ability]."""
    index = pd.MultiIndex.from_product([calibration.main_dimensions, rows])
    return pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index)


def rater_table(at: Parameters, panel: Panel, counts: Floats) -> pd.DataFrame:
    """A severity is in the units of ability that a typical rated item has."""
    unit = np.where(panel.is_ignored, np.nan, np.sqrt(at.explained[panel.is_rated]).mean())
    n_users, n_marks = counts.astype(int)
    columns = {
        "severity": panel.severity / unit,
        "severity_se": np.sqrt(panel.variance) / unit,
        "n_users": n_users,
        "n_marks": n_marks,
        "flag": np.where(panel.is_ignored, ONE_MARK, ""),
    }
    return pd.DataFrame(columns, panel.ids.ids.rename("rater"))


def subscores(calibration: MultiCalibration) -> pd.DataFrame:
    """Haberman (2008), with the moments that the model implies.

    A sum counts each answer as its departure from the item's mean, and each item is met as often as
    it was in the fit. So a sparse log's subscores are judged at their real length.
    """
    at, met = calibration.pooled, (calibration.counts.sum(axis=1) / calibration.n_users).clip(max=1)
    abilities, worth = at.draws(_N_DRAWS), at.worth * _directions(at)[:, None]
    members = np.column_stack([_members(at), np.ones(len(met))])  # and the total
    true_sums, luck = np.zeros((_N_DRAWS, members.shape[1])), np.zeros(members.shape[1])
    for span in even_spans(len(met), _ITEMS_AT_ONCE):
        items = np.arange(*span)
        chances = at.chances_of(abilities, items)
        true, square = (np.einsum("dic,ic->di", chances, worth[items] ** power) for power in (1, 2))
        variance = square.mean(axis=0) - true.mean(axis=0) ** 2
        true_sums += (true - true.mean(axis=0)) * met[items] @ members[items]
        luck += met[items] * (variance - met[items] * true.var(axis=0)) @ members[items]
    signal = true_sums.var(axis=0).clip(1e-300)
    observed = signal + luck
    from_own = (signal / observed)[:-1]
    from_total = ((true_sums[:, -1] @ true_sums / _N_DRAWS) ** 2 / (signal * observed[-1]))[:-1]
    table = pd.DataFrame({
        "n_items": members.sum(axis=0)[:-1].astype(int),
        "omega": _due_to_ability(at, members[:, :-1], worth * met[:, None]) / observed[:-1],
        "from_subscore": from_own,
        "from_total": from_total,
        "adds_value": from_own > _WORTHWHILE * from_total,
    }, calibration.dimensions)  # fmt: skip
    table.loc[table["n_items"] == 0, ["omega", "from_subscore", "from_total"]] = np.nan
    return table.assign(adds_value=table["adds_value"] & (table["n_items"] > 0))


def passages(calibration: MultiCalibration) -> pd.DataFrame:
    """The variance is that of a testlet model, in which the general ability's is 1."""
    at = calibration.parameters
    passage, size = at.structure.dimension[:, 1], at.structure.size
    general, own = (np.bincount(passage, slopes**2, size)[1:] for slopes in at.slopes.T)
    columns = {
        "n_items": np.bincount(passage, minlength=size)[1:],
        "variance": own / general.clip(1e-12),
    }
    return pd.DataFrame(columns, calibration.dimensions[1:])


def _members(at: Parameters) -> Array:
    """[item, dimension]. An exploratory item belongs where it loads most."""
    if at.structure.kind == EXPLORATORY:
        return np.eye(at.structure.size, dtype=bool)[np.abs(at.slopes).argmax(axis=1)]
    return at.structure.spread_out(np.ones(at.slopes.shape)) > 0


def _directions(at: Parameters) -> Floats:
    """-1 for an item that is worded the other way round."""
    main = 0 if at.structure.kind == GENERAL else np.abs(at.slopes).argmax(axis=1)
    return np.where(at.slopes[np.arange(len(at.slopes)), main] < 0, -1.0, 1.0)


def _due_to_ability(at: Parameters, members: Array, worth: Floats) -> Floats:
    """The variance of each sum's mean at each level of its own ability (Green and Yang, 2009)."""
    item, dimension = members.nonzero()
    leaning = at.structure.spread_out(at.slopes)
    if at.structure.kind != GENERAL:
        leaning = leaning @ at.correlations
    leaning, means = leaning[item, dimension], np.empty((len(NODES), members.shape[1]))
    for node, ability in enumerate(NODES):
        chances = at.chances(item, leaning * ability, at.explained[item] - leaning**2)
        means[node] = np.bincount(dimension, (chances * worth[item]).sum(axis=1), means.shape[1])
    return WEIGHTS @ (means - WEIGHTS @ means) ** 2
