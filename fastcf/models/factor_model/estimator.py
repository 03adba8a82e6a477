"""The FactorModel estimator."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from scipy.sparse import eye_array
from scipy.sparse.linalg import splu
from scipy.special import ndtri

from fastcf.arrays import Array, Floats, Int8s, Rows, Singles, UInt8s
from fastcf.checks import check_count, check_memory
from fastcf.data.grouping import keep_entries, transpose
from fastcf.data.skills import Skills, skill_columns
from fastcf.kernels.factors.draws import Draws, average_chances, to_levels
from fastcf.kernels.factors.updates import new_side, sample_side, widened, width_for
from fastcf.kernels.runtime.simd import SINGLES
from fastcf.kernels.runtime.threads import even_spans, run
from fastcf.models.base import Saved, UnorderedRightWrong, require
from fastcf.models.base.state import BELOW_ONE
from fastcf.models.factor_model.chain import Chain, Population
from fastcf.models.factor_model.features import informative, unit_rows
from fastcf.models.parameters import generator
from fastcf.progress import track
from fastcf.registry import public

_N_CHAINS = 2
_BURN_IN = 0.25
_MOST_DRAWS = 96
_BYTES_OF_DRAWS = 2**26
_ANSWERS_BETWEEN_PAUSES = 5e6
_SWEEPS_TO_SETTLE, _SWEEPS_TO_FOLLOW = 30, 4  # of folded-in users: at first, and for each draw
_SKILL_RIDGE = 10.0


@public
class FactorModel(UnorderedRightWrong):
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
        Of each of the two chains. More give slightly better predictions.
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

    _user_levels: Annotated[Int8s, Saved("user_levels", "users", "lanes", "draws")]
    _item_levels: Annotated[Int8s, Saved("item_levels", "items", "lanes", "draws")]
    # weights in the users' prior
    _exposure_levels: Annotated[Int8s, Saved("exposure_levels", "items", "lanes", "draws")]
    # of those three
    _steps: Annotated[Singles, Saved("steps", 3, "lanes", "draws")]
    # centre and precision
    _user_prior: Annotated[Singles, Saved("user_prior", 2, "lanes", "draws")]
    _is_feature: Annotated[UInt8s, Saved("is_feature", "items", within=(0, 1))]
    _guess: Annotated[Singles, Saved("guess", "draws", within=(0, BELOW_ONE))]
    _skills: Annotated[Skills, Saved("skills")]
    _retired_names = frozenset({"tags"})
    _seed: Annotated[int, Saved("seed")]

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
        tags = unit_rows(self._skills.by_item, n_skills).sign()
        totals = tags.T.astype(np.float32) @ self._item_levels.reshape(len(self._items), -1)
        typical = to_levels(totals, tags.sum(axis=0)[:, None].clip(min=1))
        skills = Draws(typical.reshape(n_skills, *self._steps.shape[1:]), self._steps[1])
        user, skill = np.divmod(np.arange(n_users * n_skills), n_skills)
        mean, sd = average_chances(self._draws[0], skills, self._guess, user, skill, self._threads)
        answered = unit_rows(self._answers, len(self._items)).sign() @ tags
        return pd.DataFrame({
            "user_id": self._users.ids[user],
            "skill": self._skills.names.ids[skill],
            "mastery": mean,
            "mastery_se": sd,
            "n_answers": answered.toarray().ravel().astype(np.int64),
        })  # fmt: skip

    def _check_parameters(self) -> None:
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

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super()._upgrade(state, version)
        if version == 1:
            state["skills"] = state["skills"], state.pop("tags")
        return state

    @property
    def _draws(self) -> list[Draws]:
        """Of the users, the items and the exposure weights."""
        levels = self._user_levels, self._item_levels, self._exposure_levels
        return [Draws(*parts) for parts in zip(levels, self._steps, strict=True)]

    def _fit(self) -> None:
        rng, n_lanes = generator(self.random_state), self.n_factors + 2
        n_rows = len(self._users), len(self._items), len(self._items)
        n_burnt = int(_BURN_IN * self.n_sweeps)
        affordable = _BYTES_OF_DRAWS // (sum(n_rows) * n_lanes)
        n_draws = min(_MOST_DRAWS, _N_CHAINS * (self.n_sweeps - n_burnt), max(affordable, 32))
        n_draws -= n_draws % SINGLES
        row_bytes = 2 * n_draws * n_lanes + 16 * _N_CHAINS * width_for(self.n_factors)
        check_memory(sum(n_rows) * row_bytes, f"n_factors={self.n_factors}")
        self._skills = Skills.of(self.skills, self._items, self._answers.column)
        self._seed = int(rng.integers(2**31))
        chains = self._start_chains(rng)

        levels = [np.zeros((n_draws, count, n_lanes), np.int8) for count in n_rows]
        self._steps = np.empty((3, n_lanes, n_draws), np.float32)
        self._user_prior = np.empty((2, n_lanes, n_draws), np.float32)
        self._guess = np.empty(n_draws, np.float32)
        kept = np.linspace(n_burnt, self.n_sweeps - 1, n_draws // _N_CHAINS).round().astype(int)
        rank_after = {2 * sweep + 1: rank for rank, sweep in enumerate(kept.tolist())}
        threads = -(-self._threads // _N_CHAINS)

        def advance(half_sweeps: range, number: int, _: int) -> None:
            for half in half_sweeps:
                chains[number].update(half, threads)
                if half in rank_after:
                    self._keep(chains[number], _N_CHAINS * rank_after[half] + number, levels)

        stretch = _ANSWERS_BETWEEN_PAUSES / (len(self._answers.value) + 20 * sum(n_rows))
        stretch /= (width_for(self.n_factors) // SINGLES) ** 2
        for span in track(even_spans(2 * self.n_sweeps, int(stretch)), "FactorModel"):
            run(partial(advance, range(*span)), even_spans(_N_CHAINS, 1), self._threads)
        self._user_levels, self._item_levels, self._exposure_levels = (
            np.ascontiguousarray(part.transpose(1, 2, 0)) for part in levels
        )
        self._describe_unanswered_items()

    def _start_chains(self, rng: np.random.Generator) -> list[Chain]:
        n_users, n_items = len(self._users), len(self._items)
        by_user, by_item = self._answers, transpose(self._answers, n_items)
        items_met, kept = informative(by_item, n_users)
        self._is_feature = np.bincount(kept, minlength=n_items).astype(np.uint8)
        of_items = [informative(by_user, n_items)[0]]
        if len(self._skills.names):
            of_items.append(
                informative(transpose(self._skills.by_item, len(self._skills.names)), n_items)[0]
            )
        user_side = new_side(by_user, self.n_factors, by_user=True)
        item_side = new_side(by_item, self.n_factors, by_user=False)
        n_wrong = len(by_user.value) - int(np.count_nonzero(by_user.value))
        chains = []
        for seed in rng.integers(2**63, size=_N_CHAINS):
            users, items = Population(user_side, [items_met]), Population(item_side, of_items)
            users.start_at(ndtri(self._user_rates) - ndtri(self._base_rate), rng)
            items.start_at(ndtri(self._item_rates), rng)
            chains.append(Chain(users, items, n_wrong, np.random.default_rng(seed)))
        return chains

    def _keep(self, chain: Chain, draw: int, levels: list[Int8s]) -> None:
        users, lanes = chain.users, slice(self.n_factors + 2)
        states = users.side.vectors, chain.items.side.vectors, users.weights[0]
        rows = slice(None), slice(None), self._is_feature > 0
        for part, state in enumerate(states):
            # 1 must be a whole level. The range leaves room for users who are folded in later.
            step = 1 / max(127 // max(state.max(initial=4), -state.min(initial=0)), 1)
            self._steps[part, :, draw] = step
            levels[part][draw, rows[part]] = to_levels(state[:, lanes], step)
        self._user_prior[:, :, draw] = users.centre[lanes], users.precision[lanes]
        self._guess[draw] = chain.guess

    def _describe_unanswered_items(self) -> None:
        """Replace their prior draws, which lack exposure, by a regression on the skills."""
        answered = np.bincount(self._answers.column, minlength=len(self._items)) > 0
        if answered.all() or not len(self._skills.names):
            return
        tags = unit_rows(self._skills.by_item, len(self._skills.names))
        known, new = tags[answered], tags[~answered]
        ridge = splu((known.T @ known + _SKILL_RIDGE * eye_array(len(self._skills.names))).tocsc())
        users, items, _ = self._draws
        for draw in range(len(self._guess)):
            vectors = items.read(draw, answered)
            centre = vectors.mean(axis=0)
            weights = ridge.solve(known.T @ (vectors - centre))
            # What the skills leave unexplained flattens the curve, as more noise would.
            noise = (vectors - known @ weights).var(axis=0) @ np.square(users.read(draw)).mean(
                axis=0
            )
            expected = (centre + new @ weights) / np.sqrt(1 + noise)
            items.levels[~answered, :, draw] = to_levels(expected, items.step[:, draw])

    def _predict(self, users: Array, items: Array) -> Floats:
        of_users, of_items, _ = self._draws
        chances = average_chances(of_users, of_items, self._guess, users, items, self._threads)[0]
        return chances.clip(1e-6, 1 - 1e-6)

    def _fold_in(self, users: Array, added: Array) -> None:
        levels = np.stack(list(self._sample_users(self._answers.select(users))), axis=2)
        self._user_levels = self._with_user_rows(self._user_levels, users, levels)

    def _sample_users(self, answers: Rows) -> Iterator[Int8s]:
        """For each draw of the items, a draw of the users who gave `answers`."""
        met, columns = np.unique(answers.column, return_inverse=True)
        answers = answers._replace(column=columns.astype(np.uint32))
        exposure = unit_rows(keep_entries(answers, self._is_feature[met][columns]), len(met))
        (users, items, weights), n_lanes = self._draws, self._steps.shape[1]
        sides = [new_side(answers, n_lanes - 2, by_user=True) for _ in range(_N_CHAINS)]
        mean, rng = np.zeros_like(sides[0].vectors), np.random.default_rng(abs(self._seed))
        precision = np.ones(mean.shape[1], np.float32)
        for draw in track(range(len(self._guess)), "Folding in"):
            side, guess = sides[draw % _N_CHAINS], float(self._guess[draw])
            partners = widened(items.read(draw, met))
            centre, precision[:n_lanes] = self._user_prior[:, :, draw]
            mean[:, :n_lanes] = centre + exposure @ weights.read(draw, met)
            n_sweeps = _SWEEPS_TO_SETTLE if draw < _N_CHAINS else _SWEEPS_TO_FOLLOW
            for seed in rng.integers(2**63, size=n_sweeps).tolist():
                sample_side(side, partners, mean, precision, guess, seed, self._threads)
            yield to_levels(side.vectors[:, :n_lanes], users.step[:, draw])
