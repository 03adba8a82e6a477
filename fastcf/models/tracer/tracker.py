"""A `Tracer`'s part of a session."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import require, warn
from fastcf.data.times import LATEST, NUMBERS, ZONED_DATES, seconds_of
from fastcf.kernels.runtime.jit import unchecked
from fastcf.kernels.tracing import memory
from fastcf.kernels.tracing.candidates import each_chance
from fastcf.kernels.tracing.features import final_state
from fastcf.kernels.tracing.layout import ALL, DAY, FIRST_MEAN, Sequences, new_state
from fastcf.kernels.tracing.live import N_REPEAT, next_chance, take_answer
from fastcf.kernels.tracing.mastery import Judge, judge_state
from fastcf.kernels.tracing.ratings import ABILITY_VARIANCE, SKILL_VARIANCE
from fastcf.kernels.tracing.recall import final_memories
from fastcf.kernels.tracing.repeats import HORIZON, IN_A_ROW, N_RIGHT, TRIES, repeats
from fastcf.models.base import UnseenIdsWarning
from fastcf.models.tracer import upgrades
from fastcf.models.tracer.clock import Clock
from fastcf.models.tracer.evidence import one_row, standardised
from fastcf.models.tracer.mastery import mastery_columns
from fastcf.models.tracer.packing import Stored, is_moderate, unpacked
from fastcf.models.tracer.predictor import Predictor
from fastcf.models.tracer.records import Records
from fastcf.tracking import Catalogue, Tracker

_TARGET = 0.7
_DOUBT = 0.2  # how far a new item's chance may well be from what its skills suggest
# An older time is more likely a wrong clock than a phone that was offline.
_LATEST_ARRIVAL = 7 * DAY
_LOG_WAITS, _HALVINGS = range(23), 14  # where `due` looks, up to a century on, and how closely


@dataclass(frozen=True)
class Tutor:
    """What all of a model's sessions share."""

    catalogue: Catalogue
    n_fitted_items: int
    predictor: Predictor
    clock: Clock
    judge: Judge
    skills: pd.Index
    evidence_names: list[str]
    evidence_quantiles: Floats
    is_new: Array  # by item: it came after the fit, and few have answered it since
    threads: int

    @cached_property
    def has_memories(self) -> bool:
        return len(self.predictor.recall.in_practice) > 0

    @cached_property
    def record_width(self) -> int:
        return (
            N_REPEAT + memory.new_memories(0, len(self.evidence_names)).shape[1] * self.has_memories
        )

    @cached_property
    def no_evidence(self) -> Array:
        return np.zeros(len(self.evidence_names), np.float32)

    @cached_property
    def kernels(self) -> tuple[Callable[..., float], Callable[..., Any]]:
        user, record, model = (new_state(0), memory.new_notes(0, 0)), np.zeros(1), self.predictor
        learned = model.course, model.easiness, model.recall
        return (
            unchecked(next_chance, *user, model, 0, record, 0.0),
            unchecked(take_answer, *user, *learned, 0, record, 0.0, 0, self.no_evidence),
        )


class TracerTracker(Tracker):
    """Holds a tally for each skill, and a record for each item that the user has met.

    A model with no memories forgets an item after HORIZON answers.
    """

    state_version = 2

    def __init__(self, tutor: Tutor) -> None:
        self._tutor, self.catalogue, self._clock = tutor, tutor.catalogue, tutor.clock
        self._predictor, self._course = tutor.predictor, tutor.predictor.course
        self._next_chance, self._take_answer = tutor.kernels
        self._state = new_state(self._course.n_skills)
        self._notes = memory.new_notes(self._course.n_skills, len(tutor.evidence_names))
        self._n_answers, self._last_time = 0, -math.inf  # that time is in seconds
        self._records = Records(tutor.catalogue, tutor.n_fitted_items, tutor.record_width)

    def begin(self, rating: Array) -> None:
        """A new user, as `Sequences.prior` has them."""
        self._state["level"][ALL], self._state["variance_change"][ALL] = rating

    def catch_up(self, history: Sequences) -> None:
        seen, history = repeats(*history[:3]), self._clock.scaled(history)
        self._adopt(final_state(self._predictor.on_course(history), self._course, seen))
        items, from_end = np.unique(history.item[::-1], return_index=True)
        step = len(seen) - 1 - from_end
        tries, n_right, in_a_row = seen[step][:, [TRIES, N_RIGHT, IN_A_ROW]].T
        correct = history.correct[step]
        records = np.column_stack([tries + 1, n_right + correct, correct, step, in_a_row + 1])
        if self._tutor.has_memories:
            memories, self._notes = final_memories(history, self._course, self._predictor.recall)
            records = np.hstack([records, memories])
        order = np.unique(history.item, return_index=True)[1].argsort()
        self._records.hold(items[order].astype(np.int64), records[order])

    def predict(self, item: int, time: Any) -> float:
        record, when = self._records.table[self._records.place(item)], self._when_asked(time)
        return self._next_chance(self._state, self._notes, self._predictor, item, record, when)

    def update(self, item: int, answer: int, time: Any, evidence: Any) -> None:
        when = self._when(time) if self._clock.kind or time is not None else 0.0
        tutor, model, values = self._tutor, self._predictor, self._tutor.no_evidence
        if evidence is not None:
            values = standardised(
                one_row(evidence, tutor.evidence_names), tutor.evidence_quantiles
            )[0]
        self._take_answer(
            self._state, self._notes, model.course, model.easiness, model.recall,
            item, self._records.to_write(item), when, answer, values,
        )  # fmt: skip
        self._n_answers, self._last_time = self._n_answers + 1, max(when, self._last_time)
        if not tutor.has_memories and not self._n_answers % HORIZON:
            self._records.hold(*self._records.met(since=self._n_answers - HORIZON))

    def choose(self, among: Array | None, target: float | None, time: Any) -> int:
        items = self._not_answered() if among is None else among
        if not len(items):
            raise ValueError("The user has answered every item. Pass among= to ask some again.")
        when, is_new = self._when_asked(time), self._tutor.is_new.take(items, mode="clip")
        chances = self._chances(items, when)
        distance = np.abs(chances - (_TARGET if target is None else target))
        # A new item is never the very nearest, since it looks like the average of its skills. Those
        # that may well be near get their share of the turns. The draw follows from the user's past.
        hopefuls = items[is_new & (distance < distance.min() + _DOUBT)]
        if len(hopefuls):
            rng = np.random.default_rng(zlib.crc32(np.append(self._state["level"], when).tobytes()))
            if rng.random() * (distance < distance.min() + _DOUBT).sum() < len(hopefuls):
                return int(rng.choice(hopefuls))
        return int(items[distance.argmin()])

    def done(self) -> bool:
        return len(self._records) >= len(self.catalogue.ids) and not len(self._not_answered())

    def ability(self) -> tuple[float, float]:
        overall = self._state[ALL]
        return float(overall["level"]), math.sqrt(ABILITY_VARIANCE + overall["variance_change"])

    def mastery(self, time: Any) -> pd.DataFrame:
        if not self._course.n_skills:
            return super().mastery(time)
        when = self._clock.next_sitting_after(self._last_time) if self._n_answers else 0.0
        when = when if time is None else max(when, self._when(time))
        judged = judge_state(self._state, self._tutor.judge, when)
        return pd.DataFrame(mastery_columns(judged), self._tutor.skills)

    def due(self, target: float) -> pd.Series:
        if not self._clock.kind or not self._tutor.has_memories:
            return super().due(target)
        items = self._records.met()[0]
        # The search starts just past this sitting, whose effects say nothing of a later one.
        start = self._last_time + 1.001 * self._clock.longest_answer

        def chances(which: Array, log_waits: Any) -> Floats:
            return self._chances(items[which], start + np.expm1(log_waits))

        log_waits = _first_fall(chances, len(items), target)
        times: Any = np.where(log_waits == 0, self._last_time, start + np.expm1(log_waits))
        order = np.lexsort((chances(np.arange(len(items)), 0.0), times))  # then the weakest first
        times = times[order] / self._clock.scale
        if self._clock.kind != NUMBERS:
            is_zoned = self._clock.kind == ZONED_DATES
            microseconds = np.round(1e6 * times)
            times = pd.to_datetime(microseconds, unit="us", utc=is_zoned, errors="coerce")
        ids = pd.Index(self._records.ids(items[order]), name="item_id")
        return pd.Series(times, ids, name="due")

    def unknown_item(self, item_id: int | str) -> int:
        if str(item_id) not in self._records.strangers:
            problem = (
                f"The model does not know the item {item_id!r}, and takes it for a typical one."
            )
            warn(problem, UnseenIdsWarning)
            self._records.forget_idle_strangers()
        return self._records.stranger(str(item_id))

    def met_item(self, item_id: int | str) -> int | None:
        item = self._records.strangers.get(str(item_id))
        return item if item is not None and self._records.place(item) else None

    def id_of(self, item: int) -> Any:
        return self._records.ids(np.array([item]))[0]

    def save(self) -> str:
        rows = np.flatnonzero(self._state["count"]) if self._n_answers else np.array([ALL])
        since = 0 if self._tutor.has_memories else self._n_answers - HORIZON
        notes = self._notes if self._tutor.has_memories else np.empty(0)
        return Stored(rows, self._state[rows], notes, *self._records.save(since)).packed()

    def restore(self, saved: Any) -> None:
        if isinstance(saved, str):
            stored = unpacked(saved)
        else:
            stored = upgrades.session_from_version_1(saved, len(self._tutor.evidence_names))
        state = new_state(self._course.n_skills)
        require(len(stored.rows) == len(stored.tallies), "the tallies do not match")
        state[stored.rows] = stored.tallies
        require(self._is_sound(state), "a tally is out of range")
        last_place = len(self._course.tokens) - 1
        state["item"] = np.minimum(state["item"], last_place)  # if it was tagged later
        self._adopt(state)
        self._records.restore(stored, self._n_answers, self._last_time)
        notes = stored.notes.reshape(-1, self._notes.shape[1])
        self._notes[: len(notes)] = notes
        amounts = notes[:, [memory.N_SEEN, memory.INFORMATION]]
        require(is_moderate(notes) and (amounts >= 0).all(), "a note is out of range")

    def _is_sound(self, state: Array) -> bool:
        overall, is_used = state[ALL], state["count"] > 0
        means = state.view(np.float32).reshape(len(state), -1)[:, FIRST_MEAN:]
        times, latest = state["time"][is_used], LATEST * self._clock.scale
        return bool(
            (np.abs(means) < 1e9).all()
            and (state["step"][is_used] < overall["count"]).all()
            and ((times > -latest) & (times <= min(overall["time"], latest))).all()
            and overall["variance_change"] > -ABILITY_VARIANCE
            and (state["variance_change"][ALL + 1 :] > -SKILL_VARIANCE).all()
        )

    def _adopt(self, state: Array) -> None:
        self._state, self._n_answers = state, int(state[ALL]["count"])
        self._last_time = float(state[ALL]["time"]) if self._n_answers else -math.inf

    def _not_answered(self) -> Array:
        """The known items that are not among the last HORIZON answers."""
        recent = self._records.met(since=self._n_answers - HORIZON)[0]
        n_known = len(self.catalogue.ids)
        return np.delete(np.arange(n_known), recent[recent < n_known])

    def _chances(self, items: Array, when: Any) -> Floats:
        places = self._records.places(items)
        return each_chance(
            self._state, self._notes, self._predictor, items, self._records.table, places,
            np.full(len(items), when), self._tutor.threads,
        )  # fmt: skip

    def _when_asked(self, time: Any) -> float:
        if time is not None:
            return self._when(time)
        return (
            self._last_time + self._clock.usual_gap * self._clock.scale if self._n_answers else 0.0
        )

    def _when(self, time: Any) -> float:
        clock = self._clock
        given, kind = (0.0, None) if time is None else seconds_of(time)
        if kind != clock.kind:
            clock.check_kind(kind)
        when = given * clock.scale
        pause = (when - self._last_time) / clock.scale if self._n_answers else 0.0
        if self._last_time - when > _LATEST_ARRIVAL:
            raise ValueError(
                f"The time {time} goes back: it is {-pause:,g} before the user's last answer, and "
                "a session takes answers up to a week late. If it is right, give it to fold_in."
            )
        if pause > clock.longest_pause or not clock.earliest <= given <= clock.latest:
            clock.check_time(given, pause)
        return when


def _first_fall(chances: Callable[[Array, Any], Floats], n_items: int, target: float) -> Floats:
    """The log of the wait at which each item's chance first reaches the target, or NaN."""
    late, standing = np.full(n_items, np.nan), np.arange(n_items)
    for log_wait in _LOG_WAITS:
        has_fallen = chances(standing, log_wait) <= target
        late[standing[has_fallen]], standing = log_wait, standing[~has_fallen]
    ahead = np.flatnonzero(late > 0)
    for step in 0.5 ** np.arange(1, _HALVINGS + 1):
        late[ahead] -= step * (chances(ahead, late[ahead] - step) <= target)
    return late
