"""A model of several groups, in which some items may have their own parameters in each."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.irt.fit import em
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.fit.expectation import Point, Shard
from fastcf.irt.fit.specification import Estimate

FEWEST_IN_A_GROUP = 10  # answers to the item
_FEWEST_SURPRISES = 3  # answers outside the item's commonest category
_TOLERANCE, _MOST_CYCLES = 2e-3, 100  # a statistic then moves by about 0.01


class Refit(NamedTuple):
    freed: Array  # by item
    estimate: Estimate  # its items are [parameter, item, group]
    log_likelihood: float


class Findings(NamedTuple):
    """By item, and NaN where there is no test."""

    statistic: Floats
    df: Floats
    p_value: Floats
    effects: Floats  # [item, group]: how much harder it is than for its first group, in logits
    errors: Floats  # of the effects


class Study:
    def __init__(self, calibration: Calibration, sample: Shard) -> None:
        self.sample = sample = sample.independent()  # and as an average rater would mark
        self.spec = calibration.specification(sample)
        self.family, self.n_groups = self.spec.family, len(self.spec.census.n)
        answers, estimate = self.sample.answers, calibration.estimate
        self.group = self.sample.background.group.repeat(answers.lengths)  # of each answer
        self.weight = self.sample.background.weight.repeat(answers.lengths)
        shape = self.family.n_items, self.n_groups, self.family.sizes.max()
        place = np.ravel_multi_index((answers.column, self.group, answers.value), shape)
        self.counts = np.bincount(place, minlength=np.prod(shape)).reshape(shape)

        compared = self.counts.sum(axis=2) >= FEWEST_IN_A_GROUP
        pooled = (self.counts * compared[:, :, None]).sum(axis=1)
        varies = pooled.sum(axis=1) - pooled.max(axis=1) >= _FEWEST_SURPRISES
        self.tested = (compared.sum(axis=1) > 1) & varies
        self.compared = compared & self.tested[:, None]  # [item, group]
        self.first = self.compared.argmax(axis=1)

        items = np.repeat(estimate.items[:, :, None], self.n_groups, axis=2)
        nothing = np.zeros(self.family.n_items, bool)
        self.common = Refit(
            nothing, estimate._replace(items=items), calibration.convergence.log_likelihood
        )
        if calibration.panel is not None:  # it was fitted to other marks
            self.common = self.refit(nothing, self.common._replace(freed=~nothing))

    def refit(self, freed: Array, near: Refit) -> Refit:
        """Give each of the `freed` items a copy for each of its other groups, and run EM."""
        if (freed == near.freed).all():
            return near
        n_items = self.family.n_items
        own = self.compared & freed[:, None] & (np.arange(self.n_groups) != self.first[:, None])
        copy = np.where(
            own, n_items + own.cumsum().reshape(own.shape) - 1, np.arange(n_items)[:, None]
        )
        source, group = np.append([np.arange(n_items), self.first], np.nonzero(own), axis=1)
        spec = replace(self.spec, family=self.family.select(source), free=self.spec.free[:, source])
        start = near.estimate._replace(items=near.estimate.items[:, source, group])
        shard = self._shard(copy, spec.family.offsets)
        result = em.fit(shard, spec, start, _TOLERANCE, _MOST_CYCLES, quiet=True)
        estimate = result.estimate._replace(items=result.estimate.items[:, copy])
        return Refit(freed, estimate, result.log_likelihood)

    def apart(self, fit: Refit) -> Shard:
        """The posteriors at `fit`, with the item `item * n_groups + group` for every pair."""
        family = self.family.select(np.arange(self.family.n_items).repeat(self.n_groups))
        shard = self._shard(np.arange(family.n_items).reshape(-1, self.n_groups), family.offsets)
        items = fit.estimate.items.reshape(len(family.kinds), -1)
        return shard.at(Point(family, items, fit.estimate.population))

    def _shard(self, copy: Array, offsets: Array) -> Shard:
        answers = self.sample.answers
        column = copy.astype(np.uint32)[answers.column, self.group]
        background, threads = self.sample.background, self.sample.threads
        return Shard(answers._replace(column=column), offsets, background, threads)
