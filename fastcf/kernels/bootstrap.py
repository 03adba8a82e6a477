"""Bootstrap samples as counts, drawn from a seed in a way that no library upgrade can change."""

import numpy as np

from fastcf.arrays import Bytes, Words
from fastcf.kernels.jit import inline, kernel


@inline
def random_word(seed: np.uint64, position: int) -> np.uint64:
    """The word at `position` in the SplitMix64 stream of `seed`."""
    z = seed + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def bootstrap_counts(seeds: Words, n_answers: int) -> Bytes:
    """For each seed, how often each answer comes up in `n_answers` draws with replacement."""
    counts = np.zeros((len(seeds), n_answers), np.uint8)
    _draw(np.array(seeds), counts)
    return counts


@kernel
def _draw(seeds: Words, counts: Bytes) -> None:
    n_answers = counts.shape[1]
    for member in range(len(seeds)):
        for draw in range(n_answers):
            uniform = np.int64(random_word(seeds[member], draw) >> np.uint64(11)) * 2.0**-53
            counts[member, np.uint32(uniform * n_answers)] += 1
