"""Users' posteriors over several abilities, by expectation propagation."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

NODES = 0.6 * np.arange(-9, 10)
WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()


def beliefs(answers: Any, items: Any, context: Any, settled: float = 5e-3) -> tuple[Any, ...]:
    """With each user's whole covariance matrix, and plain damping in place of the kernel's."""
    size, user, item = items.n_dimensions, answers.row, answers.column
    loadings = np.zeros((len(items.slopes), size))
    np.add.at(loadings, (np.arange(len(loadings))[:, None], items.dimension), items.slopes)
    slopes, outcome = loadings[item], items.first_outcome[item] + answers.value
    prior_mean, scale, offset, weight = context
    lower = (items.lower[outcome] * np.exp(-offset))[:, None]
    upper = (items.upper[outcome] * np.exp(offset))[:, None]
    by_user = csr_array((weight, np.arange(len(item)), answers.start))
    outer = (slopes[:, :, None] * slopes[:, None]).reshape(len(item), -1)
    prior = np.eye(size) if items.general else items.prior_precision
    prior = prior / (scale[:, :, None] * scale[:, None])
    prior_pull = np.einsum("ujk,uk->uj", prior, prior_mean)

    precision, shift = np.zeros((2, len(item)))
    for sweep in range(200):
        joint = prior + (by_user @ (precision[:, None] * outer)).reshape(-1, size, size)
        covariance, pull = np.linalg.inv(joint), prior_pull + by_user @ (shift[:, None] * slopes)
        mean = np.einsum("ujk,uk->uj", covariance, pull)
        across = np.einsum("ajk,ak->aj", covariance[user], slopes)
        centre, variance = (slopes * mean[user]).sum(axis=1), (slopes * across).sum(axis=1)
        removed = np.maximum(weight, 0.8 / np.maximum(precision * variance, 0.8)) * variance
        widening = 1 / (1 - precision * removed)
        cavity_mean, cavity_variance = (centre - shift * removed) * widening, variance * widening
        odds = np.exp(-cavity_mean[:, None] - np.sqrt(cavity_variance)[:, None] * NODES)
        reaches, passes = 1 / (1 + lower * odds), upper / (odds + upper)
        mass = reaches * (1 - passes) * WEIGHTS
        total = mass.sum(axis=1)
        first, second = 1 - reaches - passes, -reaches * (1 - reaches) - passes * (1 - passes)
        slope = (mass * first).sum(axis=1) / total
        bend = (mass * (second + first**2)).sum(axis=1) / total - slope**2
        matched = np.array([-bend, slope - bend * cavity_mean]) / (1 + bend * cavity_variance)
        finer, further = matched - [precision, shift]
        moved = variance * ((further - finer * centre) ** 2 + finer**2 * variance)
        if (by_user @ moved).max() < settled**2:
            break
        share = 1 if sweep < 2 else 0.6
        precision, shift = precision + share * finer, shift + share * further

    gain = 1 + precision * cavity_variance
    of_site = shift * (2 * cavity_mean + shift * cavity_variance) - precision * cavity_mean**2
    log_likelihood = by_user @ (np.log(total) + (np.log(gain) - of_site / gain) / 2)
    log_likelihood += ((pull * mean).sum(axis=1) - np.linalg.slogdet(joint)[1]) / 2
    log_likelihood -= (prior_pull * prior_mean / 2 + np.log(scale)).sum(axis=1)
    by_ability = slope[:, None] * mean[user] - matched[0][:, None] * across
    of_slopes = np.take_along_axis(by_ability, items.dimension[item].astype(int), axis=1)
    of_slopes *= np.arange(of_slopes.shape[1]) < items.n_slopes[item, None]
    below = (mass * (1 - reaches)).sum(axis=1) / total
    scores = weight[:, None] * np.column_stack([of_slopes, below, slope - below])
    return log_likelihood, mean, covariance, scores, matched[0]
