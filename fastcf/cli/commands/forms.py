"""From one form of a test to another, and its cut scores."""

from pathlib import Path

import click

import fastcf
from fastcf.cli.inputs import FILE, list_flag
from fastcf.cli.models import load_irt
from fastcf.cli.outputs import check_output, table_output, write_table

_LINKING = click.Choice(["stocking-lord", "haebara"])

_purify_flag = click.option(
    "--purify/--no-purify", default=True, help="Leave out the anchors that have drifted."
)
_items_flag = list_flag("--items", "ITEMS", "Those that count towards a total.  [default: all]")


@click.command()
@click.argument("new", type=FILE)
@click.argument("old", type=FILE)
@click.option("--method", type=_LINKING, default="stocking-lord")
@_purify_flag
@table_output
def link(new: Path, old: Path, method: str, purify: bool, output: Path | None) -> None:
    """Put the model NEW on the scale of OLD, and write each anchor's drift.

    The slope and the intercept go to standard error, or with -o to standard output.
    """
    check_output(output, is_table=True)
    found = fastcf.link(load_irt(new), load_irt(old), method, purify=purify)
    write_table(found.anchors.reset_index(), output)
    click.echo(
        f"slope {found.slope:.4f} (error {found.slope_se:.4f}), "
        f"intercept {found.intercept:.4f} (error {found.intercept_se:.4f})",
        err=output is None,
    )


@click.command()
@click.argument("new", type=FILE)
@click.argument("old", type=FILE)
@click.option(
    "--method", type=click.Choice(["true", "observed"]), default="true", help="The scores to match."
)
@click.option("--linking", type=_LINKING, default="stocking-lord")
@_purify_flag
@_items_flag
@list_flag("--old-items", "ITEMS", "The old form's, and then --items are only the new form's.")
@table_output
def equate(
    new: Path,
    old: Path,
    method: str,
    linking: str,
    purify: bool,
    items: list[str],
    old_items: list[str],
    output: Path | None,
) -> None:
    """Write what each total on the model NEW's form is worth on OLD's."""
    check_output(output, is_table=True)
    models = load_irt(new), load_irt(old)
    table = fastcf.equate(
        *models,
        method,
        linking=linking,
        purify=purify,
        items=items or None,
        old_items=old_items or None,
    )
    write_table(table.reset_index(), output)


@click.command()
@click.argument("model", type=FILE)
@click.option(
    "--cut", "cuts", type=float, metavar="SCORE", multiple=True, required=True,
    help="The lowest total that passes; repeatable.",
)  # fmt: skip
@_items_flag
@table_output
def classify(model: Path, cuts: tuple[float, ...], items: list[str], output: Path | None) -> None:
    """Write how accurately and consistently each cut sorts MODEL's users."""
    check_output(output, is_table=True)
    write_table(load_irt(model).classification(cuts, items or None).reset_index(), output)
