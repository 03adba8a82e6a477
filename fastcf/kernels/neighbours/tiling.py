"""Lays donors out for `screening.py`: like rows side by side, in tiles that each have a box."""

from typing import NamedTuple, Self

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Singles, Words
from fastcf.kernels.neighbours.bitsets import TILE, by_word, half_words
from fastcf.kernels.neighbours.distances import tile
from fastcf.kernels.neighbours.matrix import Matrix
from fastcf.kernels.runtime.jit import kernel
from fastcf.kernels.runtime.simd import SINGLES, largest, load, smallest, splat, where
from fastcf.kernels.runtime.special import maximum, minimum

_SAMPLED_ROWS = 16  # of a node, to choose the column that splits it


class Donors(NamedTuple):
    exact: Floats  # with NaN in the gaps, and padded with it to whole vectors
    seen: Words
    tiles: Singles  # centred: [tile, column, donor]
    seen_by_word: Codes
    # [low or high, column, tile]. A column that any of the tile's donors lacks has no bounds.
    boxes: Singles

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        exact, n_columns = matrix.padded(slice(None)), matrix.values.shape[1]
        rough = rough_rows(exact, matrix.column_means)
        order = _like_beside_like(rough)
        tiles, seen = tile(rough.take(order, axis=0)), matrix.bits.seen.take(order, axis=0)
        boxes = np.zeros((2, n_columns, -(-len(tiles) // SINGLES) * SINGLES), np.float32)
        _bound(tiles, boxes)
        return cls(
            exact.take(order, axis=0), seen, tiles, by_word(half_words(seen), n_columns), boxes
        )


def rough_rows(exact: Floats, centre: Floats) -> Singles:
    out = np.empty((len(exact), len(centre)), np.float32)
    return np.subtract(exact[:, : len(centre)], centre, out=out)


def _like_beside_like(rows: Singles) -> Array:
    """The order of a k-d tree's leaves. Each level halves all of its nodes at once."""
    order, size = np.arange(len(rows)), TILE << ((len(rows) - 1) // TILE).bit_length()
    while size > TILE:
        n_whole, half = len(rows) // size, size // 2
        for nodes in order[: n_whole * size].reshape(-1, size), order[None, n_whole * size :]:
            if len(nodes) and nodes.shape[1] > half:
                sample = rows[nodes[:, :: nodes.shape[1] // _SAMPLED_ROWS]]
                sample[np.isnan(sample)] = 0
                keys = rows.take(nodes * rows.shape[1] + sample.var(axis=1).argmax(axis=1)[:, None])
                nodes[:] = np.take_along_axis(nodes, keys.argpartition(half, axis=1), axis=1)
        size = half
    return order


@kernel
def _bound(tiles: Singles, boxes: Singles) -> None:
    for at in range(len(tiles)):
        for column in range(tiles.shape[1]):
            low, high = splat(np.float32(np.inf)), splat(np.float32(-np.inf))
            for lane in range(0, TILE, SINGLES):
                values = load(tiles, (at, column, lane))
                low = minimum(where(values == values, values, -np.inf), low)
                high = maximum(where(values == values, values, np.inf), high)
            boxes[0, column, at], boxes[1, column, at] = smallest(low), largest(high)
