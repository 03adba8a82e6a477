"""Quick cycles that bring the fit of a large log near its end. The last cycle is always exact."""

import numpy as np

from fastcf.arrays import Floats
from fastcf.irt.fit.expectation import Point, Sample, Shard, Statistics, statistics_of
from fastcf.irt.model.families import Family
from fastcf.irt.model.grid import Grid
from fastcf.irt.model.population import Population
from fastcf.kernels.irt import rough

# Chosen on simulated logs, by the time of the whole fit.
_FEWEST_ANSWERS = 200_000
_MOST_MARKS = 150  # in a record. More make a posterior so narrow that it falls between the nodes


def pays(sample: Sample, family: Family) -> bool:
    if not family.answers_count_in_full:
        return False
    n_answers, squared_lengths = sample.total(_record_lengths, None)
    marks_each = family.n_outcomes / family.n_items - 1
    return n_answers >= _FEWEST_ANSWERS and squared_lengths / n_answers * marks_each <= _MOST_MARKS


def _record_lengths(shard: Shard) -> Floats:
    lengths = shard.by_user.lengths.astype(float)
    return np.array([lengths.sum(), (lengths * lengths).sum()])


class _CoarseGrid(Grid):
    @property
    def nodes(self) -> Floats:
        return self.abilities(rough.NODES)


def on_fewer_nodes(population: Population) -> Population:
    return population._replace(grid=_CoarseGrid(*population.grid))


def statistics(shard: Shard, point: Point) -> Statistics:
    """Like `expectation.statistics`, for a population `on_fewer_nodes`. No posterior is kept."""
    family, items, population = point
    table = family.log_table(items, population.nodes, shard.threads)
    counts, (log_likelihoods, means, variances) = rough.expectation(
        shard.by_user, table, shard.priors(population), shard.background.weight, shard.threads
    )
    grid = population.grid
    abilities = grid.abilities(means), grid.unit**2 * variances
    return statistics_of(shard, population, counts, log_likelihoods, *abilities)
