"""Imputes a dense matrix a few rows at a time, so that all n x n distances never exist at once."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.kernels.distances import Bits, bit_distances, float_distances, pack, padded, tile
from fastcf.kernels.threads import Span, even_spans, run
from fastcf.kernels.votes import bit_means, nearest_places

Weights = str | Callable[[Floats], Floats]

_BYTES_IN_A_CHUNK = 2**24
_STEPS_IN_A_CHUNK = 2e6


class Matrix:
    """A float matrix and its gaps, with the layouts that the kernels read."""

    def __init__(self, values: Array, gaps: Array) -> None:
        self.values, self.gaps = values, gaps
        self.seen = pack(~gaps)

    @cached_property
    def bits(self) -> Bits | None:
        """The bit sets of a matrix that holds only 0 and 1."""
        for rows in slice(0, 4), slice(None):  # a glance settles most other matrices
            values, gaps = self.values[rows], self.gaps[rows]
            right = values == 1
            if not (right | gaps | (values == 0)).all():
                return None
        return Bits(self.seen, pack(right) & self.seen)

    def with_nan(self, rows: Array | slice = slice(None)) -> Floats:
        """A float64 copy of some rows, with NaN in the gaps."""
        copy = np.array(self.values[rows], np.float64, order="C")
        np.putmask(copy, self.gaps[rows], np.nan)
        return copy


def _measurer(receivers: Matrix, donors: Matrix) -> Callable[[Array], Floats]:
    """A function from rows of `receivers` to their mean squared differences from every donor."""
    if donors.bits and receivers.bits:
        return lambda rows: bit_distances(receivers.bits, rows, donors.bits)
    tiles = tile(donors.with_nan())
    return lambda rows: float_distances(
        receivers.with_nan(rows), receivers.seen.take(rows, axis=1), tiles, donors.seen
    )


def _spans(n_rows: int, donors: Matrix, places_in_a_row: int) -> list[Span]:
    n_donors, n_columns = donors.gaps.shape
    worth_a_call = max(_STEPS_IN_A_CHUNK / (n_donors * (n_columns + 16)), 32)
    fit_in_memory = _BYTES_IN_A_CHUNK / (8 * n_donors + 16 * places_in_a_row)
    return even_spans(n_rows, int(min(worth_a_call, max(fit_in_memory, 4))))


def nan_distances(
    receivers: Matrix, donors: Matrix, squared: bool, out: Array, threads: int
) -> None:
    """Write the NaN-aware Euclidean distance between each receiver and each donor."""
    measure = _measurer(receivers, donors)
    n_donors, n_columns = donors.gaps.shape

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
    metric: Callable[[Array, Array], Floats] | None = None,
    progress: bool | None = None,
) -> None:
    """Fill the gaps of `receivers.values` in place, in every column that has a donor."""
    n_donors, n_columns = donors.gaps.shape
    column_counts = n_donors - np.add.reduce(donors.gaps, axis=0, dtype=np.int32)
    gaps = receivers.gaps & (column_counts > 0)
    needy = np.flatnonzero(gaps.any(axis=1))
    if not len(needy):
        return
    k = int(min(k, column_counts.max()))
    if np.may_share_memory(receivers.values, donors.values):  # filled values must not be donated
        donors = Matrix(donors.values.copy(), donors.gaps)

    def measure_in_python(rows: Array) -> Floats:
        assert metric is not None
        distances = np.full((len(rows), padded(n_donors)), np.nan)
        distances[:, :n_donors] = metric(receivers.values[rows], donors.values)
        return distances

    measure = measure_in_python if metric else _measurer(receivers, donors)
    bits = donors.bits if weights == "uniform" else None
    values = np.empty((0, 0)) if bits else np.require(donors.values, np.float64, "CWA")

    def estimates(rows: Array) -> Floats:
        if bits:
            return bit_means(measure(rows), gaps[rows], bits, column_counts, k)
        wanted = gaps[rows]
        shape = np.count_nonzero(wanted), k
        distance, value = np.full(shape, np.nan), np.zeros(shape)
        nearest_places(measure(rows), wanted, values, donors.seen, column_counts, distance, value)
        if not metric and weights != "uniform":
            distance = np.sqrt(distance * n_columns)
        means = np.empty(wanted.shape)
        means[wanted] = _weighted_means(distance, value, weights)
        return means

    def task(first: int, last: int) -> None:
        rows = needy[first:last]
        receivers.values[rows] = np.where(gaps[rows], estimates(rows), receivers.values[rows])

    # A user's own function need not be safe to call from several threads.
    threads = 1 if metric or callable(weights) else threads
    spans = _spans(len(needy), donors, 0 if bits else k * int(gaps.sum(axis=1).max()))
    run(task, spans, threads, "Imputing", progress)
    _fill_with_column_means(receivers.values, gaps, donors)


def _weighted_means(distance: Floats, value: Floats, weights: Weights) -> Floats:
    """The mean of each row of places, and NaN for one with no donor."""
    empty = np.isnan(distance)
    if weights == "uniform":
        weight = 1.0 - empty
    elif isinstance(weights, str):
        # Relative to the nearest, which also gives donors at distance zero all of the weight.
        nearest = distance[:, :1]
        weight = np.divide(nearest, distance, out=1.0 * (distance == 0), where=distance > 0)
    else:
        weight = np.zeros_like(distance)
        if (some := ~empty[:, 0]).any():
            weight[some] = weights(distance[some])
        weight[empty | np.isnan(weight)] = 0.0
    with np.errstate(invalid="ignore"):
        return np.einsum("ij,ij->i", weight, value) / np.einsum("ij->i", weight)


def _fill_with_column_means(values: Array, gaps: Array, donors: Matrix) -> None:
    lonely = np.isnan(values) & gaps
    columns = np.flatnonzero(lonely.any(axis=0))
    if len(columns):
        seen = ~donors.gaps[:, columns]
        means = np.where(seen, donors.values[:, columns], 0).mean(axis=0, dtype=np.float64)
        values[:, columns] = np.where(
            lonely[:, columns], means / seen.mean(axis=0), values[:, columns]
        )
