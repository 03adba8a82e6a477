"""Looking for wrong keys and misconceptions."""

from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, mark_flags
from fastcf.cli.outputs import check_output, table_output, write_table


@click.command()
@click.argument("file", type=FILE)
@table_output
@mark_flags
def suspects(file: Path, output: Path | None, **flags: Any) -> None:
    """Rank the items in FILE by the chance that their key is wrong."""
    check_output(output, is_table=True)
    table = fastcf.suspect_items(inputs.read_marks(file, flags, keep_blanks=True))
    write_table((table if output else table.round(3)).reset_index(), output)


@click.command()
@click.argument("model", type=FILE)
@click.option("--leanings", is_flag=True, help="Write each user's leaning to each, instead.")
@table_output
def misconceptions(model: Path, leanings: bool, output: Path | None) -> None:
    """Write the sets of wrong options that the same users of MODEL choose."""
    check_output(output, is_table=True)
    if not isinstance(fitted := fastcf.load(model), fastcf.ChoiceModel):
        raise ValueError(f"{model} holds no choices. Fit it with --model choice-model.")
    options, users = fitted.misconceptions()
    write_table(users.reset_index() if leanings else options, output)
