"""The state that a `Tracer` saves, its checks, and what follows from it."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Codes, Floats, Singles, UInt8s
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
from fastcf.models.base import Saved, require
from fastcf.models.base.session import Live
from fastcf.models.tracer.course import course_of
from fastcf.models.tracer.easiness import ITEM_VARIANCE
from fastcf.models.tracer.predictor import Predictor

NO_CLOCK = ""

_MODERATE = -1e4, 1e4  # so that no product of a network's layers overflows


class FittedTracer(Live):
    """The "course" is the items of the fit and a stand-in. Its "cells" are two for each item."""

    # Every answer that it knows, by user and in order, with its easiness as it was seen then.
    _start: Annotated[Codes, Saved("start", "users + 1")]
    _item: Annotated[Codes, Saved("item", "answers", empty=True)]
    _correct: Annotated[UInt8s, Saved("correct", "answers", within=(0, 1), empty=True)]
    _time: Annotated[Floats, Saved("time", "times", within=(-LATEST, LATEST), empty=True)]
    _easiness: Annotated[Singles, Saved("easiness", "answers", within=_MODERATE, empty=True)]

    _clock: Annotated[str, Saved("clock")]
    _usual_gap: Annotated[float, Saved("usual_gap", within=(0, 2 * LATEST))]

    _skills: Annotated[Skills, Saved("skills")]
    _skill_easiness: Annotated[Floats, Saved("skill_easiness", "skills + 1", within=_MODERATE)]
    _skill_set: Annotated[Codes, Saved("skill_set", "course")]
    _tokens: Annotated[Codes, Saved("tokens", "course", N_COLUMNS)]
    _prior: Annotated[Singles, Saved("prior", "cells", within=_MODERATE)]
    _totals: Annotated[Floats, Saved("totals", "cells", N_TOTALS)]
    _n_trained_items: Annotated[int, Saved("n_trained_items")]  # the first; others had no answer

    _weights: Annotated[Singles, Saved("weights", "networks", N_WEIGHTS, within=_MODERATE)]
    _vectors: Annotated[Singles, Saved("vectors", "networks", "tokens", N_HIDDEN, within=_MODERATE)]
    _scaling: Annotated[Singles, Saved("scaling", 4, N_FEATURES, within=_MODERATE)]
    n_epochs_: Annotated[int, Saved("n_epochs", within=(0, 10**6))]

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
        of_cells = evidence(self._totals, ITEM_VARIANCE)
        return Predictor(course, networks, self._prior + of_cells[:, EFFECT], of_cells)

    @cached_property
    def _next_chance(self) -> Callable[..., float]:
        return unchecked(next_chance, new_state(0), *self._predictor, 0, NEVER, 0.0)

    @cached_property
    def _take_answer(self) -> Callable[..., Any]:
        course, _, easiness, _ = self._predictor
        return unchecked(take_answer, new_state(0), course, easiness, 0, NEVER, 0.0, 0)

    def _identity(self) -> Iterable[Array | pd.Index]:
        trained = self._totals[: 2 * self._n_trained_items]
        ids = self._items.ids[: len(self._tokens) - 1], self._skills.names.ids
        return *ids, self._skills.by_item.column, self._tokens, self._weights, trained

    def _axis_lengths(self) -> dict[str, int]:
        return {
            "users + 1": len(self._users) + 1,
            "skills + 1": len(self._skills.names) + 1,
            "cells": 2 * len(self._items) + 2,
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
