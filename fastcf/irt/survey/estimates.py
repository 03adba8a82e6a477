"""Means, spreads, percentiles and shares by group, with errors by Rubin's (1987) rules.

    variance = the sampling variance, averaged over plausible values
               + (1 + 1 / their number) * the variance between them

Each figure is a weighted mean of its users' *influences*, or very nearly, so one product gives how
it moves in every replicate. A percentile's influence is Woodruff's (1952).

The rules hold for a mean and a spread, which the population model estimates too. They overstate the
error of anything else (Meng 1994): a share in the tail would be covered 99% of the time. So they
are applied to the part of a figure that follows those two, and the rest has just the sampling
variance of its average over the draws.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.irt.model.sampling import few_clusters_factor
from fastcf.irt.survey.replicates import Replicates

N_DRAWS = 40  # their own chance adds at most a sixth of an error, and usually a twentieth
_FEWEST_BEYOND = 2  # users past a percentile, for it to be given
_PERCENTILES = np.array([5, 25, 50, 75, 95])


def population_table(
    draws: Floats,
    weight: Floats,
    replicates: Replicates,
    group: Array,
    cuts: Sequence[float],
) -> pd.DataFrame:
    """`draws` is [draw, user]. `gap` is from the first group's mean. Rows are by code."""
    members = pd.Series(np.flatnonzero(weight > 0)).groupby(group[weight > 0])
    rows, first = {}, None
    for code, users in members:
        domain = _Domain(weight[users], replicates, users.to_numpy())
        row: dict[str, float] = {"n_users": len(users)}
        values = draws[:, users].T
        moments = _Moments(values, domain)
        for name, estimates, influences in _figures(values, domain.share, cuts):
            row |= _with_error(name, estimates, moments.variance(influences), domain.widening)
        if group.any():
            first = first or _Reference(domain, moments, replicates)
            row |= first.gap(domain, moments)
        rows[code] = row
    return pd.DataFrame.from_dict(rows, orient="index")


def regression_rows(
    draws: Floats, weight: Floats, replicates: Replicates, terms: Floats, reported: Floats
) -> Floats:
    """[coefficient, estimate or error] by weighted least squares, with an intercept first.

    `reported` turns those coefficients into the ones that are wanted.
    """
    users = np.flatnonzero(weight > 0)
    domain, values = _Domain(weight[users], replicates, users), draws[:, users].T
    design = np.column_stack([np.ones(len(users)), terms[users]])
    leverages = np.linalg.solve(design.T * domain.share @ design, design.T)
    coefficients = leverages * domain.share @ values
    residuals, rows = values - design @ coefficients, []
    for estimates, leverage in zip(reported @ coefficients, reported @ leverages, strict=True):
        sampling = (domain.moves(leverage[:, None] * residuals) ** 2).sum(axis=0).mean()
        variance, widening = sampling + estimates.var(ddof=1), domain.widening_for(leverage)
        rows.append([*_with_error("", estimates, variance, widening).values()])
    return np.array(rows)


class _Domain:
    """One group's users, and the replicates that change their weights."""

    def __init__(self, weight: Floats, replicates: Replicates, users: Array) -> None:
        change = replicates.change[users].T.tocsr()
        self.share, self.replicates = weight / weight.sum(), np.flatnonzero(np.diff(change.indptr))
        self._change = change[self.replicates] * self.share
        if self._change.nnz > np.prod(self._change.shape) / 10:
            self._change = self._change.toarray()
        moved, n = self._change.sum(axis=1), len(self.replicates)
        self._drops_clusters = replicates.scale is None
        if replicates.scale is None:
            scale = np.full(n, (n - 1) / n)
            self.widening = float(few_clusters_factor((moved**2).sum()))
        else:
            scale, self.widening = replicates.scale[self.replicates], 1.0
        keeps_some = moved > 1e-9 - 1  # the others stand in for a replicate that drops them all
        scale = scale * keeps_some * n / max(keeps_some.sum(), 1)
        if keeps_some.sum() < 2:
            self.widening = np.inf
        self._factor = np.sqrt(scale) / (1 + moved).clip(min=1e-9)

    def widening_for(self, leverage: Floats) -> float:
        """Of a coefficient, which may rest on a few of the clusters, or on one."""
        if not self._drops_clusters:
            return self.widening
        if np.isclose(abs(self._change @ leverage), 1, rtol=1e-6).any():  # a level is one cluster
            return np.inf
        parts = self._change @ (self.share * leverage**2)
        return max(self.widening, float(few_clusters_factor(parts @ parts / parts.sum() ** 2)))

    def moves(self, influences: Floats) -> Floats:
        """[replicate, draw], whose squares add up to the sampling variance."""
        return self._factor[:, None] * (self._change @ influences)


class _Moments:
    """The first two in each draw: of ability, and of its squared distance from the mean."""

    def __init__(self, values: Floats, domain: _Domain) -> None:
        self._domain, share = domain, domain.share
        terms = np.stack([values, (values - (share @ values).mean()) ** 2])
        self.estimates = share @ terms
        terms -= self.estimates[:, None]
        self.moves = np.stack([domain.moves(each) for each in terms])  # [moment, replicate, draw]
        # What Rubin's rules add to the sampling covariance of the averages over the draws.
        scatter = (self.moves - self.moves.mean(axis=2, keepdims=True)).reshape(2, -1)
        self._missing = scatter @ scatter.T / values.shape[1] + np.cov(self.estimates)
        weighted = (terms * share[:, None]).reshape(2, -1)
        self._regression = np.linalg.pinv(weighted @ terms.reshape(2, -1).T) @ weighted

    def variance(self, influences: Floats) -> float:
        """Of the figure that has these influences, given endless draws."""
        follows = self._regression @ influences.ravel()
        moves = self._domain.moves(influences.mean(axis=1, keepdims=True))
        return float((moves**2).sum() + follows @ self._missing @ follows)


class _Reference:
    """The first group's mean. Another's moves with it wherever they share a cluster."""

    def __init__(self, domain: _Domain, moments: _Moments, replicates: Replicates) -> None:
        self._domain, self._means = domain, moments.estimates[0]
        self._moves = np.zeros((replicates.change.shape[1], len(self._means)))
        self._moves[domain.replicates] = moments.moves[0]
        self._squares = (moments.moves[0] ** 2).sum()

    def gap(self, domain: _Domain, moments: _Moments) -> dict[str, float]:
        if domain is self._domain:
            return {"gap": 0.0, "gap_se": 0.0}
        gaps, moves = moments.estimates[0] - self._means, moments.moves[0]
        squares = self._squares + (moves * (moves - 2 * self._moves[domain.replicates])).sum()
        variance = max(squares, 0) / len(gaps) + gaps.var(ddof=1)
        return _with_error("gap", gaps, variance, max(domain.widening, self._domain.widening))


def _with_error(name: str, estimates: Floats, variance: float, widening: float) -> dict[str, float]:
    variance += estimates.var(ddof=1) / len(estimates)
    error = widening if np.isinf(widening) else widening * np.sqrt(variance)
    return {name: estimates.mean(), f"{name}_se": error}


def _figures(
    values: Floats, share: Floats, cuts: Sequence[float]
) -> Iterator[tuple[str, Floats, Floats]]:
    """Each one's name, its estimate in each draw, and its influences. `values` is [user, draw]."""
    mean = share @ values
    yield "mean", mean, values - mean
    squares = (values - mean) ** 2
    spread = np.sqrt(share @ squares)
    yield "sd", spread, (squares - spread**2) / (2 * spread.clip(min=1e-12))

    levels, n = _PERCENTILES / 100, 1 / (share @ share)
    reach = np.minimum(levels, 1 - levels) * min(3 * len(share) ** (-1 / 3), 0.8)
    low, middle, high = _quantiles(values, share, levels + np.outer([-1, 0, 1], reach))
    run = (high - low).mean(axis=1) / (2 * reach)  # the inverse of the density
    for percentile, quantile, own_run in zip(_PERCENTILES, middle, run, strict=True):
        is_above, n_beyond = values > quantile, n * min(percentile, 100 - percentile) / 100
        estimates = quantile if n_beyond >= _FEWEST_BEYOND else quantile * np.nan
        yield f"percentile_{percentile}", estimates, own_run * (is_above - share @ is_above)
    for cut in cuts:
        above = share @ (is_above := values >= cut)
        # A rare share's own variance is too small just when it is. So add a user on each side.
        seen, padded = above.mean(), (n * above.mean() + 1) / (n + 2)
        widening = np.sqrt(padded * (1 - padded) / max(seen * (1 - seen), 1e-12))
        yield f"above_{cut:g}", above, widening * (is_above - above)


def _quantiles(values: Floats, share: Floats, levels: Floats) -> Floats:
    """[*levels' shape, draw]."""
    quantiles = []
    for draw in values.T:
        order = draw.argsort()
        quantiles.append(np.interp(levels, share[order].cumsum() - share[order] / 2, draw[order]))
    return np.stack(quantiles, axis=-1)
