"""An exam's items, scores and fairness, as tables."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, seed_flag, user_flags
from fastcf.cli.models import load_irt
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
    fitted = load_irt(model, may_have_several=not checks)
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
@click.option(
    "--plausible", type=click.IntRange(1, 1000), metavar="N", help="Add this many plausible values."
)
@_checks_flag
@seed_flag
@table_output
def scores(
    model: Path, method: str, plausible: int | None, checks: bool, seed: int, output: Path | None
) -> None:
    """Write the abilities of the users that MODEL was fitted to.

    MODEL is an irt, an ordinal-irt or a multi-irt from `fastcf fit`.
    """
    check_output(output, is_table=True)
    fitted = load_irt(model, may_have_several=not checks and method == "eap")
    if isinstance(fitted, fastcf.MultiIRT):
        table = _with_errors("ability", fitted.abilities(), fitted.abilities_se())
    else:
        table = (
            fitted.users_ if method == "eap" else fitted.users_.assign(**fitted.abilities(method))
        )
    if table.empty:
        raise ValueError(f"{model} holds no users, only items.")
    table = table.join(fitted.person_fit().add_prefix("fit_")) if checks else table
    if plausible:
        draws = fitted.plausible_values(plausible, random_state=seed)
        if draws.columns.nlevels > 1:
            draws.columns = [f"{draw}_{dimension}" for dimension, draw in draws.columns]
        table = table.join(draws)
    write_table(table.reset_index(), output)


@click.command()
@click.argument("model", type=FILE)
@table_output
def raters(model: Path, output: Path | None) -> None:
    """Write each rater's severity, fit and agreement.

    MODEL is one that `fastcf fit` made from a file with a column of raters.
    """
    check_output(output, is_table=True)
    if (table := getattr(load_irt(model, may_have_several=True), "raters_", None)) is None:
        raise ValueError(f"{model} was not fitted to marks with a column of two or more raters.")
    write_table(table.reset_index(), output)


@click.command()
@click.argument("model", type=FILE)
@inputs.list_flag("--by", "COLUMNS", "Of --users: report on each combination of their groups.")
@inputs.list_flag("--regress", "COLUMNS", "Of --users: write the regression of ability on them.")
@click.option(
    "--cut", "cuts", type=float, metavar="ABILITY", multiple=True,
    help="Give the share at or above it; repeatable.",
)  # fmt: skip
@inputs.list_flag("--replicates", "COLUMNS", "Of --users: zone,half or weights, such as 'rw*'.")
@user_flags
@inputs.encoding_flag
@table_output
def population(
    model: Path,
    by: list[str],
    regress: list[str],
    cuts: tuple[float, ...],
    replicates: list[str],
    output: Path | None,
    **flags: Any,
) -> None:
    """Write the mean, spread and percentiles of the population that MODEL's users stand for."""
    check_output(output, is_table=True)
    if bool(by or regress or replicates) != (flags["users"] is not None):
        raise click.UsageError(
            "--users goes with --by, --regress or --replicates, which name its columns."
        )
    if regress and (by or cuts):
        raise click.UsageError("--regress writes another table, so it takes no --by or --cut.")
    given, users = {}, inputs.read_users(flags)
    for name, patterns in {"by": by, "regress": regress, "replicates": replicates}.items():
        if users is not None and patterns:
            given[name] = users[_matching(patterns, list(users), flags["users"])]
    fitted = load_irt(model, may_have_several=True)
    if regress:
        table = fitted.regression(given.pop("regress"), **given)
    else:
        table = fitted.population_summary(cuts=cuts, **given)
    write_table(table.reset_index(), output)


def _matching(patterns: list[str], columns: list[Any], path: Path) -> list[Any]:
    found = []
    for pattern in patterns:
        if not (own := [c for c in columns if str(c) == pattern or fnmatchcase(str(c), pattern)]):
            raise ValueError(f"{path} has no column {pattern!r}. It has {columns[:20]}.")
        found += own
    return list(dict.fromkeys(found))


@click.command()
@click.argument("file", type=FILE)
@click.option("--group", metavar="COLUMN", help="Of --users. Needed if it has several.")
@click.option(
    "--method", type=click.Choice(["lr", "mh"]), default="lr",
    help="Likelihood ratio, or Mantel-Haenszel.",
)  # fmt: skip
@click.option("--weights", metavar="COLUMN", help="Of --users: each user's sampling weight.")
@inputs.list_flag("--clusters", "COLUMNS", "Of --users: the units sampled, such as country,school.")
@click.option("--purify/--no-purify", default=True, help="Drop flagged items from the anchors.")
@user_flags
@table_output
@response_flags
def dif(
    file: Path,
    group: str | None,
    weights: str | None,
    clusters: list[str],
    method: str,
    purify: bool,
    output: Path | None,
    **flags: Any,
) -> None:
    """Test each item in FILE for bias between the groups in --users."""
    check_output(output, is_table=True)
    if (design := [*filter(None, [weights]), *clusters]) and group is None:
        raise click.UsageError("--weights and --clusters need --group.")
    users = inputs.read_users(
        flags, None if group is None else list(dict.fromkeys([group, *design]))
    )
    if users is None:
        raise click.UsageError("Give a table of the users and their groups with --users.")
    if group is None and users.shape[1] != 1:
        raise click.UsageError(f"Choose one of the columns {list(users)} with --group.")
    marks = inputs.read_marks(file, flags)
    model = fastcf.OrdinalIRT(
        weights=users[weights] if weights else None, clusters=users[clusters] if clusters else None
    )
    table = fastcf.dif(marks, users.iloc[:, 0], model if design else None, method, purify)
    write_table(table.reset_index(), output)


def _with_errors(name: str, values: Any, errors: Any) -> Any:
    return values.add_prefix(f"{name}_").join(errors.add_prefix("se_"))
