"""The FactorModel estimator."""

import copy
from collections.abc import Iterable
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit, logit, ndtri

from fastcf.arrays import Array, Floats, Int8s, Singles, UInt8s
from fastcf.blas import one_blas_thread
from fastcf.checks import check_count, check_memory, require
from fastcf.covariates.regression import Explainer, Regression
from fastcf.covariates.tables import USED_COVARIATES, check_matches, ids_in
from fastcf.data.grouping import row_sums, transpose
from fastcf.data.ids import Vocabulary
from fastcf.data.skills import Skills, skill_columns, used_skills
from fastcf.kernels.factors.draws import Draws, average_chances
from fastcf.kernels.runtime.simd import SINGLES
from fastcf.models.base import Unordered
from fastcf.models.base.described import Described
from fastcf.models.factor_model.chain import (
    N_CHAINS,
    Chain,
    Layout,
    SideState,
    pilot_means,
    run_chains,
)
from fastcf.models.factor_model.features import unit_rows
from fastcf.models.factor_model.fold_in import move_user, sample_users
from fastcf.models.factor_model.newcomers import Newcomers, explained, no_tags
from fastcf.models.factor_model.posterior import Posterior, Recorder
from fastcf.models.factor_model.skills import items_met, mastery
from fastcf.models.parameters import generator
from fastcf.progress import track
from fastcf.registry import public
from fastcf.storage.state import BELOW_ONE, Saved

_STEPS = 1 / 128, 1
_PILOT = 0.2  # of the sweeps, before covariates come in. Draws are kept from a quarter on


@public
class FactorModel(Unordered, Described):
    """Bayesian multidimensional IRT: the most accurate model here.

    P(correct) = guess + (1 - guess) * Phi(user factors . item factors + user bias + item bias),
    averaged over Gibbs draws. The guessing floor and the priors are learned. A user's prior mean is
    a regression on which items they were given, and an item's on who was given it and its skills.

    Parameters
    ----------
    n_factors : int
        Factors that the data does not support shrink away. Time rises in steps, after 14, 30, ...
    skills : DataFrame[item_id, skill], optional
        An item that is listed here and has no answers is predicted from its skills.
    covariates, item_covariates : DataFrame by user id, and by item id, optional
        Numbers, labels and gaps that set the priors, and predict for ids that have no answers.
    n_sweeps : int
        Of each of the two chains. More can find structure that few users share.
    random_state : int, optional
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    guess_ : float
    mastery_ : DataFrame[user_id, skill, mastery, mastery_se, n_answers]
        Each user's chance on a typical item of each skill, worked out on first use.

    Examples
    --------
    >>> from fastcf import FactorModel, simulate
    >>> log, _, _, skills = simulate(200, 60, n_skills=3, random_state=0)
    >>> FactorModel(skills=skills, random_state=0).fit(log).mastery_.shape
    (600, 5)
    """

    _used_parts = MappingProxyType({**USED_COVARIATES, "skills": used_skills})

    _state_version = 4

    # The parts of a `Posterior`.
    _user_levels: Annotated[Int8s, Saved("users", "lanes", "draws")]
    _item_levels: Annotated[Int8s, Saved("items", "lanes", "draws")]
    _steps: Annotated[Singles, Saved(2, "lanes", "draws", within=_STEPS)]  # of those two
    _exposure_levels: Annotated[Int8s, Saved("items", "lanes", "means")]
    _exposure_step: Annotated[Singles, Saved("lanes", "means", within=_STEPS)]
    _user_prior: Annotated[Singles, Saved(2, "lanes", "draws")]
    _is_feature: Annotated[UInt8s, Saved("items", within=(0, 1))]
    _guess: Annotated[Singles, Saved("draws", within=(0, BELOW_ONE))]
    _skills: Annotated[Skills, Saved()]
    _new_users: Annotated[Newcomers | None, Saved()]
    _new_items: Annotated[Newcomers | None, Saved()]
    _seed: Annotated[int, Saved()]  # for folding in
    _retired_names = frozenset({"tags"})

    def __init__(
        self,
        n_factors: int = 14,
        *,
        skills: pd.DataFrame | None = None,
        covariates: pd.DataFrame | None = None,
        item_covariates: pd.DataFrame | None = None,
        n_sweeps: int = 200,
        random_state: Any = None,
        n_jobs: int | None = None,
    ):
        self.n_factors = n_factors
        self.skills = skills
        self.covariates = covariates
        self.item_covariates = item_covariates
        self.n_sweeps = n_sweeps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fold_in(
        self, X: Any = None, y: Any = None, *, covariates: Any = None, item_covariates: Any = None
    ) -> Self:
        """A copy that also knows these answers, and the covariates of new ids, without a refit.

        The items stay fixed, and so do the predictions for every other user. Answers to items
        that it does not know even then are left out with a warning.
        """
        self._check_fitted()
        if X is None and covariates is None and item_covariates is None:
            raise ValueError("fold_in needs answers, or the covariates of new users or items.")
        model: Self = copy.copy(self)
        if covariates is not None:
            model._take_users(covariates, self._new_users and self._new_users.regression)
        if item_covariates is not None:
            model._describe_items(item_covariates)
        return model if X is None else Unordered.fold_in(model, X, y)

    @property
    def guess_(self) -> float:
        self._check_fitted()
        return float(self._guess.mean())

    @cached_property
    def mastery_(self) -> pd.DataFrame:
        self._check_fitted()
        n_users, n_skills = len(self._users), len(self._skills.names)
        if not n_skills:
            raise AttributeError("mastery_ needs a model that was fitted with skills=.")
        check_memory(
            80 * n_users * n_skills, f"Mastery of {n_users:,} users in {n_skills:,} skills"
        )
        mean, sd = mastery(self._posterior, self._skills, self._threads)
        return pd.DataFrame({
            "user_id": self._users.ids.repeat(n_skills),
            "skill": self._skills.names.ids[np.tile(range(n_skills), n_users)],
            "mastery": mean,
            "mastery_se": sd,
            "n_answers": items_met(self._answers, self._skills).ravel(),
        })  # fmt: skip

    def check_parameters(self) -> None:
        check_count("n_factors", self.n_factors, low=0, high=510)
        check_count("n_sweeps", self.n_sweeps, low=10, high=10**6)
        skill_columns(self.skills)

    def _extra_items(self) -> Iterable[pd.Series]:
        return [skill_columns(self.skills)[0], ids_in(self.item_covariates, "item_covariates")]

    def _axis_lengths(self) -> dict[str, int]:
        _, n_lanes, n_draws = self._steps.shape
        return {"lanes": max(n_lanes, 2), "draws": max(n_draws // SINGLES, 1) * SINGLES}

    def _check_state(self) -> None:
        super()._check_state()
        require((self._user_prior[1] > 0).all(), "FactorModel's prior has no precision")
        n_means = self._exposure_step.shape[1]
        fits = n_means % N_CHAINS == 0 and len(self._guess) % n_means == 0
        require(fits, "FactorModel's exposure does not match its draws")
        if new := self._new_users:
            new.check(len(self._users), 0, len(new.offsets) <= len(self._items))
        if new := self._new_items:
            new.check(
                len(self._items), len(self._skills.names), len(new.offsets) == len(self._users)
            )

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super()._upgrade(state, version)
        if version == 1:
            state["skills"] = state["skills"], state.pop("tags")
        if version == 2:  # it kept every draw of the exposure weights: means of one
            state["steps"], state["exposure_step"] = state["steps"][:2], state["steps"][2]
        if version == 3:
            state |= {"new_users": None, "new_items": None}
        return state

    @property
    def _posterior(self) -> Posterior:
        users, items = map(Draws, (self._user_levels, self._item_levels), self._steps)
        exposure = Draws(self._exposure_levels, self._exposure_step)
        return Posterior(users, items, exposure, self._is_feature, self._user_prior, self._guess)

    def _keep(self, posterior: Posterior) -> None:
        users, items, exposure, self._is_feature, self._user_prior, self._guess = posterior
        self._user_levels, self._item_levels = users.levels, items.levels
        self._exposure_levels, self._exposure_step = exposure
        self._steps = np.stack([users.step, items.step])

    def fit_with_sequels(self, X: Any, n_given: int) -> Self:
        """For `ChoiceModel`. The items' ids are integers, and those of `Layout`'s sequels last."""
        return self._fit_afresh(X, None, n_given=n_given)

    @one_blas_thread()
    def _fit(self, n_given: int | None = None) -> None:
        rng, n_items = generator(self.random_state), len(self._items)
        recorder = Recorder(len(self._users), n_items, self.n_factors, self.n_sweeps)
        self._skills = Skills.of(self.skills, self._items, self._answers.column)
        self._seed = int(rng.integers(2**31))

        layout = Layout(self._answers, n_items, self._skills, self.n_factors, n_given or n_items)
        # Biases start where they would give each user's and item's rate of right answers.
        biases = ndtri(self._user_rates) - ndtri(self._base_rate), ndtri(self._item_rates)
        chains = [Chain(layout, *biases, seed, rng) for seed in rng.integers(2**63, size=N_CHAINS)]
        has_covariates = self.covariates is not None or self.item_covariates is not None
        n_first = int(_PILOT * self.n_sweeps) * has_covariates
        means = pilot_means(chains, n_first, self._threads) if n_first else []
        of_users = self._follow("covariates", self._users, [c.users for c in chains], means)
        of_items = self._follow(
            "item_covariates", self._items, [c.items for c in chains], means[::-1]
        )
        run_chains(chains, range(n_first, self.n_sweeps), self._threads, recorder.watch)
        self._keep(posterior := recorder.posterior(layout.is_feature))

        (users, items), guess, threads = posterior[:2], self._guess, self._threads
        self._new_users = self._new_items = None
        if of_users is not None:
            rows, tags = np.flatnonzero(self._answers.lengths), no_tags(len(self._users))
            new = Newcomers.of(of_users, chains[0].users.leads, tags, users, items, rows)
            offsets = new.offsets_of(
                transpose(self._answers, n_items), tags, users, items, guess, threads
            )
            self._new_users = new._replace(offsets=offsets)
        is_new, leads, tags = layout.items.answers.lengths == 0, chains[0].items.leads, self._tags
        if of_items is not None or (is_new.any() and tags.shape[1]):
            # Their own draws come from a prior without exposure, which would have explained much.
            new = Newcomers.of(of_items, leads, tags, items, users, np.flatnonzero(~is_new))
            items.levels[is_new] = new.levels(leads[is_new], tags[is_new], items.step)
            offsets = new.offsets_of(self._answers, tags, items, users, guess, threads)
            self._new_items = new._replace(offsets=offsets)

    def _follow(
        self, name: str, ids: Vocabulary, sides: list[SideState], means: list[Floats]
    ) -> Regression | None:
        """Let one side's priors follow any table of this name. `means` has that side's first."""
        if (table := getattr(self, name)) is None:
            return None
        n_answers = sides[0].side.answers.lengths
        check_matches(table, Vocabulary(ids.ids[n_answers > 0]), name)
        explainer = Explainer.of(table, ids, name, self._threads)
        regression, leads = explained(explainer, means[0], means[1], n_answers)
        for side in sides:
            side.follow(leads)
        return regression

    @property
    def _tags(self) -> csr_array:
        return unit_rows(self._skills.by_item, len(self._skills.names))

    def _describe_items(self, table: Any) -> None:
        """Give vectors to those of its items that had no answers in the fit."""
        new = self._new_items
        fitted = Vocabulary(self._items.ids[: new.n_fitted if new else 0])
        rows, ids = self._take_rows("item_covariates", table, fitted, new and new.regression)
        if new is None or not len(ids):
            return
        self._items = self._items.extended(ids.ids)
        more = (0, len(self._items) - len(self._item_rates))
        self._skills = self._skills._replace(by_item=self._skills.by_item.padded(len(self._items)))
        self._item_rates = np.pad(self._item_rates, more, constant_values=self._base_rate)
        self._is_feature = np.pad(self._is_feature, more)
        self._item_levels, self._exposure_levels = (
            np.pad(each, [more, (0, 0), (0, 0)])
            for each in (self._item_levels, self._exposure_levels)
        )
        codes = self._items.find(ids.ids)
        self._item_levels[codes] = new.described(
            rows, ids, "item_covariates", self._tags[codes], self._steps[1]
        )

    def _with_users(self, user_ids: pd.Series) -> Self:
        if (new := self._new_users) is None or (users := self._users_with(user_ids)) is self._users:
            return self
        model: Self = copy.copy(self)
        ids = Vocabulary(users.ids[len(self._users) :])
        levels = new.described(
            self.covariates, ids, "covariates", no_tags(len(ids)), self._steps[0]
        )
        model._users, model._answers = users, self._answers.padded(len(users))
        model._user_levels = np.concatenate([self._user_levels, levels])
        return model

    def _predict(self, users: Array, items: Array) -> Floats:
        draws = self._posterior
        chances = average_chances(
            draws.users, draws.items, draws.guess, users, items, self._threads
        )[0]
        offsets = np.zeros(len(users))
        if new := self._new_users:
            is_new = self._answers.start[users] == self._answers.start[users + 1]
            offsets += is_new * np.append(new.offsets, 0).take(items, mode="clip")
        if new := self._new_items:
            offsets += (items >= new.n_fitted) * np.append(new.offsets, 0).take(users, mode="clip")
        if len(moved := np.flatnonzero(offsets)):
            chances[moved] = expit(logit(chances[moved]) + offsets[moved])
        return chances.clip(1e-6, 1 - 1e-6)

    def _fold_in(self, users: Array, added: Array) -> None:
        posterior, (start, items, correct) = self._posterior, self._answers
        levels = np.empty((len(users), *self._user_levels.shape[1:]), np.int8)
        mostly_new = 2 * row_sums(self._answers, added)[users] > self._answers.lengths[users]
        if mostly_new.any():
            answers = self._answers.select(users[mostly_new])
            leads, of_leads = (
                np.empty((answers.n_rows, 0)),
                np.empty((0, *levels.shape[1:]), np.float32),
            )
            if (new := self._new_users) and new.regression:
                ids = Vocabulary(self._users.ids[users[mostly_new]])
                leads = new.regression.forecast(self.covariates, ids, "covariates").mean
                of_leads = new.weights[:-1]
            levels[mostly_new] = sample_users(
                posterior, answers, leads, of_leads, self._seed, self._threads
            )
        for row in track(np.flatnonzero(~mostly_new), "Folding in"):
            own = slice(start[users[row]], start[users[row] + 1])
            levels[row] = move_user(posterior, users[row], items[own], correct[own], added[own])
        self._user_levels = self._with_user_rows(self._user_levels, users, levels)
        if (new := self._new_items) is not None:
            moved, answers = Draws(levels, posterior.users.step), self._answers.select(users)
            offsets = new.offsets_of(
                answers, self._tags, posterior.items, moved, self._guess, self._threads
            )
            self._new_items = new._replace(
                offsets=self._with_user_rows(new.offsets, users, offsets)
            )
