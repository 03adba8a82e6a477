"""What every study is given, and how it saves a plot."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fastcf import read_responses
from fastcf.extras import import_extra
from reproduce.results import Result


class Splits(NamedTuple):
    train: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame

    @classmethod
    def read(cls, folder: Path) -> "Splits":
        names = "train_data.csv", "valid_data.csv", "test_data.csv"
        return cls(*(read_responses(folder / name) for name in names))

    @property
    def held_out(self) -> dict[str, pd.DataFrame]:
        return {"validation": self.validation, "test": self.test}


Study = Callable[[Splits, Path], Iterator[Result]]  # it saves its plots in the folder


@contextmanager
def panels(path: Path, *titles: str, sharey: bool = False) -> Iterator[Any]:
    """A row of titled Axes, which is saved on leaving the block."""
    figure = import_extra("matplotlib.figure", "plots").Figure((4.8 * len(titles), 3.6))
    figure.set_layout_engine("constrained")
    row = figure.subplots(ncols=len(titles), sharey=sharey, squeeze=False)[0]
    for ax, title in zip(row, titles, strict=True):
        ax.set_title(title)
    yield row
    figure.savefig(path, dpi=75)
