"""A calibration and its users, from answers in memory, raters' marks, or a Dask cluster."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastcf.arrays import Array, Codes, Rows
from fastcf.checks import check_memory
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.irt.fit.calibration import Blueprint, Calibration
from fastcf.irt.fit.expectation import Shard, outcome_counts
from fastcf.irt.fit.fitting import Settings, calibrate
from fastcf.irt.fit.raters.estimation import RatedSample
from fastcf.irt.fit.rough_abilities import Over, rough_abilities
from fastcf.irt.model.coding import Coding
from fastcf.irt.model.population import Background
from fastcf.irt.model.sampling import Sampling, refuse_weightless, with_sampling
from fastcf.irt.model.users import Marking, Users
from fastcf.models.irt.cluster import ClusterSample
from fastcf.models.irt.store import UserStore

Trained = tuple[Calibration, UserStore]
Described = tuple[Coding, Background, Sampling]


class UserTables(NamedTuple):
    """The estimator's parameters of these names."""

    groups: Any
    covariates: Any
    weights: Any
    clusters: Any
    priors: bool
    threads: int

    def describe(self, users: Vocabulary, answers: Rows, n_items: int) -> Described:
        return self._describe(
            users, answers.lengths > 0, lambda of_part: [of_part(answers)], n_items
        )

    def _describe(self, users: Vocabulary, active: Array, over: Over, n_items: int) -> Described:
        measure = partial(rough_abilities, over, n_items) if self.priors else None
        coding, background = Coding.learn(
            self.groups, self.covariates, users, active, measure, self.threads
        )
        background, sampling = with_sampling(background, self.weights, self.clusters, users, active)
        if sampling.is_weighted:
            refuse_weightless(coding, background.select(active))
        return coding, background, sampling

    def settle(self, cluster: ClusterSample, offsets: Codes) -> tuple[Coding, Sampling]:
        """Give a cluster's users their backgrounds."""
        users = (
            cluster.user_ids() if any(each is not None for each in self[:4]) else Vocabulary.empty()
        )
        everyone, n_items = np.ones(len(users), bool), len(offsets) - 1
        coding, background, sampling = self._describe(users, everyone, cluster.of_answers, n_items)
        cluster.settle(offsets, background)
        return coding, sampling


def in_memory(
    test: Blueprint,
    users: Vocabulary,
    answers: Rows,
    tables: UserTables,
    settings: Settings,
    threads: int,
) -> Trained:
    check_memory(1100 * (len(users) + 4 * len(test.items)), "This IRT fit")
    coding, background, sampling = tables.describe(users, answers, len(test.items))
    sample = Shard(answers, test.family.offsets, background, threads)
    calibration = calibrate(test, coding, sample, sample.outcomes.sizes, settings)
    store = UserStore(Users(users, answers, sample.background), answers)
    return replace(calibration, sampling=sampling), store


def with_raters(
    test: Blueprint,
    responses: Responses,
    categories: Array,
    tables: UserTables,
    settings: Settings,
    threads: int,
) -> Trained:
    assert responses.raters is not None
    check_memory(1100 * (len(responses) + 4 * len(test.items)), "This IRT fit")
    users = rated_users(responses, categories, len(test.items))
    coding, background, sampling = tables.describe(users.ids, users.answers, len(test.items))
    users = users._replace(background=background)
    sample = RatedSample(users, test.family.offsets, responses.raters[0], threads)
    settings = settings._replace(measures_repeats=False)
    calibration = calibrate(test, coding, sample, sample.outcome_counts, settings)
    assert calibration.panel is not None
    calibration.panel.warn_of_weaknesses(sample.e_step.network.linked_sets())
    users = users._replace(background=sample.background)
    store = UserStore(users, users.answers, training_marking=users.marking)
    return replace(calibration, sampling=sampling), store


def rated_users(responses: Responses, categories: Array, n_items: int) -> Users:
    assert responses.raters is not None
    order = np.lexsort((responses.score, raters := responses.raters[1]))  # not that of the rows
    marking = Marking(raters, 1.0 * responses.score).take(order)
    users = Users.nobody(0).extended(responses.users, Background.alike(len(responses.users)))
    return users.with_answers(
        responses.user[order], responses.item[order], categories[order], n_items, marking
    )


def on_cluster(
    test: Blueprint, cluster: ClusterSample, tables: UserTables, settings: Settings
) -> Trained:
    """The answers are already split into the cluster's shards."""
    coding, sampling = tables.settle(cluster, test.family.offsets)
    counts = cluster.total(outcome_counts, None)
    calibration = calibrate(test, coding, cluster, counts, settings)
    store = UserStore.on_cluster(cluster, calibration.coding)
    return replace(calibration, sampling=sampling), store
