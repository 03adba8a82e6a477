"""Parquet files, and folders of them."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fastcf.checks import refusing_damage
from fastcf.data.ids import natural_order
from fastcf.data.readers.errors import SAVE_AGAIN, ReadError


def read_file(data: bytes, source: str) -> pd.DataFrame:
    import pyarrow.parquet

    with refusing_damage(f"{source} is damaged or is not a Parquet file", SAVE_AGAIN):
        return _from_arrow(pyarrow.parquet.ParquetFile(io.BytesIO(data)).read(use_threads=False))


def read_folder(path: Path, source: str) -> pd.DataFrame:
    """One table, with a column for each partition such as `school=north/`."""
    import pyarrow.dataset

    if not (files := parts(path)):
        raise ReadError(f"{source} is a folder with no Parquet files. Name a file in it.")
    with refusing_damage(
        f"{source} is damaged or is not a folder of Parquet files with the same columns", SAVE_AGAIN
    ):
        schemas = [pyarrow.dataset.dataset(file).schema for file in files]
        stored = pa.unify_schemas(schemas, promote_options="permissive")
        added = pa.schema([key for key in partitions(path) if key.name not in stored.names])
        dataset = pyarrow.dataset.dataset(
            list(map(str, files)),
            schema=pa.unify_schemas([stored, added]),
            partitioning=pyarrow.dataset.partitioning(added, flavor="hive"),
            partition_base_dir=str(path),
        )
        return _with_ranges(_from_arrow(dataset.to_table()), schemas)


def parts(folder: Path) -> list[Path]:
    """Its files, with part.2 before part.10."""
    found = [*folder.rglob("*.parquet"), *folder.rglob("*.parq"), *folder.rglob("*.pq")]
    shown = [f for f in found if not any(n[0] in "._" for n in f.relative_to(folder).parts)]
    return sorted(filter(Path.is_file, shown), key=lambda file: natural_order(str(file)))


def partitions(folder: Path) -> pa.Schema:
    """As text: left to infer their types, pyarrow would read the partition user=007 as 7."""
    folders = [name for file in parts(folder)[:1] for name in file.relative_to(folder).parts[:-1]]
    return pa.schema([(name.partition("=")[0], pa.string()) for name in folders if "=" in name])


def _with_ranges(frame: pd.DataFrame, schemas: list[pa.Schema]) -> pd.DataFrame:
    """pandas stores an index such as 101, 102, 103 as a range, in each file's own metadata."""
    stored: list[Any] = [(s.pandas_metadata or {}).get("index_columns") for s in schemas]
    ranges = [index[0] for index in stored if index and isinstance(index[0], dict)]
    if len(ranges) < len(schemas):
        return frame
    ids = np.concatenate([np.arange(r["start"], r["stop"], r["step"]) for r in ranges])
    index = pd.Index(ids, name=ranges[0]["name"])
    are_ids = len(index) == len(frame) and (index.name is not None or index.is_unique)
    return frame.set_axis(index) if are_ids else frame


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    table.validate(full=True)
    return table.to_pandas(integer_object_nulls=True)
