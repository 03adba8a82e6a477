"""Cross-validates models side by side, with intervals that keep noise from looking like a win."""

import time
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import check_cv

from fastcf.arrays import Array, Floats
from fastcf.checks import check_choice, check_count, require
from fastcf.covariates.tables import role_of, trusted
from fastcf.data.copies import CopiedRowsWarning
from fastcf.data.responses import Responses
from fastcf.evaluation.choices import usual_shares, with_keys
from fastcf.evaluation.metrics import calibration_curve, losses, metrics, refuse_partial_credit
from fastcf.evaluation.splitters import ItemKFold, TimeSplit, UserKFold, WithinUserKFold
from fastcf.kernels.bootstrap.scores import bootstrap_scores
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.als import ALS
from fastcf.models.autoencoder import Autoencoder
from fastcf.models.base import Model, RightWrong, UnseenIdsWarning
from fastcf.models.choices import ChoiceModel
from fastcf.models.factor_model import FactorModel
from fastcf.models.gradient_irt import GradientIRT
from fastcf.models.irt import IRT
from fastcf.models.item_mean import ItemMean
from fastcf.models.knn import KNN, SMOOTHING
from fastcf.models.parameters import generator
from fastcf.models.tracer import Tracer
from fastcf.models.tracer.evidence import evidence_columns, evidence_names
from fastcf.models.workers import run_fits

_RESAMPLED = "log_loss", "auc", "accuracy"  # in the kernel's order
_FEWEST_USERS = 10
_SPLITTERS = {
    "random": WithinUserKFold,
    "next": UserKFold,
    "new-users": UserKFold,
    "new-items": ItemKFold,
}
_TABLES_BY_ID = "groups", "covariates", "item_covariates", "weights", "clusters"


def compare(
    X: Any,
    y: Any = None,
    *,
    models: Mapping[str, Any] | Sequence[Any] | None = None,
    protocol: str = "random",
    cv: Any = 5,
    skills: pd.DataFrame | None = None,
    covariates: pd.DataFrame | None = None,
    item_covariates: pd.DataFrame | None = None,
    n_resamples: int = 1000,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Cross-validate models on the same folds, and rank them by log loss.

    Parameters
    ----------
    X, y : answers, as for `fit`
    models : list, or dict by name, optional
        fastcf models, or any classifiers of a frame of user_id and item_id. By default, one of each
        kind that suits the protocol, with `ItemMean` as the baseline. With a `ChoiceModel` among
        them, every log loss is of the option, and the others share out wrong answers as is usual.
    protocol : "random", "next", "new-users" or "new-items"
        "random" predicts held-out answers from all of the training ones, earlier or later. "next"
        holds out whole users, and predicts each of their answers from their earlier ones. It takes
        `ItemMean`, and models that have `predict_sequence`: by default `Tracer` and `IRT`. The last
        two hold out whole users or items, and predict all their answers from none of them.
    cv : int, splitter, or list of (training rows, test rows)
        A number means that many folds of `WithinUserKFold`, `UserKFold` or `ItemKFold`, to suit.
        `TimeSplit` trains on the past and tests on the future.
    skills : DataFrame[item_id, skill], optional
        For each model that takes `skills` and has none.
    covariates, item_covariates : DataFrame by user id, and by item id, optional
        Each model that takes them and has none is also compared with them, as "IRT + covariates".
    n_resamples : int
    random_state : int, optional
        Seeds the folds, the resamples, and each model that has no seed.

    Returns
    -------
    DataFrame
        By model, best first: `log_loss`, `auc` and `accuracy` over all the held-out answers. Each
        has a `_gap` from the first row, with its 95% interval, `_gap_low` to `_gap_high`, from a
        paired bootstrap of users, or of items where those are held out.
        Then `calibration_error`; the median `seconds` to fit and predict
        a fold; and a `verdict` of "best", "worse", or "tied" when the log loss's interval reaches
        zero. With under ten users there are no intervals, and all are "tied" with the best.
        `fastcf.plots.calibration` draws the table.

    Examples
    --------
    >>> from fastcf import simulate
    >>> compare(simulate(random_state=0).responses, models=[ItemMean(), IRT()])["verdict"].to_dict()
    {'IRT': 'best', 'ItemMean': 'worse'}
    """
    check_choice("protocol", protocol, _SPLITTERS)
    check_count("n_resamples", n_resamples, low=100, high=10**6)
    rng = generator(random_state)
    fold_seed, model_seed = rng.integers(2**31, size=2).tolist()
    named = _named(_default_models(protocol) if models is None else models)
    named = {name: _prepare(model, protocol, skills, model_seed) for name, model in named.items()}
    named = _with_described(named, {"covariates": covariates, "item_covariates": item_covariates})
    if has_choices := any(isinstance(model, ChoiceModel) for model in named.values()):
        require(y is None, "compare takes the options from the column 'choice', so leave out y.")
        X, y = with_keys(X)
    responses = Responses.of_answers(X, y).refusing_raters("compare")
    responses.warn_of_copies()
    pairs, correct = responses.to_frame()[["user_id", "item_id"]], responses.score
    pairs = X if has_choices else pairs
    if isinstance(cv, Integral):
        cv = _SPLITTERS[protocol](int(cv), random_state=fold_seed)
    uses_time = protocol == "next" or any(
        isinstance(x, Tracer | TimeSplit) for x in [cv, *named.values()]
    )
    if uses_time:
        pairs = pairs.join(responses.order_columns())
    for model in named.values():
        if isinstance(model, Tracer):
            names = evidence_names(model.evidence)
            pairs[names] = evidence_columns(X, names)
    folds = list(check_cv(cv).split(pairs, correct))
    if protocol == "next":
        folds = [(np.sort(train), np.sort(test)) for train, test in folds]  # rows keep their order
        _check_no_peeking(responses, folds)

    named = {name: _trusting_tables(model, responses) for name, model in named.items()}
    jobs = [(model, protocol, pairs, correct, *fold) for model in named.values() for fold in folds]
    with warnings.catch_warnings(action="ignore", category=CopiedRowsWarning):  # once is enough
        results = iter(run_fits(_fit_and_predict, jobs, "Comparing"))
    tested = np.concatenate([test for _, test in folds])
    units = (
        responses.item if protocol == "new-items" or isinstance(cv, ItemKFold) else responses.user
    )
    users, correct = (
        np.unique(units[tested], return_inverse=True)[1].astype(np.uint32),
        correct[tested],
    )
    seeds = rng.integers(2**63, size=n_resamples, dtype=np.uint64)
    rows, replicates, calibration = {}, {}, {}
    for name in named:
        of_folds, shares, seconds = zip(*(next(results) for _ in folds), strict=True)
        chances = np.concatenate(of_folds, dtype=np.float64)
        loss = losses(chances, correct) - np.log(np.concatenate(shares))
        rows[name] = metrics(chances, correct) | {
            "log_loss": loss.mean(),
            "seconds": np.median(seconds),
        }
        replicates[name] = bootstrap_scores(
            users, correct, chances, loss, seeds, thread_count(None)
        )
        calibration[name] = calibration_curve(chances, correct).tolist()
    table = _rank(pd.DataFrame.from_dict(rows, orient="index"), replicates, users.max() + 1)
    table.attrs["calibration"] = calibration
    return table


def _default_models(protocol: str) -> list[Model]:
    if protocol == "next":
        return [ItemMean(), IRT(), Tracer()]
    if protocol != "random":
        return [ItemMean(), IRT(), FactorModel()]
    knn = KNN(smoothing=SMOOTHING)
    return [ItemMean(), knn, GradientIRT(), Autoencoder(), ALS(), IRT(), FactorModel()]


def _named(models: Mapping[str, Any] | Sequence[Any]) -> Mapping[str, Any]:
    if isinstance(models, list | tuple):
        kinds = [type(model).__name__ for model in models]
        names = kinds if len(set(kinds)) == len(kinds) else [repr(model) for model in models]
        if len(set(names)) < len(names):
            raise ValueError("Two of the models look alike. Pass a dict, to name each.")
        models = dict(zip(names, models, strict=True))
    if not isinstance(models, Mapping) or not models:
        raise ValueError(f"models must be a list or a dict of at least one model; got {models!r}.")
    return models


def _prepare(model: Any, protocol: str, skills: pd.DataFrame | None, seed: int) -> Any:
    if isinstance(model, type) or not hasattr(model, "predict_proba"):
        raise ValueError(f"Each model must be an instance with predict_proba; got {model!r}.")
    refuse_partial_credit(model, "compare")
    if protocol == "next" and not (
        isinstance(model, ItemMean) or hasattr(model, "predict_sequence")
    ):
        raise ValueError(
            f"{type(model).__name__} cannot predict answers in sequence, as the protocol "
            "'next' needs. Tracer, IRT and ItemMean can."
        )
    defaults = {"skills": skills, "random_state": seed}
    if getattr(model, "n_dimensions", None):  # an exploratory model finds its own
        del defaults["skills"]
    unset = {
        name: defaults[kind]
        for name, value in model.get_params().items()
        if (kind := name.rpartition("__")[2]) in defaults and value is None
    }
    model = clone(model).set_params(**unset)
    if isinstance(model, Model):
        model.check_parameters()  # before any other model's long fit
    return model


def _with_described(named: dict[str, Any], tables: dict[str, Any]) -> dict[str, Any]:
    """And a twin with the tables, of each model that has room for any."""
    tables, twins = {kind: table for kind, table in tables.items() if table is not None}, {}
    unused = set(tables)
    for name, model in named.items():
        unset = {
            parameter: kind
            for parameter, value in model.get_params().items()
            if (kind := parameter.rpartition("__")[2]) in tables and value is None
        }
        if unset:
            twins[f"{name} + covariates"] = clone(model).set_params(
                **{p: tables[kind] for p, kind in unset.items()}
            )
            unused -= {*unset.values()}
    if unused:
        raise ValueError(
            f"No model here has room for {min(unused)}. Tracer, FactorModel and IRT take them."
        )
    return named | twins


def _trusting_tables(model: Any, answers: Responses) -> Any:
    """Its tables by id are checked against the whole log, since a fold lacks some ids."""
    return model.set_params(**{
        name: trusted(table, answers.items if role_of(kind) == "item" else answers.users, kind)
        for name, table in model.get_params().items()
        if (kind := name.rpartition("__")[2]) in _TABLES_BY_ID
        if isinstance(table, pd.Series | pd.DataFrame)
    })  # fmt: skip


def _check_no_peeking(responses: Responses, folds: list[tuple[Array, Array]]) -> None:
    position = np.argsort(responses.order())
    for train, test in folds:
        last_known = np.full(len(responses.users), -1)
        np.maximum.at(last_known, responses.user[train], position[train])
        if (position[test] <= last_known[responses.user[test]]).any():
            raise ValueError(
                "These folds train on answers that come after ones that they test, by the same "
                "user. With the protocol 'next', give cv a number, UserKFold or TimeSplit."
            )


def _fit_and_predict(
    model: Any, protocol: str, pairs: pd.DataFrame, correct: Array, train: Array, test: Array
) -> tuple[Floats, Floats, float]:
    """The chances of a right answer; each choice's share of its side of that; and the seconds."""
    started, shares = time.perf_counter(), np.ones(len(test))
    if "choice" in pairs:
        shares = usual_shares(known := pairs.iloc[train], asked := pairs.iloc[test])
    if isinstance(model, ChoiceModel):
        chances = np.full(len(test), correct[train].mean())
        if (is_known := asked["item_id"].isin(known["item_id"]).to_numpy()).any():
            judged = clone(model).fit(known).judged(asked[is_known])
            chances[is_known] = judged["of_key"]
            side = np.where(judged["is_key"], judged["of_key"], 1 - judged["of_key"])
            shares[is_known] = judged["of_choice"] / side.clip(min=1e-15)
        return chances, shares, time.perf_counter() - started
    in_sequence = protocol == "next" and hasattr(model, "predict_sequence")
    if not (in_sequence or isinstance(model, Tracer)):
        pairs = pairs[["user_id", "item_id"]]
    known, asked = pairs.iloc[train], pairs.iloc[test]
    fitted = clone(model).fit(known, correct[train])
    if in_sequence:
        chances = fitted.predict_sequence(asked, correct[test])
    elif isinstance(fitted, RightWrong):  # strangers are the point of some folds
        with warnings.catch_warnings(action="ignore", category=UnseenIdsWarning):
            chances = fitted.predict_proba(asked[["user_id", "item_id"]])[:, 1]
    else:
        chances = fitted.predict_proba(asked)[:, 1]
    return chances, shares, time.perf_counter() - started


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
