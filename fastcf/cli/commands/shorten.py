"""Making a short form, and giving full scores from part of a test."""

from pathlib import Path
from typing import Any

import click

import fastcf
from fastcf.cli import inputs
from fastcf.cli.inputs import FILE, response_flags, seed_flag, skill_flags
from fastcf.cli.outputs import check_output, output_flag, table_output, write_table


def _shares(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    try:
        pairs = [text.rsplit("=", 1) for text in given]
        return {skill.strip(): float(share) for skill, share in pairs} or None
    except ValueError:
        raise click.BadParameter("it takes SKILL=SHARE, as in algebra=0.4.") from None


@click.command()
@click.argument("file", type=FILE)
@click.option("-n", "n_items", type=click.IntRange(1), default=30, help="How many items to keep.")
@click.option(
    "--share", "shares", metavar="SKILL=SHARE", multiple=True, callback=_shares,
    help="A skill's least share of the form, with --skills; repeatable.",
)  # fmt: skip
@seed_flag
@output_flag("The form's file, for `fastcf score`.", required=True)
@skill_flags
@response_flags
def shorten(file: Path, n_items: int, shares: Any, seed: int, output: Path, **flags: Any) -> None:
    """Find the few items that best predict the full score.

    FILE holds answers or marks on the full test. The chosen ids go to standard output.
    """
    check_output(output)
    if shares and not flags["skills"]:
        raise click.UsageError("--share needs --skills.")
    skills = inputs.read_skills(flags)
    form = fastcf.ShortForm(n_items, skills=skills, shares=shares, random_state=seed)
    form.fit(inputs.read_marks(file, flags)).save(output)
    write_table(form.items_.to_frame(), None)
    click.echo(f"Expect an error of {100 * form.error_:.1f} points in 100, on average.", err=True)


@click.command()
@click.argument("model", type=FILE)
@click.argument("file", type=FILE)
@table_output
@response_flags
def score(model: Path, file: Path, output: Path | None, **flags: Any) -> None:
    """Estimate full scores, with 95% intervals, from the answers in FILE.

    MODEL is a file from `fastcf shorten`, or an IRT model from `fastcf fit`.
    """
    check_output(output, is_table=True)
    fitted = fastcf.load(model)
    if not hasattr(fitted, "full_scores"):
        raise ValueError(
            f"{model} holds a {type(fitted).__name__}, and full scores need a short form or an "
            "IRT model."
        )
    read = inputs.read_answers if isinstance(fitted, fastcf.IRT) else inputs.read_marks
    write_table(fitted.full_scores(read(file, flags)).reset_index(), output)
