"""The regression that every model uses to turn covariates into priors.

A model measures each user or item from their own answers, with a known noise. It gets back what
the *other* ids' measurements say of each, so that a prior never holds the answers that follow it.
"""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.blas import one_blas_thread
from fastcf.checks import check_memory, require
from fastcf.covariates import reml
from fastcf.covariates.design import (
    LEVEL,
    NUMBER,
    TERM_COLUMNS,
    Design,
    families,
    varying,
)
from fastcf.covariates.tables import FEW_USERS, by_id, is_named_after
from fastcf.covariates.terms import coefficient_table
from fastcf.data.ids import UNSEEN, Vocabulary
from fastcf.storage.state import ANY, Saved

# In standard errors: see `MixedModel.stepped`. On simulated tables of 25 and 200 rows, it halves
# the cost of pure noise, and more began to cost real effects as much.
CAUTION = 1.0
_MOST_WORK, _MOST_COLUMNS = 4e9, 1500  # rows * columns ** 2, and columns, for labels to join them
_FEWEST_ROWS, _CONSTANT = 4, 1e-9
_FOLDS = 8
_NOTICEABLE = 0.01  # of the variance


class Forecast(NamedTuple):
    """[id, output]. The mean is a departure from the regression's intercept."""

    mean: Floats
    variance: Floats


class Regression(NamedTuple):
    """What a fit keeps. The arrays are [term, output], or by output."""

    terms: Annotated[pd.DataFrame, Saved()]  # as in `Design`
    effects: Annotated[Floats, Saved(ANY, ANY, empty=True)]
    errors: Annotated[Floats, Saved(ANY, ANY, empty=True)]
    # What a term adds to the variance of an id that has it, and of one whose value is unknown.
    doubts: Annotated[Floats, Saved(ANY, ANY, within=(0, 1e12), empty=True)]
    losses: Annotated[Floats, Saved(ANY, ANY, within=(0, 1e12), empty=True)]
    intercept: Annotated[Floats, Saved(ANY)]
    unexplained: Annotated[Floats, Saved(ANY)]  # the variance before those
    total: Annotated[Floats, Saved(ANY)]  # of an id of which nothing is known

    @classmethod
    def beside(cls, parts: list[Self]) -> Self:
        """The outputs of several that have the same terms."""
        arrays = zip(*(part[1:] for part in parts), strict=True)
        return cls(parts[0].terms, *(np.concatenate(each, axis=-1) for each in arrays))

    def forecast(self, table: Any, ids: Vocabulary, name: str) -> Forecast:
        """For ids that the fit did not measure. The table may lack some, or be None."""
        if table is None:
            return Forecast(
                np.zeros((len(ids), len(self.total))), np.tile(self.total, (len(ids), 1))
            )
        rows = by_id(table, ids, name, strict=False).rename(columns=str)
        return self.of(Design.of(self.terms, rows, name))

    @one_blas_thread()
    def of(self, design: Design) -> Forecast:
        n_dense, n_numbers = design.dense.shape[1], design.is_gap.shape[1]
        mean = (design.dense @ self.effects[:n_dense].astype(np.float32)).astype(float)
        variance = np.tile(self.unexplained, (len(mean), 1))
        has_gaps = design.is_gap.any(axis=1)
        variance[has_gaps] += design.is_gap[has_gaps] @ self.losses[:n_numbers]
        for column, term in design.labels.items():
            is_known, first = term[:, None] != UNSEEN, (self.terms["column"] == column).to_numpy()
            mean += is_known * self.effects[term]
            variance += np.where(is_known, self.doubts[term], self.losses[first][-1])
        return Forecast(mean, variance)

    def table(self, output: int) -> pd.DataFrame:
        """By term: its effect in its own units, and the error of that.

        The levels of a label that explains next to nothing are not listed.
        """
        terms = self.terms
        matters = self.losses[:, output] > _NOTICEABLE * self.total[output]
        is_listed = (terms["kind"] != LEVEL) | matters
        table = coefficient_table(terms, self.effects[:, output], self.errors[:, output])
        return table[is_listed.to_numpy()]

    @property
    def labels(self) -> list[str]:
        """Every name that it holds."""
        return [*self.terms["column"], *self.terms["level"]]

    def anonymous(self, users: Vocabulary) -> Self:
        """Without any term that few users have, or that is named after one."""
        terms = self.terms
        is_kept = (terms["size"] >= FEW_USERS).to_numpy() & ~is_named_after(terms["column"], users)
        is_kept &= ~is_named_after(terms["level"], users)
        is_last = (terms["kind"] == NUMBER) | ~terms.duplicated("column", keep="last")
        is_lost = is_last & ~terms["column"].isin(terms["column"][is_kept])
        return self._replace(
            terms=terms[is_kept].reset_index(drop=True),
            unexplained=self.unexplained + self.losses[is_lost.to_numpy()].sum(axis=0),
            **{
                name: getattr(self, name)[is_kept]
                for name in ("effects", "errors", "doubts", "losses")
            },
        )

    def check(self, n_outputs: int) -> None:
        """Of a loaded one."""
        terms, shapes = self.terms, {each.shape for each in self[1:]}
        problem = "the covariates do not match"
        require(shapes == {(len(terms), n_outputs), (n_outputs,)}, problem)
        require(tuple(terms) == TERM_COLUMNS and terms["kind"].is_monotonic_increasing, problem)
        require(np.isfinite(terms["centre"]).all() and (terms["unit"] > 0).all(), problem)
        require((self.unexplained > 0).all() and (self.total > 0).all(), problem)


class Explained(NamedTuple):
    regression: Regression
    priors: Forecast  # of each row of the fit, from the others
    unshrunk: Floats  # [column, output]: the effects of any columns that were given as such
    covariance: Floats  # of those, in the first output


class Explainer:
    """The rows of a fit's table, ready for any measurements of them."""

    def __init__(self, table: pd.DataFrame, name: str, threads: int, unshrunk: Any = ()) -> None:
        """`table` is `varying`. The columns named `unshrunk` count only if they may be ids."""
        check_memory(16 * table.size, f"These {name}")
        self.design, self._threads = Design.learn(table, name, pd.Index(unshrunk)), threads
        terms, family = self.design.terms[: self.design.dense.shape[1]], families(table)
        of_terms = family[terms["column"]].to_numpy()
        is_alone = (of_terms == terms["column"]) | (terms["kind"] != NUMBER)
        self._kind = pd.factorize(np.where(is_alone, "", of_terms))[0]

    @classmethod
    def of(cls, table: Any, ids: Vocabulary, name: str, threads: int) -> Self:
        return cls(varying(by_id(table, ids, name), name), name, threads)

    @one_blas_thread()
    def explain(
        self,
        measured: Floats,
        noise: Floats,
        *,
        n_learned: int | None = None,
        unshrunk: Floats | None = None,
        caution: float = CAUTION,
    ) -> Explained:
        """`measured` is [row, output], and `noise` its variance by row, which may be inf.

        The outputs share their variances, which are learned from the first `n_learned`. The
        `unshrunk` columns stay out of the priors, as does the intercept.
        """
        rows, terms = np.flatnonzero(noise < 1e6), self.design.terms
        unshrunk = np.empty((len(noise), 0)) if unshrunk is None else unshrunk
        fixed = np.column_stack([unshrunk, np.ones(len(noise))])[rows]
        centre, total = _moments(measured[rows], noise[rows], n_learned)
        standard, unit = (measured[rows] - centre) / np.sqrt(total), np.sqrt(total)

        effects, errors, doubts, losses = np.zeros((4, len(terms), measured.shape[1]))
        of_fixed, covariance = np.zeros((fixed.shape[1], len(centre))), 1e6 * np.eye(fixed.shape[1])
        left, variances = standard, np.ones(len(rows))
        models: list[reml.MixedModel] = []
        is_learned = len(rows) >= _FEWEST_ROWS and total > _CONSTANT
        for x, own in self._stages(rows, fixed) if is_learned else []:
            model = reml.learn(x, left[:, :n_learned], noise[rows] / total, caution, self._threads)
            (of_columns, of_levels, _), n = model.effects(left), len(x.kind)
            effects[own] = unit * np.vstack([of_columns[:n], of_levels[:-1]])
            errors[own] = (
                unit
                * np.sqrt(np.r_[model.covariance.diagonal()[:n], model.level_variances])[:, None]
            )
            doubts[own], losses[own] = total * model.doubts[:, None], total * model.spreads[:, None]
            if not models:  # the first has the coarsest label, and so the most doubt
                of_fixed, covariance = of_columns[n:], model.covariance[n:, n:]
            means, variances = model.left_out(left)
            left, models = left - means, [*models, model]

        n_dense, nothing = self.design.dense.shape[1], 0 * centre
        doubts[:n_dense], losses[:n_dense] = 0, self._explained_by_numbers(effects)
        intercept = centre + unit * of_fixed[-1]
        regression = Regression(terms, effects, errors, doubts, losses, intercept, nothing, nothing)
        mean, added = regression.of(self.design)
        typical = total * (np.median(variances) if len(rows) else 1.0)
        variance = added + (
            unexplained := np.maximum(typical - np.median(added, axis=0), typical / 4)
        )
        mean[rows] = unit * (
            _cross_fitted(models, standard) if len(models) > 1 else standard - left
        )
        variance[rows] = total * variances[:, None]
        regression = regression._replace(
            unexplained=unexplained, total=mean.var(axis=0) + variance.mean(axis=0)
        )
        regression = Regression(terms, *(each[..., :n_learned].copy() for each in regression[1:]))
        return Explained(
            regression, Forecast(mean, variance), unit * of_fixed[:-1], total * covariance[:-1, :-1]
        )

    def _explained_by_numbers(self, effects: Floats) -> Floats:
        """For each number and mark: its share, by its effect, of the variance that they explain."""
        n_dense, n_numbers = self.design.dense.shape[1], self.design.is_gap.shape[1]
        effects = effects[:n_dense] * (np.arange(n_dense) < n_numbers)[:, None]
        explained = (self.design.dense @ effects.astype(np.float32)).var(axis=0)
        return explained * effects**2 / (effects**2).sum(axis=0).clip(min=1e-300)

    def _stages(self, rows: Array, fixed: Floats) -> list[tuple[reml.Predictors, Array]]:
        """Each has its predictors, and the terms of its shrunk columns and then of its label.

        One model takes the numbers, the labels with few levels, and one more label. Any others then
        explain what it leaves, in turn, from the coarsest.
        """
        design, terms = self.design, self.design.terms
        levels = terms[terms["kind"] == LEVEL].groupby("column", sort=False).groups
        labels = [(np.array(own), design.labels[name][rows]) for name, own in levels.items()]
        labels.sort(key=lambda label: len(label[0]))
        dense = [design.dense if len(rows) == len(design.dense) else design.dense[rows]]
        kind, columns = self._kind, np.arange(len(self._kind))
        most = min(np.sqrt(_MOST_WORK / len(rows)), _MOST_COLUMNS)
        while len(labels) > 1 and len(labels[0][0]) <= max(most - len(kind), FEW_USERS):
            own, term = labels.pop(0)
            dense.append(term[:, None] == own)
            kind = np.append(kind, np.full(len(own), kind.max(initial=-1) + 1))
            columns = np.append(columns, own)
        stages = []
        for own, term in labels or [(columns[:0], np.full(len(rows), UNSEEN))]:
            level = np.where(term == UNSEEN, len(own), term - own[:1].sum())
            x = reml.Predictors(np.hstack([*dense, fixed], dtype=np.float32), kind, level, len(own))
            stages.append((x, np.append(columns, own)))
            dense, kind, columns = [], kind[:0], columns[:0]
        return stages


def _cross_fitted(stages: list[reml.MixedModel], measured: Floats) -> Floats:
    """Each row's prior from other folds. Left out alone, it would reach a later stage through what
    an earlier one leaves of its neighbours."""
    fold, priors = np.random.default_rng(0).permutation(len(measured)) % _FOLDS, 0 * measured
    for is_out in fold == np.arange(_FOLDS)[:, None]:
        left = measured
        for stage in stages:
            left = left - stage.without(is_out).left_out(left)[0]
        priors[is_out] = (measured - left)[is_out]
    return priors


def _moments(measured: Floats, noise: Floats, n_learned: int | None) -> tuple[Floats, float]:
    """Roughly, each output's mean, and their variance apart from the noise."""
    if not len(noise):
        return np.zeros(measured.shape[1]), 1.0
    weights = 1 / (noise + np.median(noise) + 1e-9)
    centre = np.average(measured, axis=0, weights=weights)
    squares = ((measured - centre)[:, :n_learned] ** 2).mean(axis=1)
    seen, of_noise = np.average([squares, noise], axis=1, weights=weights)
    return centre, float(max(seen - of_noise, seen / 10, _CONSTANT))
