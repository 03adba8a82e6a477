"""The IRT estimator."""

from typing import Any, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import check_choice
from fastcf.data.frames import split_answers
from fastcf.data.ids import UNSEEN
from fastcf.data.log import Log
from fastcf.data.times import times_of
from fastcf.kernels.irt import quadrature
from fastcf.models.base import UnorderedRightWrong, require
from fastcf.models.base.partitions import refuse_dask
from fastcf.models.irt.bank import Bank
from fastcf.models.irt.calibration import Plan
from fastcf.models.irt.cluster import ClusterIRT
from fastcf.models.irt.families import GUESS, Binary
from fastcf.models.irt.population import Traits
from fastcf.models.irt.traits import Coding
from fastcf.models.parameters import Guess, guess_by_item
from fastcf.registry import public


@public
class IRT(ClusterIRT, UnorderedRightWrong):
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
        Numbers or categories on which ability is regressed.
    tol : float
        Stop when an EM cycle moves no parameter by more than this.
    max_iter : int
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    parameters_ : DataFrame[discrimination, difficulty, guess], by item id
    items_, users_, groups_, coefficients_ : DataFrame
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

    _share_name = "proportion_correct"
    _retired_names = frozenset({"population", "priors"})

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
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @classmethod
    def from_parameters(cls, table: Any, *, population: tuple[float, float] = (0.0, 1.0)) -> Self:
        """A model that knows these items, and no user.

        Parameters
        ----------
        table : DataFrame by item id
            `difficulty`, with `discrimination` unless it is 1 and `guess` unless it is 0. They are
            in logits: multiply a discrimination from a normal ogive by 1.702.
        population : (mean, standard deviation)
            The prior on each new user's ability.
        """
        kind = "2pl" if "discrimination" in Bank(table).table else "rasch"
        return cls._from_table(kind, Bank(table).table, population)

    def predict_sequence(self, X: Any, y: Any = None) -> Floats:
        """P(correct) for each row, given what the model knows and that user's earlier rows.

        Rows are in order of any `time` column, and otherwise as they stand. The model already
        knows its training rows, so predictions of those are no test of it.
        """
        refuse_dask("predict_sequence", X, y)
        user_ids, item_ids, correct = split_answers(X, y)
        model = self._meeting(user_ids)
        log = Log.of(user_ids, item_ids, correct, times_of(X)[0])
        order, family = log.order(), self._point.family
        items = self._items.find(log.items.ids)[log.item[order]]
        # An unknown item is predicted as an average one, and its answer says nothing.
        cells = np.where(items == UNSEEN, family.n_cells, 2 * items + log.outcome[order])
        start = np.append(0, np.bincount(log.user).cumsum())
        rows = Rows(*(part.astype(np.uint32) for part in (start, cells, items % len(self._shares))))
        table = np.vstack([model._posterior.table, np.zeros(quadrature.N_NODES)])
        before = model._posterior.log_posteriors(model._users.find(log.users.ids))
        chances = np.empty(len(order))
        chances[order] = quadrature.forecasts(rows, table, self._shares, before, self._threads)
        return chances.clip(1e-12, 1 - 1e-12)

    def _check_parameters(self) -> None:
        check_choice("model", self.model, ["rasch", "2pl", "3pl"])
        super()._check_parameters()

    @property
    def _learns_slopes(self) -> bool:
        return self.model != "rasch"

    def _given_parameters(self) -> Floats:
        given = np.full((3, len(self._items)), np.nan)
        if self.fixed_items is not None:
            bank = Bank(self.fixed_items)
            codes = bank.codes(self._items)
            given[:GUESS, codes] = bank.slopes(not self._learns_slopes), bank.numbers("difficulty")
            if "guess" in bank.table:
                given[GUESS, codes] = bank.numbers("guess")
        guess = guess_by_item(0 if self.guess is None else self.guess, self._items, given[GUESS])
        learned = np.isnan(given[1]) & (self.model == "3pl" and self.guess is None)
        given[GUESS] = np.where(learned, np.nan, guess)
        return given

    def _plan(self, counts: Array) -> Plan:
        if (
            not self.priors and counts.any()
        ):  # an item with one outcome has no curve to put a floor under
            has_one_outcome = (counts.reshape(-1, 2) == 0).any(axis=1)
            self._given[GUESS, has_one_outcome & np.isnan(self._given[GUESS])] = 0
        return super()._plan(counts)

    @property
    def _family(self) -> Binary:
        return Binary(self._given[GUESS])

    def _check_state(self) -> None:
        super()._check_state()
        held = self._given[GUESS, self._free[GUESS] == 0]
        require(((held >= 0) & (held < 1)).all(), "IRT has a guess out of range")
        learned = self._given[GUESS, self._free[GUESS] > 0]
        require(np.isnan(learned).all(), "IRT has a guess that is both held and learned")

    def _axis_lengths(self) -> dict[str, int]:
        return {"parameters": 3}

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super()._upgrade(state, version)
        if version == 1:  # one normal population, and a prior that took no notice of targeting
            population = state.pop("population")
            state["moments"], state["landmarks"] = population[:, None], np.tile(population, (3, 1))
            state["prior"] = np.append(state.pop("priors"), 0.0)
            state["group_names"], state["terms"] = Coding.plain()
            state["user_groups"], state["user_terms"] = Traits.alike(len(state["users"]))
            state |= {"coefficients": np.zeros(0), "unit_is_held": False, "kept": {}}
        return state
