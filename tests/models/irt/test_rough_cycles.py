"""The quick cycles of a large fit change its time, and not its result."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastcf
from fastcf.irt.fit import rough

SIMULATED = fastcf.simulate(1500, 60, 45_000, unevenness=0, random_state=0)
LOG, ABILITY = SIMULATED.responses, SIMULATED.users["ability"]
NOISE = np.random.default_rng(0).normal(size=(2, len(ABILITY)))
MODELS = {
    "2pl": fastcf.IRT(),
    "3pl": fastcf.IRT("3pl"),
    "no priors": fastcf.IRT(priors=False),
    "graded": fastcf.OrdinalIRT("graded"),
    "far groups": fastcf.IRT(groups=ABILITY + 0.3 * NOISE[0] > 1.5),
    "weights": fastcf.IRT(weights=pd.Series(np.exp(NOISE[1]), ABILITY.index)),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_fit_ends_where_exact_cycles_do(model, monkeypatch):
    exact, log_likelihood = model.fit(LOG).parameters_, model.log_likelihood_
    calls, statistics = [], rough.statistics
    monkeypatch.setattr(rough, "_FEWEST_ANSWERS", 0)
    monkeypatch.setattr(rough, "statistics", lambda *given: calls.append(1) or statistics(*given))
    pd.testing.assert_frame_equal(model.fit(LOG).parameters_, exact, atol=3e-3)
    assert_allclose(model.log_likelihood_, log_likelihood, atol=0.05)
    assert model.converged_ and 3 < len(calls) < model.n_iter_
