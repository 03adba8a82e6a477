"""A reproduced figure, its target and its verdict."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

_HEADINGS = ["Figure", "Published", "Reproduced", "SD (seeds)", "Target", "Verdict"]


class Target(NamedTuple):
    """A closed range that the mean over seeds must fall in."""

    text: str
    low: float = -math.inf
    high: float = math.inf

    def admits(self, value: float) -> bool:
        return bool(self.low <= value <= self.high)


def exactly(value: float) -> Target:
    return Target("every digit", value, value)


def near(value: float, tolerance: float) -> Target:
    return Target(f"{value:.3f} +/- {tolerance:g}", value - tolerance, value + tolerance)


def at_least(value: float) -> Target:
    return Target(f"at least {value:.4f}", low=value)


class Result(NamedTuple):
    name: str
    runs: Any  # a number, or one for each seed
    published: float | None = None
    target: Target | None = None  # None for a figure that is shown but not expected to match

    @property
    def passed(self) -> bool:
        return self.target is not None and self.target.admits(np.mean(self.runs))

    @property
    def verdict(self) -> str:
        verdicts = [] if self.target is None else ["met" if self.passed else "MISSED"]
        # A target may come from elsewhere, and meeting it must not pass for matching the paper.
        if self.published is not None and not (self.target and self.target.admits(self.published)):
            verdicts.append(f"differs by {np.mean(self.runs) - self.published:+.4f}")
        return "; ".join(verdicts)

    @property
    def cells(self) -> list[str]:
        n_runs = np.size(self.runs)
        return [
            self.name,
            "" if self.published is None else f"{self.published:.6f}",
            f"{np.mean(self.runs):.6f}",
            f"{np.std(self.runs, ddof=1):.4f} ({n_runs})" if n_runs > 1 else "",
            self.target.text if self.target else "",
            self.verdict,
        ]


def as_markdown(results: Iterable[Result]) -> str:
    """A table whose columns also line up as plain text."""
    rows = [_HEADINGS, *(result.cells for result in results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
