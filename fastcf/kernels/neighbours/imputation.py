"""Imputes a dense matrix a few rows at a time, so that all n x n distances never exist at once."""

from collections.abc import Callable

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.kernels.neighbours.bitsets import Bits, by_word, padded, unpack
from fastcf.kernels.neighbours.distances import bit_distances, float_distances, tile
from fastcf.kernels.neighbours.donors import Nearest, nearest_donors
from fastcf.kernels.neighbours.matrix import Matrix, doubles
from fastcf.kernels.neighbours.ranking import FARTHEST
from fastcf.kernels.neighbours.votes import fill_from_bits
from fastcf.kernels.runtime.threads import Span, even_spans, run

Weights = str | Callable[[Floats], Floats]
Metric = Callable[[Array, Array], Floats]

_BYTES_IN_A_CHUNK = 2**24
_STEPS_IN_A_CHUNK = 2e6


def _measurer(receivers: Matrix, donors: Matrix) -> Callable[[Array], Floats]:
    """A function from rows of `receivers` to their mean squared differences from every donor."""
    seen = by_word(donors.bits.seen, donors.values.shape[1])
    if donors.is_binary and receivers.is_binary:
        bits = Bits(seen, by_word(donors.bits.right, donors.values.shape[1]))
        return lambda rows: bit_distances(receivers.bits, rows, bits)
    tiles = tile(donors.with_gaps(np.nan))
    return lambda rows: float_distances(
        receivers.with_gaps(np.nan, rows), receivers.bits.seen[rows], tiles, seen
    )


def _python_measurer(
    receivers: Matrix, donors: Matrix, metric: Metric
) -> Callable[[Array], Floats]:
    unfilled = donors.with_gaps(donors.marker)

    def measure(rows: Array) -> Floats:
        distances = np.full((len(rows), padded(len(unfilled))), np.nan)
        distances[:, : len(unfilled)] = metric(receivers.values[rows], unfilled)
        return distances

    return measure


def _spans(n_rows: int, donors: Matrix, ranks_in_a_row: int) -> list[Span]:
    n_donors, n_columns = donors.values.shape
    worth_a_call = max(_STEPS_IN_A_CHUNK / (n_donors * (n_columns + 16)), 32)
    fit_in_memory = _BYTES_IN_A_CHUNK / (8 * n_donors + 16 * ranks_in_a_row)
    return even_spans(n_rows, int(min(worth_a_call, max(fit_in_memory, 4))))


def nan_distances(
    receivers: Matrix, donors: Matrix, squared: bool, out: Array, threads: int
) -> None:
    """Write the NaN-aware Euclidean distance between each receiver and each donor."""
    measure = _measurer(receivers, donors)
    n_donors, n_columns = donors.values.shape

    def task(first: int, last: int) -> None:
        distances = measure(np.arange(first, last))
        distances *= n_columns
        out[first:last] = (distances if squared else np.sqrt(distances, out=distances))[
            :, :n_donors
        ]

    run(task, _spans(len(out), donors, 0), threads, "Distances")


def knn_impute(
    receivers: Matrix,
    donors: Matrix,
    k: int,
    weights: Weights,
    threads: int,
    metric: Metric | None = None,
    progress: bool | None = None,
) -> None:
    """Fill the gaps of `receivers.values` in place, in every column that has a donor."""
    n_columns = donors.values.shape[1]
    counts, column_means = donors.column_counts, donors.column_means
    gaps = np.bitwise_or.reduce(donors.bits.seen) & ~receivers.bits.seen
    n_gaps = np.bitwise_count(gaps).sum(axis=1)
    needy = np.flatnonzero(n_gaps)
    if not len(needy):
        return
    k = int(min(k, counts.max()))
    measure = (
        _python_measurer(receivers, donors, metric) if metric else _measurer(receivers, donors)
    )
    by_bits = donors.is_binary and weights == "uniform"
    values = np.empty((0, 0)) if by_bits else doubles(donors.values)

    def fill_from_nearest(rows: Array) -> None:
        row, column = np.nonzero(unpack(gaps[rows], n_columns))
        distance, value = nearest = Nearest(np.full((len(row), k), np.nan), np.zeros((len(row), k)))
        magnitudes = np.abs(receivers.with_gaps(0, rows)).max(axis=1) * (not metric)
        seen = donors.bits.seen
        nearest_donors(measure(rows), magnitudes, gaps[rows], values, seen, counts, nearest)
        if weights != "uniform":
            distance[distance == FARTHEST] = np.inf
            distance = distance if metric else np.sqrt(distance * n_columns)
        means = _weighted_means(distance, value, weights, counts[column])
        receivers.values[rows[row], column] = np.where(np.isnan(means), column_means[column], means)

    def task(first: int, last: int) -> None:
        rows = needy[first:last]
        if by_bits:
            given = receivers.values[rows[0] : rows[-1] + 1]
            out, arguments = doubles(given), (donors.bits, counts, column_means, k)
            fill_from_bits(measure(rows), gaps[rows], *arguments, rows - rows[0], out)
            given[:] = out
        else:
            fill_from_nearest(rows)

    # A user's own function need not be safe to call from several threads.
    threads = 1 if metric or callable(weights) else threads
    spans = _spans(len(needy), donors, 0 if by_bits else k * int(n_gaps.max()))
    run(task, spans, threads, "Imputing", progress)


def _weighted_means(distance: Floats, value: Floats, weights: Weights, n_donors: Array) -> Floats:
    """The mean of each gap's nearest donors, or NaN. `n_donors` is how many its column has."""
    if weights == "uniform":
        weight = 1.0 - np.isnan(distance)
    elif isinstance(weights, str):
        # Relative to the nearest, which also gives donors at distance zero all of the weight.
        nearest = distance[:, :1]
        weight = np.divide(
            nearest, distance, out=1.0 * (distance == nearest), where=distance > nearest
        )
    else:
        weight = _call_weights(weights, distance, n_donors)
    with np.errstate(invalid="ignore"):
        return np.einsum("ij,ij->i", weight, value) / np.einsum("ij->i", weight)


def _call_weights(weights: Callable[[Floats], Floats], distance: Floats, n_donors: Array) -> Floats:
    """As in scikit-learn, the function sees no more ranks than the gap's column has donors."""
    weight, empty = np.zeros_like(distance), np.isnan(distance)
    widths = np.where(empty[:, 0], 0, n_donors.clip(max=distance.shape[1]))
    for width in np.unique(widths[widths > 0]):
        weight[widths == width, :width] = weights(distance[widths == width, :width])
    weight[empty | np.isnan(weight)] = 0.0
    return weight
