"""The `fastcf` command."""

import click

import fastcf
from fastcf.cli.commands import COMMANDS
from fastcf.cli.messages import Program


@click.group(
    cls=Program,
    commands=COMMANDS,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(fastcf.__version__, prog_name="fastcf")
def main() -> None:
    """Predict right and wrong answers, and measure users and items, from sparse logs."""
