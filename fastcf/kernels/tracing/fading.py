"""A log-odds that is linear in some figures, and falls with the time that has passed.

With s = log(1 + the time), it falls by `slopes[k]` as s goes from k to k + 1. Equal slopes would
give the log-logistic forgetting curve, whose half-life grows with the linear part.
"""

from fastcf.arrays import Singles
from fastcf.kernels.runtime.jit import inline

N_SLOPES = 20  # the last ends after 15 years, if the time is in seconds
# For what outlasts a sitting, the time counts in these many seconds, so short pauses hardly matter.
SLOW_UNIT = 600.0


@inline
def fall(slopes: Singles, log_time: float) -> float:
    whole = min(int(log_time), N_SLOPES)
    total = slopes[whole] * (log_time - whole) if whole < N_SLOPES else 0.0
    for knot in range(whole):
        total += slopes[knot]
    return total


@inline
def faded(weights: Singles, figures: Singles, log_time: float) -> float:
    """`weights` has the slopes, and then one weight for each figure."""
    total = fall(weights, log_time)
    for at in range(len(figures)):
        total += weights[N_SLOPES + at] * figures[at]
    return total
