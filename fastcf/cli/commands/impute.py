"""Filling the gaps in a table of numbers."""

from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, table_flags
from fastcf.cli.messages import warn
from fastcf.cli.outputs import (
    check_output,
    table_output,
    write_table,
)


@click.command()
@click.argument("matrix", type=FILE)
@click.option("-k", "--neighbors", type=click.IntRange(1), default=5, help="Rows to average.")
@click.option(
    "--weights", type=click.Choice(["uniform", "distance"]), default="uniform",
    help="Whether nearer rows count for more.",
)  # fmt: skip
@table_output
@table_flags
def impute(matrix: Path, neighbors: int, weights: str, output: Path | None, **flags: Any) -> None:
    """Fill the gaps in a table of numbers from the nearest rows.

    A first column of ids, and each column in --exclude, is copied to the output as it is.
    """
    check_output(output, is_table=True)
    table = inputs.read_matrix(matrix, flags)
    numbers = table.select_dtypes("float64")
    known = numbers.dropna(axis=1, how="all")
    if known.empty:
        raise ValueError(f"{matrix} has no column of numbers to impute from.")
    if empty := [name for name in numbers if name not in known]:
        warn(f"Columns with no values stay empty: {', '.join(map(str, empty))}.")
    imputer = fastcf.KNNImputer(n_neighbors=neighbors, weights=weights)
    table[known.columns] = imputer.fit_transform(known.to_numpy())
    # The reader numbers the columns of a table that has no header.
    write_table(table, output, header=list(table) != list(range(table.shape[1])))
