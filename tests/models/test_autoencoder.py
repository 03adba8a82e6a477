import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fastcf import Autoencoder, ItemMean, evaluate, read_responses, simulate
from fastcf.data.grouping import group
from fastcf.models.autoencoder import network as net

N_USERS, N_ITEMS, N_HIDDEN = 12, 7, 3
LOG = simulate(200, 40, 5000, random_state=0).responses
TRAIN, TEST = LOG[1000:], LOG[:1000]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def network(rng):
    return net.initial_network(N_ITEMS, N_HIDDEN, rng)


@pytest.fixture
def matrix(rng):
    """Answers with gaps, among them all of the first user's and all of the last item's."""
    matrix = rng.choice([0, 1, np.nan], (N_USERS, N_ITEMS))
    matrix[0], matrix[:, -1] = np.nan, np.nan
    return matrix


def rows_of(matrix):
    users, items = np.nonzero(~np.isnan(matrix))
    return group(users, items, matrix[users, items], *matrix.shape)


def dense_outputs(network, matrix):
    encoder, decoder, bias = np.split(network.items, [N_HIDDEN, 2 * N_HIDDEN], axis=1)
    return expit(expit(np.nan_to_num(matrix) @ encoder + network.hidden_bias) @ decoder.T + bias.T)


def squared_error(network, matrix):
    return np.nansum((dense_outputs(network, matrix) - matrix) ** 2)


def finite_differences(loss, network, step=1e-5):
    gradient = net.Network(*map(np.empty_like, network))
    for weights, slopes in zip(network, gradient, strict=True):
        for index, weight in np.ndenumerate(weights.copy()):
            weights[index] = weight + step
            above = loss(network)
            weights[index] = weight - step
            slopes[index] = (above - loss(network)) / (2 * step)
            weights[index] = weight
    return gradient


def assert_networks_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_allclose(got, wanted, atol=1e-8)


@pytest.mark.parametrize("scale", [1.0, 0.3])
def test_user_gradient_matches_finite_differences(network, rng, scale):
    answers = rng.choice([0, 0.5, 1], N_ITEMS)
    stored, out = network.items.copy(), np.empty_like(network.items)
    stored[:, :-1] /= scale
    loss, at_hidden = net.user_gradient(stored, network.hidden_bias, answers, scale, out)
    assert loss == pytest.approx(squared_error(network, answers))
    expected = finite_differences(lambda moved: squared_error(moved, answers), network)
    assert_networks_close((2 * out, 2 * at_hidden), expected)


def test_batch_gradient_matches_finite_differences(network, matrix, rng):
    inputs = np.where(rng.random(matrix.shape) < 0.5, rng.normal(size=matrix.shape), np.nan)

    def cross_entropy(network):
        chances = dense_outputs(network, inputs)
        return -np.nansum(matrix * np.log(chances) + (1 - matrix) * np.log(1 - chances))

    loss, gradient = net.batch_gradient(network, rows_of(inputs), rows_of(matrix))
    assert loss == pytest.approx(cross_entropy(network))
    assert_networks_close(gradient, finite_differences(cross_entropy, network))


@pytest.mark.parametrize("l2", [0, 2, 50], ids=["no penalty", "penalty", "scale is renewed"])
def test_sgd_epoch_takes_plain_dense_steps(network, matrix, rng, l2):
    order, rate = rng.permutation(N_USERS), 0.2
    dense, expected_loss = net.Network(*map(np.copy, network)), 0
    for row in matrix[order]:

        def objective(network, row=row):
            penalty = l2 / 2 * np.sum(network.items[:, :-1] ** 2)
            return squared_error(network, row) + penalty / N_USERS

        expected_loss += squared_error(dense, row)
        for weights, slopes in zip(dense, finite_differences(objective, dense), strict=True):
            weights -= rate * slopes
    assert net.sgd_epoch(network, rows_of(matrix), order, rate, l2) == pytest.approx(expected_loss)
    assert_networks_close(network, dense)


def test_sgd_epoch_never_reads_or_moves_an_unanswered_item(network, matrix):
    network.items[-1, 0] = np.nan
    before = network.items.copy()
    assert np.isfinite(net.sgd_epoch(network, rows_of(matrix), np.arange(N_USERS), 0.1, 0.0))
    assert_array_equal(network.items[-1], before[-1])
    assert (network.items[:-1] != before[:-1]).all()


def test_adagrad_scales_by_past_gradients_and_leaves_other_items(network, rng):
    before, items = net.Network(*map(np.copy, network)), np.array([4, 1])
    gradient = net.initial_network(len(items), N_HIDDEN, rng)
    optimiser = net.Adagrad(network, rate=0.5)
    for steps in 1, 2:
        optimiser.step(items, gradient)
        moves = [0.5 * part / np.sqrt(0.1 + steps * part**2) for part in gradient]
        before.items[items] -= moves[0]
        before.hidden_bias[:] -= moves[1]
    assert_networks_close(network, before)


@pytest.mark.parametrize("protocol", ["denoising", "report"])
def test_validation_is_scored_and_does_not_affect_the_fit(protocol):
    plain, watched = (
        Autoencoder(protocol=protocol, n_epochs=3, random_state=0).fit(TRAIN, validation=answers)
        for answers in (None, TEST)
    )
    assert_array_equal(plain.predict_proba(TEST), watched.predict_proba(TEST))
    assert list(watched.history_.index) == [1, 2, 3]
    assert watched.score(TEST) in set(watched.history_["validation_accuracy"])


def test_a_repeated_pair_counts_as_its_mean():
    model = Autoencoder(protocol="report", n_epochs=2, random_state=0)
    once = model.fit(TRAIN).predict_proba(TEST)
    assert_array_equal(model.fit(pd.concat([TRAIN, TRAIN])).predict_proba(TEST), once)


@pytest.mark.parametrize(
    ("settings", "sign"),
    [
        ({"learning_rate": 1e4}, "above its random start"),
        ({"protocol": "report", "learning_rate": 30}, "above its random start"),
        ({"learning_rate": 1e300}, "weights passed 100"),
        ({"protocol": "report", "learning_rate": 1e4}, "weights passed 100"),
        ({"protocol": "report", "l2": 1e4}, "penalty overshoots"),
    ],
)
def test_divergence_is_an_error(settings, sign):
    with pytest.raises(ValueError, match=f"diverged at learning_rate.*{sign}"):
        Autoencoder(random_state=0, **settings).fit(TRAIN)


def test_early_stopping_goes_back_to_the_best_epoch():
    model = Autoencoder(random_state=0).fit(TRAIN, validation=TEST)
    losses = -model.history_["validation_log_likelihood"].to_numpy() / len(TEST)
    assert len(losses) < 100
    assert evaluate(model, TEST)["log_loss"] == pytest.approx(losses[-7])  # it waits six epochs


def test_a_log_too_small_to_hold_answers_out_runs_every_epoch():
    assert len(Autoencoder(n_epochs=12, random_state=0).fit(TRAIN[:200]).history_) == 12


def test_the_defaults_beat_the_item_mean_and_the_reports_protocol():
    models = Autoencoder(random_state=0), Autoencoder(protocol="report", random_state=0), ItemMean()
    ours, *others = (evaluate(model.fit(TRAIN), TEST)["log_loss"] for model in models)
    assert ours < min(others) - 0.02


def test_the_defaults_on_eedi(data_dir):
    train, validation = (
        read_responses(data_dir / "eedi-csc311" / f"{name}_data.csv") for name in ("train", "valid")
    )
    assert Autoencoder(random_state=0).fit(train).score(validation) >= 0.695
