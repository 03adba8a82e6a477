"""One test may have items of several families."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastcf.analysis.posteriors import Posteriors
from fastcf.analysis.summary import Summariser
from fastcf.data.grouping import group
from fastcf.data.ids import Vocabulary
from fastcf.irt.calibration import Blueprint, Calibration
from fastcf.irt.categories import Categories
from fastcf.irt.covariates import Coding
from fastcf.irt.expectation import Shard
from fastcf.irt.families import BINARY, GRADED, PARTIAL_CREDIT, family_of
from fastcf.irt.fitting import Settings, as_given, calibrate
from fastcf.irt.population import Background
from fastcf.irt.users import Users
from fastcf.kernels.irt.quadrature import NODES
from fastcf.storage.state import attributes_from, check_fields, state_of, to_plain

N_USERS, NAN = 4000, np.nan
FAMILIES = np.array([BINARY, PARTIAL_CREDIT, GRADED, BINARY] * 4, np.uint8)
SIZES = np.array([2, 4, 3, 2] * 4, np.uint8)
TRUTH = np.tile(  # as reported: the discrimination, three thresholds and the guess
    [
        [1.5, 0.8, 1.2, 1.0],
        [0.3, -1, -0.7, -0.5],
        [NAN, 0, 0.6, NAN],
        [NAN, 1, NAN, NAN],
        [0.2, NAN, NAN, 0],
    ],
    4,
)
SETTINGS = Settings(learns_slopes=True, priors=False, population=None, tol=1e-5, max_iter=300)


def blueprint(given):
    scores = np.concatenate([np.arange(float(size)) for size in SIZES])
    categories = Categories(SIZES, scores, scores, SIZES - 1.0, SIZES > 0)
    return Blueprint(Vocabulary(pd.RangeIndex(16)), categories, FAMILIES, given)


@pytest.fixture(scope="module")
def fitted():
    rng, background = np.random.default_rng(0), Background.alike(N_USERS)
    nobody = Users.nobody(0).extended(Vocabulary(pd.RangeIndex(N_USERS)), background)
    bank = Posteriors(as_given(blueprint(TRUTH), SETTINGS), nobody, 1)
    marks = bank.drawn_scores(np.arange(N_USERS), rng).astype(np.uint8)
    answers = group(*np.indices(marks.shape).reshape(2, -1), marks.ravel(), *marks.shape)
    test = blueprint(np.vstack([np.full((4, 16), NAN), TRUTH[-1]]))
    shard = Shard(answers, test.family.offsets, background, 1)
    return calibrate(test, Coding.plain(), shard, shard.outcome_counts, SETTINGS)


def test_the_truth_is_recovered_within_its_errors(fitted):
    calibration, shard = fitted
    items, names = Summariser(calibration, lambda: shard).items, calibration.family.names[:-1]
    z = (items[names].to_numpy().T - TRUTH[:-1]) / items[[f"{n}_se" for n in names]].to_numpy().T
    assert calibration.convergence.converged and (np.isnan(z) == np.isnan(TRUTH[:-1])).all()
    assert np.nanmax(np.abs(z)) < 3.5 and 0.6 < np.nanstd(z) < 1.4


def test_each_item_is_as_its_own_family_has_it(fitted):
    family, items = fitted[0].family, fitted[0].parameters
    for item, rows in enumerate([[0, 1, 4], [0, 1, 2, 3], [0, 1, 2]]):
        own, alone = np.array([item]), family_of(FAMILIES[[item]], SIZES[[item]], TRUTH[-1, [item]])
        expected = alone.log_table(items[np.ix_(rows, own)], NODES)
        assert_allclose(family.log_table(items, NODES)[family.outcomes_of(own)], expected)
        assert_allclose(family.select(own).log_table(items[:, own], NODES), expected)


def test_its_state_can_be_saved(fitted):
    restored = Calibration(**attributes_from(to_plain(state_of(fitted[0])), Calibration))
    check_fields(restored, {})
    restored.check()
    pd.testing.assert_frame_equal(restored.parameter_table(), fitted[0].parameter_table())
