"""From a table of numbers, labels and gaps to the columns of a regression that shrinks them."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Singles
from fastcf.checks import TooLargeError, warn
from fastcf.covariates.tables import (
    MISSING,
    MOST_NUMBERED_LEVELS,
    levels_of,
    numbers_in,
    role_of,
    texts,
    typed,
)
from fastcf.data.ids import UNSEEN
from fastcf.kernels.runtime.threads import even_spans

MOST_NUMBERS = 4096  # columns
_FEWEST_IN_A_FAMILY, _CELLS_AT_ONCE = 8, 500_000
_WILD = 20  # times the range of the middle nine tenths
_FURTHEST = 6.0  # standard deviations, at which a number is held
NUMBER, GAP, LEVEL = range(3)  # the kinds of term, in their order
TERM_COLUMNS = "column", "level", "kind", "centre", "unit", "size"


def varying(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A fit's table, `typed`, without the columns that tell none of its rows from another."""
    table = typed(table, name)
    numeric = _numeric(table)
    is_constant = table[table.columns.difference(numeric, sort=False)].nunique(dropna=False) < 2
    for own, block in _blocks(table, numeric, name):
        is_flat = ~(np.fmax.reduce(block) > np.fmin.reduce(block))
        is_constant = pd.concat([is_constant, pd.Series(is_flat, numeric[own])])
        is_wild = _are_wild(block)
        for place in np.flatnonzero(is_wild.any(axis=0)):
            column, values = numeric[own][place], block[:, place]
            warn(
                f"{name}: {column!r} holds {values[is_wild[:, place]][0]:g}, which is so far from "
                "its other values that it counts as unknown. If it is real, take their logs."
            )
            table[column] = np.where(is_wild[:, place], np.nan, values)
    if len(constant := is_constant.index[is_constant.to_numpy(bool)]):
        warn(
            f"{name}: {constant[0]!r} is the same for every {role_of(name)} with answers, so it is "
            "left out" + f", as are {len(constant) - 1:,} more columns" * (len(constant) > 1) + "."
        )
        return table.drop(columns=constant)
    return table


def families(table: pd.DataFrame) -> pd.Series:
    """By column. Many numbers such as v0, v1, v2 are one family, and any other column its own."""
    stems = table.columns.to_series().astype(str).str.replace(r"\d+", "#", regex=True)
    stems = stems.where(table.columns.isin(_numeric(table)))
    return stems.where(stems.map(stems.value_counts()) >= _FEWEST_IN_A_FAMILY, table.columns)


class Design(NamedTuple):
    """Some rows of a table.

    `terms` has a row for each standardised number, each mark of a column's gaps, and each level of
    each label. Its `size` is how many of the fit's rows stood out in it.
    """

    terms: pd.DataFrame
    dense: Singles  # [row, number or mark]
    is_gap: Array  # [row, number]
    labels: dict[str, Array]  # each row's term, or UNSEEN

    @classmethod
    def learn(cls, table: pd.DataFrame, name: str, unshrunk: pd.Index) -> Self:
        """From a `varying` table. `unshrunk` names columns that the regression has already."""
        numeric, family = _numeric(table).difference(unshrunk, sort=False), families(table)
        if len(numeric) > MOST_NUMBERS:
            raise TooLargeError(
                f"{name} has {len(numeric):,} columns of numbers, past the limit of "
                f"{MOST_NUMBERS:,}. Keep their leading principal components."
            )
        blocks = _blocks(table, numeric, name)
        summaries = [_summary(each) for _, block in blocks for each in block.T]
        centre, unit, sizes = np.reshape(summaries, (-1, 3)).T
        parts = [_terms(numeric, "", NUMBER, sizes, centre, unit)]

        labels = [
            each
            for each in family.index[family == family.index]
            if _is_label(table[each], unshrunk)
        ]
        firsts = numeric[~family[numeric].duplicated().to_numpy()]
        n_gaps = (
            table[firsts.union(labels, sort=False).difference(unshrunk, sort=False)].isna().sum()
        )
        share = (n_gaps := n_gaps[n_gaps > 0]).to_numpy() / len(table)
        sizes, unit = np.minimum(n_gaps, len(table) - n_gaps), np.sqrt(share * (1 - share))
        parts.append(_terms(n_gaps.index, MISSING, GAP, sizes, share, unit))
        for column in labels:
            sizes = texts(table[column]).value_counts(sort=False).drop(MISSING, errors="ignore")
            if sizes.max() > 1:
                levels = levels_of(sizes.index.to_series(name=column), sizes.index)
                parts.append(_terms(column, levels, LEVEL, sizes[levels]))
            else:
                warn(f"{name}: no two {role_of(name)}s share a {column!r}, so it is left out.")
        return cls.of(pd.concat(parts, ignore_index=True), table, name)

    @classmethod
    def of(cls, terms: pd.DataFrame, table: pd.DataFrame, name: str) -> Self:
        """The table's columns have text for their names."""
        if len(absent := pd.Index(terms["column"].unique()).difference(table.columns, sort=False)):
            raise ValueError(f"{name} has no column {absent[0]!r}, which the model uses.")
        numbers, marks, levels = (terms[terms["kind"] == kind] for kind in (NUMBER, GAP, LEVEL))
        centre, unit = terms[["centre", "unit"]][: len(terms) - len(levels)].to_numpy(float).T
        dense = np.empty((len(table), len(unit)), np.float32)
        of_numbers, of_marks = np.hsplit(dense, [len(numbers)])
        for own, block in _blocks(table, pd.Index(numbers["column"]), name):
            of_numbers[:, own] = block - centre[own]
        of_marks[:] = table[marks["column"]].isna().to_numpy(float) - centre[len(numbers) :]
        dense /= unit.astype(np.float32)
        of_numbers[is_gap := np.isnan(of_numbers)] = 0
        labels = {}
        for column, own in levels.groupby("column", sort=False)["level"]:
            places = pd.Index(own).get_indexer(texts(table[column], own.tolist()))
            labels[str(column)] = np.where(places == UNSEEN, UNSEEN, own.index[places])
        return cls(terms, dense.clip(-_FURTHEST, _FURTHEST, out=dense), is_gap, labels)


def _numeric(table: pd.DataFrame) -> pd.Index:
    return table.columns[[dtype.kind in "iuf" for dtype in table.dtypes]]


def _blocks(table: pd.DataFrame, columns: pd.Index, name: str) -> Iterator[tuple[slice, Array]]:
    """The numbers in a few columns at a time, so that a wide table is never copied whole."""
    for span in (
        even_spans(len(columns), max(_CELLS_AT_ONCE // len(table), 1)) if len(columns) else ()
    ):
        yield slice(*span), numbers_in(table[columns[slice(*span)]], name)


def _are_wild(numbers: Array) -> Array:
    """Such as a code of 999 for no value, beside which the real values would all look alike."""
    some = np.sort(numbers[:: 1 + len(numbers) // 1000], axis=0)  # with gaps last
    places = (np.array([[0.05], [0.95]]) * ((~np.isnan(some)).sum(axis=0) - 1)).astype(int)
    low, high = np.take_along_axis(some, places, axis=0)
    reach = np.where(high > low, _WILD * (high - low), np.inf)
    return (numbers > high + reach) | (numbers < low - reach)


def _summary(values: Array) -> tuple[float, float, int]:
    """A column's mean and standard deviation, and how many lie on the emptier side of that mean."""
    known = values[~np.isnan(values)]
    departures = known - (centre := known.mean())
    n_above = int(np.count_nonzero(departures > 0))
    return centre, np.sqrt(np.mean(departures**2)), min(n_above, len(known) - n_above)


def _is_label(values: pd.Series, unshrunk: pd.Index) -> bool:
    """Many whole numbers that repeat may be ids, as of schools. They count as both."""
    if values.dtype.kind not in "iuf":
        return values.name not in unshrunk
    if (values.to_numpy(float, na_value=0) % 1).any():
        return False
    return bool(MOST_NUMBERED_LEVELS < values.nunique() < 0.75 * values.count())


def _terms(
    column: object, level: object, kind: int, size: object, centre: object = 0.0, unit: object = 1.0
) -> pd.DataFrame:
    values = column, level, kind, centre, unit, np.asarray(size, np.int64)
    table = pd.DataFrame(dict(zip(TERM_COLUMNS, values, strict=True)))
    return table.astype({"column": object, "level": object, "centre": float, "unit": float})
