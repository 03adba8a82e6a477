"""One-parameter IRT with guessing, by alternating gradient ascent."""

from collections.abc import Iterator
from types import MappingProxyType
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from fastcf.arrays import Array, Floats, UInt8s, Words
from fastcf.checks import check_count, check_number
from fastcf.data.grouping import numbered, transpose
from fastcf.kernels.bootstrap.counts import bootstrap_counts
from fastcf.kernels.irt.gradient import GroupedAnswers, group_answers, irt_gradient, irt_scores
from fastcf.models.base.resampled import Resampled
from fastcf.models.history import validation_scorer
from fastcf.models.parameters import Guess, generator, guess_by_item, used_by_item
from fastcf.numerics import falling_root
from fastcf.progress import track
from fastcf.registry import public
from fastcf.storage.state import BELOW_ONE, Saved

# A step is stable while learning_rate * answers < 8, which this keeps for the default rate.
_LONGEST_RECORD = 600
_FURTHEST = 8.0  # logits from the mean, that a folded-in user may lie


@public
class GradientIRT(Resampled):
    """P(correct) = guess + (1 - guess) * sigmoid(ability - difficulty), by gradient ascent.

    Parameters start from Uniform(0, 1). Each iteration takes a full-batch step up the summed
    log-likelihood in the abilities, then one in the difficulties. The step of a user or item with
    more than 600 answers is scaled down to that of 600, so that one rate suits any size of log.
    For measurement, use `IRT`.

    Parameters
    ----------
    guess : float, or a dict or Series by item id
    learning_rate : float
    n_iter : int
        Stopping early is the model's only regularisation.
    random_state : int, optional
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    users_ : DataFrame[ability], by user id
    items_ : DataFrame[discrimination, difficulty, guess], by item id
    history_ : DataFrame, by iteration from 0
        The log-likelihood and accuracy on the training answers, and on any validation answers.

    Examples
    --------
    >>> from fastcf import GradientIRT, simulate
    >>> model = GradientIRT(random_state=0).fit(simulate(random_state=0).responses)
    >>> list(model.history_.columns)
    ['train_log_likelihood', 'train_accuracy']
    """

    _ability: Annotated[Floats, Saved("users", "members")]
    _difficulty: Annotated[Floats, Saved("items", "members")]
    _guess: Annotated[Floats, Saved("items", within=(0, BELOW_ONE))]
    history_: Annotated[pd.DataFrame, Saved()]

    _used_parts = MappingProxyType({"guess": used_by_item})

    def __init__(
        self,
        *,
        guess: Guess = 0.0,
        learning_rate: float = 0.01,
        n_iter: int = 16,
        random_state: Any = None,
        n_jobs: int | None = None,
    ):
        self.guess = guess
        self.learning_rate = learning_rate
        self.n_iter = n_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, *, validation: pd.DataFrame | None = None) -> Self:
        """Learn from answers. `validation` is scored in `history_`, and does not affect the fit."""
        return self._fit_afresh(X, y, validation=validation)

    @property
    def users_(self) -> pd.DataFrame:
        self._check_fitted()
        return pd.DataFrame({"ability": self._ability[:, 0]}, self._users.ids.rename("user_id"))

    @property
    def items_(self) -> pd.DataFrame:
        self._check_fitted()
        columns = {
            "discrimination": 1.0,
            "difficulty": self._difficulty[:, 0],
            "guess": self._guess,
        }
        return pd.DataFrame(columns, self._items.ids.rename("item_id"))

    def check_parameters(self) -> None:
        check_number("learning_rate", self.learning_rate, exclusive=True)
        check_count("n_iter", self.n_iter, high=10**6)

    def _fit(self, validation: pd.DataFrame | None = None) -> None:
        n_answers = len(self._answers.value)
        validate = validation_scorer(validation, self._encode, self._probabilities)
        history = [
            {"train_log_likelihood": scores[0, 0], "train_accuracy": scores[1, 0] / n_answers}
            | validate()
            for scores in self._ascend(np.ones((1, n_answers), np.uint8), score_every=1)
        ]
        self.history_ = pd.DataFrame(history).rename_axis("iteration")

    def _fit_members(self, seeds: Words) -> None:
        counts = bootstrap_counts(seeds, len(self._answers.value), self._threads)
        for _ in self._ascend(counts, score_every=self.n_iter):
            pass
        self.history_ = pd.DataFrame()

    def _ascend(self, counts: UInt8s, score_every: int) -> Iterator[Floats]:
        """Fit a member to each row of `counts`, pausing to yield the training scores."""
        answers, threads, rng = self._answers, self._threads, generator(self.random_state)
        self._guess = guess_by_item(self.guess, self._items)
        order = transpose(numbered(answers), len(self._items))
        by_user = group_answers(answers, counts, self._guess, by_user=True)
        by_item = group_answers(
            order._replace(value=answers.value[order.value]),
            counts.take(order.value, axis=1),
            self._guess,
            by_user=False,
        )
        del order
        ability = rng.random((len(counts), len(self._users)))
        difficulty = rng.random((len(counts), len(self._items)))
        self._ability, self._difficulty = ability.T, difficulty.T
        user_rates, item_rates = self._step_sizes(by_user), self._step_sizes(by_item)

        scores = start = irt_scores(by_user, ability, difficulty, threads)
        yield start
        for iteration in track(range(1, self.n_iter + 1), "GradientIRT"):
            with np.errstate(over="ignore", invalid="ignore"):  # divergence is reported below
                ability += user_rates * irt_gradient(by_user, ability, difficulty, threads)
                difficulty += item_rates * irt_gradient(by_item, ability, difficulty, threads)
            if not (np.abs(ability).max() < 150 and np.abs(difficulty).max() < 150):
                raise self._diverged(f"parameters passed 150 logits in iteration {iteration}")
            if iteration % score_every == 0:
                yield (scores := irt_scores(by_user, ability, difficulty, threads))
        if (scores[0] < start[0] - 1e-9).any():
            raise self._diverged("the training log-likelihood ended below its random start")

    def _diverged(self, sign: str) -> ValueError:
        return ValueError(
            f"The fit diverged at learning_rate={self.learning_rate:g}: {sign}. Lower the rate."
        )

    def _step_sizes(self, grouped: GroupedAnswers) -> Floats:
        return self.learning_rate * (
            _LONGEST_RECORD / grouped.answers.lengths.clip(_LONGEST_RECORD)
        )

    def _predict_members(self, users: Array, items: Array) -> Floats:
        guess = self._guess[items]
        return guess + (1 - guess) * expit(self._ability[users] - self._difficulty[items]).T

    def _fold_in(self, users: Array, added: Array) -> None:
        """Take each user's most probable ability, under a normal prior like the fitted users'."""
        answers = self._answers.select(users)
        n_members = self._ability.shape[1]
        counts = np.ones((n_members, len(answers.value)), np.uint8)
        by_user = group_answers(answers, counts, self._guess, by_user=True)
        difficulty = np.ascontiguousarray(self._difficulty.T)
        mean = self._ability.mean(axis=0)[:, None]
        precision = 1 / self._ability.var(axis=0).clip(min=0.25)[:, None]

        def slope(ability: Floats) -> Floats:
            of_answers = irt_gradient(by_user, ability, difficulty, self._threads)
            return of_answers - precision * (ability - mean)

        start = np.tile(mean, len(users))
        ability = falling_root(slope, start - _FURTHEST, start + _FURTHEST)
        self._ability = self._with_user_rows(self._ability, users, ability.T)
