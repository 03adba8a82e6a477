"""Fitting a model and saving it."""

from pathlib import Path
from typing import Any

import click

from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, seed_flag, skill_flags, user_flags
from fastcf.cli.models import CLASSES, MODEL_NAME, build, takes_skills
from fastcf.cli.outputs import check_output, output_flag


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--model", "name", type=MODEL_NAME, metavar="NAME",
    help=f"One of: {', '.join(CLASSES)}.  [default: factor-model, or with --users ordinal-irt]",
)  # fmt: skip
@click.option(
    "--set", "settings", metavar="NAME=VALUE", multiple=True,
    help="A parameter of the model, such as n_neighbors=5; repeatable.",
)  # fmt: skip
@click.option("--group", metavar="COLUMN", help="Of --users: each group gets its own population.")
@click.option(
    "--covariate", "covariates", metavar="COLUMN", multiple=True,
    help="Of --users: regress ability on it; repeatable.",
)  # fmt: skip
@user_flags
@seed_flag
@output_flag("The model file to write.", required=True)
@skill_flags
@response_flags
def fit(
    file: Path,
    name: str | None,
    settings: tuple[str, ...],
    group: str | None,
    covariates: tuple[str, ...],
    seed: int,
    output: Path,
    **flags: Any,
) -> None:
    """Fit a model to the answers in FILE, and save it."""
    check_output(output)
    skills, traits = inputs.read_skills(flags), _read_traits(group, covariates, flags)
    name = name or ("ordinal-irt" if traits else "factor-model")
    model = build(name, seed, skills, settings)
    if skills is not None and not takes_skills(model):
        raise click.UsageError(inputs.NO_USE_FOR_SKILLS)
    if traits.keys() - model.get_params().keys():
        raise click.UsageError("Only irt and ordinal-irt use --users.")
    read = inputs.read_marks if name == "ordinal-irt" else inputs.read_answers
    model.set_params(**traits).fit(read(file, flags)).save(output)


def _read_traits(group: str | None, covariates: tuple[str, ...], flags: Any) -> dict[str, Any]:
    """The `groups` and `covariates` parameters that the flags ask for."""
    columns = [*[group] * (group is not None), *covariates]
    if bool(columns) != (flags["users"] is not None):
        raise click.UsageError("--users goes with --group or --covariate, which name its columns.")
    users = inputs.read_users(flags, list(dict.fromkeys(map(str, columns))))
    if users is None:
        return {}
    traits = {"groups": users[group]} if group else {}
    return traits | ({"covariates": users[list(covariates)]} if covariates else {})
