"""Codes the answers of a Dask frame on their way to their users' shards."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fastcf.arrays import Codes, Rows, UInt8s
from fastcf.data.frames import as_frame, split_pairs
from fastcf.data.grouping import group_sorted
from fastcf.data.ids import UNSEEN, Vocabulary, factorize
from fastcf.data.responses import Responses
from fastcf.irt.model import categories
from fastcf.irt.model.categories import Categories
from fastcf.models.base.sharding import rows_by_shard

Reader = Callable[[pd.DataFrame], Responses]


class Inventory(NamedTuple):
    """What must be known of a whole log before any of it can be coded."""

    items: pd.Index
    tally: pd.DataFrame  # as `categories.tally` gives it

    @classmethod
    def of(cls, read: Reader, partition: pd.DataFrame) -> Self:
        if partition.empty:
            return cls(pd.Index([]), categories.tally(None))
        responses = _read_unsorted(read, partition)[0]
        return cls(responses.items.ids, categories.tally(responses))

    @classmethod
    def merge(cls, inventories: list[Self]) -> Self:
        ids = pd.Series([id_ for each in inventories for id_ in each.items.tolist()], dtype=object)
        items = Vocabulary.of(ids)[0]
        tallies = [
            tally.assign(item=items.find(own)[tally["item"].to_numpy()])
            for own, tally in inventories
        ]
        scores = pd.concat(tallies).groupby(["item", "score"], as_index=False)
        return cls(items.ids, scores.agg({"count": "sum", "max_score": "max"}))


class Piece(NamedTuple):
    """The answers that one partition has for one shard."""

    user_ids: pd.Series
    items: Codes
    categories: UInt8s


def _read_unsorted(read: Reader, table: pd.DataFrame) -> tuple[Responses, pd.Index]:
    """The answers and their users' ids, which are spared a sort until they reach their shard."""
    positions, ids = factorize(split_pairs(table)[0])
    responses = read(as_frame(table).assign(user_id=positions))
    return responses, ids[responses.users.ids]


def split_answers(
    read: Reader, items: Vocabulary, scales: Categories, n_shards: int, table: pd.DataFrame
) -> list[Piece | None]:
    """A piece for each shard that gets any. Answers to unknown items are left out."""
    if table.empty:
        return [None] * n_shards
    responses, ids = _read_unsorted(read, table)
    users, codes = responses.user, items.find(responses.items.ids)[responses.item]
    scores = responses.score
    if not (known := codes != UNSEEN).all():
        users, codes, scores = users[known], codes[known], scores[known]
    values, compact = scales.encode(codes, scores, items.ids), _compact(ids)
    return [
        Piece(pd.Series(compact[users[rows]]), codes[rows].astype(np.uint32), values[rows])
        if len(rows)
        else None
        for rows in rows_by_shard(users, ids, n_shards)
    ]


def _compact(ids: pd.Index) -> pd.Index:
    if ids.dtype == np.int64:
        return pd.to_numeric(ids, downcast="integer")
    return ids.astype("string") if ids.inferred_type == "string" else ids


def collect_answers(items: Vocabulary, pieces: list[Piece | None]) -> tuple[Vocabulary, Rows]:
    """A shard's users and their answers, with no trace of the partitions that they came from."""
    nothing = Piece(pd.Series([], dtype=np.int64), np.zeros(0, np.uint32), np.zeros(0, np.uint8))
    user_ids, codes, values = zip(*[*filter(None, pieces)] or [nothing], strict=True)
    users, user = Vocabulary.of(pd.concat(user_ids, ignore_index=True))
    answers = user, np.concatenate(codes), np.concatenate(values)
    return users, group_sorted(*answers, len(users), len(items))
