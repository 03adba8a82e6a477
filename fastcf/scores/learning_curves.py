"""`learning_curves`: how each skill's error rate falls with practice."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit

from fastcf.arrays import Array, Floats
from fastcf.checks import check_count
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.data.skills import skill_columns
from fastcf.irt.inference.items import TOO_FEW

NO_LEARNING, ALREADY_KNOWN = "no learning", "already known"

_NODES = np.linspace(-4.5, 4.5, 31)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_PRIOR_PRECISION = 0.05  # of each log odds and of the spread: only enough to keep them finite
_FEWEST_USERS, _FEWEST_POINTS = 10, 3
_KNOWN, _SLIGHT = 0.2, 0.05  # a first error rate, and a fall in it, that 95% limits must lie under
_BOTH_SIDES, _ONE_SIDE = 1.96, 1.645


def learning_curves(log: Any, skills: Any, *, max_opportunities: int = 20) -> pd.DataFrame:
    """The error rate at a user's first question in each skill, their second, and so on.

    Tutors move strong students on early, so the raw rates of later questions are those of weak
    students, and hide the learning. These rates are of everyone who met the skill. They come from a
    logistic model with a normal level for each user, which allows for any rule of leaving that
    rests on earlier answers in the skill. Tries that repeat the item just before do not count.

    Parameters
    ----------
    log : DataFrame[user_id, item_id, correct]
        In each user's order, or with times.
    skills : DataFrame[item_id, skill]
    max_opportunities : int

    Returns
    -------
    DataFrame
        By ``skill`` and ``opportunity``, while at least ten users are left: ``n_users``;
        ``error_rate`` with its 95% limits ``low`` and ``high``; the raw ``observed`` rate; and the
        skill's ``flag``. It is "already known" if the first rate is clearly under 0.2, and "no
        learning" if the rate clearly falls by less than 0.05 along the whole curve.

    Examples
    --------
    >>> from fastcf import learning_curves, simulate
    >>> log, _, _, skills = simulate(500, 60, 20_000, n_skills=3, learning=0.3, random_state=0)
    >>> curve = learning_curves(log, skills).loc[0, "error_rate"]
    >>> bool(curve[1] > curve[8])
    True
    """
    check_count("max_opportunities", max_opportunities, high=1000)
    answers, names = _by_opportunity(
        Responses.of_answers(log).refusing_raters("learning_curves"), skills
    )
    answers = answers[answers["opportunity"] < max_opportunities]
    curves = {names[skill]: _curve(own) for skill, own in answers.groupby("skill")}
    return pd.concat(curves, names=["skill", "opportunity"])


def _by_opportunity(responses: Responses, skills: Any) -> tuple[pd.DataFrame, list[Any]]:
    responses.warn_of_copies()
    order = responses.order()
    rows = pd.DataFrame({"user": responses.user, "item": responses.item}).iloc[order]
    rows = rows.assign(error=1 - responses.score[order])[rows.ne(rows.shift()).any(axis=1)]
    item_ids, skill_ids = skill_columns(skills)
    names, skill = Vocabulary.of(skill_ids)
    needs = pd.DataFrame({"item": responses.items.encode(item_ids), "skill": skill})
    rows = rows.merge(needs.drop_duplicates(), on="item")
    if rows.empty:
        raise ValueError("None of the items in skills has an answer. Do their ids match?")
    return rows.assign(opportunity=rows.groupby(["user", "skill"]).cumcount()), names.ids.tolist()


def _curve(rows: pd.DataFrame) -> pd.DataFrame:
    errors = rows.pivot(index="user", columns="opportunity", values="error").to_numpy(float)
    n_users = (~np.isnan(errors)).sum(axis=0)
    n_points = max(int((n_users >= _FEWEST_USERS).sum()), 1)
    errors, n_users = errors[:, :n_points], n_users[:n_points]
    estimate, covariance = _fit(errors)

    # Everyone's rate is the mean over levels. Its errors follow by the delta method, in log odds.
    chances = expit(estimate[:-1, None] + estimate[-1] * _NODES)
    rate, slopes = chances @ _WEIGHTS, chances * (1 - chances) * _WEIGHTS
    jacobian = np.column_stack([np.diag(slopes.sum(axis=1)), slopes @ _NODES])
    covariance = jacobian @ covariance @ jacobian.T
    log_odds, margin = (
        np.log(rate / (1 - rate)),
        np.sqrt(covariance.diagonal()) / (rate * (1 - rate)),
    )
    table = {
        "n_users": n_users,
        "error_rate": rate,
        "low": expit(log_odds - _BOTH_SIDES * margin),
        "high": expit(log_odds + _BOTH_SIDES * margin),
        "observed": np.nanmean(errors, axis=0),
        "flag": _flag(rate, covariance, n_users, expit(log_odds[0] + _ONE_SIDE * margin[0])),
    }
    return pd.DataFrame(table, pd.RangeIndex(1, n_points + 1))


def _fit(errors: Floats) -> tuple[Floats, Floats]:
    """Each opportunity's log odds of an error, then the spread of levels; and their covariance."""
    patterns = pd.DataFrame(np.nan_to_num(errors, nan=-1).astype(np.int8)).value_counts(sort=False)
    counts, answers = patterns.to_numpy(), patterns.index.to_frame().to_numpy()
    errors_and_tries = np.hstack([answers == 1, answers >= 0], dtype=float)

    def cost(estimate: Floats) -> tuple[float, Floats]:
        log_odds = estimate[:-1, None] + estimate[-1] * _NODES
        joint = np.vstack([log_odds, -np.logaddexp(0, log_odds)]).T @ errors_and_tries.T
        joint = np.exp(np.subtract(joint, peak := joint.max(axis=0), out=joint), out=joint)
        marginal = _WEIGHTS @ joint
        joint *= counts / marginal
        n_errors, n_tries = np.split((joint @ errors_and_tries).T * _WEIGHTS, 2)
        excess = n_errors - n_tries * expit(log_odds)
        gradient = np.append(excess.sum(axis=1), excess.sum(axis=0) @ _NODES)
        penalty = _PRIOR_PRECISION * estimate
        return penalty @ estimate / 2 - counts @ (np.log(marginal) + peak), penalty - gradient

    start = np.append(np.zeros(errors.shape[1]), 1.0)
    estimate = minimize(cost, start, jac=True, method="L-BFGS-B").x
    information = approx_fprime(estimate, lambda trial: cost(trial)[1], 1e-6)
    values, vectors = np.linalg.eigh(information)
    return estimate, vectors / values.clip(min=_PRIOR_PRECISION) @ vectors.T


def _flag(rate: Floats, covariance: Floats, n_users: Array, first_at_most: float) -> str:
    if n_users[0] < _FEWEST_USERS:
        return TOO_FEW
    if first_at_most < _KNOWN:
        return ALREADY_KNOWN
    if len(rate) < _FEWEST_POINTS:
        return TOO_FEW
    # The fall from end to end of a line in the log of the opportunity, as in the power law.
    practice = np.log(np.arange(1, len(rate) + 1))
    centred = practice - np.average(practice, weights=n_users)
    contrast = -practice[-1] * n_users * centred / (n_users @ centred**2)
    fall, error = contrast @ rate, np.sqrt(contrast @ covariance @ contrast)
    return NO_LEARNING if fall + _ONE_SIDE * error < _SLIGHT else ""
