"""Imputes a dense matrix a few rows at a time, so that all n x n distances never exist at once."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from fastcf.arrays import Array, Floats, Words
from fastcf.kernels.neighbours.bitsets import Bits, by_word, half_words, padded, unpack
from fastcf.kernels.neighbours.distances import bit_distances, float_distances, tile
from fastcf.kernels.neighbours.donors import Nearest, nearest_donors
from fastcf.kernels.neighbours.matrix import Matrix, doubles, magnitudes
from fastcf.kernels.neighbours.ranking import FARTHEST
from fastcf.kernels.neighbours.screening import Receivers, screened_donors
from fastcf.kernels.neighbours.tiling import Donors, rough_rows
from fastcf.kernels.neighbours.votes import fill_from_bits
from fastcf.kernels.runtime.threads import Span, even_spans, run

Weights = str | Callable[[Floats], Floats | None]
Metric = Callable[[Array, Array], Floats]
Finder = Callable[[Array, Words, Nearest], None]  # takes some rows and their gaps

# About where screening starts to pay, on Gaussian matrices: so many donors for each gap in a row,
# times k + 3.
_DONORS_FOR_A_NEIGHBOUR = 25
_LARGEST_VALUE = 5e14  # sums of the squares of differences stay finite in single precision
_LAID_OUT: WeakKeyDictionary[Matrix, Donors] = WeakKeyDictionary()  # for each later `transform`
_BYTES_IN_A_CHUNK = 2**24
_STEPS_IN_A_CHUNK = 2e6


def _measurer(receivers: Matrix, donors: Matrix) -> Callable[[Array], Floats]:
    """A function from rows of `receivers` to their mean squared differences from every donor."""
    seen = by_word(donors.bits.seen, donors.values.shape[1])
    if donors.is_binary and receivers.is_binary:
        bits = Bits(seen, by_word(donors.bits.right, donors.values.shape[1]))
        return lambda rows: bit_distances(receivers.bits, rows, bits)
    tiles = tile(donors.with_gaps(np.nan))

    def measure(rows: Array) -> Floats:
        out, values = np.empty((len(rows), seen.shape[1])), receivers.with_gaps(np.nan, rows)
        float_distances(values, receivers.bits.seen[rows], tiles, seen, out)
        return out

    return measure


def _python_measurer(
    receivers: Matrix, donors: Matrix, metric: Metric
) -> Callable[[Array], Floats]:
    unfilled = donors.with_gaps(donors.marker)

    def measure(rows: Array) -> Floats:
        distances = np.full((len(rows), padded(len(unfilled))), np.nan)
        distances[:, : len(unfilled)] = metric(receivers.values[rows], unfilled)
        return distances

    return measure


def _spans(n_rows: int, donors: Matrix, bytes_in_a_row: int, fewest: int = 32) -> list[Span]:
    n_donors, n_columns = donors.values.shape
    worth_a_call = max(_STEPS_IN_A_CHUNK / (n_donors * (n_columns + 16)), fewest)
    return even_spans(n_rows, int(min(worth_a_call, max(_BYTES_IN_A_CHUNK / bytes_in_a_row, 4))))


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

    run(task, _spans(len(out), donors, 8 * n_donors), threads, "Distances")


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
    (n_donors, n_columns), counts = donors.values.shape, donors.column_counts
    gaps = donors.columns_seen & ~receivers.bits.seen
    n_gaps = np.bitwise_count(gaps).sum(axis=1)
    needy = np.flatnonzero(n_gaps)
    if not len(needy):
        return
    k = int(min(k, counts.max()))
    bytes_of_nearest = 16 * k * int(n_gaps.max())

    def measurer() -> Callable[[Array], Floats]:
        return (
            _python_measurer(receivers, donors, metric) if metric else _measurer(receivers, donors)
        )

    if donors.is_binary and weights == "uniform":
        fill = partial(_fill_from_bits, receivers, donors, k, measurer())
        spans = _spans(len(needy), donors, 8 * n_donors)
    elif not metric and _screening_pays(receivers, donors, (k + 3) * n_gaps[needy].mean()):
        fill = partial(
            _fill_from_nearest, receivers, donors, k, weights, _screener(receivers, donors)
        )
        spans = _spans(
            len(needy), donors, bytes_of_nearest + 20 * n_columns, min(len(needy) // 8, 256)
        )
    else:
        find = _ranker(receivers, donors, measurer(), bool(metric))
        fill = partial(_fill_from_nearest, receivers, donors, k, weights, find)
        spans = _spans(len(needy), donors, bytes_of_nearest + 8 * n_donors)

    # A user's own function need not be safe to call from several threads.
    threads = 1 if metric or callable(weights) else threads
    run(lambda a, b: fill(needy[a:b], gaps[needy[a:b]]), spans, threads, "Imputing", progress)


def _fill_from_bits(
    receivers: Matrix,
    donors: Matrix,
    k: int,
    measure: Callable[[Array], Floats],
    rows: Array,
    gaps: Words,
) -> None:
    given = receivers.values[rows[0] : rows[-1] + 1]
    out, columns = doubles(given), (donors.column_counts, donors.column_means)
    fill_from_bits(measure(rows), gaps, donors.bits, *columns, k, rows - rows[0], out)
    if out is not given:
        given[:] = out


def _fill_from_nearest(
    receivers: Matrix,
    donors: Matrix,
    k: int,
    weights: Weights,
    find: Finder,
    rows: Array,
    gaps: Words,
) -> None:
    row, column = np.nonzero(unpack(gaps, donors.values.shape[1]))
    nearest = Nearest(np.full((len(row), k), np.nan), np.zeros((len(row), k)))
    find(rows, gaps, nearest)
    means = _weighted_means(*nearest, weights, donors.column_counts[column])
    means = np.where(np.isnan(means), donors.column_means[column], means)
    receivers.values[rows[row], column] = means


def _ranker(
    receivers: Matrix, donors: Matrix, measure: Callable[[Array], Floats], is_custom: bool
) -> Finder:
    """Finds the nearest donors from all of their exact distances."""
    values = doubles(donors.values)

    def find(rows: Array, gaps: Words, out: Nearest) -> None:
        sizes = magnitudes(receivers.with_gaps(0, rows)) * (not is_custom)
        nearest_donors(
            measure(rows), sizes, gaps, values, donors.bits.seen, donors.column_counts, out
        )
        out.distance[out.distance == FARTHEST] = np.inf
        if not is_custom:
            _to_euclidean(out.distance, values.shape[1])

    return find


def _screening_pays(receivers: Matrix, donors: Matrix, n_neighbours: float) -> bool:
    is_large = len(donors.values) >= _DONORS_FOR_A_NEIGHBOUR * max(n_neighbours, 32)
    is_in_range = is_large and max(receivers.largest, donors.largest) < _LARGEST_VALUE
    return is_in_range and not (donors.is_binary and receivers.is_binary)


def _screener(receivers: Matrix, donors: Matrix) -> Finder:
    """Finds the nearest donors by a screen in single precision."""
    if (laid_out := _LAID_OUT.get(donors)) is None:
        laid_out = _LAID_OUT[donors] = Donors.of(donors)

    def find(rows: Array, gaps: Words, out: Nearest) -> None:
        exact, seen = receivers.padded(rows), half_words(receivers.bits.seen[rows])
        screened_donors(
            Receivers(exact, rough_rows(exact, donors.column_means), seen, gaps), laid_out, out
        )
        _to_euclidean(out.distance, donors.values.shape[1])

    return find


def _to_euclidean(mean_squares: Floats, n_columns: int) -> None:
    np.sqrt(mean_squares * n_columns, out=mean_squares)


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


def _call_weights(
    weights: Callable[[Floats], Floats | None], distance: Floats, n_donors: Array
) -> Floats:
    """As in scikit-learn, the function sees no more ranks than the gap's column has donors."""
    weight, empty = np.zeros_like(distance), np.isnan(distance)
    widths = np.where(empty[:, 0], 0, n_donors.clip(max=distance.shape[1]))
    for width in np.unique(widths[widths > 0]):
        given = weights(distance[widths == width, :width])
        weight[widths == width, :width] = 1.0 if given is None else given
    weight[empty | np.isnan(weight)] = 0.0
    return weight
