"""An IRT model's part of a session."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.checks import check_count, check_number
from fastcf.kernels.irt import adaptive
from fastcf.kernels.irt.adaptive import CLOSED, GAINS, LOGS, OVER, PENALTIES, USED_UP, WEIGHTS
from fastcf.models.base import require
from fastcf.models.base.session import Tracker
from fastcf.models.irt.adaptive.plan import log_prior
from fastcf.models.irt.adaptive.rules import Rules
from fastcf.models.irt.categories import Scale

if TYPE_CHECKING:
    from fastcf.models.irt.adaptive.mixin import Adaptive

SEEDS = 2**53


class AdaptiveTracker(Tracker):
    """Holds a posterior. Each answer also settles the next item, in one call of a kernel."""

    _take_answer: Callable[..., tuple[int, float, float]]

    def __init__(self, model: "Adaptive", rules: Rules) -> None:
        self._model, self._rules, self._first_cells = model, rules, model._first_cells

    def start(self, seed: int, prior: tuple[float, float], earlier: list[int]) -> None:
        """`earlier` holds the cells of answers from before this test."""
        plan = self._model._plan_for(self._rules)
        self._design, self._take_answer = plan.design, self._model._take_answer
        self._seed, self._prior, self._earlier = seed, prior, earlier
        self._asked: dict[int, int] = {}  # categories by item, in order
        self._met: set[int] = set()  # with the earlier items
        self._examinee = by_node, by_item, _ = adaptive.new_examinee(plan.design)
        by_node[LOGS] = plan.log_prior if prior is plan.tables.prior else log_prior(*prior)
        if self._rules.max_exposure is not None:
            adaptive.hold_back(plan.eligibility, by_item, seed)
        if earlier:
            by_node[LOGS] += plan.design.log_table[earlier].sum(axis=0)
            self._met.update(plan.tables.point.family.item_of_cell[earlier].tolist())
            by_item[PENALTIES, list(self._met)] = CLOSED
        self._next, self._mean, self._variance = self._take_answer(
            self._design, self._examinee, -1, 0, 0, seed
        )

    def predict(self, item: int, time: Any) -> float:
        cells = self._cells(item)
        scores, chances = self._model._worth[cells], self._model._chances[cells]
        return float(np.clip(scores @ chances @ self._weights, scores[0], scores[-1]))

    def update(self, item: int, answer: int, time: Any) -> None:
        if item in self._met:
            raise ValueError(f"The item {self._model._item_ids[item]!r} is answered already.")
        self._met.add(item)
        self._asked[item], cell = answer, self._first_cells[item] + answer
        self._next, self._mean, self._variance = self._take_answer(
            self._design, self._examinee, item, cell, len(self._asked), self._seed
        )

    def choose(self, among: Array | None, target: float | None, time: Any) -> int:
        if self._next < 0:
            raise ValueError(f"{self._why_done()} Check done before next_item.")
        if among is None and target is None:
            return self._next
        by_item = np.zeros_like(self._examinee.by_item)
        by_item[PENALTIES] = self._examinee.by_item[PENALTIES]
        if target is None:
            by_item[GAINS] = self._weights @ self._design.information
        else:
            shares = self._model._shares[:-1] @ self._weights
            by_item[GAINS, : len(shares)] = -np.abs(shares - target)
        if among is not None:
            by_item[PENALTIES, np.setdiff1d(np.arange(by_item.shape[1]), among)] = CLOSED
        examinee = self._examinee._replace(by_item=by_item)
        if (item := adaptive.pick(self._design, examinee, len(self._asked), self._seed)) == USED_UP:
            raise ValueError("Every item in among is answered already, or is excluded.")
        return item

    def done(self) -> bool:
        return self._next < 0

    def ability(self) -> tuple[float, float]:
        centre, unit = self._model._point.population.grid.tolist()
        return centre + unit * self._mean, unit * math.sqrt(self._variance)

    def save(self) -> dict[str, Any]:
        return {
            "rules": self._rules.save(),
            "seed": self._seed,
            "prior": list(self._prior),
            "earlier": list(self._earlier),
            "answers": [list(pair) for pair in self._asked.items()],
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        family, (mean, spread) = self._model._point.family, saved["prior"]
        self._rules = Rules.restore(saved["rules"], self._model._items)
        self.start(
            check_count("the seed", int(saved["seed"]), 0, SEEDS),
            (
                check_number("the prior", mean, -10, 10),
                check_number("the prior", spread, 1e-9, 1e9),
            ),
            [check_count("a cell", int(cell), 0, family.n_cells - 1) for cell in saved["earlier"]],
        )
        for pair in saved["answers"]:
            item, category = map(int, pair)
            is_known = 0 <= item < family.n_items and 0 <= category < family.sizes[item]
            require(is_known, "an answer is out of range")
            self.update(item, category, None)

    @property
    def rules(self) -> Rules:
        return self._rules

    @property
    def _weights(self) -> Floats:
        return self._examinee.by_node[WEIGHTS]

    def _cells(self, item: int) -> slice:
        return slice(self._first_cells[item], self._first_cells[item + 1])

    def _why_done(self) -> str:
        if self._next != OVER or len(self._asked) >= len(self._model._items):
            return "The bank is used up: every item is answered or excluded."
        if len(self._asked) >= self._design.max_items:
            return f"The test is over: it has reached its {self._design.max_items:,} items."
        if self._variance <= self._design.stop_variance:
            return "The test is over: ability_se is down to stop_se."
        return "The test is over: it is clear on which side of the cut the user is."


class MarksTracker(AdaptiveTracker):
    """An answer is a score, which counts as the highest category that it reaches."""

    def outcome(self, item: int, answer: Any) -> int | None:
        return self._scale(item).category(answer)

    def allowed_answers(self, item: int) -> str:
        return "a score from {:g} to {:g}".format(*self._scale(item).limits)

    def _scale(self, item: int) -> Scale:
        categories, own = self._model._categories, self._cells(item)
        assert categories is not None
        return Scale(categories.scores[own], categories.floors[own], categories.ceilings[item])
