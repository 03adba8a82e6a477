import numpy as np
import pandas as pd
import pytest

from fastcf import Tracer, simulate


@pytest.fixture(scope="session")
def tutor():
    """A timed log with retries, and skills of which an item has none, one or two."""
    settings = {"n_skills": 4, "learning": 0.3, "forgetting": 0.1, "unevenness": 0.3}
    log, _, _, skills = simulate(300, 80, 12_000, random_state=0, **settings)
    wrong = log[log["correct"] == 0][::2]
    lucky = np.random.default_rng(0).random(len(wrong)) < 0.85
    log = pd.concat([log, wrong.assign(correct=lucky.astype(int))]).sort_values(
        "time", kind="stable"
    )
    skills = pd.concat([skills[5:], skills[-20:].assign(skill="algebra")])
    return log.reset_index(drop=True), skills


@pytest.fixture(scope="session")
def known(tutor):
    return tutor[0].query("user_id >= 60")


@pytest.fixture(scope="session")
def strangers(tutor):
    return tutor[0].query("user_id < 60")


@pytest.fixture(scope="session")
def tracer(tutor, known):
    """Tests share it, and must not change it."""
    return Tracer(tutor[1], random_state=0).fit(known)


@pytest.fixture(scope="session")
def untimed(known):
    return Tracer(random_state=0).fit(known.drop(columns="time"))
