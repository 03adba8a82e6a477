"""Lays matrices out for `sieve.py`: in whole steps, and with like rows side by side."""

from collections.abc import Callable

import numpy as np

from fastcf.arrays import Array, Floats, Words
from fastcf.kernels.neighbours.donors import Nearest
from fastcf.kernels.neighbours.matrix import Matrix, magnitudes
from fastcf.kernels.neighbours.sieve import (
    LARGEST_STEP,
    TILE,
    SievedDonors,
    SievedRows,
    sieved_donors,
)
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.memory import aligned
from fastcf.numerics import one_blas_thread

_SAMPLED_ROWS = 500
_USUAL_SHARE, _HEADROOM = 0.995, 1.5  # values are clipped at this multiple of that quantile
_AXES, _WORTH_SORTING, _FEWEST_TO_SORT = 6, 0.4, 1000  # axes; their share of the variance; rows


class Sieve:
    """`order` has the `needy` receivers in the order that suits it."""

    def __init__(self, receivers: Matrix, donors: Matrix, needy: Array) -> None:
        self._receivers, (n_donors, n_columns) = receivers, donors.values.shape
        sample = donors.with_gaps(np.nan, slice(None, None, 1 + n_donors // _SAMPLED_ROWS))
        in_order, n_seen = np.sort(sample, axis=0), (~np.isnan(sample)).sum(axis=0)
        self._centre = np.nan_to_num(in_order[n_seen // 2, np.arange(n_columns)])
        sample -= self._centre
        usual = np.quantile(np.abs(np.nan_to_num(sample)), _USUAL_SHARE)
        step = float(max(_HEADROOM * usual / LARGEST_STEP, 1e-100))

        exact, seen = donors.padded(slice(None)), donors.bits.seen
        self.order, self._home = needy, np.zeros(len(receivers.values), np.int64)
        if len(needy) >= _FEWEST_TO_SORT and (place := _projection(sample, self._centre)):
            # Receivers are sorted among the donors, to learn which tile is theirs.
            points = np.vstack([place(exact), place(receivers.padded(needy))])
            merged = _like_beside_like(points, n_donors)
            is_donor = merged < n_donors
            exact, seen = exact[merged[is_donor]], seen[merged[is_donor]]
            self.order = needy[merged[~is_donor] - n_donors]
            self._home[self.order] = (is_donor.cumsum()[~is_donor] - 1).clip(min=0) // TILE
        tiles = aligned((-(-n_donors // TILE), n_columns + 1, 2 * TILE), np.int16)
        _tile(exact, self._centre, step, tiles)
        self._donors = SievedDonors(exact, seen, tiles, donors.column_counts, step)

    def find(self, rows: Array, gaps: Words, out: Nearest) -> Array:
        """As `sieved_donors`, for these receivers."""
        exact, n_columns = self._receivers.padded(rows), len(self._centre)
        keys = np.empty((len(rows), n_columns), np.int32)
        _sort_keys(exact, self._centre, self._donors.step, keys)
        keys.sort(axis=1)
        columns, signs = (keys & 0xFF).astype(np.uint32), 1 - (keys >> 7 & 2)
        steps = ((keys >> 9) * signs).astype(np.int16)
        n_seen = np.bitwise_count(self._receivers.bits.seen[rows]).sum(axis=1, dtype=np.int64)
        some = SievedRows(exact, magnitudes(exact), columns, steps, n_seen, self._home[rows])
        return sieved_donors(some, gaps, self._donors, out)


def _projection(sample: Floats, centre: Floats) -> Callable[[Floats], Array] | None:
    """Onto the first principal axes of a centred sample, if they say enough of a row."""
    filled = np.nan_to_num(sample)
    with one_blas_thread():
        variances, axes = np.linalg.eigh(filled.T @ filled)
    if not variances[-_AXES:].sum() > _WORTH_SORTING * variances.sum():
        return None

    def place(rows: Floats) -> Array:
        centred = rows[:, : len(centre)] - centre
        np.putmask(centred, np.isnan(centred), 0)
        with one_blas_thread():
            return centred @ axes[:, -_AXES:]

    return place


def _like_beside_like(points: Floats, n_donors: int) -> Array:
    """The order of a k-d tree's leaves, each of which has a tile of the first `n_donors` points."""
    leaves, pending = [], [np.arange(len(points))]
    while pending:
        own = pending.pop()
        donors = own[own < n_donors]
        if len(donors) <= TILE:
            leaves.append(own)
            continue
        axis = points[donors[:: 1 + len(donors) // 100]].var(axis=0).argmax()
        own = own[points[own, axis].argsort()]
        n_left = TILE << ((len(donors) - 1) // TILE).bit_length() - 1
        middle = np.flatnonzero(own < n_donors)[n_left]
        pending += [own[middle:], own[:middle]]
    return np.concatenate(leaves)


@inline
def _in_steps(value: float, centre: float, step: float) -> int:
    """0 for NaN."""
    steps = np.rint((value - centre) * (1 / step)) if value == value else 0.0
    return int(min(max(steps, -LARGEST_STEP), LARGEST_STEP))


@kernel
def _sort_keys(rows: Floats, centre: Floats, step: float, keys: Array) -> None:
    """Minus the size in steps (or 1 for a gap), a bit for a positive value, and the column."""
    for row in range(len(rows)):
        for column in range(len(centre)):
            value = rows[row, column]
            steps = _in_steps(value, centre[column], step)
            keys[row, column] = ((value != value) - abs(steps)) << 9 | (steps > 0) << 8 | column


@kernel
def _tile(rows: Floats, centre: Floats, step: float, tiles: Array) -> None:
    for row in range(len(rows)):
        tile, lane, n_seen = row // TILE, row % TILE, 0
        for column in range(len(centre)):
            value = rows[row, column]
            tiles[tile, column, lane] = _in_steps(value, centre[column], step)
            tiles[tile, column, TILE + lane] = -np.int16(value == value)
            n_seen += value == value
        tiles[tile, len(centre), lane] = n_seen
