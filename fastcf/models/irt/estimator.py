"""The IRT estimator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import check_choice, require
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.irt.adaptive.tracker import AdaptiveTracker
from fastcf.irt.fit.calibration import Blueprint
from fastcf.irt.model.categories import Categories, tally
from fastcf.irt.model.families import BINARY, GUESS, INTERCEPT
from fastcf.models.base import RightWrong
from fastcf.models.base.partitions import refuse_dask
from fastcf.models.irt.bank import Bank
from fastcf.models.irt.marginal import MarginalIRT
from fastcf.models.parameters import Guess, guess_by_item
from fastcf.registry import public


@public
class IRT(MarginalIRT, RightWrong):
    """Rasch, 2PL and 3PL models by marginal maximum likelihood, at a cost that follows the answers.

    P(correct) = guess + (1 - guess) * sigmoid(discrimination * (ability - difficulty)), and
    abilities are normal. Predictions integrate over each ability's posterior.

    Parameters
    ----------
    model : {"2pl", "rasch", "3pl"}
        Rasch fixes discrimination at 1 and estimates the variance of ability. 3PL learns guessing.
    guess : float, or a dict or Series by item id, optional
        A guessing floor to hold fixed, in any model. By default it is 0, or learned in the 3PL.
    priors : bool
        Normal priors on the items, learned from the data. False is plain maximum likelihood.
    fixed_items : DataFrame like `items_`, optional
        Items whose difficulty, discrimination (but for Rasch) and any guess are given. They set
        the scale, and the other items are estimated on it.
    population : (mean, standard deviation), optional
        Of ability, to hold fixed with `fixed_items`. By default it is estimated, or standard normal
        when every item is fixed, so that a score does not depend on who else is scored.
    groups : Series by user id, optional
        Each group gets its own mean and spread of ability. The first sets the scale.
    covariates : DataFrame by user id, optional
        Numbers, labels and gaps that set each user's prior. Many terms are shrunk.
    item_covariates : DataFrame by item id, optional
        The same for items. One that is listed and has no answers gets its parameters from them.
    weights : Series by user id, optional
        Sampling weights: how many of the population each user stands for.
    clusters : Series by user id, optional
        The units in which users were sampled, such as schools. Standard errors allow for them.
    tol : float
        Stop when an EM cycle moves no parameter by more than this.
    max_iter : int
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    parameters_ : DataFrame[discrimination, difficulty, guess], by item id
    items_, users_, groups_, coefficients_, item_coefficients_, allowances_ : DataFrame
        Estimates, standard errors and fit, worked out on first use.
    log_likelihood_, aic_, bic_, reliability_, alpha_ : float
    population_ : (mean, standard deviation)
    converged_ : bool
    n_iter_ : int

    Examples
    --------
    >>> from fastcf import IRT, simulate
    >>> log, users, _, _ = simulate(random_state=0)
    >>> float(IRT().fit(log).users_["ability"].corr(users["ability"])) > 0.8
    True
    """

    _answer_column = "correct"
    _read = Responses.of_answers
    _tracker = AdaptiveTracker

    def __init__(
        self,
        model: str = "2pl",
        *,
        guess: Guess | None = None,
        priors: bool = True,
        fixed_items: pd.DataFrame | None = None,
        population: tuple[float, float] | None = None,
        groups: pd.Series | None = None,
        covariates: pd.DataFrame | None = None,
        item_covariates: pd.DataFrame | None = None,
        weights: pd.Series | None = None,
        clusters: pd.Series | None = None,
        tol: float = 1e-4,
        max_iter: int = 500,
        n_jobs: int | None = None,
    ):
        self.model = model
        self.guess = guess
        self.priors = priors
        self.fixed_items = fixed_items
        self.population = population
        self.groups = groups
        self.covariates = covariates
        self.item_covariates = item_covariates
        self.weights = weights
        self.clusters = clusters
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @classmethod
    def from_parameters(cls, table: Any, *, population: tuple[float, float] | None = None) -> Self:
        """A model that knows these items, and no user.

        Parameters
        ----------
        table : DataFrame by item id
            `difficulty`, with `discrimination` unless it is 1 and `guess` unless it is 0. They are
            in logits: multiply a discrimination from a normal ogive by 1.702.
        population : (mean, standard deviation), optional
            The prior on each new user's ability. By default it is standard normal, and a bank
            that lies far from that is refused.
        """
        kind = "2pl" if "discrimination" in Bank(table).table else "rasch"
        return cls._of_bank(kind, Bank(table).table, population)

    def predict_sequence(self, X: Any, y: Any = None) -> Floats:
        """P(correct) for each row, given what the model knows and that user's earlier rows.

        Rows are in order of any `time` column, and otherwise as they stand. The model already
        knows its training rows, so predictions of those are no test of it.
        """
        refuse_dask("predict_sequence", X, y)
        responses = Responses.of_answers(X, y)
        return self._with_users(pd.Series(responses.users.ids)).posteriors_.in_sequence(responses)

    def check_parameters(self) -> None:
        check_choice("model", self.model, ["rasch", "2pl", "3pl"])
        super().check_parameters()

    @property
    def _learns_slopes(self) -> bool:
        return self.model != "rasch"

    def _blueprint(self, items: Vocabulary, scores: Callable[[], pd.DataFrame]) -> Blueprint:
        given = np.full((3, len(items)), np.nan)
        if self.fixed_items is not None:
            bank = Bank(self.fixed_items)
            codes = bank.codes(items)
            given[:GUESS, codes] = bank.slopes(not self._learns_slopes), bank.numbers("difficulty")
            if "guess" in bank.table:
                given[GUESS, codes] = bank.numbers("guess")
        guess = guess_by_item(0 if self.guess is None else self.guess, items, given[GUESS])
        learned = np.isnan(given[INTERCEPT]) & (self.model == "3pl" and self.guess is None)
        given[GUESS] = np.where(learned, np.nan, guess)
        families = np.full(len(items), BINARY, np.uint8)
        return Blueprint(
            items, Categories.right_or_wrong(len(items)), families, np.zeros(len(items)), given
        )

    def _check_state(self) -> None:
        super()._check_state()
        require(self._calibration.is_right_or_wrong, "IRT has items with partial credit")

    # As a member of `Bagging`, which has coded the answers. `Unordered` has the same methods.

    def _learn_coded(self, users: Vocabulary, items: Vocabulary, answers: Rows) -> None:
        settings = self._settings._replace(measures_repeats=False)
        self._calibrate(self._test(items, partial(tally, None)), users, answers, settings)

    def _share_ids(self, users: Vocabulary, items: Vocabulary) -> None:
        self._calibration = self.served_ = replace(self._calibration, items=items)
        self._store = replace(self._store, held=self._store.held._replace(ids=users))

    def _with_answers(self, known: Vocabulary, users: Array, items: Array, correct: Array) -> Self:
        held = self._with_newcomers(self._store.held, known)
        held = held.with_answers(users, items, correct, len(self._items))
        return self._with_store(replace(self._store, held=held))
