"""Items whose positions are known only roughly."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from fastcf.arrays import Array, Floats
from fastcf.irt.model.families.family import Family
from fastcf.kernels.irt.binary import Derivatives

_SHIFTS, _WEIGHTS = [-(3**0.5), 0.0, 3**0.5], [1 / 6, 2 / 3, 1 / 6]  # Gauss-Hermite


def shifted(family: Family, items: Floats, blur: Floats) -> Iterator[tuple[float, Floats]]:
    """Weighted versions of the items, to average over a normal shift of variance `blur`."""
    for shift, weight in zip(_SHIFTS, _WEIGHTS, strict=True):
        yield weight, items + family.is_intercept * family.used * (shift * np.sqrt(blur))


class Blurred(Family):
    """Each log-probability is its mean over a shift of the item's intercepts. See `thin.py`.

    By item, `blur` is that shift's variance; `softening` is the precision that a user loses with
    each answer; and `retained` is the share of the item's information that their doubt leaves.
    """

    retained: Floats
    answers_count_in_full = False

    def __init__(self, sharp: Family, blur: Floats, softening: Floats, retained: Floats) -> None:
        super().__init__(sharp.sizes, sharp.kinds.tolist())
        self._sharp, self.blur, self.softening, self.retained = sharp, blur, softening, retained
        self.used, self.is_long = sharp.used, sharp.is_long
        self.leeway, self.repeat_correlation = sharp.leeway, sharp.repeat_correlation

    @property
    def sharp(self) -> Family:
        return self._sharp

    def lost_precision(self, evidence: Callable[[], csr_array]) -> Floats:
        return evidence() @ self.softening[self.item_of_outcome]

    def beyond_blur(self, covariance: Floats) -> Floats:
        levels = self.is_intercept & self.used
        return covariance - levels[:, None] * levels * self.blur

    def select(self, items: Array) -> Self:
        by_item = self.blur[items], self.softening[items], self.retained[items]
        return type(self)(self.sharp.select(items), *by_item)

    def made_valid(self, items: Floats) -> Floats:
        return self.sharp.made_valid(items)

    def write_log_table(self, items: Floats, nodes: Floats, out: Floats, threads: int) -> Floats:
        out[:], table = 0, np.empty_like(out)
        for weight, version in shifted(self, items, self.blur):
            table = self.sharp.write_log_table(version, nodes, table, threads)
            out += np.multiply(table, weight, out=table)
        return out

    def derivatives(
        self, items: Floats, nodes: Floats, counts: Floats, threads: int
    ) -> Derivatives:
        parts = [
            [weight * part for part in self.sharp.derivatives(version, nodes, counts, threads)]
            for weight, version in shifted(self, items, self.blur)
        ]
        gradient, observed, fisher = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        return Derivatives(gradient, observed, fisher * self.retained)

    def level_scores(self, items: Floats, abilities: Floats) -> Floats:
        versions = shifted(self, items, self.blur)
        return np.sum(
            [weight * self.sharp.level_scores(each, abilities) for weight, each in versions], axis=0
        )
