"""Work on Dask frames, a partition at a time. Dask is imported only once one has been given."""

import copy
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar, cast
from uuid import uuid4

import numpy as np

from fastcf.arrays import Floats

Lazy: TypeAlias = Any  # a `dask.delayed` value
Method = TypeVar("Method", bound=Callable[..., Any])

_MERGED_AT_ONCE = 4


def is_dask(table: Any) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(table, module.DataFrame | module.Series)


def no_rows(frame: Any) -> Any:
    """A pandas frame with the columns of a Dask one."""
    return sys.modules["dask.dataframe"].utils.make_meta(frame)


def with_column(frame: Any, name: str, values: Any) -> Any:
    """A Dask frame with a Dask series beside it, row for row. `assign` would go by the index."""
    import dask.dataframe

    ours, theirs = map(tuple, dask.compute(frame.map_partitions(len), values.map_partitions(len)))
    if sum(ours) != sum(theirs):
        raise ValueError(
            f"X and y differ in length: {sum(ours):,} rows and {sum(theirs):,} answers."
        )
    if ours != theirs:
        values = dask.dataframe.from_dask_array(values.to_dask_array(theirs).rechunk((ours,)))
    meta = no_rows(frame).assign(**{name: no_rows(values).array})
    return frame.map_partitions(partial(_beside, name), values, meta=meta, align_dataframes=False)


def _beside(name: str, rows: Any, values: Any) -> Any:
    return rows.assign(**{name: values.array})


def refuse_dask(purpose: str, *tables: Any) -> None:
    """Collecting a Dask frame unasked could exhaust this machine's memory."""
    if any(map(is_dask, tables)):
        raise ValueError(
            f"{purpose} needs its table in memory, and this is a Dask frame: call .compute() on it "
            "if it is small enough. Only Tracer and the IRT models can fit one."
        )


def by_partition(predict: Method) -> Method:
    """Make a model's method of pairs give a lazy Dask array for a Dask frame."""

    @wraps(predict)
    def method(self: Any, X: Any) -> Any:
        if not is_dask(X):
            return predict(self, X)
        self._check_fitted()
        example = predict(self, no_rows(X))  # of no rows, which also checks the columns
        return as_array(self._predict_partitions(predict.__name__, X), example)

    return cast(Method, method)


def partitions_of(frame: Any) -> list[Lazy]:
    """Optimising may merge partitions, and then a result would not line up with the frame."""
    return frame.to_delayed(optimize_graph=False)


def as_array(blocks: list[Lazy], example: Floats) -> Any:
    """A Dask array of these blocks of rows, which are like the example's."""
    import dask.array

    shape = np.nan, *example.shape[1:]
    return dask.array.concatenate(
        [dask.array.from_delayed(block, shape, meta=example) for block in blocks]
    )


def as_blocks(values: Floats, lengths: list[int]) -> Any:
    """Values in memory as a Dask array, in blocks of these lengths."""
    import dask.array

    return dask.array.from_array(values, chunks=(tuple(lengths),))


def predict_each(model: Any, method: str, frame: Any) -> list[Lazy]:
    # The copy keeps a later refit from changing results that are yet to be computed.
    return each("predict", partial(_predict, copy.copy(model), method), partitions_of(frame))


def _predict(model: Any, method: str, pairs: Any) -> Floats:
    return getattr(model, method)(pairs)


def each(
    label: str, function: Callable[..., Any], *arguments: Iterable[Any], on: Sequence[Any] = ()
) -> list[Lazy]:
    """A lazy `map`, which sends `function` and all that it holds to a worker only once.

    `on` may name the workers that each call prefers.
    """
    import dask

    name, calls = f"{label}-{uuid4().hex}", []
    shared = dask.delayed(partial(function), name=f"function-{name}", traverse=False)
    call = dask.delayed(operator.call)
    for index, own in enumerate(zip(*arguments, strict=True)):
        place = {"workers": on[index], "allow_other_workers": True} if on and on[index] else {}
        with dask.annotate(**place):
            calls.append(call(shared, *own, dask_key_name=(name, index)))
    return calls


def tree_reduce(merge: Callable[[list[Any]], Any], parts: Sequence[Lazy]) -> Lazy:
    """All the parts as one, by a tree whose shape, and so whose rounding, is always the same."""
    import dask

    while len(parts) > 1:
        firsts = range(0, len(parts), _MERGED_AT_ONCE)
        parts = [dask.delayed(merge)(parts[first : first + _MERGED_AT_ONCE]) for first in firsts]
    return parts[0]


def exchange(senders: Sequence[Lazy], n_receivers: int) -> list[list[Lazy]]:
    """From each sender's list of a piece for each receiver, to each receiver's list of pieces."""
    return [[pieces[receiver] for pieces in senders] for receiver in range(n_receivers)]
