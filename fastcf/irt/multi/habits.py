"""How alike repeats and one rater's marks are, and how far raters differ.

The methods are those of `fit/raters/estimation.py`, with several abilities in place of one.
"""

from dataclasses import replace

import numpy as np

from fastcf.arrays import Array, Codes, Floats
from fastcf.checks import require
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import NO_RATER
from fastcf.irt.fit.raters.network import RaterNetwork
from fastcf.irt.fit.raters.panel import Panel, RatedAnswers, by_rater
from fastcf.irt.model.users import Users
from fastcf.irt.multi.parameters import Parameters
from fastcf.irt.multi.records import Chunk, Source, UserRecords
from fastcf.numerics import add, ramp

_USUAL_SPREAD = 0.5  # of severities, in logits. It counts as one rater
_CLEAR = 2.0, 4.0  # standard errors
_FEWEST_UNRELATED_PAIRS = 20


def first_panel(users: Users, ids: Vocabulary, offsets: Codes) -> Panel:
    """Of raters who are all average. It warns of any whose marks cannot be used or linked."""
    ratings, n_raters, n_items = (
        RatedAnswers(users.answers, users.marking),
        len(ids),
        len(offsets) - 1,
    )
    is_ignored = ratings.give_one_mark(offsets, n_raters)
    require(
        not is_ignored.all(),
        "Each rater gives everybody the same mark, so the marks measure nothing.",
    )
    is_rated = np.bincount(users.answers.column[ratings.rater != NO_RATER], minlength=n_items) > 0
    panel = Panel(
        ids, np.zeros(n_raters), np.ones(n_raters), is_ignored, _USUAL_SPREAD, 0.0, is_rated
    )
    panel.warn_of_weaknesses(RaterNetwork(ratings, n_raters, n_items).linked_sets())
    return panel


def learned(source: Source, at: Parameters) -> Parameters:
    """One step towards them."""
    of_items, of_scripts, information = source.total(_sums, at)
    at = replace(at, repeat_correlation=_correlation(of_items))
    if (panel := at.panel) is None:
        return at
    variance = 1 / (information + panel.spread**-2)
    n_determined = max((1 - variance / panel.spread**2).sum() - 1, 0)
    spread = np.sqrt((panel.severity @ panel.severity + _USUAL_SPREAD**2) / (n_determined + 1))
    # With one rater for each user, their impression cannot be told from ability.
    can_tell = source.total(_n_unrelated_pairs) >= _FEWEST_UNRELATED_PAIRS
    halo = can_tell * _correlation(of_scripts)
    return replace(at, panel=panel._replace(variance=variance, spread=float(spread), halo=halo))


def n_repeats(records: UserRecords) -> int:
    return int(records.answers.repeats.sum())


def are_retries(source: Source, n_items: int) -> bool:
    """Whether how often a user answered an item goes with how they did, as with tries until right.

    Such repeats are no samples of one chance, and counting them would flatten every slope.
    """
    if not source.total(n_repeats):
        return False
    counts, sums = source.total(_levels_by_item, n_items)
    products, squares = source.total(_tries_by_levels, sums / counts.clip(min=1))
    return bool(abs(products) > _CLEAR[1] * np.sqrt(squares))


def _pairs(records: UserRecords) -> tuple[Array, Array, Array, Floats]:
    """Each pair's user, item, number of answers and mean category."""
    answers = records.answers
    bounds = np.flatnonzero(~answers.repeats)
    first, tries = bounds[:-1], np.diff(bounds)
    levels = np.bincount(np.arange(len(first)).repeat(tries), answers.value, len(first)) / tries
    return answers.row[first], answers.column[first], tries, levels


def _levels_by_item(records: UserRecords, n_items: int) -> tuple[Array, Floats]:
    _, item, _, levels = _pairs(records)
    return np.bincount(item, minlength=n_items), np.bincount(item, levels, n_items).astype(float)


def _tries_by_levels(records: UserRecords, usual: Floats) -> tuple[float, float]:
    """Within users, since some may simply have been sampled more."""
    user, item, tries, levels = _pairs(records)
    extra = tries - (np.bincount(user, tries) / np.bincount(user).clip(min=1))[user]
    products = extra * (levels - usual[item])
    return float(products.sum()), float(products @ products)


def _correlation(sums: Floats) -> float:
    products, scale, squares = sums + 1e-12
    return float(np.clip(products / scale, 0, 1)) * ramp(products / np.sqrt(squares), *_CLEAR)


def _n_unrelated_pairs(records: UserRecords) -> float:
    """Roughly, of a user's marks that share neither item nor rater."""
    lengths, (of_item, of_rater) = records.answers.lengths, records.n_alike
    return float((lengths.repeat(lengths) + 1 - of_item - of_rater).clip(min=0).sum() / 2)


def _sums(records: UserRecords, at: Parameters) -> tuple[Floats, Floats, Floats]:
    def use(chunk: Chunk) -> tuple[Floats, Floats, Floats]:
        pair = np.cumsum(~records.answers.repeats[chunk.entries]) - 1
        of_items = _within(chunk, pair, chunk.context.weight > 0)
        if at.panel is None:
            return of_items, np.zeros(3), np.zeros(0)
        scripts = chunk.scripts()
        is_rated = (chunk.rater != NO_RATER) & (chunk.context.weight > 0)
        information = scripts.information * chunk.background.weight[scripts.user]
        by_id = by_rater(scripts.rater, len(at.severity), information)
        return of_items, _within(chunk, scripts.of_answer, is_rated), by_id

    return add(records.in_chunks(at, use))


def _within(chunk: Chunk, sets: Array, counts: Array) -> Floats:
    """Over pairs of answers in one set: the products of their scores d, what those would be for
    copies, and the sets' squared products. Under the model, this has a mean of 0:

    E[d d'] = E[d] E[d'] + information * information' * the covariance of what they measure.
    """
    score = counts * chunk.by_offset / chunk.context.weight.clip(min=1e-9)
    information, user = counts * chunk.found.precision.clip(min=0), chunk.user

    def doubt(groups: Array) -> Floats:
        pulls, owner = chunk.along_slopes(groups, information), np.zeros(groups.max() + 1, np.intp)
        owner[groups] = user
        return (pulls * chunk.times_covariance(owner, pulls)).sum(axis=1)

    alone = np.bincount(sets, score**2 + doubt(np.arange(len(sets))))
    products = np.bincount(sets, score) ** 2 + doubt(sets) - alone
    sizes = np.bincount(sets, counts)
    return np.array([products.sum(), alone @ (sizes - 1).clip(min=0), products @ products])
