"""`dif`: which items to test, against which anchors, and what to say of each."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fastcf.arrays import Array
from fastcf.checks import TooLargeError, check_choice, warn
from fastcf.covariates.tables import MISSING, column_by_id, texts, trusted
from fastcf.data.responses import Responses
from fastcf.irt.dif.likelihood_ratio import ENOUGH_FOR_A_SLOPE, likelihood_ratio
from fastcf.irt.dif.mantel_haenszel import mantel_haenszel
from fastcf.irt.dif.sampling import corrected, design_effects
from fastcf.irt.dif.study import Findings, Study
from fastcf.irt.fit.expectation import Shard
from fastcf.irt.fit.guessing import with_guessing
from fastcf.irt.inference.items import TOO_FEW
from fastcf.irt.model.families import GUESS
from fastcf.kernels.runtime.threads import thread_count
from fastcf.models.irt import IRT, OrdinalIRT
from fastcf.models.irt.marginal import MarginalIRT
from fastcf.numerics import benjamini_hochberg, check_flag

_FALSE_DISCOVERIES, _WORTH_A_WORD = 0.05, 0.1
_MOST_GROUPS, _MOST_ROUNDS = 100, 5
_MODERATE, _LARGE = 0.43, 0.64  # logits: 1 and 1.5 on ETS's delta scale
_FIVE_PERCENT = 1.645  # standard errors, one-sided


def dif(
    marks: Any, groups: Any, model: Any = None, method: str = "lr", purify: bool = True
) -> pd.DataFrame:
    """Test whether each item is harder for one group than for equally able users in another.

    With the forms of a test as the groups, it finds the common items that have drifted.

    Parameters
    ----------
    marks : DataFrame
        `user_id`, `item_id`, and `score` or `correct`. Only a user's first answer to an item
        counts, by any `time` column and otherwise by row. Any raters' severities are allowed for.
    groups : Series by user id
        Users with no group are left out.
    model : IRT or OrdinalIRT, or a name such as "graded", optional
        Its settings are used, among them `weights` and `clusters`. By default it is the generalised
        partial credit model, which for right/wrong items is the 2PL, with priors only if some item
        has under 200 answers. If the answers show guessing, each item also gets a floor.
    method : {"lr", "mh"}
        The likelihood ratio, or Mantel-Haenszel for two groups and right/wrong items.
    purify : bool
        Test again without the flagged items as anchors, until the flags settle.

    Returns
    -------
    DataFrame, by item id
        `statistic`, `df` and `p_value`. `effect` is how much harder the item is for `group` than
        for the first group, in logits; with "mh" it is the log of `odds_ratio`. `flag` keeps false
        discoveries to 5%, and `verdict` puts it in words. An item needs 10 answers in each of two
        groups; otherwise its figures are NaN.

    Examples
    --------
    >>> from fastcf import dif, simulate
    >>> log, users, _, _ = simulate(1000, 10, 10_000, random_state=0)
    >>> side = (users.index.to_series() % 2).map({0: "even", 1: "odd"})
    >>> log.loc[(log["item_id"] == 3) & (log["user_id"] % 4 == 1), "correct"] = 0
    >>> dif(log, side).query("flag")["verdict"].to_dict()
    {3: 'much harder for odd'}
    """
    check_choice("method", method, ["lr", "mh"])
    check_flag("purify", purify)
    fitted = _fit(marks, groups, model, method)
    calibration = fitted.calibration_
    study = Study(calibration, _training(fitted))
    if method == "mh" and (graded := study.family.sizes > 2).any():
        item = calibration.items.ids[graded].tolist()[0]
        raise ValueError(
            f"Mantel-Haenszel needs right/wrong items, and {item!r} "
            "has partial credit. Use the method 'lr'."
        )

    n_clusters, effects = calibration.sampling.n_clusters, None
    if n_clusters or calibration.sampling.is_weighted:
        effects = design_effects(study, n_clusters)

    def test(freed: Array) -> Findings:
        if method == "mh":
            found = mantel_haenszel(study, freed)
        else:
            found = likelihood_ratio(study, study.refit(freed, study.common))
        n_units = n_clusters or study.sample.answers.n_rows
        return found if effects is None else corrected(found, effects, n_units)

    findings = _purified(test, study) if purify else test(study.common.freed)
    table = _table(findings, calibration.coding.groups).set_axis(calibration.labels)
    if method == "mh":
        table.insert(4, "odds_ratio", np.exp(table["effect"]))
    if table["flag"].sum() > max(study.tested.sum() / 2, 1):
        warn(
            "Most items are flagged, so there is no clear core of fair ones to compare the groups "
            "by. Each effect is relative to the other items: judge them by their size."
        )
    return table


def _fit(marks: Any, groups: Any, model: Any, method: str) -> MarginalIRT:
    if isinstance(model, str):
        model = IRT(model) if model in ("rasch", "2pl", "3pl") else OrdinalIRT(model)
    if not (model is None or isinstance(model, MarginalIRT)):
        raise ValueError(
            f"model must be an IRT or an OrdinalIRT, or a name that they take; got {model!r}."
        )
    if model is not None and not (model.fixed_items is None and model.item_covariates is None):
        raise ValueError(
            "dif frees every item, so its model cannot have fixed_items or item_covariates."
        )
    responses = (Responses.of_answers if isinstance(model, IRT) else Responses.of_marks)(marks)
    responses.refuse_codes()
    users = responses.users
    groups = trusted(groups, users, "groups")
    labels = texts(column_by_id(groups, users, "groups"))
    n_groups = labels[labels != MISSING].nunique()
    if n_groups > _MOST_GROUPS:
        raise TooLargeError(f"groups has {n_groups:,} groups, past dif's limit of {_MOST_GROUPS}.")
    if n_groups < 2 or (method == "mh" and n_groups > 2):
        needed = "exactly" if method == "mh" else "at least"
        raise ValueError(f"The method {method!r} needs {needed} two groups; there are {n_groups}.")
    if (ungrouped := (labels == MISSING).to_numpy()).any():
        warn(f"{ungrouped.sum():,} of {len(users):,} users have no group, and are left out.")
    # Retries are not independent, and would make sound items look biased.
    if n_retries := (~responses.is_first_mark).sum():
        warn(
            f"{n_retries:,} of {len(responses):,} answers are a user's later tries at an item, "
            "and are left out."
        )
    responses = responses.where(~ungrouped[responses.user] & responses.is_first_mark)
    table = responses.to_frame()
    if not isinstance(model, IRT):  # a score that nobody got has nothing to compare
        scores, distinct = pd.factorize(responses.score, sort=True)
        cell, cells = pd.factorize(
            responses.item.astype(np.int64) * len(distinct) + scores, sort=True
        )
        ranks = pd.Series(cells).groupby(cells // len(distinct)).cumcount().to_numpy()[cell]
        table = table.assign(score=ranks).drop(columns="max_score")
    if model is not None:
        return clone(model).set_params(groups=groups).fit(table)
    priors = bool(responses.sum_by_item().min() < 2 * ENOUGH_FOR_A_SLOPE)
    plain = OrdinalIRT(priors=priors, groups=groups).fit(table)
    if responses.has_raters or method == "mh":
        return plain
    if (point := with_guessing(plain.calibration_, _training(plain))) is None:
        return plain
    floors = pd.Series(point.family.reported(point.items)[GUESS], plain.item_ids_)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they have been given
        return IRT(guess=floors, priors=priors, groups=groups).fit(table, table["score"])


def _training(model: MarginalIRT) -> Shard:
    return model.store_.training_shard(model.calibration_, thread_count(model.n_jobs), "dif")


def _purified(test: Callable[[Array], Findings], study: Study) -> Findings:
    """Half of the tested items always stay as anchors: those with the least against them."""
    tried = [study.common.freed]
    while True:
        findings = test(tried[-1])
        worst_first = np.argsort(-findings.statistic / findings.df, kind="stable")
        freed = benjamini_hochberg(findings.p_value, _FALSE_DISCOVERIES)
        freed[worst_first[study.tested.sum() // 2 :]] = False
        if len(tried) == _MOST_ROUNDS or any((freed == earlier).all() for earlier in tried):
            return findings
        tried.append(freed)


def _table(findings: Findings, names: pd.Index) -> pd.DataFrame:
    statistic, df, p_values, effects, errors = findings
    tested, flag = ~np.isnan(p_values), benjamini_hochberg(p_values, _FALSE_DISCOVERIES)
    sizes = np.where(np.isnan(effects), -1, np.abs(effects))
    farthest = len(names) - 1 - sizes[:, ::-1].argmax(axis=1)
    effect, group = effects[np.arange(len(effects)), farthest], names.to_numpy()[farthest]
    surely = abs(effect) - _FIVE_PERCENT * errors[np.arange(len(effects)), farthest]
    is_large = (abs(effect) >= _LARGE) & (surely > _MODERATE)
    degree = np.select([is_large, abs(effect) >= _MODERATE], ["much ", ""], "slightly ")
    words = degree.astype(object) + np.where(effect > 0, "harder for ", "easier for ") + group
    words[np.abs(effect) < _MODERATE / 2] = "works differently, but about as hard on average"
    is_doubtful = (p_values < _WORTH_A_WORD) & (abs(effect) >= _MODERATE)
    doubt = np.where(effect > 0, "possibly harder for ", "possibly easier for ").astype(object)
    doubt += group + ", though chance could give this among so many items"
    verdict = np.select([flag, is_doubtful, tested], [words, doubt, "no sign of bias"], TOO_FEW)
    return pd.DataFrame({
        "statistic": statistic,
        "df": df,
        "p_value": p_values,
        "effect": np.where(tested, effect, np.nan),
        "group": np.where(tested, group, ""),
        "flag": flag,
        "verdict": verdict,
    })  # fmt: skip
