"""One Markov chain of the factor model."""

from collections.abc import Sequence

import numpy as np

from fastcf.arrays import Floats, Singles
from fastcf.kernels.factors.priors import SHAPE, Features, sample_prior
from fastcf.kernels.factors.updates import Side, sample_side, widened
from fastcf.kernels.runtime.memory import aligned

# Rates of the gamma priors on the precisions: of the rows, and of each kind of feature's weights.
_ROW_RATE = 0.4
_WEIGHT_RATES = 0.4, 0.05
_START_WEIGHT_SDS = 0.3, 0.05
_START_SD = 0.1
_START_GUESS = 0.15


class Population:
    """The vectors of the users or of the items, with their prior."""

    def __init__(self, side: Side, features: Sequence[Features]) -> None:
        n_rows, width = side.vectors.shape
        self.side = side._replace(vectors=widened(side.vectors))
        self.features = features
        self.mean = aligned((n_rows, width), np.float32)
        self.centre = np.zeros(width, np.float32)
        self.precision = np.full(width, SHAPE / _ROW_RATE, np.float32)
        self.weights = [aligned((len(kind.start) - 1, width), np.float32) for kind in features]

    def start_at(self, biases: Floats, rng: np.random.Generator) -> None:
        vectors, n_factors = self.side.vectors, self.side.n_factors
        vectors[:, :n_factors] = rng.normal(0, _START_SD, (len(vectors), n_factors))
        vectors[:, self.side.bias_lane] = biases
        self.mean[:, self.side.bias_lane] = self.centre[self.side.bias_lane] = biases.mean()

    def sample_vectors(self, partners: Singles, guess: float, seed: int, threads: int) -> float:
        return sample_side(self.side, partners, self.mean, self.precision, guess, seed, threads)

    def sample_prior(self, seed: int, first: bool) -> None:
        state = self.side.vectors, self.mean, self.centre, self.precision, _ROW_RATE
        for kind, (features, weights) in enumerate(zip(self.features, self.weights, strict=True)):
            # Weights start at zero, and their spread would take many sweeps to grow from there.
            rate = _WEIGHT_RATES[kind] + first * len(weights) * _START_WEIGHT_SDS[kind] ** 2 / 2
            sample_prior(*state, *features, weights, rate, seed ^ (kind << 40))


class Chain:
    """Users, items and the guessing floor, each drawn in turn given the others."""

    def __init__(
        self, users: Population, items: Population, n_wrong: int, rng: np.random.Generator
    ) -> None:
        self.users, self.items, self.n_wrong, self.rng = users, items, n_wrong, rng
        self.guess = _START_GUESS

    def update(self, half_sweep: int, threads: int) -> None:
        """Draw the users in an even half of a sweep, and the items in an odd one."""
        own, other = (self.items, self.users) if half_sweep % 2 else (self.users, self.items)
        first_seed, second_seed = (self.rng.bit_generator.random_raw() >> 1 for _ in range(2))
        own.sample_prior(first_seed, half_sweep < 2)
        lucky = own.sample_vectors(other.side.vectors, self.guess, second_seed, threads)
        self.guess = min(self.rng.beta(lucky + 1, self.n_wrong + 2), 0.9)
