"""Scores of predictions under a bootstrap of whole users."""

import numpy as np

from fastcf.arrays import Array, Codes, Floats, UInt8s, Words
from fastcf.kernels.bootstrap.counts import bootstrap_counts
from fastcf.kernels.runtime.jit import kernel
from fastcf.kernels.runtime.simd import DOUBLES, convert, load_beside, splat, store
from fastcf.kernels.runtime.threads import even_spans, run


def bootstrap_scores(
    users: Codes, correct: UInt8s, chances: Floats, losses: Floats, seeds: Words, threads: int
) -> Floats:
    """[log loss, AUC, accuracy] by replicate. The same seeds draw the same users for any model."""
    n_users = int(users.max()) + 1
    order = np.argsort(chances)
    ordered = chances[order]
    ends_tie = np.append(ordered[1:] != ordered[:-1], True)
    terms = None, losses, (chances >= 0.5) == correct
    by_user = np.column_stack([np.bincount(users, term, n_users) for term in terms])
    answers = users[order], correct[order], ends_tie
    out = np.empty((3, len(seeds) + DOUBLES))

    def task(first: int, last: int) -> None:
        counts = np.zeros((n_users, DOUBLES), np.uint8)
        counts[:, : last - first] = bootstrap_counts(seeds[first:last], n_users).T
        _score(counts, by_user, *answers, out, first)

    run(task, even_spans(len(seeds), DOUBLES), threads, "Intervals")
    return out[:, : len(seeds)]


@kernel
def _score(
    counts: UInt8s,
    by_user: Floats,
    users: Codes,
    correct: UInt8s,
    ends_tie: Array,
    out: Floats,
    first: int,
) -> None:
    """Score a replicate in each lane, over answers in ascending order of their chance."""
    size = loss = hits = zero = splat(0.0)
    for user in range(len(counts)):
        weight = convert(load_beside(counts, (user, 0), zero), np.float64)
        size += weight * by_user[user, 0]
        loss += weight * by_user[user, 1]
        hits += weight * by_user[user, 2]

    wrong = wrong_below = tied_right = ordered_pairs = zero
    for answer in range(len(users)):
        weight = convert(load_beside(counts, (users[answer], 0), zero), np.float64)
        right = weight * correct[answer]
        tied_right, wrong = tied_right + right, wrong + (weight - right)
        if ends_tie[answer]:
            ordered_pairs += tied_right * (wrong + wrong_below)  # twice over; a tie counts half
            wrong_below, tied_right = wrong, zero
    store(out, (0, first), loss / size)
    store(out, (1, first), ordered_pairs / (wrong * (size - wrong) * 2.0))
    store(out, (2, first), hits / size)
