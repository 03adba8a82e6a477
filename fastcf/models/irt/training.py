"""A calibration and its users, from answers in memory, raters' marks, or a Dask cluster."""

from dataclasses import replace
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
from fastcf.irt.model.covariates import Coding
from fastcf.irt.model.population import Background
from fastcf.irt.model.sampling import Sampling, refuse_weightless, with_sampling
from fastcf.irt.model.users import Marking, Users
from fastcf.models.irt.cluster import ClusterSample
from fastcf.models.irt.store import UserStore

Trained = tuple[Calibration, UserStore]


class UserTables(NamedTuple):
    """The estimator's parameters of these names."""

    groups: Any
    covariates: Any
    weights: Any
    clusters: Any

    def describe(self, users: Vocabulary, active: Array) -> tuple[Coding, Background, Sampling]:
        coding = Coding.learn(self.groups, self.covariates, users, active)
        background = coding.background(self.groups, self.covariates, users)
        background, sampling = with_sampling(background, self.weights, self.clusters, users, active)
        if sampling.is_weighted:
            refuse_weightless(coding, background.select(active))
        return coding, background, sampling

    def settle(self, cluster: ClusterSample, offsets: Codes) -> tuple[Coding, Sampling]:
        """Give a cluster's users their backgrounds."""
        users = cluster.user_ids() if any(each is not None for each in self) else Vocabulary.empty()
        coding, background, sampling = self.describe(users, np.ones(len(users), bool))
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
    coding, background, sampling = tables.describe(users, answers.lengths > 0)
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
    ids, everyone = responses.raters[0], np.ones(len(responses.users), bool)
    coding, background, sampling = tables.describe(responses.users, everyone)
    users = rated_users(responses, categories, background, len(test.items))
    sample = RatedSample(users, test.family.offsets, ids, threads)
    settings = settings._replace(measures_repeats=False)
    calibration = calibrate(test, coding, sample, sample.outcome_counts, settings)
    assert calibration.panel is not None
    calibration.panel.warn_of_weaknesses(sample.e_step.network.linked_sets())
    users = users._replace(background=sample.background)
    store = UserStore(users, users.answers, training_marking=users.marking)
    return replace(calibration, sampling=sampling), store


def rated_users(
    responses: Responses, categories: Array, background: Background, n_items: int
) -> Users:
    assert responses.raters is not None
    order = np.lexsort((responses.score, raters := responses.raters[1]))  # not that of the rows
    marking = Marking(raters, 1.0 * responses.score).take(order)
    users = Users.nobody(background.covariates.shape[1]).extended(responses.users, background)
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
    store = UserStore.empty(len(calibration.coding.terms), cluster)
    return replace(calibration, sampling=sampling), store
