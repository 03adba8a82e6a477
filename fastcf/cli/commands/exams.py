"""An exam's items, scores and fairness, as tables."""

from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, user_flags
from fastcf.cli.outputs import check_output, table_output, write_table

_checks_flag = click.option("--checks", is_flag=True, help="Add the test of fit, and its verdict.")


@click.command()
@click.argument("model", type=FILE)
@_checks_flag
@table_output
def items(model: Path, checks: bool, output: Path | None) -> None:
    """Write the items of MODEL, with their standard errors and flags.

    MODEL is an irt, an ordinal-irt or a multi-irt from `fastcf fit`.
    """
    check_output(output, is_table=True)
    fitted = _load(model, needs_one_trait=checks)
    table = fitted.items_.join(fitted.item_fit().add_prefix("fit_")) if checks else fitted.items_
    if isinstance(fitted, fastcf.MultiIRT):
        table = _with_errors("loading", fitted.loadings_, fitted.loadings_se_).join(table)
    write_table(table.reset_index(), output)


@click.command()
@click.argument("model", type=FILE)
@click.option(
    "--method", type=click.Choice(["eap", "wle"]), default="eap",
    help="The posterior mean, or the weighted likelihood estimate, which is not shrunk.",
)  # fmt: skip
@_checks_flag
@table_output
def scores(model: Path, method: str, checks: bool, output: Path | None) -> None:
    """Write the abilities of the users that MODEL was fitted to.

    MODEL is an irt, an ordinal-irt or a multi-irt from `fastcf fit`.
    """
    check_output(output, is_table=True)
    fitted = _load(model, needs_one_trait=checks or method != "eap")
    if isinstance(fitted, fastcf.MultiIRT):
        table = _with_errors("ability", fitted.abilities(), fitted.abilities_se())
    else:
        table = (
            fitted.users_ if method == "eap" else fitted.users_.assign(**fitted.abilities(method))
        )
    if table.empty:
        raise ValueError(f"{model} holds no users, only items.")
    table = table.join(fitted.person_fit().add_prefix("fit_")) if checks else table
    write_table(table.reset_index(), output)


@click.command()
@click.argument("file", type=FILE)
@click.option("--group", metavar="COLUMN", help="Of --users. Needed if it has several.")
@click.option(
    "--method", type=click.Choice(["lr", "mh"]), default="lr",
    help="Likelihood ratio, or Mantel-Haenszel.",
)  # fmt: skip
@click.option("--purify/--no-purify", default=True, help="Drop flagged items from the anchors.")
@user_flags
@table_output
@response_flags
def dif(
    file: Path, group: str | None, method: str, purify: bool, output: Path | None, **flags: Any
) -> None:
    """Test each item in FILE for bias between the groups in --users."""
    check_output(output, is_table=True)
    users = inputs.read_users(flags, None if group is None else [group])
    if users is None:
        raise click.UsageError("Give a table of the users and their groups with --users.")
    if users.shape[1] != 1:
        raise click.UsageError(f"Choose one of the columns {list(users)} with --group.")
    marks = inputs.read_marks(file, flags)
    table = fastcf.dif(marks, users.iloc[:, 0], method=method, purify=purify)
    write_table(table.reset_index(), output)


def _with_errors(name: str, values: Any, errors: Any) -> Any:
    return values.add_prefix(f"{name}_").join(errors.add_prefix("se_"))


def _load(path: Path, needs_one_trait: bool) -> Any:
    model = fastcf.load(path)
    if isinstance(model, fastcf.MultiIRT):
        if needs_one_trait:
            raise click.UsageError("--checks and --method are not for a multi-irt.")
        return model
    if not isinstance(model, fastcf.IRT | fastcf.OrdinalIRT):
        kind = type(model).__name__
        raise ValueError(f"{path} holds a {kind}. Fit it with --model irt or --model ordinal-irt.")
    return model
