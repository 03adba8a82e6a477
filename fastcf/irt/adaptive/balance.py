"""Strata that keep a test like its bank, where the items have much in common besides ability.

The most informative items of such a bank are all of one kind, and a test of those alone measures
that kind. So, as far as the training answers show this, the test is spread as by content balancing.
"""

import numpy as np

from fastcf.arrays import Array, Floats
from fastcf.data.shares import Share
from fastcf.irt.fit.calibration import Calibration
from fastcf.irt.model.families import SLOPE
from fastcf.numerics import ramp

# Of an item's luck that it shares with others. It is about 0.05 on gsm, which gains nothing from
# strata, and from 0.1 to 0.3 on legalbench, ifeval and musr. The rest was chosen on those too.
_MUCH = 0.07, 0.12
_N_CUTS, _EASINESS = 4, 1.0
_FEWEST_IN_A_STRATUM = 10


def strata(calibration: Calibration, loadings: Floats) -> tuple[Share, ...]:
    """`loadings` are those of `residual_loadings`."""
    shared = (loadings**2).sum(axis=1)
    is_measured = calibration.facts.answers_to_an_item and shared.any()
    if not is_measured or not (weight := ramp(shared[shared > 0].mean(), *_MUCH)):
        return ()
    slopes = calibration.parameters[SLOPE] * calibration.population.pooled.sd
    mean, spread = calibration.population.pooled
    density = np.exp(-(((calibration.population.nodes - mean) / spread) ** 2) / 2)
    easiness = calibration.shares[:-1] @ density / density.sum()
    kinds = np.column_stack([slopes / np.sqrt(slopes**2 + 3), _EASINESS * easiness, loadings])
    parts = [np.arange(len(kinds))]
    for _ in range(_N_CUTS):
        if len(parts[0]) >= 2 * _FEWEST_IN_A_STRATUM:
            parts = [half for part in parts for half in _halves(part, kinds[part])]
    return tuple(Share("", weight / len(parts), tuple(part.tolist())) for part in parts)


def _halves(items: Array, kinds: Floats) -> list[Array]:
    """Along the direction in which they differ most."""
    direction = np.linalg.eigh(np.cov(kinds.T))[1][:, -1]
    direction *= np.sign(direction[np.abs(direction).argmax()])
    return np.array_split(items[np.argsort((kinds @ direction).round(5), kind="stable")], 2)
