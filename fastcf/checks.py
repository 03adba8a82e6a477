"""Checks of parameters and sizes, with messages that name the cause."""

import inspect
import math
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import psutil

from fastcf.remarks import remarks

# Where Linux shows a container its own quota, in versions 2 and 1 of control groups.
_QUOTA_FILES = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]
_PASSED_THROUGH = "fastcf", "functools", "contextlib"  # the last two wrap our own methods


class TooLargeError(ValueError, MemoryError):
    """A request is past a stated limit, or cannot fit in this machine's memory."""


def warn(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's own code that led here."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _PASSED_THROUGH:
        level, frame = level + 1, frame.f_back
    remarks().warnings.append(str(message))
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def refusing_damage(problem: str, advice: str) -> Iterator[None]:
    """Report any failure to make sense of a file as one ValueError: "problem: cause. advice".

    Parsers of binary formats raise almost any type of exception on a damaged file.
    """
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        cause = repr(error) if isinstance(error, LookupError) else str(error) or repr(error)
        raise ValueError(f"{problem}: {cause.rstrip('.')}. {advice}") from error


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def check_count(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    """Return `value`, which must be a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}; got {value!r}.")
    return int(value)


def check_number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, exclusive: bool = False
) -> float:
    """Return `value`, which must be below `high` and at least `low` (above it, if `exclusive`)."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= float(value) < high) or (exclusive and value == low):
        lower = f"above {low:g}" if exclusive else f"at least {low:g}"
        upper = "finite" if high == math.inf else f"below {high:g}"
        raise ValueError(f"{name} must be a number, {lower} and {upper}; got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_memory(n_bytes: float, purpose: str) -> None:
    """Refuse work that needs more memory than the machine has, or than its container may use."""
    if n_bytes <= 2**28:
        return
    limit = total = psutil.virtual_memory().total
    for file in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # there is none, or it says "max"
            limit = min(limit, int(file.read_text()))
    if n_bytes > limit:
        holder = "this machine has" if limit == total else "this container may use"
        raise TooLargeError(
            f"{purpose} would need {n_bytes / 1e9:,.1f} GB of memory, "
            f"and {holder} {limit / 1e9:,.1f} GB."
        )
