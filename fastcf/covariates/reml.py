"""A linear mixed model of noisy measurements, with its variances learned from them.

    measured = dense columns . effects + the effect of one label's level + residual + known noise

Every effect is normal about 0. With V the covariance of the measurements, everything follows from
P = V^-1. The label's part of V is inverted level by level, and the rest by Woodbury's identity. The
variances maximise the restricted likelihood, by the average information of Gilmour, Thompson and
Cullis (1995).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import lsq_linear

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.runtime.sums import summed
from fastcf.kernels.runtime.threads import even_spans, run

# Variances are in units of the measurements' own.
_NOTHING, _FLAT, _LEAST_RESIDUAL = 1e-10, 1e6, 1e-3
_MOST_STEPS, _SETTLED = 15, 0.25  # in log-likelihood
_ROWS_AT_ONCE, _ROWS_FOR_A_TRACE = 1024, 2048


class Predictors(NamedTuple):
    dense: Singles  # [row, column]
    kind: Array  # of the first columns, whose kinds each share a variance. The rest are not shrunk
    level: Array  # by row. Those that have none have `n_levels`
    n_levels: int

    @property
    def n_kinds(self) -> int:
        return int(self.kind.max(initial=-1)) + 1


class Variances(NamedTuple):
    shared: Floats  # of each kind of column, then of the label, and last of the residual
    own: Floats  # what more a column has, if it stands out from its kind


class MixedModel:
    """At some variances. Its methods take measurements as [row, output]."""

    def __init__(self, x: Predictors, noise: Floats, variances: Variances, threads: int) -> None:
        self.x, self.noise, self.variances, self._threads = x, noise, variances, threads
        *_, self.of_label, residual = variances.shared
        self.of_columns = variances.shared[x.kind] + variances.own + _NOTHING
        self._weight, shape = 1 / (noise + residual), (x.n_levels + 1, len(noise))
        entries = self._weight * (x.level < x.n_levels), x.level, np.arange(len(noise) + 1)
        self._members = sparse.csc_array(entries, shape)
        self._totals = self._members.sum(axis=1)
        self._kept = 1 / (1 + self.of_label * self._totals)  # of a level's mean, once it is shrunk
        self._shares = self.of_label * self._kept * (self._totals > 0)
        self._sums = self._members.astype(np.float32) @ x.dense

        # V^-1 has a square root of the same form, so its products lose no precision.
        shares = (1 - np.sqrt(self._kept)) / self._totals.clip(min=1e-300)

        def gram(first: int, last: int) -> Floats:
            rows = self._beyond_levels(slice(first, last), shares)
            rows *= np.sqrt(self._weight[first:last, None], dtype=np.float32)
            return (rows.T @ rows).astype(float)

        self._gram = summed(gram, even_spans(len(noise), _ROWS_AT_ONCE), threads)
        ridge = 1 / np.append(self.of_columns, np.full(x.dense.shape[1] - len(x.kind), _FLAT))
        ridge += 1e-6 * self._gram.diagonal()  # against single precision
        # The effects' covariance is root root'. It is triangular, so that its first columns are
        # those of a model in which the unshrunk effects are known.
        self._root = linalg.lapack.dtrtri(linalg.cholesky(self._gram + np.diag(ridge)))[0]

    def effects(self, measured: Floats) -> tuple[Floats, Floats, Floats]:
        """Of the columns and of the levels; and P measured, which is the weighted residuals."""
        dense = self.x.dense
        pull = dense.T @ self._without_levels(measured)[1].astype(np.float32)
        of_columns = self._root @ (self._root.T @ pull)
        return of_columns, *self._without_levels(measured - dense @ of_columns.astype(np.float32))

    def left_out(self, measured: Floats) -> tuple[Floats, Floats]:
        """What the other rows say of each row's shrunk effects, and the variance about that.

        The mean is y - (P y) / P_ii, and the variance 1 / P_ii (Rasmussen and Williams, 5.12).
        """
        (of_columns, _, pulls), n_shrunk = self.effects(measured), len(self.x.kind)
        unshrunk = self.x.dense[:, n_shrunk:] @ of_columns[n_shrunk:]
        precision = self._diagonal(slice(None))[0]
        variance = np.maximum(1 / precision - self.noise, self.variances.shared[-1])
        return measured - unshrunk - pulls / precision[:, None], variance

    @property
    def covariance(self) -> Floats:
        """Of the columns' effects."""
        return self._root @ self._root.T

    @property
    def doubts(self) -> Floats:
        """The variance of each effect if all others were known: for indicators, and the levels."""
        totals = np.abs(self._weight.astype(np.float32) @ self.x.dense[:, : len(self.x.kind)])
        return np.append(1 / (1 / self.of_columns + totals), (self.of_label * self._kept)[:-1])

    @property
    def spreads(self) -> Floats:
        """For the same, the variance of an effect of that kind which no row has shown."""
        of_kinds = np.bincount(self.x.kind, self.of_columns) / np.bincount(self.x.kind)
        return np.append(of_kinds[self.x.kind], np.full(self.x.n_levels, self.of_label))

    def without(self, rows: Array) -> "MixedModel":
        """With these rows' measurements counting for nothing."""
        return MixedModel(self.x, np.where(rows, 1e9, self.noise), self.variances, self._threads)

    @property
    def level_variances(self) -> Floats:
        """The same, as it is."""
        return (self.of_label - self.of_label**2 * self._of_levels(slice(None)))[:-1].clip(min=0)

    def stepped(self, measured: Floats, caution: float) -> tuple[Variances, float]:
        """Newton's step, and about what it gains in log-likelihood.

        It aims `caution` standard errors below the peak, so that noise mostly gets no variance.
        """
        x, (shared, own), n_outputs = self.x, self.variances, measured.shape[1]
        pulls, shrunk = self.effects(measured)[2], x.dense[:, : len(x.kind)]
        of_columns, gram = shrunk.T @ pulls.astype(np.float32), self._gram[: len(x.kind)]
        of_levels = self._members.sign() @ pulls
        information = (gram.diagonal() - ((gram @ self._root) ** 2).sum(axis=1)).clip(min=1e-12)

        # For the effects Z of each variance: y' P Z Z' P y, against its expectation tr(Z' P Z).
        squares = (of_columns**2).mean(axis=1, dtype=float)
        seen = np.r_[
            np.bincount(x.kind, squares),
            (of_levels**2).sum() / n_outputs,
            (pulls**2).sum() / n_outputs,
        ]
        expected = np.r_[np.bincount(x.kind, information), self._traces()]
        is_kind = x.kind[:, None, None] == np.arange(x.n_kinds)[:, None]
        by_kind = (is_kind * of_columns[:, None]).reshape(len(x.kind), x.n_kinds * n_outputs)
        moves = np.hstack([shrunk @ by_kind, of_levels[x.level], pulls])
        shape = len(pulls), len(shared), n_outputs
        average = np.einsum("rao,rbo", moves.reshape(shape), self.effects(moves)[2].reshape(shape))
        # Scaled to Fisher's information, which in a balanced design finds the peak in one step.
        scale = np.sqrt((expected + 1e-12) / (seen + 1e-12))
        fisher = average * np.outer(scale, scale) / 2
        fisher += np.diag(1e-3 * fisher.diagonal() + 1e-9)
        errors = np.sqrt(np.linalg.inv(fisher).diagonal())
        gradient = n_outputs * (seen - expected) / 2 - np.append(caution / errors[:-1], 0)

        lowest = np.append(np.zeros(len(shared) - 1), max(shared[-1] / 5, _LEAST_RESIDUAL))
        root = linalg.cholesky(fisher)
        target = linalg.solve_triangular(root, gradient, trans="T")
        step = lsq_linear(root, target, (lowest - shared, 2.0), method="bvls").x
        shared = np.maximum(shared + step, lowest)

        # A column's estimate given the others (Tipping and Faul 2003) may be far past its kind's.
        unsettled = (1 - self.of_columns * information).clip(min=1e-4)
        usual = shared[x.kind] + unsettled / information
        threshold = 2 * np.log(len(x.kind) + 1) + 4
        more = (squares / information**2 - threshold * usual - own).clip(min=0)
        gain = gradient @ step / 2 + (more / (own + usual)).clip(max=1).sum()
        return Variances(shared, own + more), float(gain)

    def _without_levels(self, values: Floats) -> tuple[Floats, Floats]:
        """The levels' shrunk means, and the weighted residuals from them."""
        means = self._shares[:, None] * (self._members @ values)
        return means, self._weight[:, None] * (values - means[self.x.level])

    def _beyond_levels(self, rows: slice | Array, shares: Floats) -> Singles:
        """Some rows of the columns, less these shares of their levels' weighted sums."""
        level = self.x.level[rows]
        found = self._sums.take(level, axis=0)
        found *= -shares[level, None].astype(np.float32)
        found += self.x.dense[rows]
        return found

    def _traces(self) -> Floats:
        """Of Z' P Z for the label, and of P. What the columns take from them is sampled."""
        traces = []
        of_rows = self._weight * (1 - self._weight * self._shares[self.x.level])
        for plain, found in (
            (self._kept * self._totals, self._of_levels),
            (of_rows, lambda rows: self._diagonal(rows)[1]),
        ):
            some = slice(None, None, -(-len(plain) // _ROWS_FOR_A_TRACE))
            traces.append(plain.sum() * found(some).sum() / max(plain[some].sum(), 1e-300))
        return np.array(traces)

    def _of_levels(self, levels: slice) -> Floats:
        """z' P z for each."""
        chosen, kept = np.arange(len(self._sums))[levels], self._kept[levels]
        explained = self._lengths(self._sums.__getitem__, chosen)[1]
        return (kept * self._totals[levels] - kept**2 * explained).clip(min=0)

    def _diagonal(self, rows: slice) -> Floats:
        """Of P: with the unshrunk effects known, and as it is."""
        chosen, weight = np.arange(len(self.noise))[rows], self._weight[rows]
        explained = self._lengths(partial(self._beyond_levels, shares=self._shares), chosen)
        return weight * (1 - weight * (self._shares[self.x.level[rows]] + explained)).clip(min=1e-4)

    def _lengths(self, values_of: Callable[[Array], Singles], rows: Array) -> Floats:
        """The squared length of each row times the root: over its shrunk columns, and over all."""
        lengths, root = np.empty((2, len(rows))), self._root.astype(np.float32)

        def task(first: int, last: int) -> None:
            parts = np.hsplit(values_of(rows[first:last]) @ root, [len(self.x.kind)])
            lengths[:, first:last] = np.cumsum([np.vecdot(each, each) for each in parts], axis=0)

        run(task, even_spans(len(rows), _ROWS_AT_ONCE), self._threads)
        return lengths


def learn(
    x: Predictors, measured: Floats, noise: Floats, caution: float, threads: int
) -> MixedModel:
    """For measurements whose variance is about 1."""
    of_kinds = 0.05 / np.bincount(x.kind)
    start = Variances(np.append(of_kinds, [0.1 * (x.n_levels > 0), 0.5]), np.zeros(len(x.kind)))
    model = MixedModel(x, noise, start, threads)
    for _ in range(_MOST_STEPS):
        variances, gain = model.stepped(measured, caution)
        if gain < _SETTLED:
            break
        model = MixedModel(x, noise, variances, threads)
    return model
