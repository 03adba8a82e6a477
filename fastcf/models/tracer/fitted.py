"""The state that a `Tracer` saves, its checks, and what follows from it."""

from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd

from fastcf.arrays import Codes, Floats, Singles, UInt8s
from fastcf.checks import require
from fastcf.data.ids import Vocabulary
from fastcf.data.skills import Skills
from fastcf.data.times import CLOCKS, LATEST
from fastcf.kernels.runtime.jit import unchecked
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.tracing.effects import ANSWERS, EFFECT, N_TOTALS, RIGHT, USERS, evidence
from fastcf.kernels.tracing.features import N_COLUMNS, N_FEATURES
from fastcf.kernels.tracing.layout import Sequences, new_state
from fastcf.kernels.tracing.live import next_chance, take_answer
from fastcf.kernels.tracing.network import N_HIDDEN, N_WEIGHTS, WEIGHTS, Networks
from fastcf.kernels.tracing.repeats import NEVER
from fastcf.models.base import Model
from fastcf.models.tracer.course import course_of
from fastcf.models.tracer.easiness import ITEM_VARIANCE
from fastcf.models.tracer.predictor import Predictor
from fastcf.models.tracer.tracker import Tutor
from fastcf.storage.state import Saved
from fastcf.tracking import Catalogue

NO_CLOCK = ""

_MODERATE = -1e4, 1e4  # so that no product of a network's layers overflows


class FittedTracer(Model):
    """The "course" is the items of the fit and a generic one. Its "slots" are two for each item."""

    _users: Annotated[Vocabulary, Saved("users", empty=True)]
    _items: Annotated[Vocabulary, Saved("items")]

    # Every answer that it knows, by user and in order, with its easiness as it was seen then.
    _start: Annotated[Codes, Saved("users + 1")]
    _item: Annotated[Codes, Saved("answers", empty=True)]
    _correct: Annotated[UInt8s, Saved("answers", within=(0, 1), empty=True)]
    _time: Annotated[Floats, Saved("times", within=(-LATEST, LATEST), empty=True)]
    _easiness: Annotated[Singles, Saved("answers", within=_MODERATE, empty=True)]

    _clock: Annotated[str, Saved()]
    _usual_gap: Annotated[float, Saved(within=(0, 2 * LATEST))]

    _skills: Annotated[Skills, Saved()]
    _skill_easiness: Annotated[Floats, Saved("skills + 1", within=_MODERATE)]
    _skill_set: Annotated[Codes, Saved("course")]
    _tokens: Annotated[Codes, Saved("course", N_COLUMNS)]
    _prior: Annotated[Singles, Saved("slots", within=_MODERATE)]
    _totals: Annotated[Floats, Saved("slots", N_TOTALS)]
    _n_trained_items: Annotated[int, Saved()]  # the first; others had no answer

    _weights: Annotated[Singles, Saved("networks", N_WEIGHTS, within=_MODERATE)]
    _vectors: Annotated[Singles, Saved("networks", "tokens", N_HIDDEN, within=_MODERATE)]
    _scaling: Annotated[Singles, Saved(4, N_FEATURES, within=_MODERATE)]
    n_epochs_: Annotated[int, Saved(within=(0, 10**6))]

    @property
    def _history(self) -> Sequences:
        return Sequences(self._start, self._item, self._correct, self._time, self._easiness)

    def _remember(self, answers: Sequences) -> None:
        self._start, self._item, self._correct, self._time, self._easiness = answers

    @cached_property
    def _predictor(self) -> Predictor:
        weights = aligned(self._weights.shape, np.float32)
        weights[:] = self._weights
        networks = Networks(weights.ravel().view(WEIGHTS), self._vectors, self._scaling)
        course = course_of(self._skills, self._skill_set, self._tokens)
        of_slots = evidence(self._totals, ITEM_VARIANCE)
        return Predictor(course, networks, self._prior + of_slots[:, EFFECT], of_slots)

    @cached_property
    def _tutor(self) -> Tutor:
        predictor, skills = self._predictor, self._skills
        identity = (
            self._items.ids[: len(self._tokens) - 1],
            skills.names.ids,
            skills.by_item.column,
            self._tokens,
            self._weights,
            self._totals[: 2 * self._n_trained_items],
        )
        course, _, easiness, _ = predictor
        return Tutor(
            Catalogue(type(self).__name__, self._items.ids, identity),
            predictor,
            self._clock,
            self._usual_gap,
            pd.Series(self._skill_easiness[:-1], skills.names.ids.rename("skill")),
            unchecked(next_chance, new_state(0), *predictor, 0, NEVER, 0.0),
            unchecked(take_answer, new_state(0), course, easiness, 0, NEVER, 0.0, 0),
        )

    def _axis_lengths(self) -> dict[str, int]:
        return {
            "users + 1": len(self._users) + 1,
            "skills + 1": len(self._skills.names) + 1,
            "slots": 2 * len(self._items) + 2,
            "times": len(self._item) if self._clock else 0,
        }

    def _check_state(self) -> None:
        super()._check_state()
        start, totals = self._start.astype(np.int64), self._totals
        require(self._clock in (NO_CLOCK, *CLOCKS), "Tracer.clock is not known")
        is_tiled = start[0] == 0 and start[-1] == len(self._item) and (np.diff(start) > 0).all()
        require(is_tiled, "Tracer.start does not divide the answers among the users")
        falls = np.flatnonzero(np.diff(self._time) < 0) + 1
        require(np.isin(falls, start).all(), "Tracer.time is out of order")
        require((self._item < len(self._items)).all(), "Tracer.item holds a value out of range")
        require(self._tokens.max() < self._vectors.shape[1], "Tracer.tokens is out of range")
        is_nested = 0 < self._n_trained_items < len(self._tokens) <= len(self._items) + 1
        require(is_nested, "Tracer.tokens has the wrong shape")
        are_counts = (totals[:, [USERS, RIGHT]] >= 0) & (totals[:, [RIGHT]] <= totals[:, [ANSWERS]])
        require(are_counts.all(), "Tracer.totals holds a value out of range")
