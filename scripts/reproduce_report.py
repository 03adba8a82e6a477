"""Recompute the figures of Zhu and Liu's 2020 paper, and redraw its plots."""

import os
import sys
from pathlib import Path

import click
from reproduce import autoencoder, bagging, irt, knn
from reproduce.download import EEDI_TERMS, fetch_eedi
from reproduce.results import as_markdown
from reproduce.study import Splits, Study

from fastcf.extras import import_extra

STUDIES: dict[str, Study] = {
    "knn": knn.run,
    "irt": irt.run,
    "autoencoder": autoencoder.run,
    "bagging": bagging.run,
}


@click.command(help=__doc__, epilog="Exits with 1 if a figure that should match does not.")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder with train_data.csv, valid_data.csv and test_data.csv. By default "
    "$FASTCF_DATA/eedi-csc311, or a download if that variable is not set.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="reproduction",
    show_default=True,
    help="The folder for results.md and the plots.",
)
@click.option(
    "--only", type=click.Choice(list(STUDIES)), multiple=True, help="Run this part; may repeat."
)
def main(data: Path | None, out: Path, only: tuple[str, ...]) -> None:
    try:
        import_extra("matplotlib", "plots")
        splits = Splits.read(data or _default_data())
        out.mkdir(parents=True, exist_ok=True)
    except (ImportError, OSError, ValueError) as error:
        raise click.UsageError(str(error)) from error

    results = {name: list(STUDIES[name](splits, out)) for name in only or STUDIES}
    checks = [row.passed for rows in results.values() for row in rows if row.target]
    sections = [f"## {name}\n\n{as_markdown(rows)}" for name, rows in results.items()]
    text = "\n\n".join([*sections, f"{sum(checks)} of {len(checks)} targets are met.\n"])
    (out / "results.md").write_text(text, encoding="utf-8")
    click.echo(f"{text}The tables and plots are in {out}.")
    sys.exit(0 if all(checks) else 1)


def _default_data() -> Path:
    if shared := os.environ.get("FASTCF_DATA"):
        return Path(shared, "eedi-csc311")
    click.echo(EEDI_TERMS, err=True)
    return fetch_eedi()


if __name__ == "__main__":
    main()
