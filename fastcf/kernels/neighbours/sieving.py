"""Lays matrices out for `sieve.py`: in whole steps, and with like rows side by side."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastcf.arrays import Array, Floats, Words
from fastcf.blas import one_blas_thread
from fastcf.kernels.neighbours.candidates import TILE, Candidates, no_candidates, room_for
from fastcf.kernels.neighbours.donors import Nearest
from fastcf.kernels.neighbours.matrix import Matrix, magnitudes
from fastcf.kernels.neighbours.sieve import (
    LARGEST_STEP,
    SievedDonors,
    SievedRows,
    count_wanted,
    sieve_mutually,
    sieved_donors,
)
from fastcf.kernels.runtime.jit import inline, kernel
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.threads import run_in_turn

_SAMPLED_ROWS = 500
_USUAL_SHARE, _HEADROOM = 0.995, 1.5  # values are clipped at this multiple of that quantile
_AXES, _WORTH_SORTING, _FEWEST_TO_SORT = 6, 0.4, 1000  # axes; their share of the variance; rows
_MOSTLY_NEEDY = 0.7  # below about this share of rows with gaps, sieving just those is less work
_MOST_CANDIDATES = 2**25  # of eight bytes, which a mutual sieve holds for all rows at once
_MOST_BLOCKS, _TILES_IN_A_BLOCK = 32, (4, 32)  # enough meetings for all threads, and none tiny


class Sieve:
    """`order` has the receivers that have `gaps`, in the order that suits it."""

    def __init__(self, receivers: Matrix, donors: Matrix, gaps: Words, k: int) -> None:
        self._receivers, self._gaps, self._k = receivers, gaps, k
        self._are_donors = receivers.bits is donors.bits  # as in fit_transform
        self._sieved: tuple[SievedRows, Candidates] | None = None
        n_donors, n_columns = donors.values.shape
        sample = donors.with_gaps(np.nan, slice(None, None, 1 + n_donors // _SAMPLED_ROWS))
        in_order, n_seen = np.sort(sample, axis=0), (~np.isnan(sample)).sum(axis=0)
        self._centre = np.nan_to_num(in_order[n_seen // 2, np.arange(n_columns)])
        sample -= self._centre
        usual = np.quantile(np.abs(np.nan_to_num(sample)), _USUAL_SHARE)
        step = float(max(_HEADROOM * usual / LARGEST_STEP, 1e-100))

        exact, needy = donors.padded(slice(None)), np.flatnonzero(gaps.any(axis=1))
        self._donor_order, self._place = self._arranged(exact, needy, sample)
        self.order = needy[self._place[needy].argsort(kind="stable")]
        exact, seen = exact[self._donor_order], donors.bits.seen[self._donor_order]
        tiles = aligned((-(-n_donors // TILE), n_columns + 1, 2 * TILE), np.int16)
        _tile(exact, self._centre, step, tiles)
        self._donors = SievedDonors(exact, seen, tiles, donors.column_counts, step)

    def _arranged(self, donors: Floats, needy: Array, sample: Floats) -> tuple[Array, Array]:
        """The donors' order, and each receiver's place in it."""
        order, place = np.arange(len(donors)), np.zeros(len(self._gaps), np.int64)
        if len(needy) >= _FEWEST_TO_SORT and (project := _projection(sample, self._centre)):
            others = [] if self._are_donors else [project(self._receivers.padded(needy))]
            merged = _like_beside_like(np.vstack([project(donors), *others]), len(donors))
            is_donor = merged < len(donors)
            order, n_before = merged[is_donor], is_donor.cumsum()[~is_donor]
            place[needy[merged[~is_donor] - len(donors)]] = (n_before - 1).clip(min=0)
        if self._are_donors:
            place[order] = np.arange(len(donors))
        return order, place

    def sieve_pairs_once(self, threads: int, progress: bool | None) -> None:
        """Where the receivers are the donors, and it pays, do the sieving for every `find` now."""
        if not self._are_donors or len(self.order) < _MOSTLY_NEEDY * len(self._gaps):
            return
        wanted = self._wanted(self._gaps[self._donor_order])
        if len(wanted) * room_for(wanted) <= _MOST_CANDIDATES:
            self._sieved = rows, found = self._laid_out(
                self._donor_order, self._donors.exact, wanted
            )
            size, meetings = _league(len(self._donors.tiles))
            meet = partial(sieve_mutually, rows, self._donors, found, size)
            run_in_turn(meet, meetings, threads, "Comparing rows", progress)

    def find(self, rows: Array, gaps: Words, out: Nearest) -> Array:
        """As `sieved_donors`, for these receivers."""
        if self._sieved:
            (laid_out, found), places = self._sieved, self._place[rows]
        else:
            laid_out, found = self._laid_out(rows, self._receivers.padded(rows), self._wanted(gaps))
            places = np.arange(len(rows))
        return sieved_donors(laid_out, places, gaps, self._donors, found, bool(self._sieved), out)

    def _wanted(self, gaps: Words) -> Array:
        count_wanted(self._k, gaps, self._donors, wanted := np.empty(len(gaps), np.int64))
        return wanted * gaps.any(axis=1)

    def _laid_out(self, rows: Array, exact: Floats, wanted: Array) -> tuple[SievedRows, Candidates]:
        keys = np.empty((len(rows), len(self._centre)), np.int32)
        _sort_keys(exact, self._centre, self._donors.step, keys)
        keys.sort(axis=1)
        columns, signs = (keys & 0xFF).astype(np.uint32), 1 - (keys >> 7 & 2)
        steps = ((keys >> 9) * signs).astype(np.int16)
        n_seen = np.bitwise_count(self._receivers.bits.seen[rows]).sum(axis=1, dtype=np.int64)
        laid_out = SievedRows(exact, magnitudes(exact), columns, steps, self._place[rows] // TILE)
        return laid_out, no_candidates(wanted, n_seen)


def _league(n_tiles: int) -> tuple[int, list[tuple[int, int]]]:
    """The tiles in a block, and the pairs of blocks in rounds, with the nearest first."""
    size = int(np.clip(1 << (n_tiles // _MOST_BLOCKS).bit_length(), *_TILES_IN_A_BLOCK))
    blocks = range(-(-n_tiles // size))
    pairs = ((one, one ^ flipped) for flipped in range(2 * len(blocks)) for one in blocks)
    return size, [(one, other) for one, other in pairs if one <= other < len(blocks)]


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
