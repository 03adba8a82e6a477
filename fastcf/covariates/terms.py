"""The terms of a regression that are estimated in full, with no shrinkage.

A table of them has a row for each. A term is a numeric `column` less its `centre`, in its `unit`;
or it marks one `level` of the column, which may be MISSING, against the column's `baseline` level.
Where the value is unknown, or of a level that the fit never saw, it takes its `usual` value.
A number in which few rows differ from the rest has the baseline RARE.
"""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import TooLargeError, require, warn
from fastcf.covariates.design import families
from fastcf.covariates.tables import FEW_USERS, MISSING, levels_of, numbers_in, role_of, texts

MOST_TERMS = 200
# Each term that is pure noise costs a newcomer about 0.1 / rows of log loss.
_ROWS_TO_A_TERM, _FIRST_TERMS = 100, 7
_FURTHEST = 40  # standard deviations, past which a later number counts as unknown
RARE = "(rare)"
_COLUMNS = {
    **dict.fromkeys(["column", "level", "baseline"], object),
    **dict.fromkeys(["centre", "unit", "usual"], float),
}


def terms_of(table: pd.DataFrame, name: str, group: Array | None = None) -> pd.DataFrame:
    """For every column of a `typed` table, which no column and no `group` may repeat."""
    if (n_terms := _widths(table).sum()) > MOST_TERMS:
        raise TooLargeError(
            f"{name} make {n_terms:,} terms, past the limit of {MOST_TERMS} that are not shrunk. "
            "A model with priors=True shrinks any more."
        )
    terms = _table([term for column in table for term in _of_column(table[column], name)])
    kept, causes = _independent(terms, term_values(terms, table, name), group)
    if causes:
        raise ValueError(f"{name} are collinear: {causes[0]}. Leave one of them out.")
    return terms[kept].reset_index(drop=True)


def affordable_terms(
    table: pd.DataFrame, name: str, rows_to_a_first_term: int, group: Array | None = None
) -> pd.DataFrame:
    """For the narrowest columns, as many as the rows can bear and tell apart."""
    widths, family = _widths(table), families(table)
    n_first = np.clip(len(table) // rows_to_a_first_term, 1, _FIRST_TERMS)
    budget = np.clip(len(table) // _ROWS_TO_A_TERM, n_first, MOST_TERMS)
    of_families = widths.groupby(family, sort=False).sum().sort_values(kind="stable")
    # Families of one width stand or fall together, so that the columns' order chooses nothing.
    needed = of_families.cumsum().groupby(of_families).transform("max")
    chosen = widths[family.isin(needed.index[needed <= budget])]
    columns = chosen.sort_values(kind="stable").index
    terms = _table([term for column in columns for term in _of_column(table[column], name)])
    kept = _independent(terms, term_values(terms, table, name), group)[0]
    kept &= ~terms["column"].isin(terms["column"][~kept & (terms["level"] != MISSING)]).to_numpy()
    return terms[kept].sort_values(
        "column", key=lambda each: table.columns.get_indexer(each), kind="stable", ignore_index=True
    )


def no_terms() -> pd.DataFrame:
    return _table([])


def with_term(terms: pd.DataFrame, column: str) -> pd.DataFrame:
    """And last a number that is taken as it comes."""
    return _table([*terms.itertuples(index=False), (column, "", "", 0.0, 1.0, 0.0)])


def term_names(terms: pd.DataFrame) -> list[str]:
    pairs = zip(terms["column"], terms["level"], strict=True)
    return [f"{column}={level}" if level else column for column, level in pairs]


def coefficient_table(terms: pd.DataFrame, effects: Floats, errors: Floats) -> pd.DataFrame:
    """By term, in its column's own units."""
    columns = {"coefficient": effects, "coefficient_se": errors}
    table = pd.DataFrame(columns, pd.Index(term_names(terms), name="term"))
    return table.div(terms["unit"].to_numpy(float), axis=0)


def check_terms(terms: pd.DataFrame, n_terms: int) -> None:
    """Of a loaded table."""
    fits = list(terms) == list(_COLUMNS) and len(terms) == n_terms
    fits = fits and np.isfinite(terms[["centre", "unit", "usual"]].to_numpy(float)).all()
    require(fits and all(terms["unit"] > 0), "the covariates do not match")


def term_values(terms: pd.DataFrame, table: pd.DataFrame, name: str) -> Floats:
    """[row, term]."""
    values = np.empty((len(table), len(terms)))
    for column, own in terms.reset_index(drop=True).groupby("column", sort=False):
        if column not in table:
            raise ValueError(f"{name} has no column {column!r}, which the model uses.")
        levels, usual = own["level"].to_numpy(), own["usual"].to_numpy()
        if levels[0] == "":
            scaled = (numbers_in(table[[column]], name) - own["centre"].iloc[0]) / own["unit"].iloc[
                0
            ]
            scaled[np.abs(scaled) > (np.inf if own["baseline"].iloc[0] else _FURTHEST)] = np.nan
            found = np.hstack([np.where(np.isnan(scaled), usual[0], scaled), np.isnan(scaled)])
        else:
            labels = texts(table[column], known := [own["baseline"].iloc[0], *levels])
            is_known, words = labels.isin(known).to_numpy(), labels.to_numpy()
            warn_of_new_labels(f"{name}: {column!r}", words[~is_known])
            found = np.where(is_known[:, None], words[:, None] == levels, usual)
        values[:, own.index] = found[:, : len(own)]
    return values


def warn_of_new_labels(source: str, unknown: Array) -> None:
    if len(new := unknown[unknown != MISSING]):
        warn(
            f"{source} gives {len(new):,} {role_of(source)}s a label that the fit never saw, such "
            f"as {new[0]!r}. They count as typical {role_of(source)}s."
        )


def _widths(table: pd.DataFrame) -> pd.Series:
    """About how many terms each column makes."""
    labels = table.columns[[dtype.kind not in "iuf" for dtype in table.dtypes]]
    widths = pd.Series(1, table.columns)
    widths[labels] = (table[labels].nunique() - 1).clip(lower=1)
    return widths


def _of_column(values: pd.Series, name: str) -> list[tuple[Any, ...]]:
    column = values.name
    if values.dtype.kind not in "iuf":
        labels, levels = texts(values), levels_of(values)
        sizes = labels.value_counts()
        baseline = next((level for level in levels if sizes[level] >= FEW_USERS), levels[0])
        others = [level for level in levels if level != baseline]
        return [(column, level, baseline, 0.0, 1.0, (labels == level).mean()) for level in others]
    numbers = numbers_in(values.to_frame(), name)
    known = numbers[~np.isnan(numbers)]
    centre, unit = (0.0, 1.0) if np.isin(known, [0, 1]).all() else (known.mean(), known.std())
    n_unusual = len(known) - np.unique(known, return_counts=True)[1].max()
    terms = [
        (
            column,
            "",
            RARE * int(n_unusual < FEW_USERS),
            centre,
            unit,
            (known.mean() - centre) / unit,
        )
    ]
    missing = 1 - len(known) / len(numbers)
    return terms + [(column, MISSING, "", 0.0, 1.0, missing)] * (missing > 0)


def _table(terms: list[tuple[Any, ...]]) -> pd.DataFrame:
    columns = enumerate(_COLUMNS.items())
    return pd.DataFrame(
        {name: np.array([term[k] for term in terms], kind) for k, (name, kind) in columns}
    )


def _independent(
    terms: pd.DataFrame, values: Floats, group: Array | None
) -> tuple[Array, list[str]]:
    """Which terms to keep, and why not the others, apart from marks of missing values."""
    group = np.zeros(len(values), int) if group is None else group
    centred = values - pd.DataFrame(values).groupby(group).transform("mean").to_numpy()
    gram, names = centred.T @ centred, np.array(term_names(terms))
    marks_missing = (terms["level"] == MISSING).to_numpy()
    kept, causes = np.zeros(len(names), bool), []
    for term in np.argsort(marks_missing, kind="stable"):
        weights = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, term])
        sources = [*map(repr, names[kept][np.abs(weights) > 1e-6].tolist())]
        kept[term] = gram[term, term] - weights @ gram[kept, term] > 1e-8 * len(centred)
        if not kept[term] and not marks_missing[term]:
            sources += ["the groups"] * bool(np.ptp(group))
            causes.append(f"{str(names[term])!r} follows from {' and '.join(sources)}")
    return kept, causes
