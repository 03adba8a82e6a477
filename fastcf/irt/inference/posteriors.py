"""Users' posteriors under a calibration, and the predictions that integrate over them."""

import numpy as np

from fastcf.arrays import Array, Floats, Rows, Singles
from fastcf.data.ids import UNSEEN
from fastcf.data.responses import Responses
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.model.population import STRANGER, Background
from fastcf.irt.model.users import Users
from fastcf.kernels.irt import quadrature

_SUREST = 1e-12, 1 - 1e-12
_CHANCES_AT_ONCE = 1_000_000


class Posteriors:
    """Of every user, and then of a stranger, where UNSEEN points. Methods take pairs of codes."""

    def __init__(self, calibration: Calibration, users: Users, threads: int) -> None:
        self.calibration, self.users, self.threads = calibration, users, threads
        stranger = Background.alike(1, len(calibration.coding.terms))
        stranger = stranger._replace(group=np.array([STRANGER], np.int32))
        answers = users.answers.padded(len(users.ids) + 1)
        self.shard = calibration.shard(
            answers, Background.join([users.background, stranger]), threads, users.marking
        )

    def mean(self, table: Floats, users: Array, rows: Array) -> Floats:
        """The mean of each row of `table` under its user's posterior. UNSEEN is the last row."""
        users, rows = users % len(self.shard.weights), rows % len(table)
        return quadrature.expectations(self.shard.weights, table, users, rows, self.threads)

    def shares(self, users: Array, items: Array) -> Floats:
        """The expected share of the marks. An unknown item is an average one."""
        return self.mean(self.calibration.shares, users, items).clip(*_SUREST)

    def scores(self, users: Array, items: Array) -> Floats:
        """The expected score. An unknown item gets NaN."""
        calibration = self.calibration
        table = calibration.family.by_item(
            calibration.chances * calibration.categories.scores[:, None]
        )
        return np.where(items == UNSEEN, np.nan, self.mean(table, users, items))

    def chances(self, users: Array, items: Array, categories: Array | int) -> Floats:
        outcomes = self.calibration.family.offsets[items] + categories
        return self.mean(self.calibration.chances, users, outcomes)

    def category_chances(self, users: Array, items: Array) -> Floats:
        """[pair, category]. An unknown item gets NaN."""
        sizes = self.calibration.family.sizes
        chances = np.zeros((len(items), sizes.max()))
        for k in range(sizes.max()):
            has = (sizes[items] > k) & (items != UNSEEN)
            chances[has, k] = self.chances(users[has], items[has], k).clip(_SUREST[0])
        chances[items == UNSEEN] = np.nan
        return chances / chances.sum(axis=1, keepdims=True)

    def information(self, users: Array, items: Array) -> Floats:
        family, parameters, population = self.calibration.point
        return self.mean(family.information(parameters, population.nodes), users, items)

    def in_sequence(self, responses: Responses) -> Floats:
        """P(correct) for each of some right and wrong answers, given its user's earlier ones."""
        calibration, order = self.calibration, responses.order()
        items = calibration.items.find(responses.items.ids)[responses.item[order]]
        # An unknown item is predicted as an average one, and its answer says nothing.
        table, shares = np.pad(self.shard.table, [(0, 1), (0, 0)]), calibration.shares
        outcomes = np.where(items == UNSEEN, len(table) - 1, 2 * items + responses.score[order])
        start = np.append(0, responses.sum_by_user().cumsum())
        rows = Rows(*(part.astype(np.uint32) for part in (start, outcomes, items % len(shares))))
        before = self.shard.log_posteriors(self.users.ids.find(responses.users.ids))
        chances = np.empty(len(order))
        chances[order] = quadrature.forecasts(rows, table, shares, before, self.threads)
        return chances.clip(*_SUREST)

    def drawn_scores(self, users: Array, rng: np.random.Generator) -> Singles:
        """[user, item]: marks on every item, at an ability drawn from each user's posterior."""
        family, items, population = self.calibration.point
        means, variances = (part[users] for part in self.shard.abilities)
        abilities = rng.normal(means, np.sqrt(variances)).clip(*population.grid.reach)
        first, step = (
            self.calibration.categories.first,
            max(_CHANCES_AT_ONCE // family.n_outcomes, 1),
        )
        scores = np.empty((len(users), family.n_items), np.float32)
        for start in range(0, len(users), step):
            chances = np.exp(family.log_table(items, abilities[start : start + step]))
            luck = rng.random((family.n_items, chances.shape[1]))
            outcomes = np.repeat(first[:, None], chances.shape[1], axis=1)
            for category in range(family.sizes.max() - 1):
                luck -= chances[first + np.minimum(category, family.sizes - 1)]
                outcomes += (luck > 0) & (category < family.sizes - 1)[:, None]
            scores[start : start + step] = self.calibration.categories.scores[outcomes].T
        return scores
