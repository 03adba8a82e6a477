"""A `Tracer`'s part of a session."""

import base64
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.checks import require, warn
from fastcf.data.times import LATEST, seconds_of
from fastcf.kernels.tracing.features import final_state
from fastcf.kernels.tracing.layout import ALL, TALLY, Sequences, new_state
from fastcf.kernels.tracing.live import each_chance
from fastcf.kernels.tracing.ratings import ABILITY_VARIANCE, SKILL_VARIANCE, current_levels
from fastcf.kernels.tracing.repeats import (
    HORIZON,
    IN_A_ROW,
    LAG,
    LAST_ANSWER,
    N_RIGHT,
    NEVER,
    TRIES,
    Repeat,
    repeats,
)
from fastcf.models.base import UnseenIdsWarning
from fastcf.models.tracer.predictor import Predictor, mastery
from fastcf.models.tracer.sequences import check_clock
from fastcf.tracking import Catalogue, Tracker

_TARGET = 0.7


class Tutor(NamedTuple):
    """What all of a model's sessions share."""

    catalogue: Catalogue
    predictor: Predictor
    clock: str
    usual_gap: float
    skill_easiness: pd.Series
    next_chance: Callable[..., float]
    take_answer: Callable[..., Any]


class TracerTracker(Tracker):
    """Holds a tally for each skill, and what happened at the items of the last HORIZON answers."""

    def __init__(self, tutor: Tutor) -> None:
        self._tutor, self.catalogue, self._clock = tutor, tutor.catalogue, tutor.clock
        self._predictor, self._course = tutor.predictor, tutor.predictor.course
        self._unknown, self._generic_item = len(tutor.catalogue.ids), len(self._course.tokens) - 1
        self._state = new_state(self._course.n_skills)
        self._n_answers, self._last_time = 0, -math.inf
        # By item, as of just after its last try, with that try's step in place of the lag.
        self._met: dict[int, Repeat] = {}
        self._strangers: dict[str, int] = {}  # codes for the items that the model does not know

    def catch_up(self, history: Sequences) -> None:
        seen = repeats(*history[:3])
        self._adopt(final_state(self._predictor.on_course(history), self._course, seen))
        steps = np.arange(len(seen))[-HORIZON:]
        correct = history.correct[steps]
        tries, n_right, in_a_row = seen[steps][:, [TRIES, N_RIGHT, IN_A_ROW]].T
        met = np.column_stack([tries + 1, n_right + correct, correct, steps, in_a_row + 1])
        self._met = dict(zip(history.item[steps].tolist(), map(tuple, met.tolist()), strict=True))

    def predict(self, item: int, time: Any) -> float:
        repeat, seconds = self._repeat(item), self._when_asked(time)
        return self._tutor.next_chance(self._state, *self._predictor, item, repeat, seconds)

    def update(self, item: int, answer: int, time: Any) -> None:
        seconds = self._seconds(time) if self._clock or time is not None else 0.0
        tries, n_right, _, _, in_a_row = repeat = self._repeat(item)
        easiness = self._predictor.easiness
        self._tutor.take_answer(self._state, self._course, easiness, item, repeat, seconds, answer)
        self._met[item] = tries + 1, n_right + answer, answer, self._n_answers, in_a_row + 1
        self._n_answers, self._last_time = self._n_answers + 1, seconds
        if len(self._met) > 2 * HORIZON:
            self._met = self._recent()

    def choose(self, among: Array | None, target: float | None, time: Any) -> int:
        recent, seen = self._recent(), np.zeros((self._unknown, len(NEVER)), np.int32)
        if met := [item for item in recent if item < self._unknown]:
            seen[met] = [self._repeat(item) for item in met]
        items = np.flatnonzero(seen[:, TRIES] == 0) if among is None else among
        if not len(items):
            raise ValueError("The user has answered every item. Pass among= to ask some again.")
        chances = each_chance(self._state, *self._predictor, items, seen, self._when_asked(time))
        return int(items[np.abs(chances - (_TARGET if target is None else target)).argmin()])

    def done(self) -> bool:
        if len(self._met) < self._unknown:
            return False
        return sum(item < self._unknown for item in self._recent()) == self._unknown

    def ability(self) -> tuple[float, float]:
        overall = self._state[ALL]
        return float(overall["level"]), math.sqrt(ABILITY_VARIANCE + overall["variance_change"])

    def mastery(self) -> pd.Series:
        if not self._course.n_skills:
            return super().mastery()
        levels = np.empty((self._course.n_skills, 2), np.float32)
        current_levels(self._state, levels)
        easiness = self._tutor.skill_easiness
        return pd.Series(mastery(levels, easiness.to_numpy())[0], easiness.index, name="mastery")

    def unknown_item(self, item_id: int | str) -> int:
        if str(item_id) not in self._strangers:
            problem = (
                f"The model does not know the item {item_id!r}, and takes it for a typical one."
            )
            warn(problem, UnseenIdsWarning)
        return self._stranger(str(item_id))

    def save(self) -> dict[str, Any]:
        rows, recent = np.flatnonzero(self._state["count"]), self._recent()
        # By id, since a model that has folded in new items has codes that this one lacks.
        known = sorted(item for item in recent if item < self._unknown)
        ids = {item: self.catalogue.ids[item] for item in known}
        ids |= {item: text for text, item in self._strangers.items() if item in recent}
        return {
            "rows": rows.tolist(),
            "tallies": base64.b64encode(self._state[rows].tobytes()).decode(),
            "items": [[str(id_), *recent[item]] for item, id_ in ids.items()],
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        state, codes = new_state(self._course.n_skills), self.catalogue.codes
        state[np.array(saved["rows"], np.uint32)] = np.frombuffer(
            base64.b64decode(saved["tallies"]), TALLY
        )
        require(self._is_sound(state), "a tally is out of range")
        self._adopt(state)
        for text, *numbers in saved["items"]:
            tries, n_right, answer, step, in_a_row = map(int, numbers)
            is_sound = 0 <= answer <= min(n_right, 1) and n_right <= tries
            require(
                is_sound and 0 < in_a_row <= tries <= step + 1 <= self._n_answers,
                "a try is out of range",
            )
            item = codes[text] if text in codes else self._stranger(str(text))
            self._met[item] = tries, n_right, answer, step, in_a_row

    def _is_sound(self, state: Array) -> bool:
        overall, used = state[ALL], state[state["count"] > 0]
        means = "surprise", "success", "easiness", "pace", "level", "variance_change", "coupling"
        return bool(
            all((np.abs(state[name]) < 1e9).all() for name in means)
            and (state["item"] <= self._generic_item).all()
            and (used["step"] < overall["count"]).all()
            and ((used["time"] > -LATEST) & (used["time"] <= min(overall["time"], LATEST))).all()
            and overall["variance_change"] > -ABILITY_VARIANCE
            and (state["variance_change"][ALL + 1 :] > -SKILL_VARIANCE).all()
        )

    def _adopt(self, state: Array) -> None:
        self._state, self._n_answers = state, int(state[ALL]["count"])
        self._last_time = float(state[ALL]["time"]) if self._n_answers else -math.inf

    def _stranger(self, text: str) -> int:
        if len(self._strangers) > 3 * HORIZON:
            self._strangers = {
                id_: item for id_, item in self._strangers.items() if item in self._met
            }
        latest = next(reversed(self._strangers.values()), self._unknown)
        return self._strangers.setdefault(text, latest + 1)

    def _repeat(self, item: int) -> Repeat:
        """What `repeats` would give."""
        met = self._met.get(item)
        if met is None or (lag := self._n_answers - met[LAG]) > HORIZON:
            return NEVER
        return met[TRIES], met[N_RIGHT], met[LAST_ANSWER], lag, met[IN_A_ROW] if lag == 1 else 0

    def _recent(self) -> dict[int, Repeat]:
        return {
            item: met for item, met in self._met.items() if self._n_answers - met[LAG] <= HORIZON
        }

    def _when_asked(self, time: Any) -> float:
        if time is not None:
            return self._seconds(time)
        return self._last_time + self._tutor.usual_gap if self._n_answers else 0.0

    def _seconds(self, time: Any) -> float:
        seconds, clock = (0.0, None) if time is None else seconds_of(time)
        if clock != self._clock:
            check_clock(clock, self._clock)
        if seconds < self._last_time:
            raise ValueError(
                f"The time {time} goes back: it is {self._last_time - seconds:,g} seconds before "
                "the user's last answer."
            )
        return seconds
