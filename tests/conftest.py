import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("FASTCF_DATA"):
        pytest.skip("needs real data: set FASTCF_DATA to the folder that holds it")
    return Path(os.environ["FASTCF_DATA"])
