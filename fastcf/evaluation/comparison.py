"""Cross-validates models side by side, with intervals that keep noise from looking like a win."""

import time
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import check_cv

from fastcf.arrays import Array, Floats
from fastcf.checks import check_count
from fastcf.data.frames import split_answers
from fastcf.data.ids import Vocabulary
from fastcf.evaluation.metrics import calibration_curve, losses, metrics
from fastcf.evaluation.splitters import WithinUserKFold
from fastcf.kernels.bootstrap.scores import bootstrap_scores
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.als import ALS
from fastcf.models.autoencoder import Autoencoder
from fastcf.models.base import Model, RightWrong
from fastcf.models.factor_model import FactorModel
from fastcf.models.gradient_irt import GradientIRT
from fastcf.models.irt import IRT
from fastcf.models.item_mean import ItemMean
from fastcf.models.knn import KNN, SMOOTHING
from fastcf.models.parameters import generator
from fastcf.models.workers import run_fits

_RESAMPLED = "log_loss", "auc", "accuracy"  # in the kernel's order
_FEWEST_USERS = 10


def compare(
    X: Any,
    y: Any = None,
    *,
    models: Mapping[str, Any] | Sequence[Any] | None = None,
    cv: Any = 5,
    skills: pd.DataFrame | None = None,
    n_resamples: int = 1000,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Cross-validate models on the same folds, and rank them by log loss.

    Parameters
    ----------
    X, y : answers, as for `fit`
    models : list, or dict by name, optional
        fastcf models, or any classifiers of a frame of user_id and item_id. By default, one of each
        kind here, with `ItemMean` as the baseline.
    cv : int, splitter, or list of (training rows, test rows)
        A number means that many folds of `WithinUserKFold`.
    skills : DataFrame[item_id, skill], optional
        For each model that takes `skills` and has none.
    n_resamples : int
    random_state : int, optional
        Seeds the folds, the resamples, and each model that has no seed.

    Returns
    -------
    DataFrame
        By model, best first: `log_loss`, `auc` and `accuracy` over all the held-out answers. Each
        has a `_gap` from the first row, with its 95% interval, `_gap_low` to `_gap_high`, from a
        paired bootstrap of users. Then `calibration_error`; the median `seconds` to fit and predict
        a fold; and a `verdict` of "best", "worse", or "tied" when the log loss's interval reaches
        zero. With under ten users there are no intervals, and all are "tied" with the best.
        `fastcf.plots.calibration` draws the table.

    Examples
    --------
    >>> from fastcf import simulate
    >>> compare(simulate(random_state=0).responses, models=[ItemMean(), IRT()])["verdict"].to_dict()
    {'IRT': 'best', 'ItemMean': 'worse'}
    """
    check_count("n_resamples", n_resamples, low=100, high=10**6)
    rng = generator(random_state)
    fold_seed, model_seed = rng.integers(2**31, size=2).tolist()
    named = {name: _prepare(model, skills, model_seed) for name, model in _named(models).items()}
    user_ids, item_ids, correct = split_answers(X, y)
    pairs = pd.DataFrame({"user_id": user_ids.array, "item_id": item_ids.array})
    if isinstance(cv, Integral):
        cv = WithinUserKFold(int(cv), random_state=fold_seed)
    folds = list(check_cv(cv).split(pairs, correct))

    jobs = [(model, pairs, correct, *fold) for model in named.values() for fold in folds]
    results = iter(run_fits(_fit_and_predict, jobs, "Comparing"))
    tested = np.concatenate([test for _, test in folds])
    users, correct = Vocabulary.of(user_ids.iloc[tested])[1], correct[tested]
    seeds = rng.integers(2**63, size=n_resamples, dtype=np.uint64)
    rows, replicates, calibration = {}, {}, {}
    for name in named:
        of_folds, seconds = zip(*(next(results) for _ in folds), strict=True)
        chances = np.concatenate(of_folds, dtype=np.float64)
        rows[name] = metrics(chances, correct) | {"seconds": np.median(seconds)}
        replicates[name] = bootstrap_scores(
            users, correct, chances, losses(chances, correct), seeds, thread_count(None)
        )
        calibration[name] = calibration_curve(chances, correct).tolist()
    table = _rank(pd.DataFrame.from_dict(rows, orient="index"), replicates, users.max() + 1)
    table.attrs["calibration"] = calibration
    return table


def _named(models: Mapping[str, Any] | Sequence[Any] | None) -> Mapping[str, Any]:
    if models is None:
        models = [
            ItemMean(),
            KNN(smoothing=SMOOTHING),
            GradientIRT(),
            Autoencoder(),
            ALS(),
            IRT(),
            FactorModel(),
        ]
    if isinstance(models, list | tuple):
        kinds = [type(model).__name__ for model in models]
        names = kinds if len(set(kinds)) == len(kinds) else [repr(model) for model in models]
        if len(set(names)) < len(names):
            raise ValueError("Two of the models look alike. Pass a dict, to name each.")
        models = dict(zip(names, models, strict=True))
    if not isinstance(models, Mapping) or not models:
        raise ValueError(f"models must be a list or a dict of at least one model; got {models!r}.")
    return models


def _prepare(model: Any, skills: pd.DataFrame | None, seed: int) -> Any:
    if isinstance(model, type) or not hasattr(model, "predict_proba"):
        raise ValueError(f"Each model must be an instance with predict_proba; got {model!r}.")
    defaults = {"skills": skills, "random_state": seed}
    unset = {
        name: defaults[kind]
        for name, value in model.get_params().items()
        if (kind := name.rpartition("__")[2]) in defaults and value is None
    }
    model = clone(model).set_params(**unset)
    if isinstance(model, Model):
        model._check_parameters()  # before any other model's long fit
    return model


def _fit_and_predict(
    model: Any, pairs: pd.DataFrame, correct: Array, train: Array, test: Array
) -> tuple[Floats, float]:
    known, asked = pairs.iloc[train], pairs.iloc[test]
    started = time.perf_counter()
    fitted = clone(model).fit(known, correct[train])
    if isinstance(fitted, RightWrong):  # strangers are the point of some folds: no warning
        codes = fitted._users.encode(asked["user_id"]), fitted._items.encode(asked["item_id"])
        chances = fitted._probabilities(*codes)
    else:
        chances = fitted.predict_proba(asked)[:, 1]
    return chances, time.perf_counter() - started


def _rank(scores: pd.DataFrame, replicates: dict[str, Floats], n_users: int) -> pd.DataFrame:
    scores = scores.sort_values("log_loss", kind="stable").rename_axis("model")
    gaps = np.array([replicates[name] - replicates[scores.index[0]] for name in scores.index])
    columns: dict[str, Any] = {}
    for index, metric in enumerate(_RESAMPLED):
        low, high = pd.DataFrame(gaps[:, index].T).quantile([0.025, 0.975]).to_numpy()
        columns |= {
            metric: scores[metric],
            f"{metric}_gap": scores[metric] - scores[metric].iloc[0],
            f"{metric}_gap_low": low if n_users >= _FEWEST_USERS else np.nan,
            f"{metric}_gap_high": high if n_users >= _FEWEST_USERS else np.nan,
        }
    table = pd.DataFrame(columns).join(scores[["calibration_error", "seconds"]])
    worse = table["log_loss_gap_low"].iloc[1:] > 0
    return table.assign(verdict=["best", *np.where(worse, "worse", "tied").tolist()])
