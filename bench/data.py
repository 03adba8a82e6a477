"""The logs and matrices that the benchmarks run on."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastcf
from fastcf.arrays import Floats
from fastcf.data.simulation import Simulation

SETS = "eedi-csc311", "ecpe", "fraction-subtraction", "gsm8k-llms", "tutor"
TUTOR_LOGS = "assist09", "statics", "algebra05", "assist17", "spanish"
EEDI_SHAPE = 542, 1774, 56_688
FULL_EEDI_SHAPE = 118_971, 27_613, 15_900_000


def folder(name: str) -> Path:
    if not os.environ.get("FASTCF_DATA"):
        pytest.skip("needs real data: set FASTCF_DATA to the folder that holds it")
    return Path(os.environ["FASTCF_DATA"]) / name


def eedi(part: str) -> pd.DataFrame:
    return fastcf.read_responses(folder("eedi-csc311") / f"{part}_data.csv")


def tutor_log(name: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """A real, ordered log: its training users, its test users, and its skills."""
    if not (root := os.environ.get("FASTCF_TUTOR_LOGS")):
        pytest.skip("needs ordered logs: set FASTCF_TUTOR_LOGS to the folder that holds them")
    return tuple(
        pd.read_csv(Path(root, name, f"{part}.csv")) for part in ("train", "test", "skills")
    )


def scaled_table(name: str) -> Floats:
    """A real table's columns of numbers, with their own gaps, in standard deviations."""
    table = pd.read_csv(next(folder("tables").glob(f"{name}.csv*")))
    table = table.select_dtypes("number").dropna(axis=1, how="all")
    return ((table - table.mean()) / table.std()).to_numpy()


def tutor() -> Simulation:
    """A log in which half of the items have fewer than ten answers."""
    options = {"guess": 0.2, "n_skills": 12, "targeting": 0.5, "unevenness": 1.3}
    return fastcf.simulate(2000, 6000, 100_000, random_state=0, **options)


def split(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Eedi's training file and its other two together; a random fifth held out of any other."""
    if name == "eedi-csc311":
        return eedi("train"), pd.concat([eedi("valid"), eedi("test")])
    log = (
        tutor().responses
        if name == "tutor"
        else fastcf.read_responses(folder(name) / "responses.csv")
    )
    return hold_out_a_fifth(log)


def hold_out_a_fifth(log: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    held_out = np.random.default_rng(0).random(len(log)) < 0.2
    return log[~held_out], log[held_out]


def skills(name: str) -> pd.DataFrame | None:
    if name == "tutor":
        return tutor().skills
    path = folder(name) / "question_meta.csv"
    return fastcf.read_skills(path) if path.exists() else None


def wide(log: pd.DataFrame) -> Floats:
    """The users x items matrix of a log whose ids count from 0."""
    matrix = np.full(log[["user_id", "item_id"]].max() + 1, np.nan)
    matrix[log["user_id"], log["item_id"]] = log["correct"]
    return matrix


def gaussian(n_rows: int, n_columns: int, missing: float) -> Floats:
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(n_rows, n_columns))
    matrix[rng.random(matrix.shape) < missing] = np.nan
    return matrix


def factors(n_rows: int, n_columns: int = 50, missing: float = 0.2) -> Floats:
    """Five factors make nine tenths of each column's variance."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(5, n_columns))
    loadings *= np.sqrt(0.9) / np.linalg.norm(loadings, axis=0)
    matrix = rng.normal(size=(n_rows, 5)) @ loadings
    matrix += np.sqrt(0.1) * rng.normal(size=matrix.shape)
    matrix[rng.random(matrix.shape) < missing] = np.nan
    return matrix
