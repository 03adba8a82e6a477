"""Fitting a model and saving it."""

from pathlib import Path
from typing import Any

import click

from fastcf.checks import refusing_damage
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, seed_flag, skill_flags, user_flags
from fastcf.cli.models import CLASSES, MODEL_NAME, build, evidence_of, takes_skills
from fastcf.cli.outputs import check_output, output_flag
from fastcf.extras import import_extra


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--model", "name", type=MODEL_NAME, metavar="NAME",
    help=f"One of: {', '.join(CLASSES)}.  "
    "[default: factor-model; with --users or --item-models, ordinal-irt; "
    "or else with --scheduler, irt]",
)  # fmt: skip
@click.option(
    "--set", "settings", metavar="NAME=VALUE", multiple=True,
    help="A parameter of the model, such as n_neighbors=5; repeatable.",
)  # fmt: skip
@click.option("--group", metavar="COLUMN", help="Of --users: each group gets its own population.")
@click.option(
    "--covariate", metavar="COLUMN", multiple=True,
    help="Of --users: regress ability on it; repeatable.",
)  # fmt: skip
@click.option("--weights", metavar="COLUMN", help="Of --users: each user's sampling weight.")
@inputs.list_flag("--clusters", "COLUMNS", "Of --users: the units sampled, such as country,school.")
@click.option(
    "--item-models", type=FILE, help="A table of item ids with a column model, such as 3pl."
)
@click.option(
    "--scheduler", metavar="ADDRESS",
    help="Fit tracer or an IRT model on this Dask cluster, whose workers read FILE as Parquet.",
)  # fmt: skip
@user_flags
@inputs.covariate_flags
@seed_flag
@output_flag("The model file to write.", required=True)
@skill_flags
@response_flags
def fit(
    file: Path,
    name: str | None,
    settings: tuple[str, ...],
    item_models: Path | None,
    scheduler: str | None,
    seed: int,
    output: Path,
    **flags: Any,
) -> None:
    """Fit a model to the answers in FILE, and save it."""
    check_output(output)
    skills, traits = inputs.read_skills(flags), _read_traits(flags)
    name = name or (
        "ordinal-irt" if traits or item_models else "irt" if scheduler else "factor-model"
    )
    model = build(name, seed, skills, settings)
    if skills is not None and not takes_skills(model):
        raise click.UsageError(inputs.NO_USE_FOR_SKILLS)
    if traits.keys() & (tables := inputs.read_covariates(flags)).keys():
        raise click.UsageError("Give --covariates or --covariate, and not both.")
    if unused := (traits := traits | tables).keys() - model.get_params().keys():
        others = "tracer, factor-model, " * min(unused).endswith("covariates")
        raise click.UsageError(f"Only {others}irt, ordinal-irt and multi-irt use {min(unused)}.")
    if item_models is not None:
        if name != "ordinal-irt":
            raise click.UsageError("Only ordinal-irt uses --item-models.")
        traits["model"] = inputs.read_item_models(item_models, flags)
    model.set_params(**traits)
    if scheduler:
        return _fit_on_cluster(model, name, file, scheduler, flags).save(output)
    if name in ("ordinal-irt", "multi-irt", "choice-model"):
        return model.fit(inputs.read_marks(file, flags)).save(output)
    return model.fit(inputs.read_answers(file, flags, evidence_of(model))).save(output)


def _fit_on_cluster(model: Any, name: str, file: Path, scheduler: str, flags: Any) -> Any:
    if name not in ("tracer", "irt", "ordinal-irt", "multi-irt"):
        raise click.UsageError("Only tracer, irt, ordinal-irt and multi-irt use --scheduler.")
    reading = "key items missing reverse scale layout blank partial exclude sheet delimiter"
    reading += " rater task omitted max_score"
    for flag in reading.split() + ["time"] * (name != "tracer"):
        if flags[flag]:
            typed = flag.replace("_", "-")
            raise click.UsageError(
                f"--scheduler reads rows of Parquet as they are, with no --{typed}."
            )
    from fastcf.data.readers import parquet

    read_parquet = import_extra("dask.dataframe", "dask").read_parquet
    with refusing_damage(f"{file} cannot be read as Parquet", "--scheduler needs that format."):
        as_text = {"flavor": "hive", "schema": parquet.partitions(file)}
        table = read_parquet(file.resolve(), dataset={"partitioning": as_text})
    answer = "correct" if name in ("tracer", "irt") else "score"
    columns = {"user": "user_id", "item": "item_id", "correct": answer, "time": "time"}
    for flag, column in columns.items():
        if (given := flags[flag]) is not None:
            if given not in table.columns:
                raise ValueError(f"{file} has no column {given!r}. It has {list(table.columns)}.")
            table = table.assign(**{column: table[given]})
    if flags["time"] and table["time"].dtype.kind not in "iufM":
        raise ValueError(f"--scheduler needs dates or numbers in {flags['time']!r}, and not text.")
    with import_extra("distributed", "dask").Client(scheduler):
        return model.fit(table)


def _read_traits(flags: Any) -> dict[str, Any]:
    """The parameters that are tables by user, as the flags ask for them."""
    named = {"groups": flags["group"], "weights": flags["weights"]}
    named = {name: column for name, column in named.items() if column is not None}
    several = {"covariates": list(flags["covariate"]), "clusters": list(flags["clusters"])}
    several = {name: columns for name, columns in several.items() if columns}
    if bool(named or several) != (flags["users"] is not None):
        raise click.UsageError(
            "--users goes with --group, --covariate, --weights or --clusters, to name its columns."
        )
    users = inputs.read_users(
        flags, list(dict.fromkeys([*named.values(), *flags["covariate"], *flags["clusters"]]))
    )
    if users is None:
        return {}
    traits = {name: users[column] for name, column in named.items()}
    return traits | {name: users[columns] for name, columns in several.items()}
