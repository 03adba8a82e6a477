"""Groups coded answers by user or by item."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastcf.arrays import Array, Codes, Floats, Rows, UInt8s


def transpose(table: Rows, n_columns: int) -> Rows:
    """The same entries grouped by column. Repeats stay, in their order."""
    # Changing a sparse layout is a stable counting sort; it neither sums repeats nor drops zeros.
    turned = to_csr(table, n_columns, table.value).tocsc()
    return Rows(_as_codes(turned.indptr), _as_codes(turned.indices), turned.data)


def group(rows: Array, columns: Array, values: Array, n_rows: int, n_columns: int) -> Rows:
    """Triples as a table."""
    start, order, sorted_rows = transpose(_singly(columns, rows), n_columns)
    return transpose(Rows(start, sorted_rows, values[order]), n_rows)


def group_sorted(rows: Codes, columns: Codes, values: UInt8s, n_rows: int, n_columns: int) -> Rows:
    """Like `group`, with the values ascending among repeats, so that the triples' order is lost."""
    bits = int(values.max(initial=0)).bit_length()
    if n_columns << bits > min(4 * len(values) + 2**16, 2**31 - 1):  # a count for each key
        order = values.argsort(kind="stable")
        return group(rows[order], columns[order], values[order], n_rows, n_columns)
    # Two counting sorts. NumPy's sort of one packed key takes three times as long on some CPUs.
    keys: Array = _as_codes(columns) << bits | values
    start, _, by_key = transpose(_singly(keys, rows), n_columns << bits)
    start, keys, _ = transpose(Rows(start, by_key, values), n_rows)  # the keys hold the values
    return Rows(start, _as_codes(keys >> bits), keys.astype(np.uint8) & (2**bits - 1))


def _singly(columns: Array, values: Array) -> Rows:
    """A table with a row for each entry."""
    return Rows(np.arange(len(columns) + 1, dtype=np.uint32), _as_codes(columns), _as_codes(values))


def to_csr(table: Rows, n_columns: int, values: Array | None = None) -> csr_array:
    """A matrix with a value for each entry: by default 1, so that a product sums over them.

    It shares the table's indices. Copy it before anything that merges repeats, as `power` does.
    """
    values = np.ones(len(table.column)) if values is None else values
    parts = values, table.column.view(np.int32), table.start.view(np.int32)
    return csr_array(parts, shape=(table.n_rows, n_columns))


def merged(
    old: Rows, new: tuple[Array, Array, Array], n_rows: int, n_columns: int
) -> tuple[Rows, Array]:
    """The table with the triples `new` among its entries, and a mask of those."""
    rows, columns, values = (
        np.concatenate([ours, added.astype(ours.dtype)])
        for ours, added in zip((old.row, old.column, old.value), new, strict=True)
    )
    sources = group(rows, columns, np.arange(len(values), dtype=np.uint32), n_rows, n_columns)
    return sources._replace(value=values[sources.value]), sources.value >= len(old.value)


def numbered(table: Rows) -> Rows:
    """The table with each entry's position as its value, to follow entries through a regrouping."""
    return table._replace(value=np.arange(len(table.value), dtype=np.uint32))


def row_sums(table: Rows, values: Array) -> Floats:
    """The sum of `values`, one for each entry, within each row."""
    sums = np.zeros(table.n_rows)
    filled = table.lengths > 0
    sums[filled] = np.add.reduceat(values, table.start[:-1][filled], dtype=np.float64)
    return sums


def keep_entries(table: Rows, kept: Array) -> Rows:
    """The table with only the entries that the mask `kept` marks."""
    entries = np.flatnonzero(kept)
    start = _as_codes(entries.searchsorted(table.start))
    return Rows(start, table.column[entries], table.value[entries])


def without_repeats(table: Rows) -> Rows:
    """The table with only the first entry of each run of repeats."""
    repeats = table.repeats[:-1]
    return keep_entries(table, ~repeats) if repeats.any() else table


def pair_means(table: Rows) -> Rows:
    """The table with each run of repeats replaced by its mean."""
    bounds = np.flatnonzero(~table.repeats)
    means = np.add.reduceat(table.value, bounds[:-1], dtype=np.float64) / np.diff(bounds)
    return Rows(_as_codes(np.searchsorted(bounds, table.start)), table.column[bounds[:-1]], means)


def writable(value: Any) -> Any:
    """`value`, with a copy in place of any read-only array that it is or that a table holds."""
    if isinstance(value, Rows):
        return Rows(*map(writable, value))
    return np.array(value) if isinstance(value, np.ndarray) and not value.flags.writeable else value


def _as_codes(integers: Array) -> Codes:
    if integers.dtype == np.int32:
        return integers.view(np.uint32)
    return integers.astype(np.uint32, copy=False)
