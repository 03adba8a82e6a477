"""Errors and warnings, in the words of the command line."""

import shlex
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from fastcf.remarks import remarks


class Program(click.Group):
    """Commands whose refusals and warnings are one line each."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """click would keep the last value of a flag that is given twice."""
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            lenient = click.Context(command, ctx, name, resilient_parsing=True)
            for flag, n in Counter(command.make_parser(lenient).parse_args(rest[:])[2]).items():
                if n > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
                    raise click.UsageError(
                        f"{' or '.join(flag.opts)} takes one value, and has {n}."
                    )
        return name, command, rest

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
    """Word a reader's advice in flags, so that `exclude=["Total"]` becomes `--exclude Total`."""
    from fastcf.data.readers.errors import KEEPING_MARKS, Advice, Option, ReadError

    def spell(option: Option) -> str:
        if option.name not in flags:
            return str(option)
        values = option.value if isinstance(option.value, list) else [option.value]
        flag, values = flags[option.name], [word for value in values for word in _words(value)]
        return " ".join(flag if v is None else f"{flag} {shlex.quote(str(v))}" for v in values)

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        warn(said := message.worded(spell) if isinstance(message, Advice) else str(message))
        remarks().warnings = [said if each == str(message) else each for each in remarks().warnings]

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except ReadError as error:
            message = error.worded(spell).replace(KEEPING_MARKS, "fastcf fit --model ordinal-irt")
            raise ValueError(message) from error


def _words(value: Any) -> list[Any]:
    """A mapping is written as Q2=9, once for each of its values."""
    if not isinstance(value, Mapping):
        return [value]
    return [f"{name}={each}" for name, listed in value.items() for each in listed]


def _one_line(message: str) -> str:
    return " ".join(line.strip() for line in message.splitlines())
