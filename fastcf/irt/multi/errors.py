"""Standard errors that hold if the model is only roughly true, and with weights and clusters.

    covariance = curvature^-1 (sum over clusters of score score') curvature^-1

The products of users' scores give a first curvature (Berndt, Hall, Hall and Hausman), which assumes
the model. Differences of the gradient then correct it (White 1982): in every direction where that
is affordable, and otherwise in those of the correlations and the population.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from fastcf.arrays import Array, Floats
from fastcf.irt.model.population import Census
from fastcf.irt.model.sampling import cluster_sizes, few_clusters_factor, squared_shares
from fastcf.irt.multi import fitting, rotation, sums
from fastcf.irt.multi.calibration import MultiCalibration
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.records import Source, UserRecords
from fastcf.irt.multi.structure import BY_SKILLS, EXPLORATORY
from fastcf.kernels.runtime.threads import even_spans
from fastcf.storage.state import ANY, Saved

_MOST_JOINTLY, _USERS_TO_A_PARAMETER = 2500, 2
_MOST_WORK = 3e7  # directions times answers: a few seconds
_ROUNDS, _SETTLED = 3, 1e-3  # on TIMSS, errors are then within 3% of those from the whole curvature
_N_DRAWS, _NUDGE = 300, 1e-2
_STEP = 0.1  # of a standard error. Far less would show the propagation's own tolerance
_CURVATURE_RANGE = 0.3, 4.0  # against the first one, beyond which a difference is not believed
_FLAT = 1e-3  # a precision for directions that the answers leave open, such as rotations


class MultiErrors(NamedTuple):
    table: Annotated[Floats, Saved("items", "parameters")]
    correlations: Annotated[Floats, Saved("correlated", "correlated", empty=True)]
    regression: Annotated[Floats, Saved(ANY, "main")]
    log_spreads: Annotated[Floats, Saved("groups", "spreads")]


class _ParameterVector:
    """All the parameters in one vector, as `sums.user_scores` has them."""

    def __init__(self, at: Parameters, census: Census) -> None:
        self.at, (regression, log_spreads, _) = at, at.population
        self.pairs = np.tril_indices(at.structure.size * (at.structure.kind == BY_SKILLS), -1)
        is_free = [
            np.ones(each.shape, bool)
            for each in (self.pairs[0], regression, log_spreads, at.severity)
        ]
        is_free[1][census.reference] = is_free[2][census.reference] = False
        self.is_free = np.concatenate([at.is_used, *is_free], axis=None)
        self.bounds = np.cumsum([at.table.size, *(each.size for each in is_free[:-1])])

    def parts(self, vector: Floats) -> sums.Gradient:
        at, (table, pairs, regression, log_spreads, severity) = (
            self.at,
            np.split(vector, self.bounds),
        )
        correlations = np.zeros(at.correlations.shape)
        correlations[self.pairs] = correlations.T[self.pairs] = pairs
        return sums.Gradient(
            table.reshape(at.table.shape),
            correlations,
            regression.reshape(at.population.regression.shape),
            log_spreads.reshape(at.population.log_spreads.shape),
            severity,
        )

    def moved(self, change: Floats) -> Parameters:
        at, (table, correlations, regression, log_spreads, severity) = self.at, self.parts(change)
        at = at.with_effects(
            at.population.regression + regression,
            at.population.log_spreads + log_spreads,
            at.severity + severity,
        )
        return replace(at, table=at.table + table, correlations=at.correlations + correlations)

    def flat(self, gradient: sums.Gradient) -> Floats:
        pairs = 2 * gradient.correlations[self.pairs]
        return np.concatenate(gradient._replace(correlations=pairs), axis=None)


def standard_errors(source: Source, calibration: MultiCalibration) -> MultiErrors:
    at, axes, n_users = calibration.parameters, calibration.axes, calibration.n_users
    at = rotation.unrotated(at, axes) if axes.size else at
    census = source.total(sums.census, len(at.population.shares))
    layout = _ParameterVector(at, census)
    joint = np.flatnonzero(layout.is_free)  # the parameters whose whole covariance is found
    if len(joint) > _MOST_JOINTLY:
        joint = joint[joint < layout.bounds[-1]]  # without the severities
    with_items = len(joint) <= min(_MOST_JOINTLY, n_users / _USERS_TO_A_PARAMETER)
    joint = joint if with_items else joint[joint >= at.table.size]
    covariance, design_effects = _covariance(source, calibration, layout, joint)
    variances = np.zeros(len(layout.is_free))
    variances[joint] = covariance.diagonal().clip(min=0)
    table, correlations, regression, log_spreads, _ = layout.parts(variances)

    if not with_items:
        information = source.total(sums.item_information, at) + calibration.priors.precision(at)
        factors = np.sqrt(layout.parts(design_effects).table)
        blocks = np.linalg.inv(information) * factors[:, :, None] * factors[:, None]
        # Taken alone, an item lacks the error of the scale's origin and unit.
        of_scale = np.hstack([at.slopes**2 / 2, at.explained[:, None] + 0 * at.intercepts])
        table = (blocks.diagonal(axis1=1, axis2=2) + of_scale * factors**2 / n_users) * at.is_used
    errors = MultiErrors(*map(np.sqrt, (table, correlations, regression, log_spreads)))
    if at.structure.kind != EXPLORATORY:
        return _widened(errors, source, calibration, census)

    # The delta method, through the rotation: nudge the model at random, and rotate it again.
    (values, vectors), size = linalg.eigh(covariance), at.structure.size
    root, rng, draws = vectors * np.sqrt(values.clip(min=0)), np.random.default_rng(0), []
    roots = None if with_items else np.linalg.cholesky(blocks)
    for _ in range(_N_DRAWS):
        nudge = np.zeros(len(layout.is_free))
        nudge[joint] = root @ rng.normal(size=len(joint))
        if roots is not None:
            own = np.einsum("ijk,ik->ij", roots, rng.normal(size=at.table.shape))
            own[:, :size] += at.slopes @ rng.normal(0, (2 * n_users) ** -0.5, (size, size))
            nudge[: own.size] = (own * at.is_used).ravel()
        nudged = layout.moved(_NUDGE * nudge)
        turned = rotation.rotated(nudged, rotation.oblimin(nudged.standardised(), axes))
        draws.append(np.vstack([turned.slopes, turned.correlations, turned.population.regression]))
    slopes, correlations, regression = np.split(
        np.std(draws, axis=0) / _NUDGE, len(table) + np.array([0, size])
    )
    table = np.hstack([slopes, errors.table[:, size:]])
    rotated = MultiErrors(table, correlations, regression, np.sqrt(log_spreads))
    return _widened(rotated, source, calibration, census)


def _widened(
    errors: MultiErrors, source: Source, calibration: MultiCalibration, census: Census
) -> MultiErrors:
    """For groups that have fewer clusters than the whole sample, as the reference may too."""
    if not (n_clusters := calibration.sampling.n_clusters):
        return errors
    sizes = source.total(_cluster_sizes, (n_clusters, len(census.n)))
    of_everyone, shares = squared_shares(sizes)
    overall = few_clusters_factor(of_everyone)
    factors = few_clusters_factor(np.maximum(shares, shares[census.reference])) / min(overall, 1e3)
    factors[census.reference] = 1
    regression = errors.regression.copy()
    regression[: len(factors)] *= factors[:, None]
    return errors._replace(regression=regression, log_spreads=errors.log_spreads * factors[:, None])


def _cluster_sizes(records: UserRecords, shape: tuple[int, int]) -> sparse.csr_array:
    return cluster_sizes(records.background, shape)


def _covariance(
    source: Source, calibration: MultiCalibration, layout: _ParameterVector, joint: Array
) -> tuple[Floats, Floats]:
    """Of the `joint` parameters; and each parameter's own design effect."""
    at, n_users, n_clusters = layout.at, calibration.n_users, calibration.sampling.n_clusters
    information, squares, filling, filled = source.total(_products, at, joint, n_clusters)
    if n_clusters:
        sizes, totals = filling
        shares = (sizes / sizes.sum()) ** 2
        totals = (
            totals * min(float(few_clusters_factor(shares.sum())), 1e3) / np.sqrt(1 - shares.sum())
        )
        filling, filled = (
            (totals[:, joint].T @ totals[:, joint]).toarray(),
            totals.power(2).sum(axis=0),
        )
    design_effects = (filled + _FLAT) / (squares + _FLAT)

    prior = _prior_precision(calibration, layout)[joint][:, joint].toarray()
    n_affordable = _MOST_WORK // calibration.counts.sum()
    checked = np.flatnonzero(
        (len(joint) <= n_affordable) | (joint >= at.table.size) & (joint < layout.bounds[-1])
    )
    checked = checked[: len(checked) * (len(checked) <= max(n_affordable, 12))]
    if len(checked) < len(joint):  # the inverse of a sum of few products is too large
        few = n_users / max(n_users - len(joint), n_users / _USERS_TO_A_PARAMETER)
        information, filling = few * information, few * filling
    inverse = np.linalg.inv(information + prior)
    if len(checked):
        curvature = partial(_curvature_times, source, calibration, layout, joint, prior)
        n_rounds = 1 if len(checked) == len(joint) else _ROUNDS
        inverse = _corrected(inverse, information + prior, curvature, checked, n_rounds)
    return inverse @ (filling + prior) @ inverse, design_effects


def _corrected(
    inverse: Floats,
    first: Floats,
    curvature_times: Callable[[Floats], Floats],
    checked: Array,
    n_rounds: int,
) -> Floats:
    """The `inverse` of a `first` curvature, put right for the `checked` parameters.

    Its own columns lean towards wherever the scores were small by chance, so the curvature along
    them alone makes errors a fifth too small. Further rounds of block Lanczos undo that.
    """
    basis = products = np.zeros((len(first), 0))
    pulls = np.eye(len(first))[:, checked]
    for _ in range(n_rounds):
        directions = inverse @ pulls - basis @ (basis.T @ pulls)
        sizes, axes = linalg.eigh(directions.T @ first @ directions)
        is_new = sizes > _SETTLED * bool(basis.size)
        if not is_new.any():
            break
        directions = directions @ axes[:, is_new] / np.sqrt(sizes[is_new])
        pulls = curvature_times(directions)
        pulls = np.where(np.isnan(pulls), first @ directions, pulls)
        basis, products = np.hstack([basis, directions]), np.hstack([products, pulls])
    between = basis.T @ products
    values, vectors = linalg.eigh((between + between.T) / 2)
    turned = basis @ vectors
    return inverse + turned * (1 / values.clip(*_CURVATURE_RANGE) - 1) @ turned.T


def _prior_precision(calibration: MultiCalibration, layout: _ParameterVector) -> sparse.csr_array:
    at, diagonal = layout.at, np.full(len(layout.is_free), _FLAT)
    diagonal[layout.bounds[1] :] = 1.0  # about that of the population's own priors
    diagonal[layout.bounds[-1] :] = at.panel.spread**-2 if at.panel else 0
    of_items = sparse.block_diag(calibration.priors.precision(at), "csr")
    of_items.resize((len(diagonal), len(diagonal)))
    return sparse.csr_array(of_items + sparse.diags_array(diagonal))


def _curvature_times(
    source: Source,
    calibration: MultiCalibration,
    layout: _ParameterVector,
    joint: Array,
    prior: Floats,
    directions: Floats,
) -> Floats:
    """Of minus the log-posterior. Each direction is one error long, and NaN if that is too far."""
    worth = source.total(sums.counts, calibration.counts.shape, layout.at)

    def gradient(direction: Floats | float) -> Floats:
        change = np.zeros(len(layout.is_free))
        change[joint] = _STEP * direction
        at = layout.moved(change)
        if at.correlations.size and linalg.eigvalsh(at.correlations)[0] <= 0:
            return np.full(len(joint), np.nan)
        found = fitting.log_likelihood(source, at, calibration.n_users, worth)[1]
        return layout.flat(found)[joint]

    curvature = (gradient(0.0) - np.array([gradient(each) for each in directions.T])) / _STEP
    return curvature.T + prior @ directions


def _products(
    records: UserRecords, at: Parameters, joint: Array, n_clusters: int
) -> tuple[Any, ...]:
    """Of the users' scores: between the `joint` parameters, and of each with itself. First by the
    users' weights, and then by their squares, or else the clusters' sizes and totals."""

    scores, users = (
        sparse.vstack(records.in_chunks(at, sums.user_scores), "csr"),
        records.background,
    )
    chosen = scores[:, joint]

    def by(weight: Floats) -> tuple[Floats, Floats]:
        products = np.zeros((len(joint), len(joint)))
        for span in (slice(*each) for each in even_spans(len(weight), 1000)):
            dense = chosen[span].toarray() * np.sqrt(weight[span, None])
            products += dense.T @ dense
        return products, weight @ scores.power(2)

    plain = by(users.weight)
    if not n_clusters:
        return *plain, *(map(np.copy, plain) if (users.weight == 1).all() else by(users.weight**2))
    entries = users.weight, (users.cluster, np.arange(len(users.weight)))
    members = sparse.csr_array(entries, (n_clusters, len(users.weight)))
    return *plain, (members.sum(axis=1), members @ scores), 0
