"""Tasks, under which items' ids may start again."""

from typing import Any

import numpy as np
import pandas as pd

from fastcf.arrays import Array
from fastcf.data.cells import text


def told_apart(tasks: Any, item_ids: pd.Series, is_forced: bool = False) -> pd.Series:
    """Both are by answer. If any id is in two tasks, or it `is_forced`, each becomes "task/id"."""
    (task, names), (item, ids) = pd.factorize(tasks), pd.factorize(item_ids)
    if not is_forced and not len(_shared(task, item, len(ids))):
        return item_ids
    pair, pairs = pd.factorize((task + 1).astype(np.int64) * len(ids) + item)
    prefixes = np.array(["", *(text(name) and f"{text(name)}/" for name in names)], object)
    texts = np.array([text(each) for each in ids.tolist()], object)
    parts = zip(prefixes[pairs // len(ids)], texts[pairs % len(ids)], strict=True)
    joined = pd.Series([prefix + id_.removeprefix(prefix) for prefix, id_ in parts]).array
    return pd.Series(joined.take(pair), item_ids.index, name=item_ids.name)


def refuse_shared_ids(tasks: Any, item_ids: Any) -> None:
    """A model's later tables may have one task or none, so its ids must stand alone."""
    item, ids = pd.factorize(item_ids)
    if len(shared := _shared(pd.factorize(tasks)[0], item, len(ids))):
        raise ValueError(
            f"The item {ids[shared[:1]].tolist()[0]!r} is in more than one task. If those are "
            "different questions, pass the table through read_marks or read_responses, which put "
            "the task in their ids. If not, leave the column task out."
        )


def _shared(task: Array, item: Array, n_items: int) -> Array:
    is_named, some_task = (task >= 0) & (item >= 0), np.zeros(n_items, np.intp)
    task, item = task[is_named], item[is_named]
    some_task[item] = task
    return item[some_task[item] != task]
