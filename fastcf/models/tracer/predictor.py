"""What a fitted `Tracer` predicts with, in codes. It knows no user: each call brings a history."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fastcf.arrays import Array, Floats, Singles
from fastcf.kernels.runtime.threads import balanced_spans
from fastcf.kernels.tracing.features import RATED_LOG_ODDS, describe_rows
from fastcf.kernels.tracing.layout import Course, Sequences
from fastcf.kernels.tracing.network import SUREST, Networks, corrections
from fastcf.kernels.tracing.recall import NO_RECALL, Recall, recall_rows
from fastcf.kernels.tracing.repeats import TRIES, repeats
from fastcf.models.tracer.easiness import slots

_ANSWERS_AT_ONCE = 250_000


class Continued(NamedTuple):
    """Users' histories, each followed by new rows."""

    answers: Sequences  # whose items may lie past the course
    repeats: Array
    is_new: Array
    slot: Array  # of each new row


class Predictor(NamedTuple):
    course: Course
    networks: Networks
    easiness: Singles  # by slot, and so is
    profile: Singles  # this; their last item stands for any that the model does not know
    recall: Recall = NO_RECALL

    def on_course(self, answers: Sequences) -> Sequences:
        """The answers with the course's generic item for each item that came after the fit."""
        return answers._replace(item=np.minimum(answers.item, len(self.course.tokens) - 1))

    def continued(self, history: Sequences, new: Sequences) -> Continued:
        """Both hold the same users. The new rows get their easiness here."""
        answers = joined(history, new)
        seen = repeats(*answers[:3])
        is_new = np.insert(np.zeros(len(history.item), bool), _ends(history, new), True)
        slot = slots(np.minimum(new.item, len(self.easiness) // 2 - 1), seen[is_new, TRIES] > 0)
        answers.easiness[is_new] = self.easiness[slot]
        return Continued(answers, seen, is_new, slot)

    def chances(self, history: Sequences, new: Sequences, threads: int) -> Floats:
        """P(correct) for each new row, given the user's history and their answers above it."""
        parts, width = [], self.networks.scaling.shape[1]
        longest_answer = self.recall.longest_answer
        for span in balanced_spans(history.lengths + new.lengths, _ANSWERS_AT_ONCE):
            users = np.arange(*span)
            past = history.of(users)
            answers, seen, _, slot = self.continued(past, new.of(users))
            known, placed = past.lengths, self.on_course(answers)
            features, tokens = describe_rows(
                placed, self.course, seen, self.profile[slot], known, width, longest_answer, threads
            )
            settled = recall_rows(answers, self.course, self.recall, known, features, threads)
            correction = corrections(self.networks, features, tokens, threads)
            parts.append(
                np.where(np.isnan(settled), features[:, RATED_LOG_ODDS] + correction, settled)
            )
        return expit(np.concatenate(parts).clip(-SUREST, SUREST))


def joined(history: Sequences, new: Sequences) -> Sequences:
    """Each user's history and then their new rows. Both hold the same users."""
    if not len(history.item):
        return new
    ends = _ends(history, new)
    return Sequences(
        history.start + new.start,
        np.insert(history.item, ends, new.item),
        np.insert(history.correct, ends, new.correct),
        np.insert(history.time, ends, new.time) if len(new.time) else history.time,
        np.insert(history.easiness, ends, new.easiness),
        np.insert(history.evidence, ends, new.evidence, axis=0),
        new.prior,
    )


def _ends(history: Sequences, new: Sequences) -> Array:
    return history.start[1:].astype(np.intp).repeat(new.lengths)
