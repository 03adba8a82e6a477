"""Plausible values of several abilities, by a Gibbs sampler like that of `survey/plausible.py`.

Each user's likelihood is the normal one that expectation propagation found. So the regression and
the clusters' effects are drawn with the abilities integrated out, which matters: skills that
correlate 0.95 would otherwise take hundreds of steps to show a gap in only one of them.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.stats import invwishart

from fastcf.arrays import Array, Floats
from fastcf.checks import check_memory
from fastcf.irt.fit.raters.panel import Panel
from fastcf.irt.model.population import COEFFICIENT_SD
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.population import design_matrix
from fastcf.irt.multi.records import Chunk, UserRecords
from fastcf.irt.survey.conditioning import (
    FEWEST_FOR_A_POPULATION,
    FIRST_CLUSTER_SHARE,
    Conditioning,
)

_BURN_IN, _MOST_RATERS = 10, 2500
_PRIOR_USERS = 4.0  # of the pooled spread, in each cell


class NormalLikelihoods(NamedTuple):
    """By user, of the main abilities: exp(pull . x - x . precision x / 2)."""

    precision: Floats
    pull: Floats
    prior_mean: Floats  # as the model has them
    prior_scale: Floats
    by_severity: sparse.csr_array  # [user and ability, rater]: the pull of one error in each

    @classmethod
    def of(cls, records: UserRecords, at: Parameters) -> "NormalLikelihoods":
        size, n_raters = at.structure.n_main, int(records.marking.rater.max(initial=0)) + 1

        def use(chunk: Chunk) -> NormalLikelihoods:
            mean, scale = (each[:, :size] for each in chunk.context[:2])
            prior = np.linalg.inv(_correlations(at)) / (scale[:, :, None] * scale[:, None])
            posterior = np.linalg.inv(chunk.found.covariance[:, :size, :size]).astype(float)
            pull = _times(posterior, chunk.found.mean[:, :size]) - _times(prior, mean)
            by_severity = sparse.csr_array((pull.size, n_raters))
            if at.panel is not None and len(chunk.rater):
                scripts = chunk.scripts()
                errors = np.sqrt(at.panel.look_up(scripts.rater)[1])[:, None]
                values = errors * _times(posterior[scripts.user], scripts.moves[:, :size])
                rows = (size * scripts.user[:, None] + np.arange(size)).ravel()
                places = rows, scripts.rater.clip(min=0).repeat(size)
                by_severity = sparse.csr_array((values.ravel(), places), by_severity.shape)
            return cls(posterior - prior, pull, mean, scale, by_severity)

        return cls.join(records.in_chunks(at, use))

    @classmethod
    def join(cls, parts: list["NormalLikelihoods"]) -> "NormalLikelihoods":
        precision, pull, mean, scale, by_severity = zip(*parts, strict=True)
        return cls(
            np.vstack(precision),
            np.vstack(pull),
            np.vstack(mean),
            np.vstack(scale),
            sparse.vstack(by_severity, "csr"),
        )


def plausible_values(
    at: Parameters,
    everyone: NormalLikelihoods,
    users: Array,
    conditioning: Conditioning,
    n: int,
    rng: np.random.Generator,
) -> Floats:
    """[ability, draw, user]. A few users keep the priors that the model gives them.

    After the `n` draws come their mirror images, which have the opposite luck. An average over both
    is nearly free of chance, where one over 40 draws can be a third of an error out.
    """
    precision, means, scales = (
        each[users] for each in (everyone.precision, everyone.prior_mean, everyone.prior_scale)
    )
    correlations, draws, mirrored = _correlations(at), [], means
    sampler = _Sampler(conditioning, means, correlations * np.mean(scales**2), rng)
    by_severity = everyone.by_severity[
        (len(means.T) * users[:, None] + np.arange(len(means.T))).ravel()
    ]
    errors = rng.normal(size=(_BURN_IN + n, by_severity.shape[1]))
    if at.panel is not None and len(users) >= FEWEST_FOR_A_POPULATION:
        prior = np.linalg.inv(correlations) / (scales[:, :, None] * scales[:, None])
        errors = _jointly(errors, at.panel, by_severity, prior, precision, sampler.design)
    for error in errors:
        pull = everyone.pull[users] + (by_severity @ error).reshape(means.shape)
        prior = np.linalg.inv(correlations) / (scales[:, :, None] * scales[:, None])
        root = _root_of_inverse(prior + precision)
        covariance = root @ root.transpose(0, 2, 1)
        if has_own_population := len(users) >= FEWEST_FOR_A_POPULATION:
            kept = prior @ covariance  # what is left of a likelihood about the prior's mean
            means, mirrored = sampler.means(kept @ precision, _times(kept, pull))
        luck = _times(root, rng.normal(size=means.shape))
        abilities = _times(covariance, pull + _times(prior, means)) + luck
        draws.append([abilities, _times(covariance, pull + _times(prior, mirrored)) - luck])
        if has_own_population:
            scales, correlations = sampler.spreads(abilities - means)
    return np.array(draws[_BURN_IN:]).transpose(3, 1, 0, 2).reshape(len(means.T), 2 * n, -1)


def _jointly(
    errors: Floats,
    panel: Panel,
    by_severity: sparse.csr_array,
    prior: Floats,
    precision: Floats,
    design: sparse.csr_array,
) -> Floats:
    """Independent errors of the severities, [draw, rater], as they go together.

    Raters who marked one group can all be harsher if that group is abler. So the information about
    the severities loses what the regression takes of it: a Schur complement.
    """
    if (n_raters := errors.shape[1]) > _MOST_RATERS:
        return errors

    def by_user(blocks: Array) -> sparse.bsr_array:
        return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)))

    covariance, terms = (
        np.linalg.inv(prior + precision),
        sparse.kron(design, np.eye(prior.shape[1]), "csr"),
    )
    of_raters = -(by_severity.T @ by_user(covariance) @ by_severity).toarray()
    np.fill_diagonal(of_raters, 1)  # each is in its own errors
    across = (terms.T @ by_user(prior @ covariance) @ by_severity).toarray()
    of_terms = (terms.T @ by_user(prior @ covariance @ precision) @ terms).toarray()
    values, vectors = linalg.eigh(
        of_raters - across.T @ np.linalg.pinv(of_terms, hermitian=True) @ across
    )
    units = np.sqrt(panel.look_up(np.arange(n_raters))[1])
    least = (vectors**2).T @ (units / panel.spread) ** 2  # what the prior alone gives
    drawn = errors / np.sqrt(np.maximum(values, least)) @ vectors.T * units
    return (drawn - drawn.mean(axis=1, keepdims=True)) / units  # the average rater has 0


class _Sampler:
    """Draws the users' priors."""

    def __init__(
        self,
        conditioning: Conditioning,
        explained: Floats,
        typical: Floats,
        rng: np.random.Generator,
    ) -> None:
        users, self._rng, self._typical = conditioning.users, rng, typical
        self._cell, self._weight = users.group, conditioning.effective_weights
        self.design = design_matrix(users, users.group.max() + 1)
        check_memory(24 * (self.design.shape[1] * len(typical)) ** 2, "These plausible values")
        self._members = [
            _members(each, conditioning.weights_within(each)) for each in conditioning.clusterings
        ]
        self._clusterings = conditioning.clusterings
        self._between = [FIRST_CLUSTER_SHARE * typical for _ in self._members]
        self._effects = np.zeros((len(self._members), len(self._cell), len(typical)))
        self._explained = explained  # by the regression

    def means(self, precision: Floats, pull: Floats) -> Floats:
        """From each user's likelihood of their own: [draw or its mirror image, user, ability]."""
        for level, members in enumerate(self._members):
            others = self._explained + self._effects.sum(axis=0) - self._effects[level]
            summed = (members @ precision.reshape(len(pull), -1)).reshape(-1, *precision.shape[1:])
            root = _root_of_inverse(summed + np.linalg.inv(self._between[level]))
            whitened = _times(root.transpose(0, 2, 1), members @ (pull - _times(precision, others)))
            effects = _times(root, whitened + self._rng.normal(size=whitened.shape))
            self._effects[level] = effects[self._clusterings[level]]
            scatter = effects.T @ effects + FIRST_CLUSTER_SHARE * self._typical
            self._between[level] = self._covariance(scatter, len(effects))
        both = self._fixed(precision, pull - _times(precision, self._effects.sum(axis=0)))
        self._explained = both[0]
        return both + self._effects.sum(axis=0)

    def spreads(self, residuals: Floats) -> tuple[Floats, Floats]:
        """By user, and then the correlations."""
        members, weight = _members(self._cell, self._weight), self._weight
        sizes, squares = members.sum(axis=1)[:, None], members @ residuals**2
        squares += _PRIOR_USERS * squares.sum(axis=0) / sizes.sum()
        scales = np.sqrt(squares / self._rng.chisquare(sizes + _PRIOR_USERS, squares.shape))
        standard = residuals / np.sqrt(squares / (sizes + _PRIOR_USERS))[self._cell]
        covariance = self._covariance(standard.T * weight @ standard + self._typical, weight.sum())
        units = np.sqrt(covariance.diagonal())
        return scales[self._cell], covariance / np.outer(units, units)

    def _fixed(self, precision: Floats, pull: Floats) -> Floats:
        """The regression's part of each user's mean, with the same luck added and taken away."""
        design, size = self.design, pull.shape[1]
        weighted, n_terms = design.T * self._weight, design.shape[1]
        gram = np.empty((n_terms, size, n_terms, size))
        for j, k in zip(*np.tril_indices(size), strict=True):
            gram[:, j, :, k] = gram[:, k, :, j] = (
                (weighted * precision[:, j, k]) @ design
            ).toarray()
        ridge = np.kron(np.eye(n_terms), np.linalg.inv(self._typical)) / COEFFICIENT_SD**2
        root = linalg.cholesky(gram.reshape(ridge.shape) + ridge, lower=True)
        whitened = linalg.solve_triangular(root, (weighted @ pull).ravel(), lower=True)
        luck = np.outer(self._rng.normal(size=len(root)), [1, -1])
        drawn = linalg.solve_triangular(root.T, whitened[:, None] + luck)
        return np.array([design @ each.reshape(n_terms, size) for each in drawn.T])

    def _covariance(self, scatter: Floats, n: float) -> Floats:
        return np.atleast_2d(invwishart.rvs(n + len(scatter), scatter, random_state=self._rng))


def _correlations(at: Parameters) -> Floats:
    return at.correlations if at.correlations.size else np.eye(1)


def _members(codes: Array, weight: Floats) -> sparse.csr_array:
    return sparse.csr_array((weight, (codes, np.arange(len(codes)))))


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("ujk,uk->uj", matrices, vectors)


def _root_of_inverse(precisions: Floats) -> Floats:
    return np.linalg.cholesky(np.linalg.inv(precisions))
