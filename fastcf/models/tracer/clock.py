"""A log's times: their kind, their unit, and what a later time may plausibly be.

Kernels take times in a unit of the model's own, in which the usual gap between two answers is ten
"seconds". So a log gives the same model in seconds, milliseconds or days.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from fastcf.arrays import Floats
from fastcf.data.times import EARLIEST_EPOCH, LATEST, NUMBERS
from fastcf.kernels.tracing.layout import Sequences
from fastcf.storage.state import Saved

NO_CLOCK = ""
NO_LIMIT = 4 * LATEST

_USUAL_GAP, _DAY = 10.0, 86_400.0
# A pause is implausible past so many times the log's span, and so many usual gaps: 16 years.
_SPANS, _GAPS = 20, 5e7
_OTHER_PACE, _FEWEST_GAPS = 20, 30  # from minutes to seconds is 60 times, and from days to hours 24

_ANOTHER_UNIT = "Is it in another unit? Give times in the unit that the model was fitted with."


@dataclass(frozen=True)
class Clock:
    kind: Annotated[str, Saved()]  # one of `CLOCKS`, or NO_CLOCK
    usual_gap: Annotated[float, Saved(within=(0, 2 * LATEST))]  # the median, in the log's unit
    scale: Annotated[float, Saved(within=(1e-30, 1e30))]  # from that unit to the kernels'
    # For numbers, whose unit could change unseen.
    moving_gap: Annotated[float, Saved(within=(0, 2 * LATEST))]  # the median above 0; 0 if unknown
    longest_pause: Annotated[float, Saved(within=(0, NO_LIMIT))]
    earliest: Annotated[float, Saved(within=(-NO_LIMIT, NO_LIMIT))]
    latest: Annotated[float, Saved(within=(-NO_LIMIT, NO_LIMIT))]

    @classmethod
    def unchecked(cls, kind: str, usual_gap: float, scale: float = 1.0) -> Self:
        return cls(kind, usual_gap, scale, 0.0, NO_LIMIT, -NO_LIMIT, NO_LIMIT)

    @classmethod
    def of(cls, kind: str | None, answers: Sequences) -> Self:
        gaps = _gaps(answers)
        if not (gaps > 0).any():
            return cls.unchecked(kind or NO_CLOCK, 0.0)
        usual, moving = float(np.median(gaps)), float(np.median(gaps[gaps > 0]))
        # Where nearly all times tie, they name the sitting and not the answer.
        scale = float(
            np.clip((_DAY if np.mean(gaps > 0) < 0.25 else _USUAL_GAP) / moving, 1e-12, 1e12)
        )
        if kind != NUMBERS:
            return cls.unchecked(kind or NO_CLOCK, usual, scale)
        first, last = float(answers.time.min()), float(answers.time.max())
        pause = min(max(_SPANS * (last - first), _GAPS * _USUAL_GAP / scale), NO_LIMIT)
        if first < max(EARLIEST_EPOCH, last / 2):
            return cls(kind, usual, scale, moving, pause, -NO_LIMIT, NO_LIMIT)
        return cls(kind, usual, scale, moving, pause, first / 10, min(10 * last, NO_LIMIT))

    def check_kind(self, given: str | None) -> None:
        if given is None:
            raise ValueError(
                "The time is missing. This model was fitted with times, so answers need one."
            )
        if not self.kind:
            raise ValueError(
                "This model was fitted without times, so it cannot use one. Leave it out."
            )
        if given != self.kind:
            raise ValueError(
                f"The times are mixed: these are {given}, and the model's are {self.kind}."
            )

    def check_time(self, time: float, pause: float) -> None:
        """`pause` is since the user's last answer, and 0 if they have none."""
        if not self.earliest <= time <= self.latest:
            raise ValueError(
                f"The time {time:,.0f} is far from those of the fit, which lay near "
                f"{10 * self.earliest:,.0f}. {_ANOTHER_UNIT}"
            )
        if pause > self.longest_pause:
            raise ValueError(
                f"The time {time:,g} is {pause:,g} after the user's last answer, and the usual gap "
                f"is {self.moving_gap:,g}. {_ANOTHER_UNIT}"
            )

    def check_times(self, times: Floats, pauses: Floats) -> None:
        for row in times.argmin(), times.argmax(), pauses.argmax():
            self.check_time(times[row], pauses[row])

    def check_pace(self, answers: Sequences) -> None:
        gaps = _gaps(answers)
        fewest = max(_FEWEST_GAPS, len(gaps) / 4 if self.usual_gap else 0)  # ties hide the pace
        if self.moving_gap and len(gaps := gaps[gaps > 0]) >= fewest:
            ratio = np.median(gaps) / self.moving_gap
            if not 1 / _OTHER_PACE < ratio < _OTHER_PACE:
                raise ValueError(
                    f"The usual gap between these answers is {np.median(gaps):,g}, and in the fit "
                    f"it was {self.moving_gap:,g}. {_ANOTHER_UNIT}"
                )

    def scaled(self, answers: Sequences) -> Sequences:
        return answers._replace(time=answers.time * self.scale)


def _gaps(answers: Sequences) -> Floats:
    """Between each user's answers."""
    if len(answers.time) < len(answers.start):
        return np.empty(0)
    return np.delete(np.diff(answers.time), answers.start[1:-1] - 1)
