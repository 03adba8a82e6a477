"""Filling the gaps in a table of numbers."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@click.argument("matrix", type=FILE)
@click.option("-k", "--neighbors", type=click.IntRange(1), default=5, help="Rows to average.")
@click.option(
    "--weights", type=click.Choice(["uniform", "distance"]), default="uniform",
    help="Whether nearer rows count for more.",
)  # fmt: skip
@inputs.list_flag("--missing", "CODES", "Codes for a gap, such as ?,-999.", of_codes=True)
@table_output
@table_flags
def impute(matrix: Path, neighbors: int, weights: str, output: Path | None, **flags: Any) -> None:
    """Fill the gaps in a table of numbers from the nearest rows.

    Text, dates, ids and the columns in --exclude are copied to the output as they are.
    """
    from fastcf.scores.filling import filled

    check_output(output, is_table=True)
    table = inputs.read_matrix(matrix, flags)
    numbers = table.select_dtypes("float64")
    known = numbers.dropna(axis=1, how="all")
    if known.empty:
        raise ValueError(f"{matrix} has no column of numbers to impute from.")
    if empty := [name for name in numbers if name not in known]:
        warn(f"Columns with no values stay empty: {', '.join(map(str, empty))}.")
    imputer = fastcf.KNNImputer(n_neighbors=neighbors, weights=weights)
    table[known.columns], errors = filled(known, imputer.fit_transform)
    # The reader numbers the columns of a table that has no header.
    write_table(table, output, header=list(table) != list(range(table.shape[1])))
    if copied := [name for name in table if name not in numbers]:
        click.echo(f"Copied as they are: {', '.join(map(repr, copied))}.", err=True)
    click.echo("\n".join(_described(errors)), err=True)


def _described(errors: "pd.DataFrame") -> list[str]:
    if errors.empty:
        return ["The columns of numbers have no gaps."]
    width = max(len(str(name)) for name in ["column", *errors.index])
    lines = [
        "Errors on values that were hidden and filled again, in standard deviations:",
        f"{'column':<{width}}  {'gaps':>9}  {'error':>6}  {'of the mean':>11}",
    ]
    for name, gaps, error, of_mean, trust in errors.itertuples():
        figures = f"{error:6.2f}  {of_mean:11.2f}" if error >= 0 else "too few values to tell"
        note = "  (drawn towards the mean, since the nearest rows did worse)" * (trust < 1)
        lines.append(f"{name!s:<{width}}  {gaps:9,}  {figures}{note}")
    return lines
