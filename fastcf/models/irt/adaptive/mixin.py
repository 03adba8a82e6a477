"""`session` and `full_scores`, for both IRT classes."""

import random
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.grouping import cell_means, group
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.data.marks import split_marks
from fastcf.kernels.irt import adaptive
from fastcf.kernels.runtime.jit import unchecked
from fastcf.models.base import require
from fastcf.models.base.session import Live, Session
from fastcf.models.irt.adaptive import full_scores
from fastcf.models.irt.adaptive.clusters import residual_loadings
from fastcf.models.irt.adaptive.full_scores import Curves
from fastcf.models.irt.adaptive.plan import Plan, Tables
from fastcf.models.irt.adaptive.rules import Rules
from fastcf.models.irt.adaptive.tracker import SEEDS, AdaptiveTracker, MarksTracker
from fastcf.models.irt.categories import Categories
from fastcf.models.irt.expectation import Shard
from fastcf.models.irt.marginal import MarginalIRT
from fastcf.models.irt.population import Traits
from fastcf.models.irt.traits import Coding
from fastcf.models.parameters import generator

_PLANS_KEPT = 32
_ENTROPY = random.SystemRandom()  # which differs in forked workers too


class Adaptive(MarginalIRT, Live):
    def session(
        self,
        user_id: Any = None,
        *,
        state: Any = None,
        max_items: int | None = None,
        min_items: int = 1,
        stop_se: float | None = None,
        cut: float | None = None,
        confidence: float = 0.95,
        top: int = 1,
        max_exposure: float | None = None,
        exposure_for: tuple[float, float] | None = None,
        exclude: Iterable[Any] | None = None,
        skills: Any = None,
        shares: Any = None,
        groups: Any = None,
        covariates: Any = None,
        random_state: Any = None,
    ) -> Session:
        """Give one user an adaptive test. The model itself never changes.

        `next_item` gives the item that is expected to tell most about the user's ability, and the
        estimate is the one that `fold_in` would give.

        Parameters
        ----------
        user_id : optional
            A known user starts from their earlier answers, and is not asked those items again.
        state : dict, optional
            What `state()` of an earlier session returned. It holds the rules too.
        max_items, min_items : int
            The test's length. By default it runs until the bank is used up.
        stop_se : float, optional
            Stop when `ability_se` is down to this.
        cut, confidence : float
            Stop when the ability `cut` is outside the estimate's interval of this confidence.
        top : int
            Choose at random among this many of the best items.
        max_exposure : float, optional
            The largest share of users, whoever they are, who may be asked any one item.
        exposure_for : (mean, standard deviation), optional
            Hold that cap only for users with these abilities, which leaves better items to ask.
        exclude : list of item ids, optional
            Never choose these.
        skills : DataFrame[item_id, skill], optional
            Balance the test by skill.
        shares : dict by skill, optional
            The least share of the test for each skill. By default, its share of the bank.
        groups, covariates : optional
            As for `fold_in`. They give a new `user_id` their prior.
        random_state : int, optional
            For `top` and `max_exposure`. Each user needs a different one, which is the default.

        Examples
        --------
        >>> from fastcf import IRT, simulate
        >>> session = IRT.from_parameters(simulate(random_state=0).items).session(max_items=10)
        >>> while not session.done:
        ...     session.update(session.next_item(), 1)
        >>> session.ability > 2
        True
        """
        self._check_fitted()
        stopping = max_items, min_items, stop_se, cut, confidence
        choosing = top, max_exposure, exposure_for, exclude, skills, shares
        rules = Rules.of(self._items, *stopping, *choosing)
        tracker = (AdaptiveTracker if self._categories is None else MarksTracker)(self, rules)
        if user_id is None and not (groups is None and covariates is None):
            raise ValueError("groups and covariates need a user_id, to look up in them.")
        if state is None:
            seed = _seed(random_state) if rules.is_random or random_state is not None else 0
            if user_id is None:
                tracker.start(seed, self._tables.prior, [])
            else:
                tracker.start(seed, *self._past(user_id, groups, covariates))
            return Session(self, tracker)
        if user_id is not None:
            raise ValueError("Give a user_id or a state, not both: a state has the user's past.")
        session = Session(self, tracker, state)
        if rules not in (Rules(), tracker.rules):
            raise ValueError("These rules differ from the state's own. Pass the state alone.")
        return session

    def full_scores(
        self, X: Any, y: Any = None, *, groups: Any = None, covariates: Any = None
    ) -> pd.DataFrame:
        """Each user's share of the marks on all the model's items, from their answers in `X` alone.

        It warns of users who may lie outside the range of those that the model was fitted on.

        Returns
        -------
        DataFrame[score, low, high], by user id
            The 95% interval includes the luck of the unasked answers.
        """
        user_ids, items, categories = self._usable_answers(X, y)
        if not len(items):
            raise ValueError("The model knows none of these items.")
        marks = categories.astype(float)
        if self._categories is not None:  # a category may stand for a band of scores
            _, item_ids, marks, _ = split_marks(X, y)
            marks = marks[self._items.encode(item_ids) != UNSEEN]
        users, codes = Vocabulary.of(user_ids)
        rows = group(codes, items, np.arange(len(items)), len(users), len(self._items))
        answers = rows._replace(value=categories[rows.value])
        traits = self._traits_of(users, groups, covariates)
        shard = Shard(answers, self._point.family.offsets, traits, self._threads).at(self._point)
        marked = cell_means(rows._replace(value=marks[rows.value]))
        estimates = full_scores.estimate(self._curves, marked, shard.weights, self._loadings)
        is_outside = full_scores.beyond(estimates, self._score_range).any(axis=0)
        is_outside &= marked.lengths < len(self._items)
        full_scores.warn_of_outsiders(is_outside, users.ids, self._score_range)
        return full_scores.score_table(estimates, users.ids)

    @property
    def _categories(self) -> Categories | None:
        """Of items that are not just right or wrong."""
        return None

    # Users.

    def _traits_of(self, users: Vocabulary, groups: Any, covariates: Any) -> Traits:
        """As `fold_in` would have them."""
        self._check_trait_tables(groups, covariates)
        traits = Coding(self._group_names, self._terms).traits(
            self.groups if groups is None else groups,
            self.covariates if covariates is None else covariates,
            users,
        )
        codes = self._users.find(users.ids)
        for part, known in zip(traits, self._traits, strict=True):
            part[codes != UNSEEN] = known[codes[codes != UNSEEN]]
        return traits

    def _prior_of(self, traits: Traits) -> tuple[float, float]:
        population = self._point.population
        mean, spread = population.on_grid(population.priors(traits))[:, 0].tolist()
        return mean, spread

    def _past(
        self, user_id: Any, groups: Any, covariates: Any
    ) -> tuple[tuple[float, float], list[int]]:
        """A user's prior, and the cells of their answers so far."""
        user = Vocabulary.of(pd.Series([user_id], name="user_id", dtype=object))[0]
        codes = self._users.find(user.ids)
        answers = self._answers.select(codes[codes != UNSEEN])
        cells = self._point.family.offsets[answers.column] + answers.value
        return self._prior_of(self._traits_of(user, groups, covariates)), cells.tolist()

    # Sessions.

    def _identity(self) -> Iterable[Array | pd.Index]:
        family, items, population = self._point
        kind = pd.Index([type(family).__name__])
        return kind, self._items.ids, items, self._given, self._scores, population.grid

    @cached_property
    def _tables(self) -> Tables:
        coding = Coding(self._group_names, self._terms)
        nobody = coding.traits(None, None, Vocabulary(pd.Index([0])))
        return Tables.of(self._point, self._prior_of(nobody))

    @cached_property
    def _plan_for(self) -> Callable[[Rules], Plan]:
        return lru_cache(_PLANS_KEPT)(partial(Plan, self._tables, threads=self._threads))

    @cached_property
    def _take_answer(self) -> Callable[..., tuple[int, float, float]]:
        design = self._plan_for(Rules()).design
        return unchecked(adaptive.take_answer, design, adaptive.new_examinee(design), 0, 0, 0, 0)

    @cached_property
    def _first_cells(self) -> list[int]:
        return self._point.family.offsets.tolist()

    @cached_property
    def _worth(self) -> Floats:
        """`_scores`, worked out once."""
        return self._scores

    # Full scores.

    @cached_property
    def _curves(self) -> Curves:
        ceilings = np.nan if self._categories is None else self._categories.ceilings
        return Curves.of(self._point, self._chances, self._worth, ceilings)

    @property
    def _summaries(self) -> list[str]:
        return [*super()._summaries, "_loadings", "_score_range"]

    @cached_property
    def _loadings(self) -> Floats:
        if not len(self._training.value):
            return self._kept.get("_loadings", np.zeros((len(self._items), 0)))
        shard = self._training_sample("full_scores")
        return residual_loadings(shard, self._worth, self._curves.means, self._curves.spreads)

    @cached_property
    def _score_range(self) -> Floats:
        """Of the training users' full scores, rounded outwards so that it is nobody's own."""
        if not len(self._training.value):
            return self._kept.get("_score_range", np.array([0.0, 1.0]))
        shard = self._training_sample("full_scores")
        marks: Rows = cell_means(self._training._replace(value=self._worth[shard.by_user.column]))
        scores = full_scores.estimate(self._curves, marks, shard.weights, np.zeros(0))[0]
        percent = 100 * scores[shard.active]
        return np.array([np.floor(percent.min()), np.ceil(percent.max())]) / 100

    def _check_state(self) -> None:
        super()._check_state()
        for name, n_axes, length in ("_loadings", 2, len(self._items)), ("_score_range", 1, 2):
            if (kept := self._kept.get(name)) is not None:
                is_array = isinstance(kept, np.ndarray) and kept.dtype == float
                fits = is_array and kept.ndim == n_axes and len(kept) == length
                require(fits and (np.abs(kept) < 1e3).all(), f"the kept {name[1:]} is not sound")


def _seed(random_state: Any) -> int:
    if random_state is None:
        return _ENTROPY.randrange(SEEDS)
    return int(generator(random_state).integers(SEEDS))
