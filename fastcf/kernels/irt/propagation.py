"""Users' posteriors over several abilities, by expectation propagation (Minka, 2001).

An answer depends on the abilities only through z = slopes . abilities. Its likelihood is replaced
by a normal *site* exp(shift z - precision z^2 / 2), chosen so that the posterior of z has the right
mean and variance when the other sites stand for the other answers. That needs only an integral over
z, however many dimensions there are. All of a user's sites are revised at once, until they settle.

Category k of a graded item has the chance

    sigmoid(z + b[k]) * sigmoid(-z - b[k + 1]) * (1 - exp(b[k + 1] - b[k]))

The last factor is the same for all users, and is left to the caller. An answer may count for only
a part of one, as a repeat does. Then so does its site, which is power EP (Minka, 2004).
"""

import math
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Floats, Rows
from fastcf.kernels.runtime.jit import inline, kernel, subroutine
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.runtime.simd import DOUBLES, load, splat, sqrt, store
from fastcf.kernels.runtime.special import exp, log, maximum, minimum

# Evenly spaced, so that exp(-z) at each node is a multiple of that at the one before.
STEP = 0.6
NODES = STEP * np.arange(-9, 10)
WEIGHTS = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()

SETTLED, MOST_SWEEPS = 5e-3, 200
_LONGEST_STEP = 1.5  # in z, as a root mean square. Past it, logistic curves make a step overshoot.

MOST_REMOVED = 0.8  # of the posterior's precision, beyond what a site put there
# What is kept for each of one user's answers.
_LOWER, _UPPER, _PRECISION, _SHIFT, _MEAN, _VARIANCE, _FINER, _FURTHER = range(8)
_CAVITY_MEAN, _CAVITY_VARIANCE, _FIRST_ODDS, _ODDS_RATIO = range(8, 12)
_CHANCE, _SLOPE, _BEND, _BELOW, _MATCH, _LOG_CHANCE, _WEIGHT, _MOVE = range(12, 20)


class Items(NamedTuple):
    """With `general`, an item has ability 0, and at most one of the others. All are independent."""

    n_slopes: Codes
    dimension: Codes  # [item, slope]
    slopes: Floats  # [item, slope]
    first_outcome: Codes
    lower: Floats  # by outcome: exp(-b[k]), or 0 for the lowest category
    upper: Floats  # exp(b[k + 1]), or 0 for the highest
    prior_precision: Floats  # [ability, ability]; unused with `general`
    n_dimensions: int
    general: bool


class Context(NamedTuple):
    """What sets these users and their answers apart."""

    prior_mean: Floats  # [user, ability]
    prior_scale: Floats  # a factor on each ability's standard deviation
    offset: Floats  # by answer: added to z
    weight: Floats


class Beliefs(NamedTuple):
    log_likelihood: Floats  # by user, but for half the log-determinant of the prior's precision
    mean: Floats  # [user, ability]
    # [user, ability, ability]. With `general` it has two rows: the covariances with the general
    # ability, and the variances.
    covariance: Floats
    scores: Floats  # [answer, slope and then b[k], b[k + 1]]: derivatives of the log-likelihood
    precision: Floats  # by answer: of its site, before its weight


def beliefs(answers: Rows, items: Items, context: Context) -> Beliefs:
    """`answers` has categories. It may be a span of users, whose entries keep their numbers."""
    n_users, size = answers.n_rows, items.n_dimensions
    out = Beliefs(
        np.empty(n_users),
        np.empty((n_users, size)),
        np.empty((n_users, 2 if items.general else size, size)),
        np.empty((len(context.weight), items.slopes.shape[1] + 2)),
        np.empty(len(context.weight)),
    )
    longest = int(answers.lengths.max(initial=0))
    sites = aligned((_MOVE + 1, DOUBLES * (1 + longest // DOUBLES)), np.float64)
    prior = np.empty((out.covariance.shape[1] + 1, size))
    _beliefs(answers, items, context, sites, prior, np.empty(size), out)
    return out


def gradient_sums(answers: Rows, scores: Floats, n_items: int, width: int) -> Floats:
    """[item, slope and then intercept], from the `scores` of these answers."""
    out = np.zeros((n_items, width + 2))  # with room for the two intercepts that no item has
    entries = slice(answers.start[0], answers.start[-1])
    _gradient_sums(answers.column[entries], answers.value[entries], scores, out)
    n_slopes = scores.shape[1] - 2
    return np.delete(out, [n_slopes, width + 1], axis=1)


@inline
def _entry(covariance: Floats, general: bool, j: int, k: int) -> float:
    if general:
        return covariance[1, j] if j == k else covariance[0, max(j, k)]
    return covariance[j, k]


@subroutine
def _solve_dense(matrix: Floats, shift: Floats, mean: Floats) -> float:
    """Invert a precision in place, by the sweep operator. Return its log-determinant."""
    size, determinant, logs = len(mean), 1.0, 0.0
    for k in range(size):
        pivot = matrix[k, k]
        determinant *= pivot
        if determinant > 1e100:
            determinant, logs = 1.0, logs + math.log(determinant)
        matrix[k, k], reciprocal = 1.0, 1 / pivot
        for j in range(size):
            matrix[k, j] *= reciprocal
        for i in range(size):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += matrix[i, j] * shift[j]
        mean[i] = total
    return logs + math.log(determinant)


@subroutine
def _solve_general(matrix: Floats, shift: Floats, mean: Floats) -> float:
    """The same, once each specific ability is integrated out (Gibbons and Hedeker's reduction)."""
    precision, pull, logs = matrix[1, 0], shift[0], 0.0
    for p in range(1, len(mean)):
        if matrix[1, p] != 1:
            precision -= matrix[0, p] ** 2 / matrix[1, p]
            pull -= matrix[0, p] * shift[p] / matrix[1, p]
            logs += math.log(matrix[1, p])
    variance = 1 / precision
    mean[0], matrix[0, 0], matrix[1, 0] = pull * variance, variance, variance
    for p in range(1, len(mean)):
        own = 1 / matrix[1, p]
        leaning = -matrix[0, p] * own
        mean[p] = own * shift[p] + leaning * mean[0]
        matrix[0, p], matrix[1, p] = leaning * variance, own + leaning**2 * variance
    return logs + math.log(precision)


@subroutine
def _set_prior(items: Items, mean: Floats, scale: Floats, prior: Floats) -> float:
    """Write its precision, laid out as a covariance is, and then its shift. Return its constant."""
    constant, last = 0.0, len(prior) - 1
    for j in range(len(mean)):
        shift = 0.0
        for i in range(last):
            k = j if items.general else i
            precision = 1.0 * i if items.general else items.prior_precision[i, j]
            prior[i, j] = precision / (scale[j] * scale[k])
            shift += prior[i, j] * mean[k]
        prior[last, j] = shift
        constant -= 0.5 * shift * mean[j] + (math.log(scale[j]) if scale[j] != 1 else 0.0)
    return constant


@subroutine
def _combine(
    met: Codes,
    items: Items,
    prior: Floats,
    sites: Floats,
    shift: Floats,
    mean: Floats,
    matrix: Floats,
) -> float:
    """The normal posterior that the sites give, and its precision's log-determinant."""
    for j in range(len(mean)):
        shift[j] = prior[len(matrix), j]
        for i in range(len(matrix)):
            matrix[i, j] = prior[i, j]
    if items.general:
        _add_general(met, items, sites, shift, matrix)
        return _solve_general(matrix, shift, mean)
    _add_dense(met, items, sites, shift, matrix)
    return _solve_dense(matrix, shift, mean)


@inline
def _add_general(met: Codes, items: Items, sites: Floats, shift: Floats, matrix: Floats) -> None:
    """An item without a passage has a second slope of 0."""
    all_pull = all_precision = 0.0  # every answer adds to these, so they stay in registers
    for at, item in enumerate(met):
        pull = sites[_WEIGHT, at] * sites[_SHIFT, at]
        precision = sites[_WEIGHT, at] * sites[_PRECISION, at]
        p, general, own = items.dimension[item, 1], items.slopes[item, 0], items.slopes[item, 1]
        all_pull += pull * general
        all_precision += precision * general * general
        shift[p] += pull * own
        matrix[0, p] += precision * own * general
        matrix[1, p] += precision * own * own
    shift[0] += all_pull
    matrix[1, 0] += all_precision


@inline
def _add_dense(met: Codes, items: Items, sites: Floats, shift: Floats, matrix: Floats) -> None:
    for at, item in enumerate(met):
        pull = sites[_WEIGHT, at] * sites[_SHIFT, at]
        precision = sites[_WEIGHT, at] * sites[_PRECISION, at]
        if items.slopes.shape[1] == 1:  # the usual case
            j, slope = items.dimension[item, 0], items.slopes[item, 0]
            shift[j] += pull * slope
            matrix[j, j] += precision * slope * slope
            continue
        for one in range(items.n_slopes[item]):
            j, slope = items.dimension[item, one], items.slopes[item, one]
            shift[j] += pull * slope
            weight = precision * slope
            for other in range(items.n_slopes[item]):
                matrix[j, items.dimension[item, other]] += weight * items.slopes[item, other]


@inline
def _across(items: Items, item: int, j: int, covariance: Floats) -> float:
    """The covariance of ability j with an item's z."""
    total = 0.0
    for other in range(items.n_slopes[item]):
        k = items.dimension[item, other]
        total += _entry(covariance, items.general, j, k) * items.slopes[item, other]
    return total


@subroutine
def _project(met: Codes, items: Items, mean: Floats, covariance: Floats, sites: Floats) -> float:
    """Each z's mean and variance. Return the sum of the squares of the means' changes."""
    change = 0.0
    for at, item in enumerate(met):
        j, slope = items.dimension[item, 0], items.slopes[item, 0]
        if items.slopes.shape[1] == 1:
            centre, variance = slope * mean[j], slope * slope * covariance[j, j]
        elif items.general:
            p, own = items.dimension[item, 1], items.slopes[item, 1]
            centre = slope * mean[0] + own * mean[p]
            shared = slope * covariance[0, 0] + 2 * own * covariance[0, p]
            variance = slope * shared + own * own * covariance[1, p]
        else:
            centre, variance = 0.0, 0.0
            for one in range(items.n_slopes[item]):
                j, slope = items.dimension[item, one], items.slopes[item, one]
                centre += slope * mean[j]
                variance += slope * _across(items, item, j, covariance)
        change += (centre - sites[_MEAN, at]) ** 2
        sites[_MEAN, at], sites[_VARIANCE, at] = centre, variance
    return change


# The next three are the steps of a sweep. As one loop they take longer, because a CPU cannot
# overlap rounds with so long a chain of divisions.
@subroutine
def _remove_sites(sites: Floats, n_answers: int) -> None:
    """Find each *cavity*: the posterior of z without its own site."""
    for at in range(0, n_answers, DOUBLES):
        precision, shift = load(sites, (_PRECISION, at)), load(sites, (_SHIFT, at))
        mean, variance = load(sites, (_MEAN, at)), load(sites, (_VARIANCE, at))
        # Of a site with a weight under 1, the posterior may not hold that much, and then less is
        # taken out.
        spare = MOST_REMOVED / maximum(precision * variance, MOST_REMOVED)
        removed = maximum(load(sites, (_WEIGHT, at)), spare) * variance
        widening = 1.0 / maximum(1.0 - precision * removed, 1e-9)
        store(sites, (_CAVITY_MEAN, at), (mean - shift * removed) * widening)
        store(sites, (_CAVITY_VARIANCE, at), variance * widening)
    for at in range(0, n_answers, DOUBLES):
        spread = minimum(sqrt(maximum(load(sites, (_CAVITY_VARIANCE, at)), 0.0)), 30.0)
        centre = maximum(minimum(load(sites, (_CAVITY_MEAN, at)), 100.0), -100.0)
        store(sites, (_FIRST_ODDS, at), exp(-NODES[0] * spread - centre))
        store(sites, (_ODDS_RATIO, at), exp(-STEP * spread))


@subroutine
def _integrate(sites: Floats, n_answers: int) -> None:
    """Each answer's chance under its cavity, and two derivatives of its log in the mean.

    At z the chance is g = 1 / (1 + both + falling + rising), where falling = lower exp(-z),
    rising = upper exp(z), and both is their product. With f = g falling and r = g rising,

        g' / g = f - r        g'' / g = 2 (f - r)^2 - (f + r)

    Since f + r = 1 - (1 + both) g and f r = both g^2, that takes only the means of f, g and g^2.
    """
    for at in range(0, n_answers, DOUBLES):
        lower, upper = load(sites, (_LOWER, at)), load(sites, (_UPPER, at))
        odds, fall = load(sites, (_FIRST_ODDS, at)), load(sites, (_ODDS_RATIO, at))
        falling, rising, rise, both = lower * odds, upper / odds, 1.0 / fall, lower * upper
        total = of_f = of_g = of_square = splat(0.0)
        for weight in WEIGHTS:
            g = 1.0 / (1.0 + both + falling + rising)
            mass = g * weight
            total, of_g = total + mass, of_g + mass * g
            of_f, of_square = of_f + mass * g * falling, of_square + mass * g * g
            falling, rising = falling * fall, rising * rise
        scale = 1.0 / total
        f, g, square = of_f * scale, of_g * scale, of_square * scale
        f_and_r = 1.0 - (1.0 + both) * g
        slope = 2.0 * f - f_and_r
        curvature = 3.0 * f_and_r - 2.0 + 2.0 * (1.0 - both) * (1.0 - both) * square
        store(sites, (_CHANCE, at), total)
        store(sites, (_SLOPE, at), slope)
        store(sites, (_BEND, at), minimum(curvature - slope * slope, 0.0))
        store(sites, (_BELOW, at), f + both * g)  # the mean of 1 - sigmoid(z + b[k])


@subroutine
def _revise(sites: Floats, n_answers: int, share: float) -> None:
    """Move each site by `share` of the way to its match."""
    for at in range(0, n_answers, DOUBLES):
        precision, shift = load(sites, (_PRECISION, at)), load(sites, (_SHIFT, at))
        slope, bend = load(sites, (_SLOPE, at)), load(sites, (_BEND, at))
        narrowing = 1.0 / maximum(1.0 + bend * load(sites, (_CAVITY_VARIANCE, at)), 1e-3)
        finer = (0.0 - bend) * narrowing - precision
        further = (slope - bend * load(sites, (_CAVITY_MEAN, at))) * narrowing - shift
        pull, variance = further - finer * load(sites, (_MEAN, at)), load(sites, (_VARIANCE, at))
        store(sites, (_MATCH, at), finer + precision)
        store(sites, (_MOVE, at), variance * (pull * pull + finer * finer * variance))
        store(sites, (_FINER, at), finer * share)
        store(sites, (_FURTHER, at), further * share)
        store(sites, (_PRECISION, at), precision + finer * share)
        store(sites, (_SHIFT, at), shift + further * share)


@subroutine
def _log_chances(sites: Floats, n_answers: int) -> None:
    """The log of each answer's chance over its site's integral, both under the cavity."""
    for at in range(0, n_answers, DOUBLES):
        precision = load(sites, (_PRECISION, at)) - load(sites, (_FINER, at))  # as they were
        shift = load(sites, (_SHIFT, at)) - load(sites, (_FURTHER, at))
        mean, variance = load(sites, (_CAVITY_MEAN, at)), load(sites, (_CAVITY_VARIANCE, at))
        chance, gain = load(sites, (_CHANCE, at)), 1.0 + precision * variance
        of_site = (shift * (2.0 * mean + shift * variance) - precision * mean * mean) / gain
        store(sites, (_LOG_CHANCE, at), 0.5 * (log(chance * chance * gain) - of_site))


@subroutine
def _retreat(sites: Floats, n_answers: int, kept: float) -> None:
    """Keep only this share of the last revision."""
    for at in range(n_answers):
        sites[_PRECISION, at] -= (1 - kept) * sites[_FINER, at]
        sites[_SHIFT, at] -= (1 - kept) * sites[_FURTHER, at]


@subroutine
def _score(
    met: Codes, items: Items, sites: Floats, mean: Floats, covariance: Floats, out: Floats
) -> None:
    n_slopes = items.slopes.shape[1]
    for at, item in enumerate(met):
        slope, weight = sites[_SLOPE, at], sites[_WEIGHT, at]
        for one in range(n_slopes):
            j = items.dimension[item, one]
            score = slope * mean[j] - sites[_MATCH, at] * _across(items, item, j, covariance)
            out[at, one] = weight * score if one < items.n_slopes[item] else 0.0
        out[at, n_slopes] = weight * sites[_BELOW, at]
        out[at, n_slopes + 1] = weight * (slope - sites[_BELOW, at])


@kernel
def _beliefs(
    answers: Rows,
    items: Items,
    context: Context,
    sites: Floats,
    prior: Floats,
    shift: Floats,
    out: Beliefs,
) -> None:
    for user in range(len(answers.start) - 1):
        first, end = np.int64(answers.start[user]), np.int64(answers.start[user + 1])
        met, mean, covariance = answers.column[first:end], out.mean[user], out.covariance[user]
        place = first - np.int64(answers.start[0])
        for row in range(_CAVITY_MEAN):
            for at in range(DOUBLES * (1 + len(met) // DOUBLES)):
                sites[row, at] = 0.0
        for at, item in enumerate(met):
            outcome = items.first_outcome[item] + answers.value[first + at]
            offset = context.offset[place + at]
            odds = math.exp(offset) if offset else 1.0
            sites[_LOWER, at] = items.lower[outcome] / odds
            sites[_UPPER, at] = items.upper[outcome] * odds
            sites[_WEIGHT, at] = context.weight[place + at]
        constant = _set_prior(items, context.prior_mean[user], context.prior_scale[user], prior)

        log_likelihood, share, last_move = 0.0, 1.0, np.inf
        for sweep in range(MOST_SWEEPS):
            log_likelihood = -0.5 * _combine(met, items, prior, sites, shift, mean, covariance)
            step = math.sqrt(_project(met, items, mean, covariance, sites) / max(len(met), 1))
            if sweep > 1 and step > _LONGEST_STEP:
                _retreat(sites, len(met), min(_LONGEST_STEP / step, 0.5))
                log_likelihood = -0.5 * _combine(met, items, prior, sites, shift, mean, covariance)
                _project(met, items, mean, covariance, sites)
            _remove_sites(sites, len(met))
            _integrate(sites, len(met))
            _revise(sites, len(met), share)
            move = 0.0
            for at in range(len(met)):
                move += sites[_MOVE, at]
            if move < SETTLED**2:
                break
            is_slow = sweep > 1 and move > 0.7 * last_move
            share, last_move = max(0.6 * share, 0.2) if is_slow else share, move

        _log_chances(sites, len(met))
        for j in range(len(mean)):
            log_likelihood += 0.5 * shift[j] * mean[j]
        for at in range(len(met)):
            log_likelihood += sites[_WEIGHT, at] * sites[_LOG_CHANCE, at]
            out.precision[place + at] = sites[_MATCH, at]
        _score(met, items, sites, mean, covariance, out.scores[place:])
        out.log_likelihood[user] = log_likelihood + constant


@kernel
def _gradient_sums(item: Codes, category: Array, scores: Floats, out: Floats) -> None:
    n_slopes = scores.shape[1] - 2
    for at in range(len(item)):
        for one in range(n_slopes):
            out[item[at], one] += scores[at, one]
        out[item[at], n_slopes + category[at]] += scores[at, n_slopes]
        out[item[at], n_slopes + category[at] + 1] += scores[at, n_slopes + 1]
