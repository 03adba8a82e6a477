"""Users' answers as the kernels take them, a chunk at a time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from scipy import sparse

from fastcf.arrays import Array, Floats, Rows
from fastcf.data.responses import NO_RATER
from fastcf.irt.fit.expectation import Sample, Shard
from fastcf.irt.fit.raters.panel import RatedAnswers
from fastcf.irt.fit.repeats import n_repeats, worth
from fastcf.irt.model.population import Background
from fastcf.irt.model.users import NO_MARKING, Marking, Users
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.structure import GENERAL
from fastcf.kernels.irt.propagation import Beliefs, Context, beliefs
from fastcf.kernels.runtime.threads import balanced_spans, run

T = TypeVar("T")

_ANSWERS_IN_A_CHUNK, _MOST_CHUNKS, _MOST_NUMBERS = 5000, 64, 2e6


class Source(Protocol):
    """Records, wherever they are kept."""

    def total(self, function: Callable[..., T], *arguments: Any) -> T:
        """The sum of `function(records, *arguments)`."""


class Chunk(NamedTuple):
    """Some users in a row, with their posteriors."""

    at: Parameters
    answers: Rows  # whose entries keep their numbers
    background: Background
    rater: Array  # by answer, or empty
    context: Context
    found: Beliefs

    @property
    def entries(self) -> slice:
        return slice(self.answers.start[0], self.answers.start[-1])

    @property
    def item(self) -> Array:
        return self.answers.column[self.entries]

    @property
    def user(self) -> Array:
        return np.arange(self.answers.n_rows).repeat(self.answers.lengths)

    @property
    def variances(self) -> Floats:
        """[user, ability]."""
        covariance, is_general = self.found.covariance, self.at.structure.kind == GENERAL
        return covariance[:, 1] if is_general else covariance.diagonal(axis1=1, axis2=2)

    @property
    def by_offset(self) -> Floats:
        """By answer: the derivative of the log-likelihood in its logit."""
        return self.found.scores[:, -2] + self.found.scores[:, -1]

    def along_slopes(self, sets: Array, values: Floats) -> Floats:
        """[set of answers, ability]: the sum of each answer's value times its item's slopes."""
        dimension, slopes = self.at.structure.dimension[self.item], self.at.slopes[self.item]
        places = sets.repeat(slopes.shape[1]), dimension.ravel()
        shape = sets.max(initial=-1) + 1, self.at.structure.size
        return sparse.coo_array(((values[:, None] * slopes).ravel(), places), shape).toarray()

    def times_covariance(self, users: Array, vectors: Floats) -> Floats:
        """Each vector, times its user's posterior covariance."""
        covariance = self.found.covariance[users]
        if self.at.structure.kind != GENERAL:
            return np.einsum("sjk,sk->sj", covariance, vectors)
        shared = covariance[:, 0] / np.sqrt(covariance[:, :1, 0])
        through_general = shared * (shared * vectors).sum(axis=1, keepdims=True)
        return through_general + (covariance[:, 1] - shared**2) * vectors

    def scripts(self) -> "MarkedScripts":
        width = int(self.rater.max(initial=0)) + 2
        keys, script = np.unique(self.user * width + self.rater + 1, return_inverse=True)
        information = self.context.weight * self.found.precision
        pulls = self.along_slopes(script, information)
        user, rater = keys // width, keys % width + NO_RATER
        moves = self.times_covariance(user, pulls)
        left = np.bincount(script, information) - (pulls * moves).sum(axis=1)
        return MarkedScripts(script, user, rater, moves, left.clip(min=0))


class MarkedScripts(NamedTuple):
    """Each has all the marks that one rater gave one user."""

    of_answer: Array
    user: Array
    rater: Array
    moves: Floats  # [script, ability]: of the user's posterior mean, for one logit of severity
    information: Floats  # about the severity, with the abilities unknown


class UserRecords:
    """Some users' answers, with their backgrounds and any raters."""

    def __init__(
        self, answers: Rows, background: Background, threads: int, marking: Marking = NO_MARKING
    ) -> None:
        self.answers, self.background = answers, background
        self.threads, self.marking = threads, marking

    @classmethod
    def of(cls, users: Users, threads: int) -> Self:
        return cls(users.answers, users.background, threads, users.marking)

    def total(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(self, *arguments)

    def select(self, users: Array) -> Self:
        answers, background = self.answers.select(users), self.background.select(users)
        return type(self)(
            answers, background, self.threads, self.marking.of_users(self.answers, users)
        )

    def with_stranger(self, stranger: Background) -> Self:
        """Who comes last, and has no answers."""
        answers = self.answers.padded(self.answers.n_rows + 1)
        background = Background.join([self.background, stranger])
        return type(self)(answers, background, self.threads, self.marking)

    @cached_property
    def n_alike(self) -> tuple[Array, Array]:
        """As `RatedAnswers` has them."""
        if len(self.marking.rater):
            return RatedAnswers(self.answers, self.marking).n_alike
        return n_repeats(self.answers), np.ones(len(self.answers.value), np.uint8)

    def offsets_and_weights(self, at: Parameters, entries: slice) -> tuple[Floats, Floats]:
        n_answers = len(self.answers.value[entries])
        offset, weight, halo = np.zeros(n_answers), np.ones(n_answers), 0.0
        if at.panel is not None and n_answers:
            severity, _, is_ignored = at.panel.look_up(self.marking.rater[entries])
            offset, weight, halo = -severity, 1.0 * ~is_ignored, at.panel.halo
        if at.repeat_correlation or halo:
            weight *= worth([each[entries] for each in self.n_alike], [at.repeat_correlation, halo])
        return offset, weight

    def in_chunks(self, at: Parameters, use: Callable[[Chunk], T]) -> list[T]:
        """`use` of each. The chunks follow from the answers alone."""
        answers, items, size, results = self.answers, at.for_kernels, at.structure.size, {}
        per_user = size * (5 if items.general else size + 3)
        budget = max(_ANSWERS_IN_A_CHUNK, len(answers.column) / _MOST_CHUNKS)
        costs = (answers.lengths + 1) / budget + per_user / _MOST_NUMBERS

        def task(first: int, last: int) -> None:
            part = answers._replace(start=answers.start[first : last + 1])
            entries, users = (
                slice(part.start[0], part.start[-1]),
                self.background.select(slice(first, last)),
            )
            context = Context(
                *at.population.priors(users, size), *self.offsets_and_weights(at, entries)
            )
            found = beliefs(part, items, context)
            results[first] = use(
                Chunk(at, part, users, self.marking.rater[entries], context, found)
            )

        run(task, balanced_spans(costs, 1), self.threads)
        return [results[first] for first in sorted(results)]


class OnShards(NamedTuple):
    """The records of a cluster."""

    sample: Sample

    def total(self, function: Callable[..., T], *arguments: Any) -> T:
        return self.sample.total(_of_records, None, function, arguments)


def _of_records(shard: Shard, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return function(UserRecords(shard.answers, shard.background, shard.threads), *arguments)
