"""Tasks, under which items' ids may start again."""

from typing import Any

import numpy as np
import pandas as pd


def refuse_shared_ids(tasks: Any, item_ids: Any) -> None:
    """Both are by answer. Items that only a task tells apart must not be merged."""
    task, (item, ids) = pd.factorize(tasks)[0], pd.factorize(item_ids)
    is_named, some_task = (task >= 0) & (item >= 0), np.zeros(len(ids), np.intp)
    task, item = task[is_named], item[is_named]
    some_task[item] = task
    if len(shared := item[some_task[item] != task]):
        raise ValueError(
            f"The item {ids[shared[:1]].tolist()[0]!r} is in more than one task. If those are "
            "different questions, put the task in their ids. If not, leave the column task out."
        )
