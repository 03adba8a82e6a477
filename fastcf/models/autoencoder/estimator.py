"""An autoencoder of each user's answers."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fastcf.arrays import Array, Floats, Rows
from fastcf.checks import check_choice, check_count, check_memory, check_number
from fastcf.data.grouping import keep_entries, pair_means
from fastcf.losses import losses
from fastcf.models.autoencoder import network as net
from fastcf.models.base import Unordered
from fastcf.models.history import validation_scorer
from fastcf.models.parameters import generator
from fastcf.progress import track
from fastcf.registry import public
from fastcf.storage.state import Saved

_DEFAULTS = {
    "denoising": {"l2": 2.0, "learning_rate": 0.1, "n_epochs": 100},
    "report": {"l2": 0.0, "learning_rate": 0.05, "n_epochs": 10},
}
_HELD_OUT_SHARE = 0.05
_FEWEST_HELD_OUT = 50
_PATIENCE = 6
_STEPS_IN_AN_EPOCH = 16
_USUAL_BATCH = 50_000  # answers
_BATCH_PER_ITEM = (
    16  # a step updates most items, so a large bank needs larger batches to pay for it
)
_COINS_ERROR = 0.25  # mean squared
_ERROR_MARGIN = 0.05


@public
class Autoencoder(Unordered):
    """A network with one hidden layer that reconstructs a user's row from its observed answers.

    Parameters
    ----------
    n_hidden : int
    l2 : float, optional
        The penalty l2 / 2 * |weights|^2, once in the whole objective. By default 2, or 0 under the
        paper's protocol. Denoising measures an item's weights from those of a typical item.
    protocol : {"denoising", "report"}
        "denoising" hides a share of each user's answers and learns to predict them from the rest,
        by cross-entropy and mini-batch Adagrad, until a held-out twentieth of the answers stops
        improving. "report" feeds missing answers as 0 and takes a plain gradient step on the
        squared error of one user at a time, for all of `n_epochs`.
    learning_rate : float, optional
        By default 0.1, or 0.05 under the paper's protocol.
    n_epochs : int, optional
        By default at most 100, or 10 under the paper's protocol.
    dropout : float
        The share of answers hidden in each denoising step.
    random_state : int, optional

    Attributes
    ----------
    history_ : DataFrame, by epoch from 1
        `train_loss` per answer, and the scores on any validation answers.

    Notes
    -----
    A repeated pair counts as the mean of its answers.

    Examples
    --------
    >>> from fastcf import Autoencoder, simulate
    >>> log = simulate(random_state=0).responses
    >>> Autoencoder(random_state=0).fit(log[1000:]).score(log[:1000]) > 0.65
    True
    """

    _item_weights: Annotated[Floats, Saved("items", "weights")]
    _hidden_bias: Annotated[Floats, Saved("hidden")]
    _hidden: Annotated[Floats, Saved("users", "hidden")]
    _denoising: Annotated[bool, Saved()]
    history_: Annotated[pd.DataFrame, Saved()]

    def __init__(
        self,
        n_hidden: int = 10,
        *,
        l2: float | None = None,
        protocol: str = "denoising",
        learning_rate: float | None = None,
        n_epochs: int | None = None,
        dropout: float = 0.4,
        random_state: Any = None,
    ):
        self.n_hidden = n_hidden
        self.l2 = l2
        self.protocol = protocol
        self.learning_rate = learning_rate
        self.n_epochs = n_epochs
        self.dropout = dropout
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, validation: pd.DataFrame | None = None) -> Self:
        """Learn from answers. `validation` is scored in `history_`, and does not affect the fit."""
        return self._fit_afresh(X, y, validation=validation)

    def _setting(self, name: str) -> Any:
        value = getattr(self, name)
        return _DEFAULTS[self.protocol][name] if value is None else value

    def check_parameters(self) -> None:
        check_choice("protocol", self.protocol, _DEFAULTS)
        check_count("n_hidden", self.n_hidden, high=10**5)
        check_count("n_epochs", self._setting("n_epochs"), high=10**6)
        check_number("l2", self._setting("l2"))
        check_number("learning_rate", self._setting("learning_rate"), exclusive=True)
        check_number("dropout", self.dropout, high=1, exclusive=True)

    def _axis_lengths(self) -> dict[str, int]:
        return {"weights": 2 * len(self._hidden_bias) + 1}

    @property
    def _network(self) -> net.Network:
        return net.Network(self._item_weights, self._hidden_bias)

    def _fit(self, validation: pd.DataFrame | None = None) -> None:
        n_rows = 14 * len(self._items) + 3 * len(self._users)
        check_memory(8 * n_rows * self.n_hidden, f"n_hidden={self.n_hidden}")
        rng, pairs = generator(self.random_state), pair_means(self._answers)
        self._denoising = self.protocol == "denoising"
        start = net.initial_network(len(self._items), self.n_hidden, rng)
        self._item_weights, self._hidden_bias = map(np.copy, start)
        validate = validation_scorer(validation, self._encode, self._probabilities)
        history: list[dict[str, float]] = []
        epochs = self._denoise(pairs, rng) if self._denoising else self._follow_paper(pairs, rng)
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is reported below
            for loss in track(epochs, "Autoencoder", self._setting("n_epochs")):
                if not np.abs(self._item_weights).max() < 100:
                    raise self._diverged(f"weights passed 100 in epoch {len(history) + 1}")
                if validation is not None:
                    self._hidden = self._encode_users(pairs)
                history.append({"train_loss": loss} | validate())
        self._hidden = self._encode_users(pairs)
        # Saturation and the penalty can keep the weights bounded under steps that are far too long.
        error = _squared_error(self._network, self._hidden, pairs) - _ERROR_MARGIN
        if error > _COINS_ERROR and error > _squared_error(start, net.encode(start, pairs), pairs):
            raise self._diverged("the training error ended above its random start")
        self.history_ = pd.DataFrame(history, pd.RangeIndex(1, len(history) + 1, name="epoch"))

    def _diverged(self, sign: str) -> ValueError:
        rate = self._setting("learning_rate")
        return ValueError(f"The fit diverged at learning_rate={rate:g}: {sign}. Lower the rate.")

    def _follow_paper(self, pairs: Rows, rng: np.random.Generator) -> Iterator[float]:
        rate, l2 = self._setting("learning_rate"), self._setting("l2")
        if rate * l2 >= pairs.n_rows:
            raise self._diverged(f"with l2={l2:g}, each step's penalty overshoots zero")
        for _ in range(self._setting("n_epochs")):
            order = rng.permutation(pairs.n_rows)
            yield net.sgd_epoch(self._network, pairs, order, rate, l2) / len(pairs.value)

    def _denoise(self, pairs: Rows, rng: np.random.Generator) -> Iterator[float]:
        held = rng.random(len(pairs.value)) < _HELD_OUT_SHARE
        held &= held.sum() >= _FEWEST_HELD_OUT
        train, check = keep_entries(pairs, ~held), keep_entries(pairs, held)
        network, n = self._network, self.n_hidden
        network.hidden_bias[:] = 0
        network.items[:] = self._typical_item() + rng.normal(0, 0.1, network.items.shape)
        answer_counts = np.bincount(train.column, minlength=len(network.items))
        rates = self._smooth(
            np.bincount(train.column, train.value, len(network.items)), answer_counts
        )
        network.items[:, -1] = logit(rates) - network.items[:, n:-1].sum(axis=1) / 2
        optimiser = net.Adagrad(network, self._setting("learning_rate"))
        largest_batch = max(_USUAL_BATCH, _BATCH_PER_ITEM * len(network.items))
        n_steps = min(max(_STEPS_IN_AN_EPOCH, len(train.value) // largest_batch), train.n_rows)
        inputs = self._inputs(train)

        best, best_score, waited = network, -np.inf, 0
        for _ in range(self._setting("n_epochs")):
            batches = np.array_split(rng.permutation(train.n_rows), n_steps)
            loss = sum(self._step(train.select(b), answer_counts, optimiser, rng) for b in batches)
            yield loss / len(train.value) / self.dropout
            if not held.any():
                continue
            logits = net.decode(network, net.encode(network, inputs), check.row, check.column)
            score = -losses(expit(logits), check.value > 0.5).mean()
            waited = 0 if score > best_score + 1e-4 else waited + 1
            if score > best_score:
                best, best_score = net.Network(*map(np.copy, network)), score
            if waited == _PATIENCE:
                break
        self._item_weights, self._hidden_bias = best

    def _step(
        self, batch: Rows, answer_counts: Array, optimiser: net.Adagrad, rng: np.random.Generator
    ) -> float:
        positions, items = pd.factorize(batch.column)
        batch = batch._replace(column=positions.astype(np.uint32))
        hidden = rng.random(len(batch.value)) < self.dropout
        inputs = self._inputs(batch)
        inputs = keep_entries(inputs._replace(value=inputs.value / (1 - self.dropout)), ~hidden)
        local = net.Network(self._item_weights[items], self._hidden_bias)
        loss, gradient = net.batch_gradient(local, inputs, keep_entries(batch, hidden))
        # An item's penalty is spread over its answers, so an epoch applies it once.
        share = np.bincount(positions, minlength=len(items)) / answer_counts[items]
        strayed = local.items - self._typical_item()
        gradient.items[:] += self._setting("l2") * share[:, None] * strayed
        optimiser.step(items, gradient)
        return loss

    def _typical_item(self) -> Floats:
        """The weights that make the first hidden unit measure ability, and leave the rest idle."""
        weights = np.zeros(2 * self.n_hidden + 1)
        weights[[0, self.n_hidden, -1]] = 0.15, 4.0, logit(self._base_rate) - 2.0
        return weights

    def _inputs(self, pairs: Rows) -> Rows:
        if not self._denoising:
            return pairs
        # Surprise, on a scale that does not grow with the length of the record.
        surprise = pairs.value - self._item_rates[pairs.column]
        scale = np.repeat(40 / (pairs.lengths + 10), pairs.lengths)
        return pairs._replace(value=surprise * scale)

    def _encode_users(self, pairs: Rows) -> Floats:
        return net.encode(self._network, self._inputs(pairs))

    def _predict(self, users: Array, items: Array) -> Floats:
        return expit(net.decode(self._network, self._hidden, users, items))

    def _fold_in(self, users: Array, added: Array) -> None:
        hidden = self._encode_users(pair_means(self._answers.select(users)))
        self._hidden = self._with_user_rows(self._hidden, users, hidden)


def _squared_error(network: net.Network, hidden: Floats, pairs: Rows) -> float:
    chances = expit(net.decode(network, hidden, pairs.row, pairs.column))
    return float(np.mean((chances - pairs.value) ** 2))
