"""The IRT estimator."""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from fastcf.arrays import Array, Floats, Rows, UInt8s
from fastcf.checks import check_choice, check_count, check_memory, check_number, warn
from fastcf.kernels.irt import quadrature
from fastcf.models.base import Saved, UnorderedRightWrong, require
from fastcf.models.irt import curves, diagnostics, em, endpoints
from fastcf.models.irt.bank import bank_ids, given_parameters
from fastcf.models.irt.standard_errors import item_errors
from fastcf.models.parameters import Guess, guess_by_item
from fastcf.registry import public

_PARAMETERS = ["discrimination", "difficulty", "guess"]


@public
class IRT(UnorderedRightWrong):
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
    tol : float
        Stop when an EM cycle moves no parameter by more than this.
    max_iter : int
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    items_, users_ : DataFrame
        Estimates, standard errors and fit, worked out on first use.
    log_likelihood_, aic_, bic_, reliability_ : float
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

    _training: Annotated[Rows, Saved("training", "trained users", "items")]
    # slope, intercept and logit of the guess
    _estimate: Annotated[Floats, Saved("estimate", 3, "items")]
    # discrimination, difficulty and guess; NaN if not given
    _given: Annotated[Floats, Saved("given", 3, "items", nan=True)]
    _free: Annotated[UInt8s, Saved("free", 3, "items", within=(0, 1))]
    _population: Annotated[Floats, Saved("population", 2)]
    # means, and logs of standard deviations
    _priors: Annotated[Floats, Saved("priors", 2, 3)]
    _uses_priors: Annotated[bool, Saved("uses_priors")]
    _scale: Annotated[str, Saved("scale")]
    _population_is_given: Annotated[bool, Saved("population_is_given")]
    log_likelihood_: Annotated[float, Saved("log_likelihood")]
    aic_: Annotated[float, Saved("aic")]
    bic_: Annotated[float, Saved("bic")]
    converged_: Annotated[bool, Saved("converged")]
    n_iter_: Annotated[int, Saved("n_iter")]

    def __init__(
        self,
        model: str = "2pl",
        *,
        guess: Guess | None = None,
        priors: bool = True,
        fixed_items: pd.DataFrame | None = None,
        population: tuple[float, float] | None = None,
        tol: float = 1e-4,
        max_iter: int = 500,
        n_jobs: int | None = None,
    ):
        self.model = model
        self.guess = guess
        self.priors = priors
        self.fixed_items = fixed_items
        self.population = population
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @cached_property
    def items_(self) -> pd.DataFrame:
        """By item id: the parameters with their standard errors, counts, fit and a flag.

        A parameter that is held has a standard error of 0, and one without a finite estimate inf.
        """
        self._check_fitted()
        step = em.Expectation(self._training, len(self._items), self._threads)
        abilities = self._on_scale(step.run(self._curves, self._nodes))[0]
        parameters = self._item_parameters
        errors = item_errors(step, self._design, self._full_estimate, parameters)
        errors[1, ~self._design.free[em.INTERCEPT] & np.isnan(self._given[1])] = np.inf
        columns: dict[str, Floats] = {}
        for name, values, error in zip(_PARAMETERS, parameters, errors, strict=True):
            columns |= {name: values, f"{name}_se": error}
        tables = [
            pd.DataFrame(columns),
            diagnostics.fit_statistics(self._training, self._curves, abilities, by_user=False),
            diagnostics.item_quality(self._training, step),
        ]
        return pd.concat(tables, axis=1).set_axis(self._items.ids.rename("item_id"))

    @cached_property
    def users_(self) -> pd.DataFrame:
        """By user id: the posterior mean and standard deviation of ability, counts and fit."""
        self._check_fitted()
        ability, error = self._on_scale(self._posterior[1])
        fit = diagnostics.fit_statistics(self._answers, self._curves, ability, by_user=True)
        table = pd.DataFrame({"ability": ability, "ability_se": error}).join(fit)
        return table.set_axis(self._users.ids.rename("user_id"))

    @cached_property
    def reliability_(self) -> float:
        """var(ability) / (var(ability) + mean(ability_se ** 2)) over the fitted users."""
        self._check_fitted()
        ability, error = self._on_scale(self._posterior_of(self._training)[1])
        variance = ability.var(ddof=1) if len(ability) > 1 else 0.0
        return float(variance / (variance + np.mean(error**2)))

    @property
    def population_(self) -> tuple[float, float]:
        self._check_fitted()
        return float(self._population[0]), float(self._population[1])

    def item_information(self, abilities: Any) -> pd.DataFrame:
        """Each item's Fisher information (columns) at each ability (rows)."""
        self._check_fitted()
        abilities = np.atleast_1d(np.asarray(abilities, float))
        if abilities.ndim > 1 or not np.isfinite(abilities).all():
            raise ValueError("abilities must be a finite number, or a sequence of them.")
        check_memory(40 * len(abilities) * len(self._items), "This table of information")
        index, columns = pd.Index(abilities, name="ability"), self._items.ids.rename("item_id")
        return pd.DataFrame(curves.information(self._curves, abilities).T, index, columns)

    def test_information(self, abilities: Any) -> pd.Series:
        """The information of all the items together at each ability."""
        return self.item_information(abilities).sum(axis=1).rename("information")

    def recommend(
        self, user_id: Any, n: int = 5, *, target: float = 0.7, by: str = "target"
    ) -> pd.DataFrame:
        """The `n` unanswered items to ask next, best first.

        `by="target"` takes those whose chance of success is nearest `target`. `by="information"`
        takes those expected to tell most about the user's ability, and adds that as a column.
        """
        check_choice("by", by, ["target", "information"])
        if by == "target":
            return super().recommend(user_id, n, target=target)
        check_count("n", n)
        table, users, items = self._unanswered(user_id)
        at_nodes = curves.information(self._curves, self._nodes)
        table["information"] = self._integrate(at_nodes, users, items)
        return table.nlargest(n, "information").reset_index(drop=True)

    def _check_parameters(self) -> None:
        check_choice("model", self.model, ["rasch", "2pl", "3pl"])
        check_choice("priors", self.priors, [True, False, np.True_, np.False_])
        check_number("tol", self.tol, exclusive=True)
        check_count("max_iter", self.max_iter)
        if self.population is not None:
            if self.fixed_items is None or np.array(self.population, object).shape != (2,):
                raise ValueError("population must be (mean, standard deviation), with fixed_items.")
            check_number("population's mean", self.population[0], -1e6, 1e6)
            check_number("population's standard deviation", self.population[1], 1e-6, 1e6)

    def _check_state(self) -> None:
        super()._check_state()
        held = self._given[2, self._free[2] == 0]
        require(((held >= 0) & (held < 1)).all(), "IRT has a guess out of range")
        require(self._population[1] > 0, "IRT's population has no spread")
        require(self._scale in ("both", "mean", "neither"), "IRT has an unknown scale")

    def _extra_items(self) -> Iterable[pd.Series]:
        return [] if self.fixed_items is None else [bank_ids(self.fixed_items)]

    def _fit(self) -> None:
        check_memory(1100 * (len(self._users) + 4 * len(self._items)), "This IRT fit")
        self._training = self._answers
        step = em.Expectation(self._answers, len(self._items), self._threads)
        wrong, right = step.cells.sizes.reshape(-1, 2).T
        self._lay_out(wrong, right)
        design = self._design
        population = np.array((0, 1) if self.population is None else self.population, float)
        start = endpoints.start(design, self._given, self._item_rates, right - wrong, population)
        result = em.fit(step, design, start, self.tol, self.max_iter)
        estimate = endpoints.oriented(result.estimate, design, wrong + right)
        self._estimate, self._population, self._priors = *estimate[:2], np.array(estimate[2:])

        n_parameters = int(self._free.sum()) + design.n_population_parameters
        self.log_likelihood_, self.n_iter_ = result.log_likelihood, result.n_iter
        self.aic_ = 2 * n_parameters - 2 * self.log_likelihood_
        self.bic_ = float(n_parameters * np.log(step.active.sum()) - 2 * self.log_likelihood_)
        self.converged_ = result.change <= self.tol
        if not self.converged_:
            warn(
                f"IRT did not converge in max_iter={self.max_iter} cycles: parameters still moved "
                f"by {result.change:.2g}. Raise max_iter, or use priors or a simpler model.",
                ConvergenceWarning,
            )
        self._warn_of_runaways()

    def _lay_out(self, wrong: Array, right: Array) -> None:
        """Settle what is free and what is held."""
        rasch = self.model == "rasch"
        self._given = given_parameters(self.fixed_items, self._items, rasch)
        fixed = ~np.isnan(self._given[1])
        if fixed.any() and not (wrong + right)[fixed].any():
            raise ValueError("None of the items in fixed_items has an answer. Do their ids match?")
        extreme = ~fixed & ((wrong == 0) | (right == 0)) & (not self.priors)
        estimated = ~fixed & ~extreme
        learns_guess = estimated & (self.model == "3pl" and self.guess is None)
        guess = guess_by_item(0 if self.guess is None else self.guess, self._items, self._given[2])
        self._given[2] = np.where(learns_guess, np.nan, guess)
        self._free = np.array([estimated & (not rasch), estimated, learns_guess], np.uint8)
        self._uses_priors = bool(self.priors)
        self._scale = "neither" if fixed.any() else "mean" if rasch else "both"
        self._population_is_given = self.population is not None or not estimated.any()

    def _warn_of_runaways(self) -> None:
        runaway = endpoints.runaways(self._estimate, self._design, self._given)
        if runaway.any():
            warn(
                f"{runaway.sum():,} items have no finite estimate, such as "
                f"{self._items.ids[runaway].tolist()[0]!r}: their answers are all alike, or split "
                "the users perfectly. They are held at a large value; see items_['flag']."
                + ("" if self.priors else " priors=True gives them finite estimates."),
                ConvergenceWarning,
            )

    def _fold_in(self, users: Array, added: Array) -> None:
        """Nothing to do: posteriors follow from the answers when they are needed."""

    @property
    def _design(self) -> em.Design:
        free, guess = self._free.astype(bool), self._given[2]
        return em.Design(free, guess, self._uses_priors, self._scale, self._population_is_given)

    @property
    def _full_estimate(self) -> em.Estimate:
        return em.Estimate(self._estimate, self._population, *self._priors)

    @property
    def _curves(self) -> Floats:
        return self._design.curves(self._estimate)

    @property
    def _nodes(self) -> Floats:
        return em.nodes_of(self._population)

    @property
    def _item_parameters(self) -> Floats:
        slope, intercept, guess = self._curves
        slope = np.where(slope == 0, 1e-12, slope)
        return np.where(np.isnan(self._given), [slope, -intercept / slope, guess], self._given)

    def _on_scale(self, summary: Floats) -> tuple[Floats, Floats]:
        mean, spread = self._population
        return mean + spread * summary[1], spread * np.sqrt(summary[2])

    def _posterior_of(self, answers: Rows) -> tuple[Floats, Floats]:
        return curves.posterior(answers, self._curves, self._nodes, self._threads)

    @cached_property
    def _posterior(self) -> tuple[Floats, Floats]:
        return self._posterior_of(self._answers)

    @cached_property
    def _chances(self) -> Floats:
        """P(correct) as [item, node]. It ends with the average item, where UNSEEN points."""
        chances = curves.response_curves(self._curves[:, :, None], self._nodes)
        return np.vstack([chances, chances.mean(axis=0)])

    def _integrate(self, table: Floats, users: Array, items: Array) -> Floats:
        weights = self._posterior[0]
        users, items = users % len(weights), items % len(table)
        return quadrature.expectations(weights, table, users, items, self._threads)

    def _predict(self, users: Array, items: Array) -> Floats:
        return self._integrate(self._chances, users, items).clip(1e-12, 1 - 1e-12)

    _predict_unseen = _predict
