"""Matrices as bit sets: which pairs are present, and which of them hold a one."""

from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Words
from fastcf.kernels.runtime.jit import inline
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import BLOCK_WORDS, SINGLES

WORD = 64
TILE = 4 * SINGLES  # donors whose sums stay in registers; half as many in double precision


class Bits(NamedTuple):
    """Each is [row, word], in whole blocks of words, or else in the layout of `by_word`."""

    seen: Words
    right: Words


def padded(n_rows: int) -> int:
    return -(-n_rows // TILE) * TILE


def word_count(n_columns: int) -> int:
    return -(-n_columns // WORD)


def empty_sets(*shape: int) -> Words:
    """Cleared bits for a matrix, or for a stack of matrices, of this shape."""
    n_words = -(-word_count(shape[-1]) // BLOCK_WORDS) * BLOCK_WORDS
    return aligned((*shape[:-1], n_words), np.uint64)


def by_word(sets: Array, n_columns: int) -> Array:
    """The same bits as [word, row], with the rows padded to whole tiles. Words may be halves."""
    (*stack, n_rows, _), n_words = sets.shape, -(-n_columns // (8 * sets.itemsize))
    turned = aligned((*stack, n_words, padded(n_rows)), sets.dtype)
    turned[..., :n_rows] = sets[..., :n_words].swapaxes(-1, -2)
    return turned


def half_words(sets: Words) -> Codes:
    return sets.astype("<u8", copy=False).view("<u4").astype(np.uint32, copy=False)


def unpack(sets: Words, n_columns: int) -> Array:
    """The bits as a boolean matrix."""
    octets = sets.astype("<u8", copy=False).view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=n_columns, bitorder="little").view(bool)


@inline
def has_bit(sets: Words, row: int, column: int) -> bool:
    return (sets[row, np.uint64(column) // np.uint64(WORD)] >> np.uint64(column % WORD)) & 1 != 0
