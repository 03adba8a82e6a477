"""Plain maximum likelihood against R's mirt 1.46.1."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from fastcf import IRT, read_responses
from fastcf.irt.inference import errors as standard_errors

# How many people gave each pattern of five answers, from 00000 to 11111.
LSAT7 = [12, 19, 1, 7, 3, 19, 3, 17, 10, 5, 3, 7, 7, 23, 8, 28]
LSAT7 += [7, 39, 11, 34, 14, 51, 15, 90, 6, 25, 7, 35, 18, 136, 32, 308]

CASES = [(name, model) for name in ["LSAT6", "LSAT7", "SAT12"] for model in ["rasch", "2pl"]]
CASES += [("SAT12", "2pl_guess0.2_items1to31")]


def test_lsat7_from_its_patterns():
    matrix = np.repeat(list(np.ndindex(2, 2, 2, 2, 2)), LSAT7, axis=0)
    model = IRT(priors=False, tol=1e-7).fit(read_responses(matrix))
    items = model.items_
    assert model.log_likelihood_ == pytest.approx(-2658.8051, abs=1e-3)
    assert_allclose(items.discrimination, [0.9875, 1.0808, 1.7075, 0.7650, 0.7357], atol=1e-3)
    assert_allclose(items.difficulty, [-1.8793, -0.7475, -1.0572, -0.6353, -2.5208], atol=1e-3)
    assert_allclose(items.discrimination_se, [0.1772, 0.1688, 0.3211, 0.1341, 0.1511], rtol=0.02)
    assert_allclose(items.difficulty_se, [0.2640, 0.1093, 0.1154, 0.1301, 0.4463], rtol=0.02)
    assert_allclose(model.users_.iloc[0, :2], [-1.8698, 0.6927], atol=1e-3)


@pytest.fixture(params=CASES, ids=" ".join)
def case(request, data_dir):
    """Our model, mirt's results and the matrix of answers."""
    (name, key), folder = request.param, data_dir / "irt-reference"
    mirt = json.loads((folder / f"{name}.expected.json").read_text())["models"][key]
    matrix = pd.read_csv(folder / f"{name}.csv").to_numpy()[:, : len(mirt["b"])]
    model = IRT(key.split("_")[0], guess=mirt["guess"], priors=False, tol=1e-7)
    return model.fit(read_responses(matrix)), mirt, matrix


def test_estimates(case):
    model, mirt, _ = case
    assert model.log_likelihood_ == pytest.approx(mirt["loglik"], abs=0.001)
    assert_allclose([model.aic_, model.bic_], [mirt["aic"], mirt["bic"]], atol=0.002, rtol=0)
    assert_allclose(
        model.items_.discrimination, mirt["a"], atol=0.002 if mirt["converged"] else 0.02
    )
    assert_allclose(model.items_.difficulty, mirt["b"], atol=0.002)
    assert_allclose(
        model.users_[["ability", "ability_se"]].T, [mirt["eap"], mirt["eap_se"]], atol=0.002
    )
    assert model.population_ == pytest.approx((0, mirt["latent_variance"] ** 0.5), abs=0.002)
    assert model.reliability_ == pytest.approx(mirt["empirical_reliability"], abs=0.001)


@pytest.mark.parametrize("method", ["whole matrix", "blocks"])
def test_standard_errors(case, method, monkeypatch):
    model, mirt, _ = case
    tolerance = 0.02
    if method == "blocks":  # meant for large banks, and roughest on five items
        monkeypatch.setattr(standard_errors, "_MOST_PARAMETERS", 0)
        tolerance = 0.04 if len(mirt["b"]) > 5 else 0.11
    assert_allclose(model.items_.discrimination_se, mirt["a_se"] or 0, rtol=tolerance)
    assert_allclose(model.items_.difficulty_se, mirt["b_se"], rtol=tolerance)


def test_infit_and_outfit(case):
    """mirt's figures are ours, but for a floor under the variance of each answer."""
    model, mirt, matrix = case
    items, ability = model.items_, model.users_[["ability"]].to_numpy()
    a, b, guess = items[["discrimination", "difficulty", "guess"]].to_numpy().T
    chance = guess + (1 - guess) * expit(a * (ability - b))
    squares = (matrix - chance) ** 2
    for floor, expected in (0, items), (1e-5**0.5, mirt):
        variance = (chance * (1 - chance)).clip(floor)
        assert_allclose(squares.sum(axis=0) / variance.sum(axis=0), expected["infit"], atol=0.002)
        assert_allclose((squares / variance).mean(axis=0), expected["outfit"], atol=0.002)
