"""The `fastcf` command. Only a command's body imports what is slow, so that help is instant."""

from fastcf.cli.commands import main

__all__ = ["main"]
