"""Bootstrap samples as counts, drawn from a seed in a way that no library upgrade can change."""

import numpy as np

from fastcf.arrays import UInt8s, Words
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.threads import even_spans, run

_DRAWS_IN_A_CHUNK = 250_000


@inline
def random_word(seed: np.uint64, position: int) -> np.uint64:
    """The word at `position` in the SplitMix64 stream of `seed`."""
    z = seed + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def bootstrap_counts(seeds: Words, n_answers: int, threads: int = 1) -> UInt8s:
    """For each seed, how often each answer comes up in `n_answers` draws with replacement."""
    seeds, counts = np.array(seeds), np.zeros((len(seeds), n_answers), np.uint8)
    spans = even_spans(len(seeds), _DRAWS_IN_A_CHUNK // max(n_answers, 1))
    run(lambda first, last: _draw(seeds[first:last], counts[first:last]), spans, threads)
    return counts


@kernel
def _draw(seeds: Words, counts: UInt8s) -> None:
    n_answers, drawn = counts.shape[1], np.empty(256, np.int32)
    for member in range(len(seeds)):
        for first in range(0, n_answers, len(drawn)):
            for n in range(len(drawn)):  # apart from the counting, this vectorises
                word = random_word(seeds[member], first + n)
                drawn[n] = np.int64(word >> np.uint64(11)) * 2.0**-53 * n_answers
            for n in range(min(len(drawn), n_answers - first)):
                counts[member, np.uint32(drawn[n])] += 1
