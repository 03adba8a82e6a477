"""Models by their names on the command line."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import fastcf
from fastcf.cli.messages import warn
from fastcf.registry import MODELS

if TYPE_CHECKING:
    import pandas as pd

    from fastcf.models.base import Model

# FactorModel is factor-model, and GradientIRT gradient-irt.
CLASSES = {re.sub("(?<=[a-z])(?=[A-Z])", "-", name).lower(): name for name in MODELS}
MODEL_NAME = click.Choice(list(CLASSES), case_sensitive=False)

_WORDS = {"true": True, "false": False, "none": None}


def build(name: str, seed: int, skills: Any = None, settings: Iterable[str] = ()) -> "Model":
    """A model with the seed and the skills if it takes them, and then each NAME=VALUE."""
    parameters = dict(map(_parse, settings))
    arguments = []
    if name == "bagging":
        names = str(parameters.pop("estimator", "gradient-irt")).split(",")
        members = [build(MODEL_NAME(member.strip()), seed, skills) for member in names]
        arguments.append(members if len(members) > 1 else members[0])
    model = getattr(fastcf, CLASSES[name])(*arguments)
    known = model.get_params()
    if unknown := sorted(parameters.keys() - known.keys()):
        listing = ", ".join(known) or "none"
        raise ValueError(f"{name} has no parameter {unknown[0]!r}. It has: {listing}.")
    if isinstance(parameters.get("evidence"), str):
        parameters["evidence"] = parameters["evidence"].split(",")
    shared = {"random_state": seed, "skills": skills}
    return model.set_params(**{key: shared[key] for key in shared if key in known} | parameters)


def load_irt(path: Path, *, may_have_several: bool = False) -> Any:
    """A saved IRT model, of one ability unless it `may_have_several`."""
    model = fastcf.load(path)
    if isinstance(model, fastcf.MultiIRT):
        if not may_have_several:
            raise click.UsageError(f"This is not for a multi-irt, which {path} holds.")
    elif not isinstance(model, fastcf.IRT | fastcf.OrdinalIRT):
        kind = type(model).__name__
        raise ValueError(f"{path} holds a {kind}. Fit it with --model irt or --model ordinal-irt.")
    return model


def takes_skills(model: "Model") -> bool:
    given = model.get_params().get("estimator", [])
    members = [
        m for m in (given if isinstance(given, list) else [given]) if hasattr(m, "get_params")
    ]
    return "skills" in model.get_params() or any(map(takes_skills, members))


def evidence_of(model: "Model") -> list[str]:
    """The columns that it needs beside the answers."""
    from fastcf.models.tracer.evidence import evidence_names

    return evidence_names(model.get_params().get("evidence"))


def warn_of_strangers(model: "Model", pairs: "pd.DataFrame", roles: Iterable[str]) -> None:
    """A misspelt id gets a plausible prediction, which nothing in the output would give away."""
    from fastcf.covariates.tables import ids_in
    from fastcf.data.ids import Vocabulary

    for role in roles:
        ids, known = pairs[f"{role}_id"], model.user_ids_ if role == "user" else model.item_ids_
        strangers = ids[Vocabulary(known).encode(ids) < 0]
        if role == "user" and (table := getattr(model, "covariates", None)) is not None:
            strangers = strangers[
                Vocabulary.of(ids_in(table, "covariates"))[0].encode(strangers) < 0
            ]
        if 0 < len(strangers) < len(ids):  # the model itself warns if it knows none
            warn(
                f"In {len(strangers):,} of {len(ids):,} rows the model does not know the {role}, "
                f"such as {strangers.head(1).item()!r}. Those are predicted for a typical {role}."
            )


def _parse(setting: str) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise click.UsageError(f"--set takes NAME=VALUE, as in n_neighbors=5; got {setting!r}.")
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        value = _WORDS.get(text.lower(), text)
    return name.replace("-", "_"), value
