"""The Gibbs sampler of the factor model.

With a latent z ~ N(user . item, 1) behind each answer, the probit model is a linear regression
(Albert and Chib, 1993). A sweep draws in turn the users' prior, the users, the guessing floor, and
then the same for the items. `kernels.factors` gives each conditional.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fastcf.arrays import Floats, Rows, Singles
from fastcf.data.grouping import keep_entries, transpose
from fastcf.data.skills import Skills
from fastcf.kernels.factors.priors import SHAPE, Features, sample_prior
from fastcf.kernels.factors.updates import Side, new_side, sample_side, widened
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.threads import even_spans, run
from fastcf.models.factor_model.features import informative
from fastcf.models.factor_model.newcomers import LEAD_RIDGE
from fastcf.progress import track

N_CHAINS = 2

# Rates of the gamma priors on the precisions: of the rows, and of each kind of feature's weights.
_ROW_RATE = 0.4
_WEIGHT_RATES = 0.4, 0.05  # whom a row met; an item's skills
_START_WEIGHT_SDS = 0.3, 0.05
# Factors grow slowly from a narrow start. On six sets' validation answers, 0.2 gained much on one
# against 0.1 and lost on none; from 0.3, unneeded factors were slow to shrink.
START_SD = 0.2
_START_GUESS = 0.15
_LARGEST_GUESS = 0.9
_COST_BETWEEN_PAUSES = 5e6  # in answers; at a pause the bar moves and Ctrl-C is taken


class Layout:
    """The answers and the features of both sides, laid out once for all chains."""

    def __init__(
        self, by_user: Rows, n_items: int, skills: Skills, n_factors: int, n_given: int
    ) -> None:
        """Items from `n_given` on are *sequels*, which a user meets only after a wrong answer.

        Meeting one is then no feature, since it follows from the answers. Nor can one be guessed.
        """
        by_item = transpose(by_user, n_items)
        self.users = new_side(by_user, n_factors, by_user=True)
        self.items = new_side(by_item, n_factors, by_user=False)
        given, holders, self.largest_guess = by_user, by_item, _LARGEST_GUESS
        if n_given < n_items:
            given, holders = (
                keep_entries(by_user, by_user.column < n_given),
                by_item.select(np.arange(n_given)),
            )
            self.largest_guess = 0.0
        items_met, kept = informative(holders, by_user.n_rows)
        self.is_feature = np.bincount(kept, minlength=n_items).astype(np.uint8)  # by item
        users_met = informative(given, n_given)[0]
        scale = np.pad(users_met[2], (0, n_items - n_given), constant_values=1)
        self.user_features, self.item_features = [items_met], [Features(*users_met[:2], scale)]
        if n_skills := len(skills.names):
            self.item_features.append(informative(transpose(skills.by_item, n_skills), n_items)[0])
        self.n_wrong = len(by_user.value) - int(np.count_nonzero(by_user.value))


class SideState:
    """The vectors of the users or of the items, with their prior."""

    def __init__(
        self, side: Side, features: Sequence[Features], biases: Floats, rng: np.random.Generator
    ) -> None:
        n_rows, width = side.vectors.shape
        self.side = side._replace(vectors=widened(side.vectors))
        self.vectors, self.features = self.side.vectors, features
        self.mean = aligned((n_rows, width), np.float32)  # centre + features @ weights
        self.centre = np.zeros(width, np.float32)
        self.precision = np.full(width, SHAPE / _ROW_RATE, np.float32)
        self.weights = [aligned((len(kind.start) - 1, width), np.float32) for kind in features]

        self.leads = np.empty((n_rows, 0), np.float32)
        self.vectors[:, : side.n_factors] = rng.normal(0, START_SD, (n_rows, side.n_factors))
        self.vectors[:, side.bias_lane] = biases
        self.mean[:, side.bias_lane] = self.centre[side.bias_lane] = biases.mean()

    def sample_vectors(self, partners: Singles, guess: float, seed: int, threads: int) -> float:
        """Return the number of right answers that were drawn as lucky guesses."""
        return sample_side(self.side, partners, self.mean, self.precision, guess, seed, threads)

    def follow(self, leads: Floats) -> None:
        """From now on, the prior's mean has a part that is linear in these."""
        centred = leads - leads.mean(axis=0)
        gram = centred.T @ centred + LEAD_RIDGE * np.eye(leads.shape[1])
        self.leads, self._regression = (
            leads.astype(np.float32),
            np.linalg.solve(gram, centred.T).astype(np.float32),
        )
        self._lead_weights = np.zeros((leads.shape[1], len(self.centre)), np.float32)

    def sample_prior(self, seed: int, is_first: bool) -> None:
        if self.leads.size:  # the other features then explain what these leave
            weights = self._regression @ self.vectors
            self.mean += self.leads @ (weights - self._lead_weights)
            self._lead_weights = weights
        state = self.vectors, self.mean, self.centre, self.precision, _ROW_RATE
        for kind, (features, weights) in enumerate(zip(self.features, self.weights, strict=True)):
            rate = _WEIGHT_RATES[kind]
            if is_first:  # weights start at zero, and their spread would be slow to grow from there
                rate += len(weights) * _START_WEIGHT_SDS[kind] ** 2 / 2
            sample_prior(*state, *features, weights, rate, seed ^ (kind << 40))


class Chain:
    """Users, items and the guessing floor, each drawn in turn given the others."""

    def __init__(
        self,
        layout: Layout,
        user_biases: Floats,
        item_biases: Floats,
        seed: int,
        start: np.random.Generator,
    ) -> None:
        self.rng, self.n_wrong = np.random.default_rng(seed), layout.n_wrong
        self.users = SideState(layout.users, layout.user_features, user_biases, start)
        self.items = SideState(layout.items, layout.item_features, item_biases, start)
        self.largest_guess = layout.largest_guess
        self.guess = min(_START_GUESS, self.largest_guess)

    def sweep(self, number: int, threads: int) -> None:
        for own, other in (self.users, self.items), (self.items, self.users):
            prior_seed, seed = (self.rng.bit_generator.random_raw() >> 1 for _ in range(2))
            own.sample_prior(prior_seed, is_first=number == 0)
            n_lucky = own.sample_vectors(other.vectors, self.guess, seed, threads)
            # Of the answers with z < 0, the lucky are right and the rest wrong. Prior: Beta(1, 2).
            self.guess = min(self.rng.beta(n_lucky + 1, self.n_wrong + 2), self.largest_guess)


def run_chains(
    chains: Sequence[Chain], sweeps: range, threads: int, watch: Callable[[int, int, Chain], None]
) -> None:
    """Run the chains side by side. After each sweep, call `watch(sweep, index, chain)`."""
    threads_each = -(-threads // len(chains))

    def advance(sweeps: range, index: int, _: int) -> None:
        for sweep in sweeps:
            chains[index].sweep(sweep, threads_each)
            watch(sweep, index, chains[index])

    cost = chains[0].users.side.cost + chains[0].items.side.cost
    for span in track(even_spans(len(sweeps), int(_COST_BETWEEN_PAUSES / cost)), "FactorModel"):
        run(partial(advance, sweeps[slice(*span)]), even_spans(len(chains), 1), threads)


def pilot_means(chains: Sequence[Chain], n_sweeps: int, threads: int) -> list[Floats]:
    """Run the first sweeps, and give the users' and items' means over the later half of them."""
    sums = [
        np.zeros((len(chains), *side.vectors.shape)) for side in (chains[0].users, chains[0].items)
    ]

    def watch(sweep: int, index: int, chain: Chain) -> None:
        if sweep >= n_sweeps // 2:
            sums[0][index] += chain.users.vectors
            sums[1][index] += chain.items.vectors

    run_chains(chains, range(n_sweeps), threads, watch)
    return [each / (n_sweeps - n_sweeps // 2) for each in sums]
