"""The state that a `Tracer` saves, its checks, and what follows from it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Codes, Floats, Singles, UInt8s
from fastcf.checks import require, warn
from fastcf.covariates.regression import Regression
from fastcf.data.ids import Vocabulary
from fastcf.data.skills import Skills, skill_columns
from fastcf.data.times import CLOCKS, LATEST
from fastcf.kernels.runtime.memory import aligned
from fastcf.kernels.tracing.effects import (
    ANSWERS,
    EFFECT,
    N_TOTALS,
    RIGHT,
    USERS,
    profile,
    slot_effects,
)
from fastcf.kernels.tracing.fading import N_SLOPES
from fastcf.kernels.tracing.features import N_BASIC, N_COLUMNS, n_features
from fastcf.kernels.tracing.layout import Sequences, usual_priors
from fastcf.kernels.tracing.mastery import N_FIGURES, Judge
from fastcf.kernels.tracing.network import N_HIDDEN, N_WEIGHTS, WEIGHTS, Networks
from fastcf.kernels.tracing.ratings import ABILITY_VARIANCE, abilities
from fastcf.kernels.tracing.recall import Recall
from fastcf.kernels.tracing.retention import n_figures
from fastcf.models.base.cluster import Cluster
from fastcf.models.base.described import Described
from fastcf.models.tracer import upgrades
from fastcf.models.tracer.clock import NO_CLOCK, Clock
from fastcf.models.tracer.course import course_of, with_tagged_items
from fastcf.models.tracer.evidence import N_QUANTILES, evidence_names
from fastcf.models.tracer.leads import starting_ratings
from fastcf.models.tracer.predictor import Predictor, joined
from fastcf.models.tracer.sequences import in_time_order
from fastcf.models.tracer.tracker import Tutor
from fastcf.storage.state import Saved
from fastcf.tracking import Catalogue

_USERS_TO_KNOW_AN_ITEM = 20  # its easiness is then known to about half a logit
_MODERATE = -1e4, 1e4  # so that no product of a network's layers overflows


@dataclass(frozen=True)
class Remote:
    """The users who are on a Dask cluster."""

    n_users: Annotated[int, Saved()] = 0  # so that a saved model knows what it lacks
    cluster: Cluster | None = None  # neither saved nor pickled
    # Those after whom a level of a covariate is named.
    namesakes: Annotated[Vocabulary, Saved("namesakes", empty=True)] = field(
        default_factory=Vocabulary.empty
    )


class FittedTracer(Described):
    """The "course" is the items of the fit and a generic one. Its "slots" are two for each item."""

    _state_version = 4

    _users: Annotated[Vocabulary, Saved("users", empty=True)]
    _items: Annotated[Vocabulary, Saved("items")]
    _remote: Annotated[Remote, Saved()]

    # Every answer that it knows, by user and in order, with its easiness as it was seen then.
    _start: Annotated[Codes, Saved("users + 1")]
    _item: Annotated[Codes, Saved("answers", empty=True)]
    _correct: Annotated[UInt8s, Saved("answers", within=(0, 1), empty=True)]
    _time: Annotated[Floats, Saved("times", within=(-LATEST, LATEST), empty=True)]
    _easiness: Annotated[Singles, Saved("answers", within=_MODERATE, empty=True)]
    _answer_evidence: Annotated[Singles, Saved("answers", "evidence", within=_MODERATE, empty=True)]
    _starting_ratings: Annotated[Singles, Saved("users", 2, within=_MODERATE, empty=True)]

    _of_users: Annotated[Regression | None, Saved()]
    _of_items: Annotated[Regression | None, Saved()]
    _leads: Annotated[Singles, Saved("slots", within=_MODERATE)]
    _item_variance: Annotated[float, Saved(within=(1e-3, 1e3))]

    _clock: Annotated[Clock, Saved()]
    _evidence_names: Annotated[list[str], Saved()]
    _evidence_quantiles: Annotated[Floats, Saved("evidence", 2, N_QUANTILES, empty=True)]
    _evidence_limits: Annotated[Floats, Saved("evidence", 2, empty=True)]  # of a copy without users

    _skills: Annotated[Skills, Saved()]
    _skill_easiness: Annotated[Floats, Saved("skills + 1", within=_MODERATE)]
    _skill_set: Annotated[Codes, Saved("course")]
    _tokens: Annotated[Codes, Saved("course", N_COLUMNS)]
    _prior: Annotated[Singles, Saved("slots", within=_MODERATE)]
    _totals: Annotated[Floats, Saved("slots", N_TOTALS)]
    _n_trained_items: Annotated[int, Saved()]  # the first; others had no answer

    _weights: Annotated[Singles, Saved("networks", N_WEIGHTS, within=_MODERATE)]
    _vectors: Annotated[Singles, Saved("networks", "tokens", N_HIDDEN, within=_MODERATE)]
    _scaling: Annotated[Singles, Saved(4, "features", within=_MODERATE)]
    _in_practice: Annotated[Singles, Saved("slopes + features", within=_MODERATE, empty=True)]
    _retention: Annotated[Singles, Saved("retention", within=_MODERATE, empty=True)]
    _in_review: Annotated[Singles, Saved("in review", within=_MODERATE, empty=True)]
    _mastery_weights: Annotated[Singles, Saved(N_SLOPES + N_FIGURES, within=_MODERATE)]
    _mastery_intercepts: Annotated[Floats, Saved("skills + 1", 2, within=_MODERATE)]
    _fingerprint: Annotated[str, Saved()]  # of the fit, which its sessions' states carry
    n_epochs_: Annotated[int, Saved(within=(0, 10**6))]

    @property
    def _history(self) -> Sequences:
        """With times in the log's own unit."""
        columns = self._item, self._correct, self._time, self._easiness, self._answer_evidence
        return Sequences(self._start, *columns, self._starting_ratings)

    def _remember(self, answers: Sequences) -> None:
        self._start, self._item, self._correct, self._time, self._easiness = answers[:5]
        self._answer_evidence, self._starting_ratings = answers[5:]

    @cached_property
    def _predictor(self) -> Predictor:
        weights = aligned(self._weights.shape, np.float32)
        weights[:] = self._weights
        networks = Networks(weights.ravel().view(WEIGHTS), self._vectors, self._scaling)
        course = course_of(self._skills, self._skill_set, self._tokens)
        of_slots = profile(self._totals, self._item_variance)
        recall = Recall(
            self._retention, self._in_review, self._in_practice, self._clock.longest_answer
        )
        easiness = self._prior + self._leads + of_slots[:, EFFECT]
        return Predictor(course, networks, easiness, of_slots, recall)

    def _ratings_at_start(self, ids: pd.Index, covariates: Any) -> Singles:
        """Of users whom it does not hold."""
        if self._of_users is None or not len(ids):
            return usual_priors(len(ids))
        forecast = self._of_users.forecast(covariates, Vocabulary(ids), "covariates")
        return starting_ratings(forecast, self._of_users)

    @property
    def _judge(self) -> Judge:
        """Of the skills, or where there are none of the overall ability."""
        n_skills = max(len(self._skills.names), 1)
        return Judge(self._mastery_weights, self._mastery_intercepts[:n_skills])

    @cached_property
    def _tutor(self) -> Tutor:
        is_new = self._totals[::2, USERS] < _USERS_TO_KNOW_AN_ITEM
        is_new[: self._n_trained_items] = is_new[-1] = False  # the last stands for any unknown one
        return Tutor(
            Catalogue(self._items.ids, self._fingerprint),
            self._n_trained_items,
            self._predictor,
            self._clock,
            self._judge,
            self._skills.names.ids.rename("skill"),
            self._evidence_names,
            self._evidence_quantiles,
            is_new,
            self._threads,
        )

    # What `fold_in` does to its copy.

    def _extend(self, users: Vocabulary, items: Vocabulary, new: Sequences, codes: Array) -> None:
        """Add answers by the users with these `codes`, and learn any new items from them."""
        predictor = self._predictor
        answers, _, is_new, slot = predictor.continued(self._history.of(codes), new)
        new = new._replace(easiness=answers.easiness[is_new])
        ability = abilities(predictor.on_course(answers), predictor.course, self._threads)[is_new]
        self._add_users(users)
        self._add_items(items)
        slot = 2 * new.item + slot % 2
        if (slot >= 2 * self._n_trained_items).any():
            expected = new._replace(easiness=self._prior[slot] + self._leads[slot])
            added = slot_effects(
                expected,
                slot,
                ability,
                np.ones(len(codes), bool),
                len(self._prior),
                self._item_variance,
            )[0]
            added[: 2 * self._n_trained_items] = 0
            self._totals = self._totals + added
        counts = np.bincount(codes + 1, new.lengths, len(users) + 1)
        new = new._replace(start=counts.cumsum().astype(np.uint32), prior=self._starting_ratings)
        self._remember(in_time_order(joined(self._history, new)))
        del self._predictor

    def _add_users(self, users: Vocabulary) -> None:
        """`users` has those whom it holds first. The others have no answers yet."""
        ratings = self._ratings_at_start(users.ids[len(self._users) :], self.covariates)
        self._start = np.pad(self._start, (0, len(ratings)), mode="edge")
        self._users, self._starting_ratings = users, np.vstack([self._starting_ratings, ratings])

    def _describe_items(self, table: Any) -> None:
        """Give leads to those of its items that nobody has answered."""
        is_answered = self._totals[:-2:2, ANSWERS] > 0
        is_answered[: self._n_trained_items] = True
        known = Vocabulary(self._items.ids[is_answered])
        rows, ids = self._take_rows("item_covariates", table, known, self._of_items)
        if self._of_items is not None and len(ids):
            self._add_items(self._items.extended(ids.ids))
            leads = self._leads.reshape(-1, 2).copy()
            forecast = self._of_items.forecast(rows, ids, "item_covariates")
            leads[self._items.find(ids.ids)] = forecast.mean + self._of_items.intercept
            self._leads = leads.ravel()

    def _tag(self, table: Any) -> pd.DataFrame:
        """Give skills to items that came after the fit and have none. Return the pairs so used."""
        item_ids, skill_ids = skill_columns(table)
        course = course_of(self._skills, self._skill_set, self._tokens)
        self._add_items(self._items.extended(item_ids))
        (names, by_item), item = self._skills, self._items.encode(item_ids)
        is_free = (item >= self._n_trained_items) & (by_item.lengths[item] == 0)
        known = pd.MultiIndex.from_arrays([by_item.row, by_item.column])
        is_ignored = ~is_free & ~pd.MultiIndex.from_arrays([item, names.encode(skill_ids)]).isin(
            known
        )
        if is_ignored.any():
            warn(
                f"Items that the model knows, such as {item_ids[is_ignored].tolist()[0]!r}, "
                "keep their skills until it is fitted again."
            )
        n_older, names = len(names), names.extended(skill_ids[is_free])
        rows, columns = (
            np.append(by_item.row, item[is_free]),
            np.append(by_item.column, names.encode(skill_ids[is_free])),
        )
        self._skills = Skills.of_codes(names, rows, columns, len(self._items))
        of_skills = np.minimum(range(len(names) + 1), n_older)  # a new one is like the average
        self._skill_easiness = self._skill_easiness[of_skills]
        self._mastery_intercepts = self._mastery_intercepts[of_skills]

        tagged = np.unique(item[is_free])
        self._skill_set, self._tokens, twins = with_tagged_items(self._skills, course, tagged)
        needs, prior = self._skills.by_item.select(tagged), self._prior.reshape(-1, 2).copy()
        prior[tagged, 0] = (
            np.bincount(needs.row, self._skill_easiness[needs.column]) / needs.lengths
        )
        prior[tagged[twins >= 0]] = prior[twins[twins >= 0]]
        self._prior = prior.ravel()
        return pd.DataFrame({"item_id": item_ids, "skill": skill_ids})[is_free]

    def _add_items(self, items: Vocabulary) -> None:
        """Know more items, which start as copies of the last slots: those of an unknown item."""
        if n_added := len(items) - len(self._items):
            self._prior = np.append(self._prior, np.tile(self._prior[-2:], n_added))
            self._leads = np.append(self._leads, np.tile(self._leads[-2:], n_added))
            self._totals = np.pad(self._totals, ((0, 2 * n_added), (0, 0)))
            names, by_item = self._skills
            self._items, self._skills = items, Skills(names, by_item.padded(len(items)))

    # Saved states.

    @classmethod
    def _upgrade(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = super()._upgrade(state, version)
        if version == 2:
            return upgrades.from_version_2(state, cls.__name__)
        return upgrades.from_version_3(state) if version == 3 else state

    def _axis_lengths(self) -> dict[str, int]:
        n_evidence = len(self._evidence_names)
        width = n_features(len(self._in_practice) > 0, n_evidence)
        has_retention = len(self._retention) > 0 and width > N_BASIC
        return {
            "users + 1": len(self._users) + 1,
            "skills + 1": len(self._skills.names) + 1,
            "slots": 2 * len(self._items) + 2,
            "times": len(self._item) if self._clock.kind else 0,
            "evidence": n_evidence,
            "features": width,
            "slopes + features": (N_SLOPES + width) * (width > N_BASIC),
            "retention": (N_SLOPES + n_figures(n_evidence) + 1) * has_retention,
            "in review": (N_SLOPES + width) * has_retention,
        }

    def _check_state(self) -> None:
        super()._check_state()
        start, totals = self._start.astype(np.int64), self._totals
        require(self._clock.kind in (NO_CLOCK, *CLOCKS), "Tracer.clock is not known")
        evidence_names(self._evidence_names)
        for n_outputs, regression in enumerate((self._of_users, self._of_items), 1):
            if regression is not None:
                regression.check(n_outputs)
        has_doubt = (self._starting_ratings[:, 1] > -ABILITY_VARIANCE).all()
        require(has_doubt, "Tracer.starting_ratings holds a value out of range")
        require((self._retention[-1:] > 0).all(), "Tracer.retention holds a value out of range")
        is_tiled = start[0] == 0 and start[-1] == len(self._item) and (np.diff(start) > 0).all()
        require(is_tiled, "Tracer.start does not divide the answers among the users")
        falls = np.flatnonzero(np.diff(self._time) < 0) + 1
        require(np.isin(falls, start).all(), "Tracer.time is out of order")
        require((self._item < len(self._items)).all(), "Tracer.item holds a value out of range")
        require(self._tokens.max() < self._vectors.shape[1], "Tracer.tokens is out of range")
        is_nested = 0 < self._n_trained_items < len(self._tokens) <= len(self._items) + 1
        require(is_nested, "Tracer.tokens has the wrong shape")
        are_counts = (totals[:, [USERS, RIGHT]] >= 0) & (totals[:, [RIGHT]] <= totals[:, [ANSWERS]])
        require(are_counts.all(), "Tracer.totals holds a value out of range")
