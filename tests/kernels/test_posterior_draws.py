import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcf.kernels.irt.draws import posterior_quantiles
from fastcf.reference.irt import draws as reference


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_match_the_reference(seed):
    rng, n = np.random.default_rng(seed), 1 + 900 * seed
    logs = rng.normal(size=(n, 64)).cumsum(axis=1) - 1000 * seed
    given = logs, rng.uniform(-20, 80, n), rng.uniform(2, 100, n), rng.random(n)
    assert_allclose(
        posterior_quantiles(*given, 2), reference.posterior_quantiles(*given), atol=1e-6
    )
