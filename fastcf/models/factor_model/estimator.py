"""The FactorModel estimator."""

from collections.abc import Iterable
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fastcf.arrays import Array, Floats, Int8s, Singles, UInt8s
from fastcf.checks import check_count, check_memory, require
from fastcf.data.grouping import row_sums
from fastcf.data.skills import Skills, skill_columns, used_skills
from fastcf.kernels.factors.draws import Draws, average_chances
from fastcf.kernels.runtime.simd import SINGLES
from fastcf.models.base import Unordered
from fastcf.models.factor_model.chain import N_CHAINS, Chain, Layout, run_chains
from fastcf.models.factor_model.fold_in import move_user, sample_users
from fastcf.models.factor_model.posterior import Posterior, Recorder
from fastcf.models.factor_model.skills import describe_unanswered_items, items_met, mastery
from fastcf.models.parameters import generator
from fastcf.progress import track
from fastcf.registry import public
from fastcf.storage.state import BELOW_ONE, Saved

_STEPS = 1 / 128, 1


@public
class FactorModel(Unordered):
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

    _used_parts = MappingProxyType({"skills": used_skills})

    _state_version = 3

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
    _seed: Annotated[int, Saved()]  # for folding in
    _retired_names = frozenset({"tags"})

    def __init__(
        self,
        n_factors: int = 14,
        *,
        skills: pd.DataFrame | None = None,
        n_sweeps: int = 200,
        random_state: Any = None,
        n_jobs: int | None = None,
    ):
        self.n_factors = n_factors
        self.skills = skills
        self.n_sweeps = n_sweeps
        self.random_state = random_state
        self.n_jobs = n_jobs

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
        return [skill_columns(self.skills)[0]]

    def _axis_lengths(self) -> dict[str, int]:
        _, n_lanes, n_draws = self._steps.shape
        return {"lanes": max(n_lanes, 2), "draws": max(n_draws // SINGLES, 1) * SINGLES}

    def _check_state(self) -> None:
        super()._check_state()
        require((self._user_prior[1] > 0).all(), "FactorModel's prior has no precision")
        n_means = self._exposure_step.shape[1]
        fits = n_means % N_CHAINS == 0 and len(self._guess) % n_means == 0
        require(fits, "FactorModel's exposure does not match its draws")

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super()._upgrade(state, version)
        if version == 1:
            state["skills"] = state["skills"], state.pop("tags")
        if version == 2:  # it kept every draw of the exposure weights: means of one
            state["steps"], state["exposure_step"] = state["steps"][:2], state["steps"][2]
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

    def _fit(self, n_given: int | None = None) -> None:
        rng, n_items = generator(self.random_state), len(self._items)
        recorder = Recorder(len(self._users), n_items, self.n_factors, self.n_sweeps)
        self._skills = Skills.of(self.skills, self._items, self._answers.column)
        self._seed = int(rng.integers(2**31))

        layout = Layout(self._answers, n_items, self._skills, self.n_factors, n_given or n_items)
        # Biases start where they would give each user's and item's rate of right answers.
        biases = ndtri(self._user_rates) - ndtri(self._base_rate), ndtri(self._item_rates)
        chains = [Chain(layout, *biases, seed, rng) for seed in rng.integers(2**63, size=N_CHAINS)]
        run_chains(chains, self.n_sweeps, self._threads, recorder.watch)

        posterior = recorder.posterior(layout.is_feature)
        answered = layout.items.answers.lengths > 0
        if len(self._skills.names) and not answered.all():
            describe_unanswered_items(posterior, self._skills, answered)
        self._keep(posterior)

    def _predict(self, users: Array, items: Array) -> Floats:
        draws = self._posterior
        chances = average_chances(
            draws.users, draws.items, draws.guess, users, items, self._threads
        )
        return chances[0].clip(1e-6, 1 - 1e-6)

    def _fold_in(self, users: Array, added: Array) -> None:
        posterior, (start, items, correct) = self._posterior, self._answers
        levels = np.empty((len(users), *self._user_levels.shape[1:]), np.int8)
        mostly_new = 2 * row_sums(self._answers, added)[users] > self._answers.lengths[users]
        if mostly_new.any():
            answers = self._answers.select(users[mostly_new])
            levels[mostly_new] = sample_users(posterior, answers, self._seed, self._threads)
        for row in track(np.flatnonzero(~mostly_new), "Folding in"):
            own = slice(start[users[row]], start[users[row] + 1])
            levels[row] = move_user(posterior, users[row], items[own], correct[own], added[own])
        self._user_levels = self._with_user_rows(self._user_levels, users, levels)
