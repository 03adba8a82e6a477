"""An IRT model's part of a session."""

import math
import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.checks import check_count, check_number, require
from fastcf.irt.adaptive.examiner import Examiner
from fastcf.irt.adaptive.plan import log_prior
from fastcf.irt.adaptive.rules import Rules
from fastcf.irt.fit.repeats import worth
from fastcf.irt.model.categories import Scale
from fastcf.irt.model.grid import honest_error
from fastcf.irt.model.users import Users
from fastcf.kernels.irt import adaptive
from fastcf.kernels.irt.adaptive import CLOSED, GAINS, LOGS, OVER, PENALTIES, USED_UP, WEIGHTS
from fastcf.tracking import Tracker

SEEDS = 2**53
_ENTROPY = random.SystemRandom()  # which differs in forked workers too


class AdaptiveTracker(Tracker):
    """Holds a posterior. Each answer also settles the next item, in one call of a kernel."""

    def __init__(self, examiner: Examiner, rules: Rules) -> None:
        self._examiner, self._calibration, self.rules = examiner, examiner.calibration, rules
        self.catalogue, self._first_outcomes = examiner.catalogue, examiner.first_outcomes
        self._take_answer = examiner.take_answer

    def begin(self, user: Users | None, rng: np.random.Generator | None) -> None:
        """Start the test of a new user, or of the one whom `user` holds."""
        seed = _ENTROPY.randrange(SEEDS) if self.rules.is_random else 0
        seed = seed if rng is None else int(rng.integers(SEEDS))
        if user is None:
            return self._start(seed, self._examiner.tables.prior, [])
        earlier = self._calibration.family.offsets[user.answers.column] + user.answers.value
        return self._start(seed, self._examiner.prior_of(user.background), earlier.tolist())

    def _start(self, seed: int, prior: tuple[float, float], earlier: list[int]) -> None:
        """`earlier` holds the outcomes of answers from before this test."""
        plan = self._examiner.plan(self.rules)
        self._pool = plan.pool
        self._seed, self._prior, self._earlier = seed, prior, earlier
        self._asked: dict[int, int] = {}  # categories by item, in order
        self._met: set[int] = set()  # with the earlier items
        self._examinee = by_node, by_item, _ = adaptive.new_examinee(plan.pool)
        by_node[LOGS] = plan.log_prior if prior is plan.tables.prior else log_prior(*prior)
        if self.rules.max_exposure is not None:
            adaptive.hold_back(plan.eligibility, by_item, seed)
        if earlier:
            family = self._calibration.family
            items = family.item_of_outcome[earlier]
            weights = worth([np.bincount(items)[items]], [family.repeat_correlation])
            by_node[LOGS] += weights @ plan.pool.log_table[earlier]
            self._met.update(items.tolist())
            by_item[PENALTIES, list(self._met)] = CLOSED
        self._next, self._mean, self._variance = self._take_answer(
            self._pool, self._examinee, -1, 0, 0, seed
        )

    def predict(self, item: int, time: Any) -> float:
        outcomes = self._outcomes(item)
        scores, chances = (
            self._calibration.categories.scores[outcomes],
            self._calibration.chances[outcomes],
        )
        return float(np.clip(scores @ chances @ self._weights, scores[0], scores[-1]))

    def update(self, item: int, answer: int, time: Any, evidence: Any = None) -> None:
        if evidence:
            raise ValueError("Only a Tracer takes evidence.")
        if item in self._met:
            raise ValueError(f"The item {self.catalogue.ids[item]!r} is answered already.")
        self._met.add(item)
        self._asked[item], outcome = answer, self._first_outcomes[item] + answer
        self._next, self._mean, self._variance = self._take_answer(
            self._pool, self._examinee, item, outcome, len(self._asked), self._seed
        )

    def choose(self, among: Array | None, target: float | None, time: Any) -> int:
        if self._next < 0:
            raise ValueError(f"{self._why_done()} Check done before next_item.")
        if among is None and target is None:
            return self._next
        by_item = np.zeros_like(self._examinee.by_item)
        by_item[PENALTIES] = self._examinee.by_item[PENALTIES]
        if target is None:
            by_item[GAINS] = self._weights @ self._pool.information
        else:
            shares = self._calibration.shares[:-1] @ self._weights
            by_item[GAINS, : len(shares)] = -np.abs(shares - target)
        if among is not None:
            by_item[PENALTIES, np.setdiff1d(np.arange(by_item.shape[1]), among)] = CLOSED
        examinee = self._examinee._replace(by_item=by_item)
        if (item := adaptive.pick(self._pool, examinee, len(self._asked), self._seed)) == USED_UP:
            raise ValueError("Every item in among is answered already, or is excluded.")
        return item

    def done(self) -> bool:
        return self._next < 0

    def ability(self) -> tuple[float, float]:
        centre, unit = self._calibration.population.grid
        error = honest_error(self._mean, math.sqrt(self._variance))
        return centre + unit * self._mean, unit * error

    def save(self) -> dict[str, Any]:
        return {
            "rules": self.rules.save(),
            "seed": self._seed,
            "prior": list(self._prior),
            "earlier": list(self._earlier),
            "answers": [list(pair) for pair in self._asked.items()],
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        family, (mean, spread) = self._calibration.family, saved["prior"]
        self.rules = Rules.restore(saved["rules"], self._calibration.items)
        self._start(
            check_count("the seed", int(saved["seed"]), 0, SEEDS),
            (
                check_number("the prior", mean, -10, 10),
                check_number("the prior", spread, 1e-9, 1e9),
            ),
            [
                check_count("an outcome", int(outcome), 0, family.n_outcomes - 1)
                for outcome in saved["earlier"]
            ],
        )
        for pair in saved["answers"]:
            item, category = map(int, pair)
            is_known = 0 <= item < family.n_items and 0 <= category < family.sizes[item]
            require(is_known, "an answer is out of range")
            self.update(item, category, None)

    @property
    def _weights(self) -> Floats:
        return self._examinee.by_node[WEIGHTS]

    def _outcomes(self, item: int) -> slice:
        return slice(self._first_outcomes[item], self._first_outcomes[item + 1])

    def _why_done(self) -> str:
        if self._next != OVER or len(self._asked) >= len(self._calibration.items):
            return "The bank is used up: every item is answered or excluded."
        if len(self._asked) >= self._pool.max_items:
            return f"The test is over: it has reached its {self._pool.max_items:,} items."
        if self._variance <= self._pool.stop_variance:
            return "The test is over: ability_se is down to stop_se."
        return "The test is over: it is clear on which side of the cut the user is."


class MarksTracker(AdaptiveTracker):
    """An answer is a score, which counts as the highest category that it reaches."""

    def category(self, item: int, answer: Any) -> int | None:
        return self._scale(item).category(answer)

    def allowed_answers(self, item: int) -> str:
        return "a score from {:g} to {:g}".format(*self._scale(item).limits)

    def _scale(self, item: int) -> Scale:
        categories, own = self._calibration.categories, self._outcomes(item)
        return Scale(categories.scores[own], categories.floors[own], categories.maxima[item], True)
