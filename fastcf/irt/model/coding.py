"""From the `groups` and `covariates` parameters to numbers for each user.

A few covariates are terms of the population's regression. Any others are shrunk, and what they say
of each user from the other users' answers is one last term.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.stats import norm, t

from fastcf.arrays import Array, Floats
from fastcf.checks import TooLargeError, require, warn
from fastcf.covariates.design import varying
from fastcf.covariates.regression import Explainer, Regression
from fastcf.covariates.tables import FEW_USERS, MISSING, by_id, column_by_id, levels_of, texts
from fastcf.covariates.terms import (
    affordable_terms,
    check_terms,
    coefficient_table,
    no_terms,
    term_values,
    terms_of,
    warn_of_new_labels,
    with_term,
)
from fastcf.data.ids import Vocabulary
from fastcf.irt.model.population import Background
from fastcf.storage.state import ANY, Saved, SavedFloat

MOST_GROUPS = 1000
_USERS_TO_A_FIRST_TERM = 40
_SHRUNK = "(shrunk)"

Measure = Callable[[], tuple[Floats, Floats]]  # gives each user's rough ability, and its noise


class Shrunk(NamedTuple):
    regression: Annotated[Regression, Saved()]
    usual_variance: SavedFloat  # of the fitted users' forecasts
    # What doubt about its effects adds to the errors of the groups' means, and then of the terms.
    added_errors: Annotated[Floats, Saved(ANY, empty=True)]


class Coding(NamedTuple):
    """How a fit numbered the groups, and turned the covariates into terms of its regression."""

    groups: Annotated[pd.Index, Saved()]  # of text; empty if there are none
    terms: Annotated[pd.DataFrame, Saved()]  # as in `covariates/terms.py`
    shrunk: Annotated[Shrunk | None, Saved()] = None

    @classmethod
    def plain(cls) -> Self:
        return cls(pd.Index([], dtype=object), no_terms())

    @property
    def labels(self) -> list[str]:
        """Every name that it holds."""
        of_terms = self.terms[["column", "level", "baseline"]].to_numpy().ravel()
        return [*self.groups, *of_terms, *(self.shrunk.regression.labels if self.shrunk else ())]

    @classmethod
    def learn(
        cls,
        groups: Any,
        covariates: Any,
        users: Vocabulary,
        active: Array,
        measure: Measure | None = None,
        threads: int = 1,
    ) -> tuple[Self, Background]:
        """From the rows of the `active` users, who have answers. Shrinking needs a `measure`."""
        coding = cls.plain()
        if groups is not None:
            coding = coding._replace(groups=_names(column_by_id(groups, users, "groups")[active]))
        background = coding.background(groups, None, users)
        if covariates is None:
            return coding, background
        table, group = by_id(covariates, users, "covariates"), background.group[active]
        table = varying(table if active.all() else table[active], "covariates")
        if measure:
            terms = affordable_terms(table, "covariates", _USERS_TO_A_FIRST_TERM, group)
        else:
            terms = terms_of(table, "covariates", group)
        coding, values = coding._replace(terms=terms), term_values(terms, table, "covariates")
        explainer = measure and Explainer(table, "covariates", threads, terms["column"].unique())
        if measure and explainer and (len(explainer.design.terms) or not len(terms)):
            shrunk, leads = _shrink(explainer, group, values, *(each[active] for each in measure()))
            coding = cls(coding.groups, with_term(terms, _SHRUNK), shrunk)
            values = np.column_stack([values, leads])
        background = background._replace(covariates=np.empty((len(users), values.shape[1])))
        background.covariates[active] = values
        if not active.all():
            others = coding.background(None, covariates, Vocabulary(users.ids[~active]))
            background.covariates[~active] = others.covariates
        return coding, background

    @property
    def own_terms(self) -> pd.DataFrame:
        """Those that stand for one column each."""
        return self.terms[:-1] if self.shrunk else self.terms

    def coefficient_table(self, coefficients: Floats, errors: Floats) -> pd.DataFrame:
        """By term, in the covariates' own units, with those that are shrunk last."""
        table = coefficient_table(self.terms, coefficients, errors)
        if self.shrunk is None:
            return table
        units = [coefficients[-1], abs(coefficients[-1])]
        return pd.concat([table[:-1], self.shrunk.regression.table(0) * units])

    def added_errors(self, coefficients: Floats) -> Floats:
        """For the groups' means and then the terms. `coefficients` is [term, ability]."""
        size = max(len(self.groups), 1) + len(self.terms), coefficients.shape[1]
        if self.shrunk is None:
            return np.zeros(size)
        return np.outer(np.append(self.shrunk.added_errors, 0), np.abs(coefficients[-1]))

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
        check_terms(self.terms, n_terms)
        if self.shrunk:
            self.shrunk.regression.check(1)
            require(
                len(self.shrunk.added_errors) == n_groups + n_terms - 1,
                "the covariates do not match",
            )

    def background(self, groups: Any, covariates: Any, users: Vocabulary) -> Background:
        """Users who are absent from a table, or from a table that is None, count as missing."""
        found, terms = Background.alike(len(users), len(self.terms)), self.own_terms
        if len(self.groups):
            labels = pd.Series(MISSING, range(len(users)))
            if groups is not None:
                labels = texts(column_by_id(groups, users, "groups", strict=False), self.groups)
            found.group[:] = self.groups.get_indexer(labels)
            warn_of_new_labels("groups", labels.to_numpy()[found.group < 0])
        if len(terms):
            table = pd.DataFrame(np.nan, range(len(users)), terms["column"].unique())
            if covariates is not None:
                table = by_id(covariates, users, "covariates", strict=False).rename(columns=str)
            found.covariates[:, : len(terms)] = term_values(terms, table, "covariates")
        if self.shrunk:
            mean, variance = self.shrunk.regression.forecast(covariates, users, "covariates")
            found.covariates[:, -1] = mean[:, 0]
            found.doubt[:] = (variance[:, 0] - self.shrunk.usual_variance).clip(min=0)
        return found


def _names(labels: pd.Series) -> pd.Index:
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


def _shrink(
    explainer: Explainer, group: Array, terms: Floats, abilities: Floats, noise: Floats
) -> tuple[Shrunk, Floats]:
    """And each user's lead. Groups are measured from the first that is large, as in the fit."""
    sizes = np.bincount(group)
    reference = (sizes >= min(FEW_USERS, sizes.max())).argmax()
    others = np.delete(np.arange(len(sizes)), reference)
    unshrunk = np.column_stack([group[:, None] == others, terms])
    found = (explain := partial(explainer.explain, abilities[:, None], noise, unshrunk=unshrunk))()
    leads, variances = (each[:, 0] for each in found.priors)
    # The fit takes the leads as known, and so has the errors of independent users.
    if unshrunk.size:  # errors must not rest on variances that are cautiously small
        found = found._replace(covariance=explain(caution=0).covariance)
    weights = 1 / (noise + variances)
    centred = unshrunk - np.average(unshrunk, axis=0, weights=weights)
    added = (found.covariance - np.linalg.pinv(centred.T * weights @ centred)).diagonal()
    n_levels = min(
        (len(np.unique(each)) for each in explainer.design.labels.values()), default=np.inf
    )
    widening = t.ppf(0.975, max(n_levels - 2, 1)) / norm.ppf(0.975)  # as for few clusters
    errors = np.insert(widening * np.sqrt(added.clip(min=0)), reference, 0)
    return Shrunk(found.regression, float(np.median(variances)), errors), leads
