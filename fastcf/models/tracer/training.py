"""Fits the easiness of the items, and then the networks.

Some users are held out. One network, the scout, never learns from them, and says when to stop and
how far to trust the networks. The others learn from everyone, in step with it. Until training is
over, the held-out users stay out of the items' easiness too: a network can partly work out a
user's own answers from what is left when they are taken away, and the scout has to catch that.
Where users are too few to spare, each one's latest answers are held out instead.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats, Singles
from fastcf.checks import check_memory
from fastcf.covariates.regression import Regression
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.threads import balanced_spans, even_spans, run
from fastcf.kernels.tracing.descent import AVERAGE, CURRENT, Examples, Rates, Trainee, train
from fastcf.kernels.tracing.effects import EFFECT, SUPPORT
from fastcf.kernels.tracing.features import (
    CONSTANT,
    ITEM,
    MOST_FEATURES,
    N_BASIC,
    RATED_LOG_ODDS,
    RETRY,
    describe_rows,
    n_features,
)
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
from fastcf.kernels.tracing.recall import NO_WEIGHTS, Recall, add_recall, recall_rows
from fastcf.kernels.tracing.repeats import TRIES, repeats
from fastcf.models.tracer import leads
from fastcf.models.tracer.easiness import Easiness, estimate_easiness, slots
from fastcf.models.tracer.recall import fit_recall, fit_retention
from fastcf.progress import track


class _Schedule(NamedTuple):
    n_networks: int
    rate: float
    vector_rate: float
    decay_epochs: float  # left alone, a weight would shrink by e in this many
    averaged_epochs: float  # about how far back the running average of the weights reaches
    patience: int  # training stops after so many epochs that are not worthwhile
    worthwhile_gain: float  # in log loss


# All were chosen on users held out of five tutors' training logs. A small log's curve is noisy and
# its epochs are cheap, so it learns more gently and for longer. The flashcards' held-out reviews
# also favoured that.
_GENTLE = _Schedule(
    n_networks=4,
    rate=2e-3,
    vector_rate=0.05,
    decay_epochs=4,
    averaged_epochs=1.0,
    patience=3,
    worthwhile_gain=1e-4,
)
_BRISK = _Schedule(
    n_networks=2,
    rate=1.5e-3,
    vector_rate=0.2,
    decay_epochs=8,
    averaged_epochs=0.3,
    patience=1,
    worthwhile_gain=1.5e-3,
)
_COMMON = 6000  # a token's rate falls as 1 / sqrt(1 + its answers / _COMMON)
_FEWEST_ANSWERS = 10  # for a token to have a vector
_SMALL_LOG = 50_000  # answers

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.12, 40_000
_FEWEST_USERS, _FEWEST_HELD_OUT = 10, 20  # to hold out whole users; answers, to train at all
_SHARE_AS_NEW = 0.05  # on users held out of two tutors' training logs, 0.15 did no better
_MOST_EPOCHS, _LEAST_GAIN = 30, 1e-4
_TRUSTS = np.linspace(0, 1, 6, dtype=np.float32)
_ANSWERS_IN_A_BLOCK = 1_000_000  # whose features are held at once


class Trained(NamedTuple):
    course: Course
    easiness: Easiness
    recall: Recall
    networks: Networks
    n_epochs: int
    prior: Singles  # as in `Sequences`
    of_users: Regression | None
    of_items: Regression | None


def fit(
    answers: Sequences,
    course: Course,
    tables: leads.Explainers,
    longest_answer: float,
    rng: np.random.Generator,
    threads: int,
) -> Trained:
    is_retry = repeats(*answers[:3])[:, TRIES] > 0
    n_held_out = _hold_out(answers.lengths, rng)
    held_out = n_held_out == answers.lengths
    # Easiness and ability each need the other. More rounds than these gained nothing.
    ability = np.zeros(len(is_retry), np.float32)
    found = estimate_easiness(answers, course, is_retry, ability, ~held_out)
    of_users, of_items = None, None
    for is_last in False, True:
        answers.easiness[:] = found.easiness
        if is_last and tables.of_users:
            of_users, prior = leads.of_users(tables.of_users, answers)
            answers = answers._replace(prior=prior)
        ability = abilities(answers, course, threads)
        found = estimate_easiness(answers, course, is_retry, ability, ~held_out)
    if tables.of_items:
        of_skills = answers._replace(easiness=found.easiness - found.profile[:, EFFECT])
        slot = slots(answers.item, is_retry)
        of_items = leads.of_items(tables.of_items, of_skills, slot, ability, ~held_out, rng)
        found = estimate_easiness(answers, course, is_retry, ability, ~held_out, of_items)
    if len(held_out) >= _FEWEST_USERS:
        _make_some_new(found, answers, rng)

    lessons = _Lessons(answers, course, found, n_held_out, longest_answer, rng, threads)
    del found
    course, recall = lessons.course, lessons.recall
    networks, n_epochs = _train(lessons, rng, threads)
    del lessons
    of_items = of_items and of_items._replace(fold=0 * of_items.fold)  # from everybody's answers
    found = estimate_easiness(answers, course, is_retry, ability, np.ones_like(held_out), of_items)
    regressions = of_users, of_items and of_items.regression
    return Trained(course, found, recall, networks, n_epochs, answers.prior, *regressions)


def _make_some_new(found: Easiness, answers: Sequences, rng: np.random.Generator) -> None:
    """Some users meet some items as if nobody had before, so that the networks learn of that."""
    of_users, of_items = rng.random(len(answers.lengths)), rng.random(len(found.prior) // 2)
    is_new = (of_users.repeat(answers.lengths) + of_items[answers.item]) % 1 < _SHARE_AS_NEW
    found.easiness[is_new] -= found.profile[is_new, EFFECT]
    found.profile[is_new] = 0


def _hold_out(lengths: Array, rng: np.random.Generator) -> Array:
    """How many of each user's last answers are held out: all of some random users', if it can."""
    wanted = min(_HELD_OUT_SHARE * lengths.sum(), _MOST_HELD_OUT)
    if len(lengths) < _FEWEST_USERS:
        return (lengths * wanted / lengths.sum()).astype(int) * (wanted >= _FEWEST_HELD_OUT)
    order = rng.permutation(np.flatnonzero(lengths <= max(2 * wanted, lengths.min())))
    count = min(np.cumsum(lengths[order]).searchsorted(wanted) + 1, len(lengths) - 1)
    return lengths * np.isin(np.arange(len(lengths)), order[:count])


class _Lessons:
    """The examples, in blocks of random users. Unless there is only one, they are made afresh."""

    def __init__(
        self,
        answers: Sequences,
        course: Course,
        found: Easiness,
        n_held_out: Array,
        longest_answer: float,
        rng: np.random.Generator,
        threads: int,
    ) -> None:
        self.answers, self.profile = answers._replace(easiness=found.easiness), found.profile
        self.course, self.n_held_out, self.threads = course, n_held_out, threads
        retention = fit_retention(self.answers, course, longest_answer, rng)
        self.recall = Recall(retention, NO_WEIGHTS, NO_WEIGHTS, longest_answer)
        self.width = n_features(len(answers.time) > 0, answers.evidence.shape[1])
        users = rng.permutation(len(n_held_out))
        spans = balanced_spans(answers.lengths[users], _ANSWERS_IN_A_BLOCK)
        self.blocks = [users[first:last] for first, last in spans]
        check_memory(400 * answers.lengths.max(), "The longest user's answers")

        counts = np.zeros(course.tokens.max() + 1, np.int64)
        for block in self.blocks[::-1]:
            examples = None  # so that two are never held
            examples = self.of(block)
            np.add.at(counts, examples.tokens.ravel(), 1)
        assert examples is not None
        if self.width > N_BASIC:
            is_free = ~self._is_held_out(self.blocks[0])
            self.recall = fit_recall(self.recall, examples, is_free, rng)
            add_recall(examples.features, self.recall)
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
        profile = self.profile.take(self.answers.rows_of(users)[1], axis=0)
        seen, longest_answer = repeats(*part[:3]), self.recall.longest_answer
        described = describe_rows(
            part, self.course, seen, profile, known, self.width, longest_answer, self.threads
        )
        recall_rows(part, self.course, self.recall, known, described[0], self.threads)
        if len(self.n_held_out) >= _FEWEST_USERS:  # an item that no other user met has no vector
            described[1][np.ix_(profile[:, SUPPORT] == 0, [ITEM, RETRY])] = 0
        return Examples(*described, part.correct)

    def exam(self) -> Examples:
        users = np.flatnonzero(self.n_held_out)
        rows = self._is_held_out(users)
        examples = self.of(users)
        return examples if rows.all() else Examples._make(part[rows] for part in examples)

    def _is_held_out(self, users: Array) -> Array:
        n_rows = np.column_stack([self.answers.lengths - self.n_held_out, self.n_held_out])[users]
        return np.tile([False, True], len(users)).repeat(n_rows.ravel())

    def epoch(self) -> Iterator[tuple[Examples, Array]]:
        """Each block, and a mask of its held-out rows."""
        for users in self.blocks:
            yield self.whole or self.of(users), self._is_held_out(users)


def _scaling(features: Singles) -> Singles:
    """Each feature's bounds, centre and scale. The bounds keep a network from extrapolating."""
    sample = features[:: 1 + len(features) // 30_000].copy()
    centre = sample.mean(axis=0, dtype=np.float64)
    offsets = sample - centre.astype(np.float32)
    spread = np.sqrt(np.einsum("ij,ij->j", offsets, offsets) / len(sample), dtype=np.float64)
    low = np.maximum(sample.min(axis=0), centre - 6 * spread)
    high = np.minimum(sample.max(axis=0), centre + 6 * spread)
    centre[CONSTANT], spread[CONSTANT] = 0, 1
    return np.array([low, high, centre, 1 / (spread + 0.02)], np.float32)


def new_trainee(n_tokens: int, rng: np.random.Generator) -> Trainee:
    weights = aligned((4, N_WEIGHTS), np.float32)
    layers = weights[CURRENT].view(WEIGHTS)[0]
    layers["first"] = rng.normal(0, 0.09, (MOST_FEATURES, N_HIDDEN))
    layers["second"] = rng.normal(0, N_HIDDEN**-0.5, (N_HIDDEN, N_TOP))
    layers["last"] = rng.normal(0, 0.05, N_TOP)
    return Trainee(weights, aligned((n_tokens, N_HIDDEN), np.float32), np.zeros(1, np.int64))


def _train(lessons: _Lessons, rng: np.random.Generator, threads: int) -> tuple[Networks, int]:
    """The networks of the best epoch, and its number. With 0, the ratings do best alone."""
    n_answers, counts = len(lessons.answers.item), lessons.token_counts
    schedule = _GENTLE if n_answers < _SMALL_LOG else _BRISK
    vector_rates = (schedule.vector_rate / np.sqrt(1 + counts / _COMMON)).astype(np.float32)
    step = min(BATCH / n_answers, 1.0)  # as a share of an epoch
    averaging = min(step / schedule.averaged_epochs, 1.0)
    rates = Rates(schedule.rate, step / schedule.decay_epochs, averaging, vector_rates)
    seeds = rng.integers(2**63, size=schedule.n_networks)
    streams = [np.random.default_rng(seed) for seed in seeds]
    trainees = [new_trainee(len(counts), stream) for stream in streams]
    best, best_epoch = _snapshot(trainees, lessons.scaling, 0.0), 0
    if not lessons.n_held_out.any():
        return best, best_epoch

    def learn(examples: Examples, held_out: Array, member: int, _: int) -> None:
        rows = np.arange(len(held_out)) if member else np.flatnonzero(~held_out)
        streams[member].shuffle(rows)
        train(trainees[member], examples, rows, lessons.scaling, rates)

    exam = lessons.exam()
    plain = _losses(exam, np.zeros(len(exam.correct)))[0]
    best_loss, untrained, gains = plain.mean(dtype=float), best, np.zeros(1)
    last_worthwhile = 0
    for epoch in track(range(1, _MOST_EPOCHS + 1), "Tracer"):
        for block in lessons.epoch():
            run(partial(learn, *block), even_spans(len(trainees), 1), threads)
            del block
        scout = _snapshot(trainees[:1], lessons.scaling, 1.0)
        by_row = _losses(exam, corrections(scout, exam.features, exam.tokens, threads))
        losses = by_row.mean(axis=1, dtype=float)
        if losses.min() < best_loss - schedule.worthwhile_gain:
            last_worthwhile = epoch
        if losses.min() < best_loss - _LEAST_GAIN:
            best = _snapshot(trainees, lessons.scaling, _TRUSTS[losses.argmin()])
            best_loss, best_epoch, gains = losses.min(), epoch, plain - by_row[losses.argmin()]
        if epoch - last_worthwhile >= schedule.patience:
            break
    # The best of many tries gains a little by luck alone, so it must pass its standard error.
    is_real = gains.mean() > gains.std() / np.sqrt(len(gains))
    return (best, best_epoch) if is_real else (untrained, 0)


def _snapshot(trainees: list[Trainee], scaling: Singles, trust: float) -> Networks:
    """The averaged networks, with their corrections multiplied by `trust`."""
    weights = np.concatenate([each.weights[AVERAGE] for each in trainees]).view(WEIGHTS)
    weights["last"] *= trust
    weights["direct"] *= trust
    return Networks(weights, np.stack([each.vectors for each in trainees]), scaling)


def _losses(exam: Examples, correction: Floats) -> Singles:
    """The log loss of each row at each trust."""
    log_odds = exam.features[:, RATED_LOG_ODDS] + _TRUSTS[:, None] * correction.astype(np.float32)
    return np.log1p(np.exp((log_odds * (1 - 2 * exam.correct.view(np.int8))).clip(max=50)))
