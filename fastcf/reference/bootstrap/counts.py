"""Bootstrap samples as counts, from the SplitMix64 stream of each seed."""

import numpy as np
from numpy.typing import NDArray


def random_words(seed: np.uint64, count: int) -> NDArray[np.uint64]:
    z = seed + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return np.asarray(z ^ (z >> 31), np.uint64)


def bootstrap_counts(seeds: NDArray[np.uint64], n_answers: int) -> NDArray[np.uint8]:
    counts = np.empty((len(seeds), n_answers), np.uint8)
    for member, seed in enumerate(seeds):
        uniform = (random_words(seed, n_answers) >> 11) * 2.0**-53
        counts[member] = np.bincount((uniform * n_answers).astype(np.intp), minlength=n_answers)
    return counts
