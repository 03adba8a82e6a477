"""A log's times: their kind, their unit, and what a later time may plausibly be.

Kernels take times in seconds. Where the unit cannot be told, the usual gap between two answers is
taken for ten seconds, so that a log gives much the same model in any unit.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from fastcf.arrays import Floats
from fastcf.data.times import EARLIEST_EPOCH, LATEST, NUMBERS
from fastcf.kernels.tracing.layout import DAY, Sequences
from fastcf.storage.state import Saved

NO_CLOCK = ""
NO_LIMIT = 4 * LATEST

_USUAL_GAP, _GAPS_IN_SECONDS = 10.0, (2, 60)
_UNITS = 1.0, 1e-3, 1e-6, 1e-9  # in seconds
_RECENT_YEARS = 6e8, 4e9  # 1989 to 2096, in seconds from 1970
# An answer may take up to this many usual gaps, within these limits in seconds. In Anki's reviews
# and in algebra05, a longer pause before an answer goes with more errors up to about ten minutes.
_SLOWEST, _LONGEST_ANSWER = 100, (1800.0, 6 * 3600.0)
# A pause is implausible past so many times the log's span, and so many usual gaps: 16 years.
_SPANS, _GAPS = 20, 5e7
_OTHER_PACE, _FEWEST_GAPS = 20, 30  # from minutes to seconds is 60 times, and from days to hours 24

_ANOTHER_UNIT = "Is it in another unit? Give times in the unit that the model was fitted with."


@dataclass(frozen=True)
class Clock:
    kind: Annotated[str, Saved()]  # one of `CLOCKS`, or NO_CLOCK
    usual_gap: Annotated[float, Saved(within=(0, 2 * LATEST))]  # the median, in the log's unit
    scale: Annotated[float, Saved(within=(1e-30, 1e30))]  # from that unit to seconds
    # For numbers, whose unit could change unseen.
    moving_gap: Annotated[float, Saved(within=(0, 2 * LATEST))]  # the median above 0; 0 if unknown
    longest_pause: Annotated[float, Saved(within=(0, NO_LIMIT))]
    earliest: Annotated[float, Saved(within=(-NO_LIMIT, NO_LIMIT))]
    latest: Annotated[float, Saved(within=(-NO_LIMIT, NO_LIMIT))]

    # In seconds: the longest that an answer may take, and how far ahead mastery looks.
    longest_answer: Annotated[float, Saved(within=(0, DAY))]
    next_sitting: Annotated[float, Saved(within=(0, DAY))]
    has_tied_retries: Annotated[bool, Saved()]  # of one item, with one time and one result

    @classmethod
    def of(cls, kind: str | None, answers: Sequences) -> Self:
        unchecked = 0.0, NO_LIMIT, -NO_LIMIT, NO_LIMIT
        sittings = _LONGEST_ANSWER[0], DAY * bool(kind), _has_tied_retries(answers)
        plain, gaps = cls(kind or NO_CLOCK, 0.0, 1.0, *unchecked, *sittings), _gaps(answers)
        if not (gaps > 0).any():
            return plain
        moving = float(np.median(gaps[gaps > 0]))
        first, last = float(answers.time.min()), float(answers.time.max())
        is_from_1970 = first >= max(EARLIEST_EPOCH, last / 2)
        since_1970 = first * is_from_1970
        scale = _seconds_in_a_unit(answers, gaps, moving, since_1970) if kind == NUMBERS else 1.0
        usual = float(np.median(gaps))
        longest_answer = float(np.clip(_SLOWEST * usual * scale, *_LONGEST_ANSWER))
        clock = replace(plain, usual_gap=usual, scale=scale, longest_answer=longest_answer)
        if kind != NUMBERS:
            return clock
        answer = min(moving, _GAPS_IN_SECONDS[1] / scale)
        pause = min(max(_SPANS * (last - first), _GAPS * answer), NO_LIMIT)
        clock = replace(clock, moving_gap=moving, longest_pause=pause)
        if not is_from_1970:
            return clock
        first, last = (float(f"{time:.1e}") for time in (first, last))  # and so nobody's own
        return replace(clock, earliest=first / 10, latest=min(10 * last, NO_LIMIT))

    @property
    def is_coarse(self) -> bool:
        """Whether a real retry could pass for a copy of the try before."""
        return self.has_tied_retries or not self.usual_gap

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

    def next_sitting_after(self, last_times: Any) -> Any:
        """When mastery is judged, after answers at these times. All are in seconds."""
        return last_times + (self.next_sitting or self.usual_gap * self.scale)

    def scaled(self, answers: Sequences) -> Sequences:
        return answers._replace(time=answers.time * self.scale)


def _seconds_in_a_unit(answers: Sequences, gaps: Floats, usual: float, since_1970: float) -> float:
    """Of times that are numbers.

    `usual` is the median of the gaps above 0. `since_1970` is one of the times, or 0 if they do not
    count from it.
    """
    for unit in _UNITS:
        if _RECENT_YEARS[0] < since_1970 * unit < _RECENT_YEARS[1]:
            return unit
    if (gaps > 0).sum() < len(gaps) / 4:  # times that nearly all tie name the day, or the minute
        tick = 60 if _tick_by_the_minute(answers, gaps, usual) else DAY
        return float(np.clip(tick / usual, 1e-12, 1e12))
    for unit in _UNITS[:2]:
        if _GAPS_IN_SECONDS[0] <= usual * unit <= _GAPS_IN_SECONDS[1]:
            return unit
    return float(np.clip(_USUAL_GAP / usual, 1e-12, 1e12))


def _tick_by_the_minute(answers: Sequences, gaps: Floats, tick: float) -> bool:
    """Whether some gaps are far longer than a tick, or the answers that cross one look slow.

    Those would be wrong more often than the others, in runs of ticks with few answers to each.
    """
    moving, is_tick = gaps[gaps > 0], (gaps > 0) & (gaps < 1.5 * tick)
    if np.quantile(moving, 0.99) > 300 * tick:
        return True
    correct = np.delete(answers.correct, answers.start[:-1])
    shortfall = correct.mean() - correct[is_tick].mean()
    is_steady = is_tick.sum() > 0.8 * len(moving) and len(gaps) < 30 * len(moving)
    return bool(is_steady and shortfall > 3 * correct.std() / np.sqrt(is_tick.sum()))


def _has_tied_retries(answers: Sequences) -> bool:
    if not len(answers.time):
        return False
    is_twin = np.diff(answers.time) == 0
    is_twin &= (np.diff(answers.item) == 0) & (np.diff(answers.correct) == 0)
    return bool(np.delete(is_twin, answers.start[1:-1] - 1).sum() > 1 + len(is_twin) / 1000)


def _gaps(answers: Sequences) -> Floats:
    """Between each user's answers."""
    if len(answers.time) < len(answers.start):
        return np.empty(0)
    return np.delete(np.diff(answers.time), answers.start[1:-1] - 1)
