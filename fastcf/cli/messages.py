"""Errors and warnings, in the words of the command line."""

import re
import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click


class Program(click.Group):
    """Commands whose refusals and warnings are one line each."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click leaves quietly
            except OSError as error:
                cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
                raise click.ClickException(cause) from error
            except (ValueError, ImportError) as error:
                raise click.ClickException(_one_line(str(error))) from error
            except MemoryError as error:
                raise click.ClickException("There is not enough memory for this.") from error


def warn(message: str) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


@contextmanager
def naming_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Reword a reader's advice, so that `exclude=["Total"]` becomes `--exclude Total`."""
    advice = re.compile(rf'(?<!\S)({"|".join(flags)})=(?:\["(.*?)"\]|"(.*?)")?')

    def reword(match: re.Match[str]) -> str:
        values = [shlex.quote(value) for value in match.groups()[1:] if value is not None]
        return " ".join([flags[match[1]], *values])

    try:
        yield
    except ValueError as error:
        raise ValueError(advice.sub(reword, str(error))) from error


def _one_line(message: str) -> str:
    return " ".join(line.strip() for line in message.splitlines())
