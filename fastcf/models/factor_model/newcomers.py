"""Users and items as their covariates and skills describe them.

Early in a fit, a few summaries of the rows' vectors are regressed on the covariates. What the other
rows say of each are its *leads*. The vectors' priors, and the vectors of rows that have no answers,
are then linear in those, with weights for each draw.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from fastcf.arrays import Array, Floats, Int8s, Rows, Singles
from fastcf.checks import require
from fastcf.covariates.regression import Explainer, Regression
from fastcf.data.grouping import keep_entries, row_sums
from fastcf.data.ids import Vocabulary
from fastcf.kernels.factors.draws import Draws, average_chances, to_levels
from fastcf.kernels.runtime.threads import balanced_spans, even_spans
from fastcf.storage.state import ANY, Saved, SavedFloat

LEAD_RIDGE, _SKILL_RIDGES = 0.3, (1.0, 10.0, 100.0, 1e4)
_ROWS_AT_ONCE, _ANSWERS_AT_ONCE = 500, 100_000
_PRIOR_INFORMATION = 4.0  # of an offset, as of about 16 answers
_MOST_FACTORS = 6
_ANSWERS_TO_HALF = 4, 20  # for a reliability of a half: of the level, and of the factors


def explained(
    explainer: Explainer, own: Floats, partners: Floats, n_answers: Array
) -> tuple[Regression, Floats]:
    """And each row's leads. The vectors are [chain, row, lane].

    The summaries are a row's score with an average partner, and the leading ways in which its score
    varies among partners.
    """
    means = partners.mean(axis=1, keepdims=True)
    levels = (own @ means.mT).mean(axis=0)
    spreads: Any = np.linalg.qr((partners - means) / np.sqrt(partners[..., 0].size), "r")
    factors = np.hstack(list(own @ spreads.mT))
    factors -= factors.mean(axis=0)
    factors = factors @ np.linalg.eigh(factors.T @ factors)[1][:, -_MOST_FACTORS:]
    found = []
    for shrunk, half in zip((levels - levels.mean(), factors), _ANSWERS_TO_HALF, strict=True):
        reliability = (n_answers / (n_answers + half)).clip(min=1e-12)
        noise = np.mean(shrunk**2) / reliability.mean() * (1 / reliability - 1)
        found.append(
            explainer.explain(shrunk / reliability[:, None], np.where(n_answers, noise, np.inf))
        )
    regression = Regression.beside([each.regression for each in found])
    return regression, np.hstack([each.priors.mean for each in found])


class Newcomers(NamedTuple):
    """A regression of one side's vectors on its leads, its skills, and last a constant."""

    regression: Annotated[Regression | None, Saved()]  # which gives the leads
    leads: Annotated[Singles, Saved(ANY, ANY, empty=True)]  # of the fitted rows, which come first
    weights: Annotated[Singles, Saved(ANY, "lanes", "draws")]
    noise: SavedFloat  # the variance that they leave in a typical score
    offsets: Annotated[Floats, Saved(ANY, empty=True)]  # by partner: see `offsets_of`

    @classmethod
    def of(
        cls, regression: Regression | None, leads: Singles, tags: sparse.csr_array, own: Draws,
        partners: Draws, rows: Array,
    ) -> Self:  # fmt: skip
        """From the `rows` that have answers, in each draw by ridge regression."""
        features, (n_lanes, n_draws) = _features(leads, tags)[rows], own.step.shape

        def solver(among: sparse.csr_array, of_skills: float) -> Callable[[Array], Floats]:
            ridge = np.repeat([LEAD_RIDGE, of_skills, 1e-6], [leads.shape[1], tags.shape[1], 1])
            factors = splu((among.T @ among + sparse.diags_array(ridge)).tocsc())
            return lambda values: factors.solve(among.T @ values)

        typical = (partners.levels.mean(axis=0) * partners.step * own.step).ravel() / n_draws
        scores = np.einsum("rk,k", own.levels.reshape(len(own.levels), -1), typical)[rows]
        folds = [np.arange(len(rows)) % 3 == fold for fold in range(3)]

        def error(ridge: float) -> float:
            guesses = [features[out] @ solver(features[~out], ridge)(scores[~out]) for out in folds]
            return sum(
                ((scores[out] - each) ** 2).sum() for out, each in zip(folds, guesses, strict=True)
            )

        solve = solver(features, min(_SKILL_RIDGES, key=error) if tags.shape[1] else 1.0)
        weights, noise = np.empty((features.shape[1], n_lanes, n_draws), np.float32), 0.0
        for draw in range(n_draws):
            vectors, others = own.read(draw, rows), partners.read(draw)
            weights[..., draw] = solve(vectors)
            left = vectors - features @ weights[..., draw]
            noise += ((left.T @ left) * (others.T @ others)).sum() / (len(left) * len(others))
        return cls(regression, leads[: rows[-1] + 1], weights, float(noise / n_draws), np.zeros(0))

    def levels(
        self, leads: Array, tags: sparse.csr_array, step: Singles, doubt: Floats | float = 0.0
    ) -> Int8s:
        """With a noise of variance v on a score s, the mean of Phi is Phi(s / sqrt(1 + v))."""
        flattening = (np.ones(len(leads)) + self.noise + doubt) ** -0.5
        features = (sparse.diags_array(flattening) @ _features(leads, tags)).astype(np.float32)
        vectors = features @ self.weights.reshape(len(self.weights), -1)
        return to_levels(vectors.reshape(-1, *step.shape), step)

    def described(
        self, table: Any, ids: Vocabulary, name: str, tags: sparse.csr_array, step: Singles
    ) -> Int8s:
        assert self.regression is not None
        leads, variances = self.regression.forecast(table, ids, name)
        return self.levels(leads, tags, step, (variances - self.regression.unexplained).sum(axis=1))

    def offsets_of(
        self,
        answers: Rows,
        tags: sparse.csr_array,
        own: Draws,
        partners: Draws,
        guess: Singles,
        threads: int,
    ) -> Floats:
        """For each of some partners, from their answers: what to add to the log odds of a newcomer.

        Whom a partner meets is seldom random, as when strong students get hard questions. So this
        is how far their answers depart from those predicted if everyone they met had been new.
        """
        offsets, as_new = (
            np.zeros(answers.n_rows),
            np.empty((self.n_fitted, *own.step.shape), np.int8),
        )
        met = np.flatnonzero(np.bincount(answers.column)[: self.n_fitted])
        for span in even_spans(len(met), _ROWS_AT_ONCE):
            rows = met[slice(*span)]
            as_new[rows] = self.levels(self.leads[rows], tags[rows], own.step)
        for first, last in balanced_spans(answers.lengths, _ANSWERS_AT_ONCE):
            part = answers.select(np.arange(first, last))
            part = keep_entries(part, part.column < self.n_fitted)
            pairs = first + part.row, part.column
            chances = average_chances(partners, Draws(as_new, own.step), guess, *pairs, threads)[0]
            information = row_sums(part, chances * (1 - chances)) + _PRIOR_INFORMATION
            offsets[first:last] = row_sums(part, part.value - chances) / information
        return offsets

    @property
    def n_fitted(self) -> int:
        return len(self.leads)

    def check(self, n_rows: int, n_skills: int, has_offsets: bool) -> None:
        n_leads = self.leads.shape[1]
        fits = len(self.weights) == n_leads + n_skills + 1 and self.noise >= 0
        fits = fits and self.n_fitted <= n_rows and has_offsets
        require(fits and (self.regression is None) == (not n_leads), "the covariates do not match")
        if self.regression is not None:
            self.regression.check(n_leads)


def no_tags(n_rows: int) -> sparse.csr_array:
    return sparse.csr_array((n_rows, 0))


def _features(leads: Array, tags: sparse.csr_array) -> sparse.csr_array:
    parts = sparse.csr_array(leads), tags, sparse.csr_array(np.ones((len(leads), 1)))
    return sparse.hstack(parts, format="csr")
