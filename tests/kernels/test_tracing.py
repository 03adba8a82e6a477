import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcf.arrays import Rows
from fastcf.data.skills import Skills
from fastcf.kernels.tracing import (
    descent,
    effects,
    features,
    mastery,
    network,
    ratings,
    recall,
    repeats,
    retention,
)
from fastcf.kernels.tracing.layout import Sequences
from fastcf.models.tracer.course import new_course
from fastcf.models.tracer.training import new_trainee
from fastcf.reference.tracing import descent as plain_descent
from fastcf.reference.tracing import effects as plain_effects
from fastcf.reference.tracing import features as plain_features
from fastcf.reference.tracing import mastery as plain_mastery
from fastcf.reference.tracing import memory as plain_memory
from fastcf.reference.tracing import network as plain_network
from fastcf.reference.tracing import ratings as plain_ratings
from fastcf.reference.tracing import repeats as plain_repeats
from fastcf.reference.tracing import retention as plain_retention
from fastcf.reference.tracing.fading import N_SLOPES, faded

N_ITEMS, N_SKILLS, N_TOKENS = 12, 5, 30
WIDTH = features.n_features(True, 2)


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def course(rng):
    """Items with no skill, one or several."""
    has = rng.random((N_ITEMS, N_SKILLS)) < rng.choice([0, 0.2, 0.9], (N_ITEMS, 1))
    start, skill = np.append(0, has.sum(axis=1).cumsum()), has.nonzero()[1]
    by_item = Rows(start.astype(np.uint32), skill.astype(np.uint32), np.ones(len(skill), np.uint8))
    return new_course(Skills(range(N_SKILLS), by_item))


@pytest.fixture
def answers(rng):
    """Users of all lengths, with runs of retries, and with tied times or none."""
    start = np.append(0, rng.permutation([0, 1, 2, 30, 60, 100]).cumsum()).astype(np.uint32)
    n = int(start[-1])
    item = rng.integers(N_ITEMS + 1, size=n).repeat(rng.choice([1, 1, 2, 7], n))[:n]
    time = rng.choice([0, 3, 40, 1e5], n).cumsum() - 1e6 if rng.random() < 0.6 else np.empty(0)
    correct, easiness = rng.integers(2, size=n, dtype=np.uint8), rng.normal(size=n)
    evidence = rng.standard_normal((n, rng.choice([0, 2])), np.float32)
    prior = rng.uniform(-0.5, 0.5, (len(start) - 1, 2)).astype(np.float32)
    return Sequences(
        start, item.astype(np.uint32), correct, time, easiness.astype(np.float32), evidence, prior
    )


def test_repeats(rng):
    """With so many items that some come back from beyond the horizon."""
    start = np.array([0, 0, 5000, 5001, 5600], np.uint32)
    item = rng.integers(500, size=5600, dtype=np.uint32).repeat(rng.choice([1, 3], 5600))[:5600]
    arguments = start, item, rng.integers(2, size=5600, dtype=np.uint8)
    assert_array_equal(repeats.repeats(*arguments), plain_repeats.repeats(*arguments))


def test_ratings(answers, course):
    expected = plain_ratings.abilities(answers, course)
    assert_allclose(ratings.abilities(answers, course, 1), expected, atol=2e-5)


def test_effects(answers, rng):
    ability = rng.normal(size=len(answers.item)).astype(np.float32)
    arguments = answers, answers.item, ability, rng.random(6) < 0.8, N_ITEMS + 3, 0.7
    totals, by_row = effects.slot_effects(*arguments)
    for ours, plain in zip([totals, by_row], plain_effects.slot_effects(*arguments), strict=True):
        assert_allclose(ours, plain, atol=1e-5)
    assert_allclose(effects.profile(totals, 0.7), plain_effects.profile(totals, 0.7), atol=1e-5)


@pytest.fixture(params=[0.0, 30.0])
def longest_answer(request):
    return request.param


def test_features(answers, course, longest_answer, rng):
    profile = rng.random((len(answers.item), 3), np.float32)
    arguments = answers, course, repeats.repeats(*answers[:3]), profile
    known = np.zeros(6, np.int64)
    figures, tokens = features.describe_rows(*arguments, known, features.N_BASIC, longest_answer, 1)
    expected = plain_features.describe_rows(*arguments, longest_answer)
    assert_allclose(figures, expected[0], atol=2e-5)
    assert_array_equal(tokens, expected[1])


def test_memory_and_retention(answers, course, longest_answer, rng):
    n_evidence, known = answers.evidence.shape[1], np.zeros(6, np.int64)
    width = features.n_features(True, n_evidence)
    curve = rng.normal(1, 1, N_SLOPES + retention.n_figures(n_evidence) + 1).astype(np.float32)
    curve[:N_SLOPES], curve[-1] = -0.3 * rng.random(N_SLOPES), 30
    weights = recall.Recall(
        curve, *rng.standard_normal((2, N_SLOPES + width), "f4"), longest_answer
    )
    expected = plain_memory.recall_rows(answers, course, longest_answer)
    figures, retained = plain_retention.retained(answers, course, curve, longest_answer)
    assert_allclose(recall.reviews(answers, course, longest_answer)[0], figures, atol=1e-5)

    found, plain = np.zeros((2, len(expected), width), np.float32)
    lasting = recall.recall_rows(answers, course, weights, known, found, 1)
    assert_allclose(found[:, features.N_BASIC :][:, : expected.shape[1]], expected, atol=1e-5)
    is_back = np.diff(answers.time, prepend=0) > longest_answer if len(answers.time) else False
    assert_allclose(lasting, np.where(is_back & (figures[:, 2] > 0), retained, np.nan), atol=1e-4)

    unfitted = weights._replace(in_review=recall.NO_WEIGHTS, in_practice=recall.NO_WEIGHTS)
    recall.recall_rows(answers, course, unfitted, known, plain, 1)
    is_review = expected[:, 0] > np.log1p(longest_answer)
    assert_allclose(plain[:, 0], is_review * retained, atol=1e-4)
    added = [
        faded(each, plain, expected[:, 0]) for each in (weights.in_review, weights.in_practice)
    ]
    assert_allclose(found[:, 0], plain[:, 0] + np.where(is_review, *added), atol=2e-4)
    recall.add_recall(plain, weights)
    assert_array_equal(plain, found)


@pytest.mark.parametrize("longest_answer", [-1.0, 30.0])
def test_the_lessons_of_mastery(answers, course, longest_answer):
    given = answers, course, repeats.repeats(*answers[:3]), longest_answer
    for ours, plain in zip(mastery.lessons(*given, 1), plain_mastery.lessons(*given), strict=True):
        assert_allclose(ours, plain, atol=2e-5)


def test_mastery(answers, course, rng):
    seen = repeats.repeats(*answers[:3])
    figures, skills, rows = plain_mastery.lessons(answers, course, seen, -1.0)
    weights = rng.standard_normal(N_SLOPES + mastery.N_FIGURES, np.float32)
    judge = mastery.Judge(weights, rng.normal(size=(N_SKILLS, 2)))
    log_odds = (
        faded(weights, figures, figures[:, mastery.LOG_PAUSE])
        + judge.intercepts[skills, 1 * (figures[:, mastery.IS_PRACTISED] > 0)]
    )
    next_times = answers.time if len(answers.time) else np.zeros(len(seen))
    after = mastery.judge_rows(answers, course, seen, judge, next_times)
    later = ~np.isin(rows, answers.start)
    assert_allclose(after[rows - 1, skills, mastery.LOG_ODDS][later], log_odds[later], atol=2e-4)
    last, has_rows = answers.start[1:].astype(int) - 1, answers.lengths > 0
    by_user = mastery.judge_users(answers, course, seen, judge, next_times[last], 1)
    assert_array_equal(by_user[has_rows], after[last[has_rows]])


def lesson(rng, n_rows):
    trainee = new_trainee(N_TOKENS, rng)
    trainee.weights[descent.CURRENT] += rng.normal(0, 0.05, network.N_WEIGHTS)
    trainee.vectors[1:] = rng.normal(0, 0.1, trainee.vectors[1:].shape)
    examples = descent.Examples(
        rng.standard_normal((n_rows, WIDTH), np.float32),
        rng.integers(N_TOKENS, size=(n_rows, features.N_TOKENS), dtype=np.uint32),
        rng.integers(2, size=n_rows, dtype=np.uint8),
    )
    scaling = rng.normal([[-2], [2], [0], [1]], 0.1, (4, WIDTH))
    return trainee, examples, scaling.astype(np.float32)


@pytest.mark.parametrize("n_rows", [1, 131])
def test_corrections(rng, n_rows):
    (one, examples, scaling), other = lesson(rng, n_rows), lesson(rng, 0)[0]
    weights = np.append(one.weights[0], other.weights[0]).view(network.WEIGHTS)
    networks = network.Networks(weights, np.stack([one.vectors, other.vectors]), scaling)
    expected = plain_network.corrections(networks, *examples[:2])
    assert_allclose(network.corrections(networks, *examples[:2], 1), expected, atol=1e-5)


def test_training(rng):
    ours, examples, scaling = lesson(rng, 301)
    plain, rates = copy.deepcopy(ours), descent.Rates(2e-3, 0.01, 0.8, rng.random(N_TOKENS, "f4"))
    arguments = examples, rng.permutation(301), scaling, rates
    descent.train(ours, *arguments)
    plain_descent.train(plain, *arguments, network.WEIGHTS)
    used = network.N_WEIGHTS - (features.MOST_FEATURES - WIDTH) * network.N_HIDDEN
    ours, plain = (each._replace(weights=each.weights[:, :used]) for each in (ours, plain))
    for mine, expected in zip(ours, plain, strict=True):
        assert_allclose(mine, expected, atol=5e-5, rtol=1e-4)


def test_the_gradients_are_the_slopes_of_the_loss(rng):
    trainee, examples, scaling = lesson(rng, 9)
    layers = trainee.weights[0].view(network.WEIGHTS)[0]
    weights = {name: layers[name].astype(float) for name in network.WEIGHTS.names}
    vectors = trainee.vectors.astype(float)

    def loss():
        inputs = plain_network.standardise(scaling, examples.features)
        correction = plain_network.forward(weights, vectors, examples.tokens, inputs)[2]
        log_odds = examples.features[:, 0] + correction
        return np.logaddexp(0, np.where(examples.correct, -log_odds, log_odds)).sum()

    by_layer, of_hidden = plain_descent.gradients(weights, vectors, examples, scaling)
    of_vectors = np.zeros_like(vectors)
    np.add.at(of_vectors, examples.tokens, of_hidden[:, None])
    for values, gradient in [(vectors, of_vectors), *((weights[k], by_layer[k]) for k in weights)]:
        nudge, before = rng.normal(0, 1e-8, values.shape), loss()
        values += nudge
        assert loss() - before == pytest.approx((gradient * nudge).sum(), rel=1e-3, abs=1e-13)
