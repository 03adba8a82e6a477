"""How a `Tracer` takes in a table of answers: in a fit, and after one."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.data.ids import Vocabulary
from fastcf.data.responses import Responses
from fastcf.data.skills import Skills
from fastcf.kernels.tracing.layout import Sequences
from fastcf.models.parameters import generator
from fastcf.models.tracer import training
from fastcf.models.tracer.clock import Clock
from fastcf.models.tracer.course import new_course
from fastcf.models.tracer.easiness import prior_with_new_sets, skill_easiness
from fastcf.models.tracer.evidence import (
    evidence_columns,
    evidence_names,
    quantiles_of,
    shared_range,
    standardised,
    warn_of_flattened,
)
from fastcf.models.tracer.fitted import FittedTracer, Remote
from fastcf.models.tracer.leads import Explainers
from fastcf.models.tracer.mastery import fit_judge
from fastcf.models.tracer.overlap import already_known
from fastcf.models.tracer.sequences import in_order, last_times, only
from fastcf.tracking import fingerprint


class LearningTracer(FittedTracer):
    skills: Any
    evidence: Any
    random_state: Any

    def _learn_in_memory(self, X: Any, y: Any, other_items: pd.Index | None = None) -> None:
        """`other_items` have answers that this table lacks."""
        responses = Responses.of_answers(X, y).refusing_raters("Tracer")
        clock = responses.clock
        responses.warn_of_copies()
        items = responses.items if other_items is None else responses.items.extended(other_items)
        self._users, self._items = responses.users, self._with_extra_items(items)
        self._remote = Remote()
        self._n_trained_items = len(responses.items)
        self._skills = Skills.of(self.skills, self._items, np.arange(self._n_trained_items))
        self._evidence_names = evidence_names(self.evidence)
        evidence = evidence_columns(X, self._evidence_names)
        self._evidence_limits = limits = shared_range(evidence, responses.user)
        warn_of_flattened(evidence, limits, self._evidence_names)
        self._evidence_quantiles = quantiles_of(evidence.clip(*limits.T))
        answers = self._in_order(X, responses, responses.user, responses.item)[0]
        self._clock = Clock.of(clock, answers)
        tables = Explainers.of(self.covariates, self.item_covariates, responses, self._threads)
        del responses, evidence
        self._fit(answers, tables, generator(self.random_state))
        if self.item_covariates is not None:
            self._describe_items(self.item_covariates)

    def _fit(self, answers: Sequences, tables: Explainers, rng: np.random.Generator) -> None:
        scaled, threads = self._clock.scaled(answers), self._threads
        longest_answer = self._clock.longest_answer
        result = training.fit(
            scaled, new_course(self._skills), tables, longest_answer, rng, threads
        )
        course, found, recall, (weights, self._vectors, self._scaling), self.n_epochs_ = result[:5]
        self._of_users, self._of_items = result.of_users, result.of_items
        self._leads, self._item_variance = found.leads, found.variance
        self._retention, self._in_review = recall.retention, recall.in_review
        self._in_practice = recall.in_practice
        self._weights = weights.view(np.float32).reshape(len(weights), -1)
        self._skill_set, self._tokens, self._totals = course.skill_set, course.tokens, found.totals
        self._skill_easiness = skill_easiness(course, found)
        self._prior = prior_with_new_sets(course, found, self._skill_easiness)
        scaled = scaled._replace(easiness=found.easiness, prior=result.prior)
        judge = fit_judge(scaled, course, self._skill_easiness, longest_answer, rng, threads)
        self._mastery_weights, self._mastery_intercepts = judge
        self._remember(answers._replace(easiness=found.easiness, prior=result.prior))
        identity = (
            self._items.ids,
            self._skills.names.ids,
            self._tokens,
            self._weights,
            self._totals,
        )
        self._fingerprint = fingerprint("Tracer", [*identity, self._in_practice, self._retention])

    def _in_order(
        self, X: Any, responses: Responses, user: Array, item: Array
    ) -> tuple[Sequences, Array, Array]:
        evidence = standardised(evidence_columns(X, self._evidence_names), self._evidence_quantiles)
        return in_order(user, item, responses.score, responses.time, responses.order(), evidence)

    def _following(self, X: Any, y: Any) -> tuple[Vocabulary, Vocabulary, Sequences, Array, Array]:
        """Answers that follow the known ones: all users and items, then what `in_order` gives."""
        responses = Responses.of_answers(X, y).refusing_raters("Tracer")
        user_ids, item_ids = responses.users.ids, responses.items.ids
        if self._clock.kind:
            self._clock.check_kind(responses.clock)
        self._codes("item", pd.Series(item_ids))  # warns if none is known
        users, items = self._users.extended(user_ids), self._items.extended(item_ids)
        user, item = users.find(user_ids)[responses.user], items.find(item_ids)[responses.item]
        responses.warn_of_copies()
        new, order, codes = self._in_order(X, responses, user, item)
        is_new = codes >= len(self._users)
        new.prior[:] = self._history.priors_of(codes)
        new.prior[is_new] = self._ratings_at_start(users.ids[codes[is_new]], self.covariates)
        if not self._clock.kind:
            return users, items, new._replace(time=np.empty(0)), order, codes
        self._clock.check_pace(new)
        pauses, last = np.diff(new.time, prepend=0), last_times(self._history, codes)
        pauses[new.start[:-1]] = np.where(np.isfinite(last), new.time[new.start[:-1]] - last, 0)
        self._clock.check_times(new.time, pauses)
        return users, items, new, order, codes

    def _fold_in(self, X: Any, y: Any) -> tuple[int, int]:
        """Take these answers in. Count those that it held already, and all of them."""
        users, items, new, _, codes = self._following(X, y)
        is_known = already_known(self._history.of(codes), new, self._clock)
        if not is_known.all():
            new, has_rows = only(new, ~is_known)
            self._extend(users, items, new, codes[has_rows])
        return int(is_known.sum()), len(is_known)
