"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def track(
    steps: Iterable[T], label: str, total: int | None = None, show: bool | None = None
) -> Iterable[T]:
    """`steps`, with a bar. By default it appears only on a terminal, and only after a second."""
    if not (on_terminal() if show is None else show):
        return steps
    from tqdm import tqdm

    return tqdm(steps, desc=label, total=total, delay=0 if show else 1, leave=False)
