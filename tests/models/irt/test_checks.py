"""Each check names what was planted, and leaves sound data alone."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bench.designs import Truth
from bench.exams import exam, two_traits, with_copy, with_random_users
from fastcf import IRT, OrdinalIRT, read_marks

DESIGNS = {
    "complete": {"n_users": 800, "n_items": 24},
    "sparse": {"n_users": 2000, "n_items": 60, "share": 0.4},
}
CHECKS = "item_fit", "person_fit", "local_dependence", "dimensionality"


@pytest.fixture(params=DESIGNS)
def design(request):
    return DESIGNS[request.param]


def test_sound_exams_are_left_alone(design):
    models = [OrdinalIRT().fit(exam(**design, seed=seed).marks) for seed in range(10)]
    alarms = [np.any(getattr(model, check)()["flag"]) for model in models for check in CHECKS]
    assert sum(alarms) <= 2
    p_values = pd.concat([model.item_fit() for model in models])["p_value"]
    assert 0.02 < (p_values < 0.05).mean() < 0.09


def test_an_item_that_the_ablest_miss(design):
    marks = exam(
        **design, shift=lambda u, i, users: -1.5 * (i == 2) * users["ability"].to_numpy()[u] ** 2
    ).marks
    assert OrdinalIRT().fit(marks).item_fit().query("verdict == 'misfits'").index.tolist() == [2]


def test_two_traits(design):
    found = OrdinalIRT().fit(two_traits(0, **design)).dimensionality()
    assert found["verdict"] == "a second dimension"
    assert len({item % 2 for item in found["items"]}) == 1 and len(found["items"]) > 5


def test_a_copied_question(design):
    pairs = OrdinalIRT("pcm").fit(with_copy(exam(**design).marks)).local_dependence().query("flag")
    assert pairs[["item_1", "item_2", "verdict"]].values.tolist() == [
        [-1, 0, "copies of one question"]
    ]


@pytest.mark.parametrize("priors", [True, False])
def test_a_fit_blames_a_copy_and_nothing_else(priors):
    with pytest.warns(UserWarning) as caught:
        OrdinalIRT(priors=priors).fit(with_copy(exam(1000, 10, sizes=(2,)).marks))
    messages = [str(each.message) for each in caught if "drawn" not in str(each.message)]
    assert ["have the same answers" in each for each in messages] == [True]


def test_random_users(design):
    people = OrdinalIRT().fit(with_random_users(exam(**design).marks, 40, 0)).person_fit()
    assert people["flag"][:40].mean() > 0.4 and people["flag"][40:].mean() < 0.015
    assert (people["verdict"][:40] != "fits").mean() > 0.7


def test_suspicion_ranks_flipped_items_first_with_12_users():
    truth = Truth.of(12, 4000, seed=0)
    truth.ability[:] *= 2
    truth.slope[:40] *= -1
    ranks = IRT().fit(truth.where(True)).item_fit()["suspicion"].rank(ascending=False)
    assert (ranks[:40] <= 80).mean() > 0.8


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (50, 4)])
def test_tiny_logs_get_no_accusation(shape):
    log = Truth.of(*shape, seed=0).where(True)
    for model in IRT().fit(log), IRT().fit(log.assign(correct=1)):
        assert not any(np.any(getattr(model, check)()["flag"]) for check in CHECKS)
    with pytest.raises(ValueError, match="item_fit needs the training answers"):
        IRT.from_parameters(model.parameters_).item_fit()


def test_the_statistics_agree_with_mirt(data_dir):
    expected = json.loads((data_dir / "exams" / "timss.expected.json").read_text())
    mirt, ids = expected["gpcm_fit"], expected["items"]
    model = OrdinalIRT(priors=False).fit(read_marks(data_dir / "exams" / "timss.csv"))
    assert_allclose(model.person_fit()["statistic"][:50], mirt["zh_first_50"], atol=0.001)
    pairs, q3 = model.local_dependence(100), pd.DataFrame(mirt["q3"], ids, ids).stack()
    assert_allclose(
        pairs["q3"], q3[list(zip(pairs["item_1"], pairs["item_2"], strict=True))], atol=1e-4
    )
    fit = model.item_fit().loc[ids]
    unmerged = fit["df"] == mirt["s_x2_df"]  # mirt leaves thinner cells than we do
    assert unmerged.sum() == 5 and len(pairs) == 55
    assert_allclose(fit["statistic"][unmerged], np.array(mirt["s_x2"])[unmerged], atol=0.001)
