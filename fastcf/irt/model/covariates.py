"""From the `groups` and `covariates` parameters to numbers for each user."""

from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.checks import TooLargeError, require, warn
from fastcf.data.cells import NUMBER, SPREADSHEET_ERRORS
from fastcf.data.columns import candidates
from fastcf.data.frames import as_pandas, bare
from fastcf.data.ids import Vocabulary, refuse_row_numbers
from fastcf.data.labels import unified
from fastcf.irt.model.population import FEW_USERS, Background
from fastcf.storage.state import Saved

MISSING = "(missing)"
MOST_GROUPS, MOST_TERMS = 1000, 200
_MOST_NUMBERED_LEVELS, _MOST_STRAYS = 15, 3
_TERM_COLUMNS = {
    **dict.fromkeys(["column", "level", "baseline"], object),
    **dict.fromkeys(["centre", "unit", "usual"], float),
}


class Coding(NamedTuple):
    """How a fit numbered the groups, and turned the covariates into terms of its regression.

    `terms` has a row for each. A term is a numeric `column` less its `centre`, in its `unit`; or it
    marks one `level` of the column, which may be MISSING, against the column's `baseline` level.
    Where the value is unknown, or of a level that the fit never saw, it takes its `usual` value.
    """

    groups: Annotated[pd.Index, Saved()]  # of text; empty if there are none
    terms: Annotated[pd.DataFrame, Saved()]

    @classmethod
    def plain(cls) -> Self:
        return cls(pd.Index([], dtype=object), _term_table([]))

    @classmethod
    def learn(cls, groups: Any, covariates: Any, users: Vocabulary, active: Array) -> Self:
        """From the tables' rows for the `active` users, who are those with answers."""
        coding = cls.plain()
        if groups is not None:
            labels = column_by_user(groups, users, "groups")[active]
            coding = coding._replace(groups=_group_names(labels))
        if covariates is not None:
            table = by_user(covariates, users, "covariates")[active]
            terms = [term for name, values in table.items() for term in _terms(str(name), values)]
            coding = coding._replace(terms=_term_table(terms))
            background = coding.background(groups, covariates, users).select(active)
            coding = coding._replace(terms=coding.terms[_independent(coding, background)])
        return coding._replace(terms=coding.terms.reset_index(drop=True))

    @property
    def names(self) -> list[str]:
        pairs = zip(self.terms["column"], self.terms["level"], strict=True)
        return [f"{column}={level}" if level else column for column, level in pairs]

    def check_tables(self, groups: Any, covariates: Any) -> None:
        """Of the tables that come with later users."""
        if groups is not None and not len(self.groups):
            raise ValueError("groups needs a model that was fitted with groups=.")
        if covariates is not None and not len(self.terms):
            raise ValueError("covariates needs a model that was fitted with some, and kept them.")

    def check(self, n_groups: int, n_terms: int) -> None:
        """Of a loaded coding."""
        fits = self.groups.is_unique and max(len(self.groups), 1) == n_groups
        require(fits, "the groups do not match")
        fits = list(self.terms) == list(_TERM_COLUMNS) and len(self.terms) == n_terms
        fits = fits and np.isfinite(self.terms[["centre", "unit", "usual"]].to_numpy(float)).all()
        require(fits and all(self.terms["unit"] > 0), "the covariates do not match")

    def background(self, groups: Any, covariates: Any, users: Vocabulary) -> Background:
        """Users who are absent from a table, or from a table that is None, count as missing."""
        group = np.zeros(len(users), np.int32)
        if len(self.groups):
            labels = pd.Series(MISSING, range(len(users)))
            if groups is not None:
                labels = texts(column_by_user(groups, users, "groups", strict=False), self.groups)
            group = self.groups.get_indexer(labels).astype(np.int32)
            _warn_of_new_labels("groups", labels.to_numpy()[group < 0])
        values = np.empty((len(users), len(self.terms)))
        if len(self.terms):
            table = pd.DataFrame(np.nan, range(len(users)), self.terms["column"].unique())
            if covariates is not None:
                table = by_user(covariates, users, "covariates", strict=False).rename(columns=str)
            for name, terms in self.terms.reset_index(drop=True).groupby("column", sort=False):
                if name not in table:
                    raise ValueError(f"covariates has no column {name!r}, which the model uses.")
                values[:, terms.index] = _values(table[name], terms)
        return Background.alike(len(users))._replace(group=group, covariates=values)


def indexed_by_user(table: Any, name: str) -> pd.DataFrame:
    """A Series, dict or frame by user id, as a frame with the ids in its index."""
    table = as_pandas(table)
    if isinstance(table, dict):
        table = pd.Series(table, dtype=object).rename_axis("user_id")
    table = table.to_frame(table.name or name) if isinstance(table, pd.Series) else table
    if not isinstance(table, pd.DataFrame):
        raise ValueError(
            f"{name} must be a Series or a DataFrame by user id; got {type(table).__name__}. "
            "A plain sequence does not say which value belongs to which user."
        )
    if not table.columns.is_unique:
        raise ValueError(f"{name} has two columns of one name.")
    if table.shape[1] > 1 and (table.index.name is None or "user_id" in table):
        for column in ["user_id"] if "user_id" in table else candidates(table.columns, "user")[:1]:
            table = table.set_index(column)
    return table


def trusted(table: Any, users: Vocabulary, name: str) -> pd.DataFrame:
    """Checked against all the users, and named, so that it then serves for any part of them."""
    table = indexed_by_user(table, name)
    refuse_row_numbers(table.index, users, name, "user")
    return table.rename_axis(table.index.name or "user_id")


def used_by_user(table: Any) -> Any:
    """Every column is used. An index beside a column of ids is not."""
    if isinstance(table, pd.Series):
        return bare(table.to_frame(0), [0], table.index)[0].rename(table.name)
    if not isinstance(table, pd.DataFrame) or not table.columns.is_unique:
        return table
    table = indexed_by_user(table, "")
    return bare(table, table.columns, table.index)


def by_user(table: Any, users: Vocabulary, name: str, strict: bool = True) -> pd.DataFrame:
    """One row for each of `users`. Only the table of a fit, which is `strict`, must match some."""
    table = trusted(table, users, name) if strict else indexed_by_user(table, name)
    codes = users.encode(pd.Series(table.index, name=f"{name}' index"))
    table, codes = table[codes >= 0], codes[codes >= 0]
    if strict and not len(codes):
        raise ValueError(f"None of the users in {name} has an answer. Is it indexed by user id?")
    if (repeated := pd.Index(codes).duplicated()).any():
        raise ValueError(f"{name} lists the user {table.index[repeated].tolist()[0]!r} twice.")
    return table.set_axis(codes).reindex(range(len(users)))


def column_by_user(column: Any, users: Vocabulary, name: str, strict: bool = True) -> pd.Series:
    table = by_user(column, users, name, strict)
    if table.shape[1] != 1:
        raise ValueError(f"{name} must be one column by user id; it has {list(table.columns)}.")
    return table.iloc[:, 0]


def crossed_labels(table: Any, users: Vocabulary, name: str) -> tuple[pd.Index, Array]:
    """The combinations of its columns' labels that users have, in order, and each user's code."""
    columns = by_user(table, users, name)
    levels = [pd.Index(levels_of(each)) for _, each in columns.items()]
    codes = [
        own.get_indexer(texts(columns[each])) for own, each in zip(levels, columns, strict=True)
    ]
    present, code = np.unique(codes, axis=1, return_inverse=True)
    names = pd.MultiIndex(levels, list(present), names=list(columns))
    return names if len(levels) > 1 else names.get_level_values(0).rename("group"), code.ravel()


def texts(values: pd.Series, known: Iterable[str] = ()) -> pd.Series:
    """Labels as text, so that 1, 1.0 and "1" are the same, and a blank is MISSING.

    Each has one spelling, which is that of the `known` labels if it is one of them.
    """
    codes, distinct = pd.factorize(values)
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in distinct.tolist()]
    words = np.array([*(str(x).strip() or MISSING for x in whole), MISSING], object)
    labels = pd.Series(words[codes])
    return labels if values.dtype.kind in "iufb" else unified(labels, "labels", known)


def levels_of(values: pd.Series) -> list[str]:
    """Those present, in a categorical's own order or else the natural one, and MISSING last."""
    present = texts(values).drop_duplicates()
    if len(errors := present[present.isin(SPREADSHEET_ERRORS)]):
        _refuse_cell(values, errors.iloc[0], "a spreadsheet's error")
    if isinstance(values.dtype, pd.CategoricalDtype):
        ordered = texts(values.cat.categories.to_series(), present).drop_duplicates()
    else:
        ordered = pd.Series(Vocabulary.of(present)[0].ids)
    levels = ordered[ordered.isin(present) & (ordered != MISSING)].tolist()
    return levels + [MISSING] * (MISSING in present.array)


def _group_names(labels: pd.Series) -> pd.Index:
    names = pd.Index(levels_of(labels), dtype=object)
    if len(names) > MOST_GROUPS:
        raise TooLargeError(f"groups has {len(names):,} groups, past the limit of {MOST_GROUPS:,}.")
    sizes = texts(labels).value_counts().drop(MISSING, errors="ignore")
    if len(names) > 1 and len(small := sizes[sizes < FEW_USERS]):
        warn(
            f"{len(small):,} of the groups have under {FEW_USERS} users, such as "
            f"{small.index[-1]!r} with {small.iloc[-1]}. "
            "Their means and spreads lean on the other groups'."
        )
    return names


def _terms(name: str, values: pd.Series) -> list[tuple[Any, ...]]:
    values = values.infer_objects()
    if values.dtype.kind in "mM":
        raise ValueError(f"covariates: {name!r} holds dates. Turn them into numbers, such as ages.")
    if values.dtype.kind not in "iuf":
        labels, levels = texts(values), levels_of(values)
        _refuse_words_among_numbers(values, levels)
        if len(levels) < 2:
            raise ValueError(f"covariates: {name!r} is the same for every user. Leave it out.")
        if len(levels) > MOST_TERMS:
            raise TooLargeError(
                f"covariates: {name!r} has {len(levels):,} categories, past the limit of "
                f"{MOST_TERMS}. If it holds numbers, convert it; if ids or names, leave it out."
            )
        sizes = labels.value_counts()
        baseline = next((level for level in levels if sizes[level] >= FEW_USERS), levels[0])
        others = [level for level in levels if level != baseline]
        return [(name, level, baseline, 0.0, 1.0, (labels == level).mean()) for level in others]
    numbers = _numbers(values)
    known = numbers[~np.isnan(numbers)]
    if not len(known) or known.min() == known.max():
        raise ValueError(f"covariates: {name!r} is the same for every user. Leave it out.")
    centre, unit = (0.0, 1.0) if np.isin(known, [0, 1]).all() else (known.mean(), known.std())
    terms = [(name, "", "", centre, unit, (known.mean() - centre) / unit)]
    missing = 1 - len(known) / len(numbers)
    return terms + [(name, MISSING, "", 0.0, 1.0, missing)] * (missing > 0)


def _refuse_words_among_numbers(values: pd.Series, levels: list[str]) -> None:
    """One "unknown" among incomes must not make a category of each. Grades K to 12 are such."""
    words = [level for level in levels if level != MISSING and not NUMBER.fullmatch(level.lower())]
    is_stray = 0 < len(words) <= _MOST_STRAYS and not any(map(str.isdigit, "".join(words)))
    is_declared = isinstance(values.dtype, pd.CategoricalDtype)
    if is_stray and len(levels) - len(words) > _MOST_NUMBERED_LEVELS and not is_declared:
        _refuse_cell(values, words[0], "no number, as its other values are")


def _refuse_cell(values: pd.Series, word: str, fault: str) -> None:
    raise ValueError(
        f"The column {values.name!r} holds {word!r}, which is {fault}. Correct it, or leave it "
        "empty where the value is unknown."
    )


def _term_table(terms: list[tuple[Any, ...]]) -> pd.DataFrame:
    if len(terms) > MOST_TERMS:
        raise TooLargeError(f"covariates make {len(terms)} terms, past the limit of {MOST_TERMS}.")
    columns = enumerate(_TERM_COLUMNS.items())
    return pd.DataFrame(
        {name: np.array([t[k] for t in terms], kind) for k, (name, kind) in columns}
    )


def _numbers(values: pd.Series) -> Floats:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := ~np.isfinite(numbers) & values.notna().to_numpy()).any():
        raise ValueError(
            f"covariates: {values.name!r} holds {values[bad].iloc[0]!r}, not a number."
        )
    return numbers


def _values(values: pd.Series, terms: pd.DataFrame) -> Floats:
    """One column's terms: [user, term]."""
    levels, usual = terms["level"].to_numpy(), terms["usual"].to_numpy()
    if levels[0] == "":
        scaled = (_numbers(values) - terms["centre"].iloc[0]) / terms["unit"].iloc[0]
        missing = np.isnan(scaled)
        return np.column_stack([np.where(missing, usual[0], scaled), missing])[:, : len(terms)]
    labels = texts(values, known := [terms["baseline"].iloc[0], *levels])
    is_known = labels.isin(known).to_numpy()
    _warn_of_new_labels(f"covariates: {values.name!r}", labels.to_numpy()[~is_known])
    return np.where(is_known[:, None], labels.to_numpy()[:, None] == levels, usual)


def _warn_of_new_labels(source: str, unknown: Array) -> None:
    if len(new := unknown[unknown != MISSING]):
        warn(
            f"{source} gives {len(new):,} users a label that the fit never saw, such as "
            f"{new[0]!r}. They count as typical users."
        )


def _independent(coding: Coding, background: Background) -> Array:
    """Which terms to keep. A mark of missing values may repeat another; no other term may."""
    centred = pd.DataFrame(background.covariates)
    centred -= centred.groupby(background.group).transform("mean")
    gram, names = centred.to_numpy().T @ centred.to_numpy(), np.array(coding.names)
    marks_missing = (coding.terms["level"] == MISSING).to_numpy()
    kept = np.zeros(len(names), bool)
    for term in np.argsort(marks_missing, kind="stable"):
        weights = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, term])
        kept_names = names[kept][np.abs(weights) > 1e-6].tolist()
        kept[term] = gram[term, term] - weights @ gram[kept, term] > 1e-8 * len(centred)
        if not kept[term] and not marks_missing[term]:
            causes = [*map(repr, kept_names), *["the groups"] * (len(coding.groups) > 1)]
            raise ValueError(
                f"covariates are collinear: {str(names[term])!r} follows from "
                f"{' and '.join(causes)}. Leave one of them out."
            )
    return kept
