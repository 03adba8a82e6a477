"""Fitting a model and saving it."""

from pathlib import Path
from typing import Any

import click

from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, seed_flag, skill_flags
from fastcf.cli.models import CLASSES, MODEL_NAME, build, takes_skills
from fastcf.cli.outputs import (
    check_output,
    output_flag,
)


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--model", "name", type=MODEL_NAME, metavar="NAME", default="factor-model",
    help=f"One of: {', '.join(CLASSES)}.",
)  # fmt: skip
@click.option(
    "--set", "settings", metavar="NAME=VALUE", multiple=True,
    help="A parameter of the model, such as n_neighbors=5; repeatable.",
)  # fmt: skip
@seed_flag
@output_flag("The model file to write.", required=True)
@skill_flags
@response_flags
def fit(
    file: Path, name: str, settings: tuple[str, ...], seed: int, output: Path, **flags: Any
) -> None:
    """Fit a model to the answers in FILE, and save it."""
    check_output(output)
    skills = inputs.read_skills(flags)
    model = build(name, seed, skills, settings)
    if skills is not None and not takes_skills(model):
        raise click.UsageError(inputs.NO_USE_FOR_SKILLS)
    model.fit(inputs.read_answers(file, flags)).save(output)
