"""Matrices as bit sets: which cells are present, and which of them hold a one."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Words
from fastcf.kernels.runtime.jit import inline
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import DOUBLES, MASK_WORDS

WORD = 64
TILE = 4 * DOUBLES  # donors whose sums stay in registers


class Bits(NamedTuple):
    """Each is [row, word], in whole masks of words, or else in the layout of `by_word`."""

    seen: Words
    right: Words


def padded(n_rows: int) -> int:
    return -(-n_rows // TILE) * TILE


def word_count(n_columns: int) -> int:
    return -(-n_columns // WORD)


def empty_sets(*shape: int) -> Words:
    """Cleared bits for a matrix, or for a stack of matrices, of this shape."""
    n_words = -(-word_count(shape[-1]) // MASK_WORDS) * MASK_WORDS
    return aligned((*shape[:-1], n_words), np.uint64)


def by_word(sets: Words, n_columns: int) -> Words:
    """The same bits as [word, row], with the rows padded to whole tiles."""
    *stack, n_rows, _ = sets.shape
    turned = aligned((*stack, word_count(n_columns), padded(n_rows)), np.uint64)
    turned[..., :n_rows] = sets[..., : word_count(n_columns)].swapaxes(-1, -2)
    return turned


def unpack(sets: Words, n_columns: int) -> Array:
    """The bits as a boolean matrix."""
    octets = sets.astype("<u8", copy=False).view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=n_columns, bitorder="little").view(bool)


@inline
def has_bit(sets: Words, row: int, column: int) -> bool:
    return (sets[row, np.uint64(column) // np.uint64(WORD)] >> np.uint64(column % WORD)) & 1 != 0
