import pickle
from pathlib import Path

import pandas as pd
import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = sorted(FIXTURES.glob("format-*/*.npz"))


def unpickled(path):
    if pd.__version__ < "3" and b"StringDtype" in path.read_bytes():
        pytest.skip("pandas cannot open the pickles of a later pandas")
    return pickle.loads(path.read_bytes())


@pytest.fixture(params=FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def saved(request):
    """Each model file that a release has written."""
    return request.param


@pytest.fixture
def expected(saved):
    return pd.read_csv(saved.with_name("expected.csv"))


@pytest.fixture
def fixtures():
    return FIXTURES / "format-1"


@pytest.fixture
def newcomer():
    return pd.DataFrame({"user_id": ["zoe", "zoe", 1], "item_id": ["Q1", "Q2", "Q3"], "correct": 1})
