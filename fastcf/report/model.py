"""The item response model behind the page."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from fastcf.checks import warn
from fastcf.data.responses import Responses
from fastcf.models.irt import IRT, OrdinalIRT

_IDS = ["user_id", "item_id"]


class Estimates(NamedTuple):
    model: IRT | OrdinalIRT
    answers: pd.DataFrame  # what it was fitted to
    users: pd.DataFrame  # its tables, in the order of the scored users and items
    items: pd.DataFrame
    reliability: float
    cautions: list[str]


def fit_model(responses: Responses, ratings: Responses | None) -> Estimates:
    answers = _shares(responses)
    if ratings is not None:
        rated = _shares(ratings).assign(rater=ratings.rater_ids).dropna(subset=["score", "rater"])
        counted, marked = (pd.MultiIndex.from_frame(each[_IDS]) for each in (answers, rated))
        answers = pd.concat(
            [rated[marked.isin(counted)], answers[~counted.isin(marked)]], ignore_index=True
        )
    model: IRT | OrdinalIRT
    if (answers["score"] % 1).any():
        model, answers = OrdinalIRT(), answers.assign(max_score=1.0)
    else:
        model, answers = IRT(), answers.rename(columns={"score": "correct"})
    cautions: list[str] = []
    with collecting(cautions):
        model.fit(answers)
        users, items = model.users_.loc[responses.users.ids], model.items_.loc[responses.items.ids]
        return Estimates(model, answers, users, items, model.reliability_, cautions)


def _shares(responses: Responses) -> pd.DataFrame:
    return responses.to_frame()[_IDS].assign(score=responses.share)


@contextmanager
def collecting(cautions: list[str]) -> Iterator[None]:
    """Keep the model's warnings for the page. They are for specialists, not for a teacher."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        yield
    for warning in caught:
        if warning.category is UserWarning or warning.category is ConvergenceWarning:
            cautions.append(str(warning.message))
        if warning.category is not UserWarning:
            warn(warning.message)
