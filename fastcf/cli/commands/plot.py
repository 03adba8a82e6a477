"""Figures of an exam, as files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.atomic import replacing
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, mark_flags
from fastcf.cli.models import load_irt
from fastcf.cli.outputs import check_output, output_flag
from fastcf.extras import import_extra

_FORMATS = ".png", ".svg", ".pdf"
_picture_flag = output_flag("A PNG, SVG or PDF file.", required=True)


@click.group()
def plot() -> None:
    """Draw a figure of an exam. MODEL is an irt or an ordinal-irt from `fastcf fit`."""


@plot.command()
@click.argument("model", type=FILE)
@click.argument("item_id", metavar="ITEM")
@_picture_flag
def categories(model: Path, item_id: str, output: Path) -> None:
    """The chance of each of ITEM's scores, by ability."""
    _save(output, lambda ax: fastcf.plots.category_curves(load_irt(model), item_id, ax=ax))


@plot.command()
@click.argument("file", type=FILE)
@click.argument("item_id", metavar="ITEM")
@_picture_flag
@mark_flags
def options(file: Path, item_id: str, output: Path, **flags: Any) -> None:
    """Who chose each of ITEM's options in FILE, by ability."""
    _save(
        output,
        lambda ax: fastcf.plots.option_curves(inputs.read_marks(file, flags), item_id, ax=ax),
    )


@plot.command()
@click.argument("model", type=FILE)
@click.option("--names/--no-names", default=None, help="Name the items.  [default: up to 80]")
@_picture_flag
def wright_map(model: Path, names: bool | None, output: Path) -> None:
    """MODEL's users beside its items, on one scale."""
    _save(output, lambda ax: fastcf.plots.wright_map(load_irt(model), names=names, ax=ax))


@plot.command()
@click.argument("new", type=FILE)
@click.argument("old", type=FILE)
@_picture_flag
def drift(new: Path, old: Path, output: Path) -> None:
    """Each anchor's drift from the model OLD to NEW."""
    _save(output, lambda ax: fastcf.plots.drift(fastcf.link(load_irt(new), load_irt(old)), ax=ax))


def _save(output: Path, draw: Callable[[Any], Any]) -> None:
    check_output(output)
    if output.suffix.lower() not in _FORMATS:
        raise ValueError(f"End {output} with one of {', '.join(_FORMATS)}.")
    figure = import_extra("matplotlib.figure", "plots").Figure((7, 5), layout="constrained")
    draw(figure.subplots())
    with replacing(output) as file:
        figure.savefig(file, format=output.suffix[1:].lower(), dpi=150)
