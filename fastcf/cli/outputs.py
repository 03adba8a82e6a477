"""Where results go, and how tables are written."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from fastcf.atomic import replacing
from fastcf.cli.inputs import Decorator

if TYPE_CHECKING:
    import pandas as pd

_OTHER_FORMATS = re.compile(
    r"\.(xls[xmb]?|ods|numbers|parquet|feather|arrow|npz|npy|pkl|pickle|h5|db|sqlite|sav|dta|rds"
    r"|rdata|gz|bz2|xz|zst|zip|jsonl?|xml|ya?ml|html?|md|tex|pdf|docx?|png|jpe?g|svg)"
)


def output_flag(description: str, **settings: Any) -> Decorator:
    path = click.Path(dir_okay=False, readable=False, path_type=Path)
    return click.option("-o", "--output", type=path, help=description, **settings)


table_output = output_flag("A CSV or TSV file.  [default: standard output]")


def check_output(output: Path | None, *, is_table: bool = False) -> None:
    """Refuse a bad destination before the work, not after it."""
    if output is None:
        return
    output = output.expanduser()
    given = click.get_current_context().params
    inputs = [path for name, path in given.items() if isinstance(path, Path) and name != "output"]
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input. Choose another name for the output.")
    if not output.parent.is_dir():
        raise ValueError(f"Cannot write {output}: there is no folder {output.parent}.")
    if is_table and _OTHER_FORMATS.fullmatch(output.suffix.lower()):
        raise ValueError(f"Tables are written as text, so end {output} with .csv or .tsv.")


def write_table(table: "pd.DataFrame", output: Path | None, *, header: bool = True) -> None:
    """Write UTF-8 CSV, or TSV if the name asks for it, to `output` or to standard output."""
    from fastcf.data.writing import write_csv

    with replacing(output) if output else _standard_output() as file:
        write_csv(table, file, output, header)


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    """Its errors name it, as those of a file do."""
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except OSError as error:
        if error.errno is None or isinstance(error, BrokenPipeError):
            raise
        # Python would try what is left in the buffer again at exit, and print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from None


def print_leaderboard(board: "pd.DataFrame") -> None:
    """The main columns of `fastcf.compare`, within 100 characters."""
    gap = "{log_loss_gap:+.4f} [{log_loss_gap_low:+.4f}, {log_loss_gap_high:+.4f}]"
    width = max(len(str(name)) for name in ["model", *board.index])
    line = f"{{:<{width}}}  {{:>8}}  {{:<26}}  {{:>6}}  {{:>8}}  {{:>11}}  {{:>7}}  {{}}"
    titles = "log loss", "gap to the best [interval]", "AUC", "accuracy", "calibration", "seconds"
    lines = [line.format("model", *titles, "verdict")]
    for name, row in board.iterrows():
        scores = [f"{row[score]:.4f}" for score in ("auc", "accuracy", "calibration_error")]
        lines.append(
            line.format(
                name,
                f"{row['log_loss']:.4f}",
                "" if row["verdict"] == "best" else gap.format(**row).replace("+nan", "?"),
                *scores,
                f"{row['seconds']:.2f}",
                row["verdict"],
            )
        )
    print_lines(lines)


def print_lines(lines: list[str]) -> None:
    with _standard_output():
        click.echo("\n".join(lines))
