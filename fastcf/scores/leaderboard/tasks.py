"""A table of marks as its tasks."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Array, Floats
from fastcf.data.frames import as_frame, split_pairs
from fastcf.data.ids import Vocabulary, locate
from fastcf.data.labels import unified
from fastcf.data.responses import Responses
from fastcf.data.tasks import told_apart

_USERS_FOR_MAXIMA = 30


class Results(NamedTuple):
    """An entry for each mark."""

    user: Array
    item: Array
    share: Array  # from 0, which stands for the `floor`, to 1
    judge: Array | None

    def take(self, marks: Array) -> Self:
        judge = None if self.judge is None else self.judge[marks]
        return type(self)(self.user[marks], self.item[marks], self.share[marks], judge)


class Benchmark(NamedTuple):
    users: Vocabulary
    items: Vocabulary
    maxima: Floats  # by item
    floor: float  # 0, or the worst penalty as a share of its item's maximum
    tasks: dict[Any, Results]  # under None if the table names none

    @classmethod
    def of(cls, marks: Any) -> Self:
        frame, task = as_frame(marks), None
        if "task" in frame:
            task = unified(frame["task"], "tasks")
            if (is_blank := (task.isna() | (task == "")).to_numpy(bool)).any():
                raise ValueError(f"{locate(task, int(is_blank.argmax()))}: the task is missing.")
            ids = split_pairs(frame)[1]
            frame = frame.assign(**{str(ids.name): told_apart(task, ids), "task": task})
        responses, share, maxima = _shares(frame)
        if len(responses.items) < 2:
            raise ValueError("A leaderboard needs at least two items, to tell how much they vary.")
        if floor := min(float(share.min()), 0):
            share = (share - floor) / (1 - floor)
        judge = responses.raters[1] if responses.raters and responses.has_raters else None
        results = Results(responses.user, responses.item, share, judge)
        tasks = {None: results}
        if task is not None:
            names, code = Vocabulary.of(responses.details["task"])
            parts = np.split(np.argsort(code, kind="stable"), np.bincount(code).cumsum()[:-1])
            tasks = dict(zip(names.ids, map(results.take, parts), strict=True))
        return cls(responses.users, responses.items, maxima, floor, tasks)


def _shares(frame: pd.DataFrame) -> tuple[Responses, Array, Floats]:
    """With each mark as a share of its maximum, and each item's maximum."""
    is_plain = "correct" in frame and not {"score", "max_score"} & set(frame)
    if is_plain and not frame["correct"].hasnans:
        responses = Responses.of_answers(frame)  # in an eighth of the memory
        return responses, responses.score, np.ones(len(responses.items))
    responses = Responses.of_marks(frame, blanks=True)
    responses = responses.where(~responses.is_blank)
    responses.refuse_codes()
    maxima = responses.limits[1]
    is_guessed = np.isnan(responses.stated_maximum).any() and np.ptp(maxima) > 0
    if is_guessed and len(responses.users) < _USERS_FOR_MAXIMA:
        raise ValueError(
            "So few users do not show what each item is out of. Add a column max_score."
        )
    return responses, (responses.score / responses.maximum).clip(max=1), maxima


def present(codes: Array, size: int) -> Array:
    is_present = np.zeros(size, bool)
    is_present[codes] = True
    return is_present
