"""Whether another option would serve better as an item's key: a Bayes factor over the choices.

If an option is the true key, users choose it with the chance

    guess + (1 - guess) * sigmoid(slope * ability + easiness)

and the others share the rest in proportions that are Dirichlet(evenness). The item's own slope,
easiness and proportions are integrated out. What is usual in this test (how easy its items are,
whether users guess, how evenly they spread over wrong options) is learned from its items, so a
popular wrong option counts for less in a test that has many.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logsumexp, softmax

from fastcf.arrays import Array, Floats

ABILITIES = np.linspace(-3, 3, 25)
FALSE_ALARMS = 0.05  # for each sound test

# Weak priors, chosen to span usual classroom tests.
_SLOPES = np.array([0.4, 0.7, 1.1, 1.7, 2.5])
_SLOPE_PRIOR = np.array([0.07, 0.25, 0.4, 0.22, 0.06])
_EASINESS = np.linspace(-6, 6, 41)
_GUESSES = np.array([0.0, 0.2])
_EVENNESS = np.array([0.3, 0.7, 1.5, 4.0, 12.0, 50.0, 200.0])
_EVEN = 12
_UNUSUAL = 0.01  # the share of items that are unlike the rest of their test, or mis-keyed

# [guess, slope, easiness, ability]
_CHANCE = expit(_SLOPES[:, None, None] * ABILITIES + _EASINESS[:, None])
_CHANCE = _GUESSES[:, None, None, None] + (1 - _GUESSES[:, None, None, None]) * _CHANCE
# [easiness, kind of test], for each mean and standard deviation that a test's easiness may have
_MEAN, _DEVIATION = np.array(list(product(np.linspace(-2, 2.5, 10), [0.7, 1.1, 1.7]))).T
_EASINESS_PRIORS = softmax(-0.5 * ((_EASINESS[:, None] - _MEAN) / _DEVIATION) ** 2, axis=0)

_N_SIMULATED = 500  # items
_BLOCK = 2000  # options at a time, which bounds the memory


class Choices(NamedTuple):
    """Options in the order of their items, each of which has its key first."""

    counts: Array  # [option, level]: how many users at each of ABILITIES chose it
    item: Array
    n_options: Array  # by item, with any that nobody chose

    @property
    def keys(self) -> Array:
        return np.flatnonzero(np.diff(self.item, prepend=-1))

    def by_item(self, values: Array) -> Array:
        return np.add.reduceat(values, self.keys)


def weigh_options(choices: Choices) -> tuple[Floats, float]:
    """How far each option's log Bayes factor over its key is past the bar for false alarms.

    Then the chance that this test's wrong options are uneven in their appeal.
    """
    curve, spread = _curve_evidence(choices), _spread_evidence(choices)
    curve_fit, spread_fit = _fit(curve[choices.keys]), _fit(spread[choices.keys])
    evidence = sum(
        _averaged(part, _weights(fit.sum(axis=0) - fit)[choices.item])  # by the other items only
        for part, fit in [(curve, curve_fit), (spread, spread_fit)]
    )
    factors = evidence - np.take(evidence, choices.keys[choices.item])
    spread_weights = _weights(spread_fit.sum(axis=0))
    bar = _bar(choices, _weights(curve_fit.sum(axis=0)), spread_weights)
    return factors - bar, float(spread_weights[_EVENNESS < _EVEN].sum())


def _curve_evidence(choices: Choices) -> Floats:
    """[option, kind of test]: the log chance of who chose the option, if it is the true key."""
    did_not = choices.by_item(choices.counts)[choices.item] - choices.counts
    blocks = []
    for at in range(0, len(did_not), _BLOCK):
        logs = np.tensordot(choices.counts[at : at + _BLOCK], np.log(_CHANCE), (1, 3))
        logs += np.tensordot(did_not[at : at + _BLOCK], np.log1p(-_CHANCE), (1, 3))
        peak = logs.max(axis=(2, 3), keepdims=True)
        blocks.append(np.log(_SLOPE_PRIOR @ np.exp(logs - peak) @ _EASINESS_PRIORS) + peak[..., 0])
    return np.concatenate(blocks).reshape(len(did_not), -1)


def _spread_evidence(choices: Choices) -> Floats:
    """[option, evenness]: the Dirichlet-multinomial log chance of the item's other choices."""
    n_chose, item = choices.counts.sum(axis=1), choices.item
    terms = gammaln(n_chose[:, None] + _EVENNESS) - gammaln(_EVENNESS)
    n_others = choices.by_item(n_chose)[item] - n_chose
    mass = (choices.n_options[item, None] - 1) * _EVENNESS
    return choices.by_item(terms)[item] - terms + gammaln(mass) - gammaln(mass + n_others[:, None])


def _fit(as_keyed: Floats) -> Floats:
    """[item, kind]. No one item may rule a kind of test out, since its key may be wrong."""
    return np.logaddexp(as_keyed, np.log(_UNUSUAL) + as_keyed.max(axis=1, keepdims=True))


def _weights(fit: Floats) -> Floats:
    return (1 - _UNUSUAL) * softmax(fit, axis=-1) + _UNUSUAL / fit.shape[-1]


def _averaged(evidence: Floats, weights: Floats) -> Floats:
    return logsumexp(evidence + np.log(weights), axis=1)


def _bar(choices: Choices, curve_weights: Floats, spread_weights: Floats) -> float:
    """The log Bayes factor that sound tests like this one pass with the chance FALSE_ALARMS.

    Such alarms are too rare to count by simulation. But choices that favour the true key over a
    wrong option by the factor B are 1 / B times as likely when the two change places, so each
    simulated item stands for a false alarm of that weight (importance sampling).
    """
    sound = _simulate(choices, curve_weights, spread_weights)
    evidence = _averaged(_curve_evidence(sound), curve_weights)
    evidence += _averaged(_spread_evidence(sound), spread_weights)
    factors = np.delete(evidence[sound.keys][sound.item] - evidence, sound.keys)
    factors = np.sort(factors[factors > 0])[::-1]
    n_items = len(choices.n_options)
    alarms = np.exp(-factors).cumsum() * n_items / _N_SIMULATED
    # Where alarms are rarer still, as in large classes, a wrong key must at least be likely.
    return float(factors[alarms > FALSE_ALARMS].max(initial=np.log(max(n_items, 20))))


def _simulate(choices: Choices, curve_weights: Floats, spread_weights: Floats) -> Choices:
    """Sound items of this test's kind, answered by the same users as its own."""
    rng, n = np.random.default_rng(0), _N_SIMULATED
    n_options = int(min(np.median(choices.n_options), 8))
    answerers = rng.choice(choices.by_item(choices.counts), n)
    by_easiness = curve_weights.reshape(len(_GUESSES), -1) @ _EASINESS_PRIORS.T
    prior = (by_easiness[:, None] * _SLOPE_PRIOR[:, None]).ravel()
    right = rng.binomial(answerers, rng.choice(_CHANCE.reshape(len(prior), -1), n, p=prior))
    appeal = rng.gamma(rng.choice(_EVENNESS, (n, 1), p=spread_weights), size=(n, n_options - 1))
    wrong = rng.multinomial(answerers - right, (appeal / appeal.sum(axis=1)[:, None])[:, None])
    counts = np.concatenate([right[:, None], wrong.transpose(0, 2, 1)], axis=1)
    item = np.repeat(np.arange(n), n_options)
    return Choices(counts.reshape(len(item), -1), item, np.full(n, n_options))
