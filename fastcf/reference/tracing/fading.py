"""A log-odds that is linear in some figures, and falls with the time that has passed."""

from typing import Any

import numpy as np

N_SLOPES = 20


def faded(weights: Any, figures: Any, log_time: Any) -> Any:
    passed = (log_time[:, None] - np.arange(N_SLOPES)).clip(0, 1)
    return np.hstack([passed, figures]) @ weights
