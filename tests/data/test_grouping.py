import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcf.data import grouping

CELL = ["row", "column"]


@pytest.fixture(params=[0, 1, 12, 400])
def triples(request):
    """With repeats and zeros, and with the first and last rows empty."""
    values = np.random.default_rng(0).integers([1, 0, 0], [8, 5, 3], (request.param, 3))
    return pd.DataFrame(values, columns=[*CELL, "value"])


@pytest.fixture
def table(triples):
    return grouping.group(*triples.to_numpy().T, 9, 6)


def listed(table):
    assert table.start.dtype == table.column.dtype == np.uint32
    return np.column_stack([table.row, table.column, table.value])


def test_grouping_is_a_stable_sort(triples, table):
    assert_array_equal(listed(table), triples.sort_values(CELL))
    turned = triples[["column", "row", "value"]].sort_values(CELL[::-1])
    assert_array_equal(listed(grouping.transpose(table, 6)), turned)


@pytest.mark.parametrize("n_columns", [100, 2**30])  # keys of 32 bits, and of 64
def test_repeats_are_sorted_or_averaged(triples, table, n_columns):
    given = table.row[::-1], table.column[::-1], table.value[::-1].astype(np.uint8)
    ordered = grouping.group_sorted(*given, table.n_rows, n_columns)
    assert_array_equal(listed(ordered), triples.sort_values([*CELL, "value"]))
    assert_allclose(listed(grouping.pair_means(table)), triples.groupby(CELL).mean().reset_index())


def test_row_sums(triples, table):
    expected = np.bincount(triples["row"], triples["value"], 9)
    assert_array_equal(grouping.row_sums(table, table.value), expected)


def test_choosing_entries_and_rows(table):
    kept, entries = table.value > 0, listed(table)
    assert_array_equal(listed(grouping.keep_entries(table, kept)), entries[kept])
    expected = np.vstack([entries[table.row == row, 1:] for row in (7, 0, 2, 7)])
    assert_array_equal(listed(table.select(np.array([7, 0, 2, 7])))[:, 1:], expected)
