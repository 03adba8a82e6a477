"""`read_responses` beside a bare `pandas.read_csv`."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

import fastcf
from bench import data
from bench.races import Race, race


@race("files", "16M rows, text ids", "pandas", True)
@race("files", "16M rows, integer ids", "pandas", False)
def read(as_text: bool) -> Race:
    rng, (n_users, n_items, _) = np.random.default_rng(0), data.FULL_EEDI_SHAPE
    log = pd.DataFrame(rng.integers([n_users, n_items, 2], size=(16_000_000, 3)))
    if as_text:
        log[0] = pd.Categorical(log[0]).rename_categories("u{}".format)
        log[1] = pd.Categorical(log[1]).rename_categories("q{}".format)
    folder = tempfile.TemporaryDirectory()  # removed when the race lets go of it

    def path() -> Path:
        return Path(folder.name) / "log.csv"

    def check(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
        assert_array_equal(ours[::101], theirs[::101])
        return "equal"

    log.to_csv(path(), index=False, header=["user_id", "item_id", "correct"])
    return Race(lambda _: fastcf.read_responses(path()), lambda: pd.read_csv(path()), check)


@race("files", "12 x 41,871, gzipped", "pandas")
def read_wide() -> Race:
    answers = np.random.default_rng(0).integers(2, size=(12, 41_871))
    models = pd.Index([f"model-{n}" for n in range(12)], name="model")
    folder = tempfile.TemporaryDirectory()

    def path() -> Path:
        return Path(folder.name) / "wide.csv.gz"

    def check(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
        assert_array_equal(ours["correct"], theirs.iloc[:, 1:].to_numpy().ravel())
        return "equal"

    pd.DataFrame(answers, models).add_prefix("q").to_csv(path())
    return Race(lambda _: fastcf.read_responses(path()), lambda: pd.read_csv(path()), check)
