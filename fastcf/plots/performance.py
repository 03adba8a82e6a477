"""Figures of how well models predict."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from fastcf.arrays import Floats
from fastcf.data.frames import correct_answers
from fastcf.evaluation.metrics import calibration_curve
from fastcf.plots.canvas import axes, by_name, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def calibration(models: Any, X: Any = None, y: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """The observed rate against the predicted one, in ten bins of equal width.

    A calibrated model follows the diagonal. A dot's area grows with the answers in its bin.

    Parameters
    ----------
    models : a fitted model, a mapping of names to them, or the table that `compare` returns
    X, y : answers that the models were not fitted to
        Not for a table, which holds its own.
    ax : Axes, optional

    Examples
    --------
    >>> from fastcf import KNN, simulate
    >>> log = simulate(random_state=0).responses
    >>> calibration(KNN().fit(log[2000:]), log[:2000]).get_ylabel()
    'Observed rate'
    """
    curves = _stored_bins(models, X) if isinstance(models, pd.DataFrame) else _bins(models, X, y)
    limits = (-0.02, 1.02)
    ax = axes(ax, xlabel="Predicted P(correct)", ylabel="Observed rate", xlim=limits, ylim=limits)
    ax.plot([0, 1], [0, 1], ":", color="0.5")
    for name, (predicted, observed, count) in curves.items():
        (line,) = ax.plot(predicted, observed, label=label(name))
        ax.scatter(predicted, observed, 4 + 200 * count / count.sum(), color=line.get_color())
    ax.legend()
    return ax


def history(models: Any, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Scores while training: solid on the training answers, and dashed on the validation answers.

    Parameters
    ----------
    models : a fitted model that has a `history_`, or a mapping of names to them
    metric : str, optional
        A column of `history_`, or an ending such as "accuracy" for both columns that have it.
        By default the first column.
    ax : Axes, optional
    """
    tables = {name: _history(model, metric) for name, model in by_name(models).items()}
    first = next(iter(tables.values()))
    ax = axes(ax, xlabel=_title(first.index.name), ylabel=_title(metric or first.columns[0]))
    for name, table in tables.items():
        color = None
        for column, values in table.items():
            part = str(column).partition("_")[0]
            style = "-" if part == "train" else "--"
            (line,) = ax.plot(values, style, color=color, label=label(name, part))
            color = line.get_color()
    ax.locator_params("x", integer=True)
    ax.legend()
    return ax


def validation_curve(scores: pd.Series | pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """A score against a parameter, such as the result of `KNN.score_neighbors`.

    The index holds the parameter's values. A frame gives a line for each column, and the name of
    its columns labels the y axis.
    """
    if not isinstance(scores, pd.Series | pd.DataFrame) or scores.empty:
        raise ValueError("scores must be a Series or a DataFrame, with a row for each setting.")
    table = pd.DataFrame(scores).sort_index()
    metric = scores.name if isinstance(scores, pd.Series) else scores.columns.name
    ax = axes(ax, xlabel=label(table.index.name), ylabel=_title(metric or "score"))
    for name, values in table.items():
        ax.plot(values.dropna(), "o-", markersize=4, label=label(name))
    if isinstance(scores, pd.DataFrame):
        ax.legend()
    return ax


def _bins(models: Any, X: Any, y: Any) -> Mapping[Any, Floats]:
    """For each model: the mean prediction, observed rate and answers of the bins that have any."""
    if X is None:
        raise ValueError("calibration needs answers to predict, as X, or the table from compare.")
    correct, curves = correct_answers(X, y), {}
    for name, model in by_name(models).items():
        chances = model.predict_proba(X)[:, 1]
        curves[type(model).__name__ if name is None else name] = calibration_curve(
            chances, correct
        ).T
    return curves


def _stored_bins(table: pd.DataFrame, X: Any) -> Mapping[Any, Floats]:
    if X is not None:
        raise ValueError("The table from compare holds its own calibration: leave out X.")
    stored = table.attrs.get("calibration", {})
    if table.empty or not set(table.index) <= set(stored):
        raise ValueError("The table must be the one that compare returned, or some of its rows.")
    return {name: np.transpose(stored[name]) for name in table.index}


def _history(model: Any, metric: str | None) -> pd.DataFrame:
    check_is_fitted(model)
    if not hasattr(model, "history_"):
        raise ValueError(f"{type(model).__name__} keeps no history_ of its training.")
    columns = list(model.history_.columns)
    chosen = [name for name in columns if (metric or columns[0]) in (name, name.partition("_")[2])]
    if not chosen:
        raise ValueError(
            f"history_ has no {metric!r}; its columns are {columns}. "
            "Validation scores need fit(..., validation=answers)."
        )
    return model.history_[chosen]


def _title(name: Any) -> str:
    words = str(name).replace("_", " ")
    return label(words[:1].upper() + words[1:])
