"""Sums over chunks of work, in one order on any number of threads."""

from collections.abc import Callable, Sequence

from fastcf.arrays import Floats
from fastcf.kernels.runtime.threads import Span, run


def summed(part: Callable[[int, int], Floats], spans: Sequence[Span], threads: int) -> Floats:
    """The sum of `part(first, last)` over the spans. Only a few parts are held at once."""
    parts: dict[Span, Floats] = {}
    result = None
    for first in range(0, len(spans), 4 * threads):
        wave = spans[first : first + 4 * threads]
        run(lambda *span: parts.update({span: part(*span)}), wave, threads)
        for span in wave:
            result = parts.pop(span) if result is None else result + parts.pop(span)
    assert result is not None
    return result
