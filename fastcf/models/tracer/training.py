"""Fits the easiness of the items, and then the networks.

Some users are held out. One network, the scout, never learns from them, and says when to stop and
how far to trust the networks. The others learn from everyone, in step with it. Until training is
over, the held-out users stay out of the items' easiness too: a network can partly work out a
user's own answers from what is left when they are taken away, and the scout has to catch that.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats, Singles
from fastcf.checks import check_memory
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.threads import balanced_spans, even_spans, run
from fastcf.kernels.tracing.descent import AVERAGE, CURRENT, Examples, Rates, Trainee, train
from fastcf.kernels.tracing.features import CONSTANT, N_FEATURES, RATED_LOG_ODDS, describe_rows
from fastcf.kernels.tracing.layout import Course, Sequences
from fastcf.kernels.tracing.network import (
    BATCH,
    N_HIDDEN,
    N_TOP,
    N_WEIGHTS,
    WEIGHTS,
    Networks,
    corrections,
)
from fastcf.kernels.tracing.ratings import abilities
from fastcf.kernels.tracing.repeats import TRIES, repeats
from fastcf.models.tracer.easiness import Easiness, estimate_easiness
from fastcf.progress import track

# All were chosen on users held out of four tutors' training logs, whole and cut to 10,000 answers.
_RATE, _DECAY_EPOCHS = 2e-3, 8  # left alone, a weight would shrink by e in this many epochs
_VECTOR_RATE, _COMMON = 0.12, 300  # a token's rate falls as 1 / sqrt(1 + its answers / _COMMON)
_FEWEST_ANSWERS = 10  # for a token to have a vector
_SMALL_LOG = 50_000  # below this many answers, four networks are averaged instead of two

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.12, 40_000
_MOST_EPOCHS, _LEAST_GAIN = 30, 1e-4
_TRUSTS = np.linspace(0, 1, 6)
_ANSWERS_IN_A_BLOCK = 1_000_000  # whose features are held at once


class Trained(NamedTuple):
    course: Course
    easiness: Easiness
    networks: Networks
    n_epochs: int


def fit(answers: Sequences, course: Course, rng: np.random.Generator, threads: int) -> Trained:
    is_retry = repeats(*answers[:3])[:, TRIES] > 0
    held_out = _hold_out(answers.lengths, rng)
    # Easiness and ability each need the other. More rounds than these gained nothing.
    ability = np.zeros(len(is_retry), np.float32)
    found = estimate_easiness(answers, course, is_retry, ability, ~held_out)
    for _ in range(2):
        ability = abilities(answers._replace(easiness=found.easiness), course, threads)
        found = estimate_easiness(answers, course, is_retry, ability, ~held_out)

    lessons = _Lessons(answers, course, found, held_out, rng, threads)
    del found
    course, (networks, n_epochs) = lessons.course, _train(lessons, rng, threads)
    del lessons
    everyone = np.ones_like(held_out)
    return Trained(
        course, estimate_easiness(answers, course, is_retry, ability, everyone), networks, n_epochs
    )


def _hold_out(lengths: Array, rng: np.random.Generator) -> Array:
    """A mask of random users with about the held-out share of the answers; none of only one."""
    wanted = min(_HELD_OUT_SHARE * lengths.sum(), _MOST_HELD_OUT)
    order = rng.permutation(np.flatnonzero(lengths <= max(2 * wanted, lengths.min())))
    count = min(np.cumsum(lengths[order]).searchsorted(wanted) + 1, len(lengths) - 1)
    return np.isin(np.arange(len(lengths)), order[:count])


class _Lessons:
    """The examples, in blocks of random users. Unless there is only one, they are made afresh."""

    def __init__(
        self,
        answers: Sequences,
        course: Course,
        found: Easiness,
        held_out: Array,
        rng: np.random.Generator,
        threads: int,
    ) -> None:
        self.answers, self.evidence = answers._replace(easiness=found.easiness), found.evidence
        self.course, self.held_out, self.threads = course, held_out, threads
        users = rng.permutation(len(held_out))
        spans = balanced_spans(answers.lengths[users], _ANSWERS_IN_A_BLOCK)
        self.blocks = [users[first:last] for first, last in spans]
        check_memory(400 * answers.lengths.max(), "The longest user's answers")

        counts = np.zeros(course.tokens.max() + 1, np.int64)
        for block in self.blocks[::-1]:
            examples = None  # so that two are never held
            examples = self.of(block)
            np.add.at(counts, examples.tokens.ravel(), 1)
        assert examples is not None
        self.scaling = _scaling(examples.features)

        has_vector = counts >= _FEWEST_ANSWERS
        has_vector[0] = False
        renumbered = (has_vector.cumsum() * has_vector).astype(np.uint32)
        self.course = course._replace(tokens=renumbered[course.tokens])
        self.token_counts = np.append(0, counts[has_vector])
        is_whole = len(self.blocks) == 1
        self.whole = examples._replace(tokens=renumbered[examples.tokens]) if is_whole else None

    def of(self, users: Array) -> Examples:
        part, known = self.answers.of(users), np.zeros(len(users), np.int64)
        evidence = self.evidence.take(self.answers.rows_of(users)[1], axis=0)
        described = describe_rows(
            part, self.course, repeats(*part[:3]), evidence, known, self.threads
        )
        return Examples(*described, part.correct)

    def epoch(self) -> Iterator[tuple[Examples, Array]]:
        """Each block, and a mask of its held-out rows."""
        for users in self.blocks:
            held_out = self.held_out[users].repeat(self.answers.lengths[users])
            yield self.whole or self.of(users), held_out


def _scaling(features: Singles) -> Singles:
    """Each feature's bounds, centre and scale. The bounds keep a network from extrapolating."""
    sample = features[:: 1 + len(features) // 30_000]
    centre, spread = sample.mean(axis=0, dtype=np.float64), sample.std(axis=0, dtype=np.float64)
    low = np.maximum(sample.min(axis=0), centre - 6 * spread)
    high = np.minimum(sample.max(axis=0), centre + 6 * spread)
    centre[CONSTANT], spread[CONSTANT] = 0, 1
    return np.array([low, high, centre, 1 / (spread + 0.02)], np.float32)


def new_trainee(n_tokens: int, rng: np.random.Generator) -> Trainee:
    weights = aligned((4, N_WEIGHTS), np.float32)
    layers = weights[CURRENT].view(WEIGHTS)[0]
    layers["first"] = rng.normal(0, 0.09, (N_FEATURES, N_HIDDEN))
    layers["second"] = rng.normal(0, N_HIDDEN**-0.5, (N_HIDDEN, N_TOP))
    layers["last"] = rng.normal(0, 0.05, N_TOP)
    return Trainee(weights, aligned((n_tokens, N_HIDDEN), np.float32), np.zeros(1, np.int64))


def _train(lessons: _Lessons, rng: np.random.Generator, threads: int) -> tuple[Networks, int]:
    """The networks of the best epoch, and its number. With 0, the ratings do best alone."""
    n_answers, counts = len(lessons.answers.item), lessons.token_counts
    vector_rates = (_VECTOR_RATE / np.sqrt(1 + counts / _COMMON)).astype(np.float32)
    step = min(BATCH / n_answers, 1.0)  # as a share of an epoch
    rates = Rates(_RATE, step / _DECAY_EPOCHS, step, vector_rates)
    seeds = rng.integers(2**63, size=4 if n_answers < _SMALL_LOG else 2)
    streams = [np.random.default_rng(seed) for seed in seeds]
    trainees = [new_trainee(len(counts), stream) for stream in streams]
    best, best_epoch = _snapshot(trainees, lessons.scaling, 0.0), 0
    if not lessons.held_out.any():
        return best, best_epoch

    def learn(examples: Examples, held_out: Array, member: int, _: int) -> None:
        rows = np.arange(len(held_out)) if member else np.flatnonzero(~held_out)
        streams[member].shuffle(rows)
        train(trainees[member], examples, rows, lessons.scaling, rates)

    exam = lessons.of(np.flatnonzero(lessons.held_out))
    best_loss = _losses(exam, np.zeros(len(exam.correct)))[0]
    patience = 3 if n_answers < _SMALL_LOG else 1  # a small log's curve is noisy
    for epoch in track(range(1, _MOST_EPOCHS + 1), "Tracer"):
        for block in lessons.epoch():
            run(partial(learn, *block), even_spans(len(trainees), 1), threads)
            del block
        scout = _snapshot(trainees[:1], lessons.scaling, 1.0)
        losses = _losses(exam, corrections(scout, exam.features, exam.tokens, threads))
        if losses.min() < best_loss - _LEAST_GAIN:
            best = _snapshot(trainees, lessons.scaling, _TRUSTS[losses.argmin()])
            best_loss, best_epoch = losses.min(), epoch
        elif epoch - best_epoch >= patience:
            break
    return best, best_epoch


def _snapshot(trainees: list[Trainee], scaling: Singles, trust: float) -> Networks:
    """The averaged networks, with their corrections multiplied by `trust`."""
    weights = np.concatenate([each.weights[AVERAGE] for each in trainees]).view(WEIGHTS)
    weights["last"] *= trust
    weights["direct"] *= trust
    return Networks(weights, np.stack([each.vectors for each in trainees]), scaling)


def _losses(exam: Examples, correction: Floats) -> Floats:
    """The log loss at each trust."""
    log_odds = exam.features[:, RATED_LOG_ODDS] + _TRUSTS[:, None] * correction
    return np.log1p(np.exp(np.where(exam.correct, -log_odds, log_odds).clip(max=50))).mean(axis=1)
