"""A `Tracer`'s part of a session."""

import base64
import math
import zlib
from collections.abc import Callable, Mapping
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
from fastcf.kernels.tracing.features import final_state
from fastcf.kernels.tracing.layout import ALL, TALLY, Sequences, new_state
from fastcf.kernels.tracing.live import N_REPEAT, each_chance, next_chance, take_answer
from fastcf.kernels.tracing.mastery import Judge, judge_state
from fastcf.kernels.tracing.ratings import ABILITY_VARIANCE, SKILL_VARIANCE
from fastcf.kernels.tracing.repeats import HORIZON, IN_A_ROW, LAG, N_RIGHT, TRIES, repeats
from fastcf.models.base import UnseenIdsWarning
from fastcf.models.tracer.clock import Clock
from fastcf.models.tracer.evidence import one_row, standardised
from fastcf.models.tracer.mastery import mastery_columns
from fastcf.models.tracer.predictor import Predictor
from fastcf.tracking import Catalogue, Tracker

_TARGET = 0.7
_DOUBT = 0.2  # how far a new item's chance may well be from what its skills suggest
_LOG_PAUSES, _HALVINGS = np.linspace(0, 20, 21), 14  # where `due` looks, and how closely


@dataclass(frozen=True)
class Tutor:
    """What all of a model's sessions share."""

    catalogue: Catalogue
    predictor: Predictor
    clock: Clock
    judge: Judge
    skills: pd.Index
    evidence_names: list[str]
    evidence_quantiles: Floats
    is_new: Array  # by item: it came after the fit, and few have answered it since

    @cached_property
    def unmet(self) -> Floats:
        """The record of an item that the user has not met."""
        n_fields = memory.new_memories(0, len(self.evidence_names)).shape[1]
        return np.zeros(N_REPEAT + n_fields * bool(len(self.predictor.recall)))

    @cached_property
    def no_evidence(self) -> Array:
        return np.zeros(len(self.evidence_names), np.float32)

    @cached_property
    def kernels(self) -> tuple[Callable[..., float], Callable[..., Any]]:
        user, (course, _, easiness, *_) = (new_state(0), memory.new_notes(0, 0)), self.predictor
        return (
            unchecked(next_chance, *user, *self.predictor, 0, self.unmet, 0.0),
            unchecked(
                take_answer, *user, course, easiness, 0, self.unmet, 0.0, 0, self.no_evidence
            ),
        )


class TracerTracker(Tracker):
    """Holds a tally for each skill, and a record for each item that the user has met.

    A model with no memories forgets an item after HORIZON answers.
    """

    def __init__(self, tutor: Tutor) -> None:
        self._tutor, self.catalogue, self._clock = tutor, tutor.catalogue, tutor.clock
        self._predictor, self._course = tutor.predictor, tutor.predictor.course
        self._next_chance, self._take_answer = tutor.kernels
        self._unknown, self._unmet = len(tutor.catalogue.ids), tutor.unmet
        self._state = new_state(self._course.n_skills)
        self._notes = memory.new_notes(self._course.n_skills, len(tutor.evidence_names))
        self._n_answers, self._last_time = 0, -math.inf  # that time is in the kernels' unit
        self._records: dict[int, Floats] = {}
        self._strangers: dict[str, int] = {}  # codes for the items that the model does not know

    def catch_up(self, history: Sequences) -> None:
        seen, history = repeats(*history[:3]), self._clock.scaled(history)
        self._adopt(final_state(self._predictor.on_course(history), self._course, seen))
        memories, self._notes = memory.final_memories(history, self._course)
        tries, n_right, in_a_row = seen[:, [TRIES, N_RIGHT, IN_A_ROW]].T
        steps, correct = np.arange(len(seen)), history.correct
        met = np.column_stack([tries + 1, n_right + correct, correct, steps, in_a_row + 1])
        last_tries = dict(zip(history.item.tolist(), met, strict=True))
        self._records = {
            item: np.append(last_tries[item], memories[item])[: len(self._unmet)]
            for item in memories
        }

    def predict(self, item: int, time: Any) -> float:
        record, when = self._records.get(item, self._unmet), self._when_asked(time)
        return self._next_chance(self._state, self._notes, *self._predictor, item, record, when)

    def update(self, item: int, answer: int, time: Any, evidence: Any) -> None:
        when = self._when(time) if self._clock.kind or time is not None else 0.0
        tutor, values = self._tutor, self._tutor.no_evidence
        if evidence is not None:
            values = standardised(
                one_row(evidence, tutor.evidence_names), tutor.evidence_quantiles
            )[0]
        if (record := self._records.get(item)) is None:
            record = self._records[item] = self._unmet.copy()
        course, easiness = self._course, self._predictor.easiness
        self._take_answer(
            self._state, self._notes, course, easiness, item, record, when, answer, values
        )
        self._n_answers, self._last_time = self._n_answers + 1, when
        if not self._n_answers % HORIZON:
            self._records = self._remembered()

    def choose(self, among: Array | None, target: float | None, time: Any) -> int:
        items = np.setdiff1d(range(self._unknown), self._recent()) if among is None else among
        if not len(items):
            raise ValueError("The user has answered every item. Pass among= to ask some again.")
        when, is_new = self._when_asked(time), self._tutor.is_new[items]
        distance = np.abs(self._chances(items, when) - (_TARGET if target is None else target))
        # A new item is never the very nearest, since it looks like the average of its skills. Those
        # that may well be near get their share of the turns. The draw follows from the user's past.
        hopefuls = items[is_new & (distance < distance.min() + _DOUBT)]
        if len(hopefuls):
            rng = np.random.default_rng(zlib.crc32(np.append(self._state["level"], when).tobytes()))
            if rng.random() * (distance < distance.min() + _DOUBT).sum() < len(hopefuls):
                return int(rng.choice(hopefuls))
        return int(items[distance.argmin()])

    def done(self) -> bool:
        return len(self._records) >= self._unknown == len(self._recent())

    def ability(self) -> tuple[float, float]:
        overall = self._state[ALL]
        return float(overall["level"]), math.sqrt(ABILITY_VARIANCE + overall["variance_change"])

    def mastery(self, time: Any) -> pd.DataFrame:
        if not self._course.n_skills:
            return super().mastery(time)
        judged = judge_state(self._state, self._tutor.judge, self._when_asked(time))
        return pd.DataFrame(mastery_columns(judged), self._tutor.skills)

    def due(self, target: float) -> pd.Series:
        if not self._clock.kind or len(self._unmet) == N_REPEAT:
            return super().due(target)
        items = np.array(sorted(self._records), np.int64)

        def has_fallen(log_pauses: Any) -> Array:
            return self._chances(items, self._last_time + np.expm1(log_pauses)) <= target

        fallen = np.array([has_fallen(log_pause) for log_pause in _LOG_PAUSES])
        first = fallen.argmax(axis=0)
        early, late = _LOG_PAUSES[np.maximum(first - 1, 0)], _LOG_PAUSES[first]
        for _ in range(_HALVINGS):
            is_past = has_fallen(middle := (early + late) / 2)
            early, late = np.where(is_past, early, middle), np.where(is_past, middle, late)
        times: Any = (self._last_time + np.expm1(late)) / self._clock.scale
        times[~fallen.any(axis=0)] = np.nan
        if self._clock.kind != NUMBERS:
            is_zoned = self._clock.kind == ZONED_DATES
            times = pd.to_datetime(np.ceil(times), unit="s", utc=is_zoned, errors="coerce")
        ids = pd.Index(self._ids(items.tolist()), name="item_id")
        return pd.Series(times, ids, name="due").sort_values(kind="stable")

    def unknown_item(self, item_id: int | str) -> int:
        if str(item_id) not in self._strangers:
            problem = (
                f"The model does not know the item {item_id!r}, and takes it for a typical one."
            )
            warn(problem, UnseenIdsWarning)
        return self._stranger(str(item_id))

    def save(self) -> dict[str, Any]:
        rows, records = np.flatnonzero(self._state["count"]), self._remembered()
        # By id, since a model that has folded in new items has codes that this one lacks.
        items = sorted(records)
        table = np.array([records[item] for item in items]).reshape(len(items), len(self._unmet))
        last_tries = table[:, :N_REPEAT].astype(int).tolist()
        saved = {
            "rows": rows.tolist(),
            "tallies": _text(self._state[rows].tobytes()),
            "items": [
                [str(id_), *met] for id_, met in zip(self._ids(items), last_tries, strict=True)
            ],
        }
        if len(self._unmet) > N_REPEAT:
            saved |= {"memories": _packed(table[:, N_REPEAT:].T), "notes": _packed(self._notes)}
        return saved

    def restore(self, saved: Mapping[str, Any]) -> None:
        state, codes = new_state(self._course.n_skills), self.catalogue.codes
        state[np.array(saved["rows"], np.uint32)] = np.frombuffer(
            base64.b64decode(saved["tallies"]), TALLY
        )
        require(self._is_sound(state), "a tally is out of range")
        state["item"] = state["item"].clip(
            max=len(self._course.tokens) - 1
        )  # if it was tagged later
        self._adopt(state)
        table = np.tile(self._unmet, (len(saved["items"]), 1))
        if len(self._unmet) > N_REPEAT:
            by_field = table[:, N_REPEAT:].T
            by_field[:] = _unpacked(saved["memories"], by_field.size).reshape(by_field.shape)
            notes = _unpacked(saved["notes"], self._notes.size)
            self._notes.flat[: len(notes)] = notes
            require(memory.are_sound(by_field.T, self._last_time), "a memory is out of range")
        for (text, *numbers), record in zip(saved["items"], table, strict=True):
            record[:N_REPEAT] = tries, n_right, answer, step, in_a_row = list(map(int, numbers))
            is_sound = 0 <= answer <= min(n_right, 1) and n_right <= tries
            require(
                is_sound and 0 < in_a_row <= tries <= step + 1 <= self._n_answers,
                "a try is out of range",
            )
            self._records[codes[text] if text in codes else self._stranger(str(text))] = record

    def _is_sound(self, state: Array) -> bool:
        overall, used = state[ALL], state[state["count"] > 0]
        means = "surprise", "success", "easiness", "pace", "level", "variance_change", "coupling"
        latest = LATEST * self._clock.scale
        return bool(
            all((np.abs(state[name]) < 1e9).all() for name in means)
            and (used["step"] < overall["count"]).all()
            and ((used["time"] > -latest) & (used["time"] <= min(overall["time"], latest))).all()
            and overall["variance_change"] > -ABILITY_VARIANCE
            and (state["variance_change"][ALL + 1 :] > -SKILL_VARIANCE).all()
        )

    def _adopt(self, state: Array) -> None:
        self._state, self._n_answers = state, int(state[ALL]["count"])
        self._last_time = float(state[ALL]["time"]) if self._n_answers else -math.inf

    def _stranger(self, text: str) -> int:
        if len(self._strangers) > len(self._records) + 2 * HORIZON:  # most were only asked about
            self._strangers = {
                id_: item for id_, item in self._strangers.items() if item in self._records
            }
        latest = next(reversed(self._strangers.values()), self._unknown)
        return self._strangers.setdefault(text, latest + 1)

    def _ids(self, items: list[int]) -> list[Any]:
        strangers = {item: text for text, item in self._strangers.items()}
        return [strangers.get(item) or self.catalogue.ids[item] for item in items]

    def _remembered(self) -> dict[int, Floats]:
        since = self._n_answers - HORIZON if len(self._unmet) == N_REPEAT else 0
        return {item: record for item, record in self._records.items() if record[LAG] >= since}

    def _recent(self) -> list[int]:
        """The known items among the last HORIZON answers."""
        since = self._n_answers - HORIZON
        return [i for i, each in self._records.items() if each[LAG] >= since and i < self._unknown]

    def _chances(self, items: Array, when: Any) -> Floats:
        records = self._remembered()
        places = pd.Index(list(records), dtype=np.int64).get_indexer(items)  # -1 is the unmet one
        table, times = np.array([*records.values(), self._unmet]), np.full(len(items), when)
        return each_chance(self._state, self._notes, *self._predictor, items, table, places, times)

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
        if pause < 0:
            raise ValueError(
                f"The time {time} goes back: it is {-pause:,g} before the user's last answer."
            )
        if pause > clock.longest_pause or not clock.earliest <= given <= clock.latest:
            clock.check_time(given, pause)
        return when


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _packed(numbers: Floats) -> str:
    """Like bytes of the numbers go together, which compresses far better."""
    return _text(zlib.compress(numbers.astype("<f8").reshape(-1, 1).view(np.uint8).T.tobytes()))


def _unpacked(text: str, most: int) -> Floats:
    data = zlib.decompressobj().decompress(base64.b64decode(text), 8 * most + 1)
    numbers = np.frombuffer(np.frombuffer(data, np.uint8).reshape(8, -1).T.tobytes(), "<f8")
    require(np.isfinite(numbers).all(), "a memory is out of range")
    return numbers
