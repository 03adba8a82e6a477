"""Each model's public call, preparation included, beside the peer that does the same job."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import KNNImputer

import fastcf
from bench import data, factor_peer
from bench.races import Race, race
from bench.races.abilities import WARM_UP
from bench.races.imputer import untied
from bench.races.irt import R
from fastcf.arrays import Floats
from fastcf.evaluation.metrics import losses
from fastcf.models.autoencoder.network import initial_network


@race("models", "`KNN` by item, Eedi", "scikit-learn", "item", slow=True)
@race("models", "`KNN` by user, Eedi", "scikit-learn", "user", slow=True)
def knn(by: str) -> Race:
    train, asked = data.eedi("train"), data.eedi("valid")
    matrix, cells = data.wide(train), (asked["user_id"], asked["item_id"])
    if by == "item":
        matrix, cells = matrix.T, cells[::-1]

    def check(ours: Floats, theirs: Floats) -> str:
        plain = untied(matrix, 11)[cells]
        assert_allclose(ours[plain], theirs[plain], atol=1e-12)
        return f"equal on the {plain.mean():.0%} of pairs without a tie"

    return Race(
        lambda threads: fastcf.KNN(by=by, n_jobs=threads).fit(train).predict_proba(asked)[:, 1],
        lambda: KNNImputer(n_neighbors=11).fit_transform(matrix)[cells],
        check,
    )


@race("models", "`Autoencoder`, 100 units, 10 epochs, Eedi", "PyTorch", 100)
@race("models", "`Autoencoder`, 10 units, 10 epochs, Eedi", "PyTorch", 10)
def autoencoder(n_hidden: int) -> Race:
    torch, train = pytest.importorskip("torch"), data.eedi("train")
    matrix = torch.tensor(data.wide(train), dtype=torch.float32)
    inputs, seen = matrix.nan_to_num(), ~matrix.isnan()

    def rival() -> list[float]:
        rng = np.random.default_rng(0)  # the same start and the same order of users
        start = initial_network(inputs.shape[1], n_hidden, rng)
        parts = *np.split(start.items, [n_hidden, -1], axis=1), start.hidden_bias
        weights = [
            torch.tensor(part.squeeze(), dtype=torch.float32, requires_grad=True) for part in parts
        ]
        (encoder, decoder, output_bias, hidden_bias), history = weights, np.zeros(10)
        optimiser = torch.optim.SGD(weights, lr=0.05)
        for epoch in range(10):
            for user in rng.permutation(len(inputs)):
                hidden = torch.sigmoid(inputs[user] @ encoder + hidden_bias)
                output = torch.sigmoid(decoder @ hidden + output_bias)
                loss = ((output - inputs[user]) * seen[user]).square().sum()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                history[epoch] += loss.item() / len(train)
        return history

    def check(ours: Any, theirs: Any) -> str:
        assert_allclose(ours.history_["train_loss"], theirs, rtol=1e-4)
        return "same loss in each epoch"

    model = fastcf.Autoencoder(n_hidden, protocol="report", random_state=0)
    return Race(lambda _: model.fit(train), rival, check)


def factor_model(name: str) -> Race:
    """Fit and predict. The time counts only if our log loss is no worse, beyond chance."""
    train, test = data.split(name)

    def ours(threads: int) -> Floats:
        return (
            fastcf.FactorModel(random_state=0, n_jobs=threads).fit(train).predict_proba(test)[:, 1]
        )

    def check(*results: Floats) -> str:
        ours, theirs = (losses(chances, test["correct"]).mean() for chances in results)
        assert ours < theirs + 0.003
        return f"log loss {ours:.4f} against {theirs:.4f}"

    rival = partial(factor_peer.predict, train, test)
    return Race(ours, rival, check, warm_up=partial(rival, n_sweeps=4))


for name in "eedi-csc311", "ecpe", "fraction-subtraction", "tutor":
    race("models", f"`FactorModel`, {name}", "myfm", name, slow=True)(factor_model)


@race("models", "`ChoiceModel`, Swedish SAT", "R's mirt, 2PLNRM", slow=True)
def options() -> Race:
    """The two fit different models, so each predicts the same held-out choices."""
    marks = fastcf.read_marks(data.folder("swedish-sat") / "verbal.csv.gz")
    is_held = np.random.default_rng(0).random(len(marks)) < 0.2
    # For R, the key is option 1, and a held-out choice is negative.
    wrong = marks["choice"].mask(marks["score"] == 1, "")
    codes = wrong.groupby(marks["item_id"]).transform(lambda c: pd.factorize(c, sort=True)[0] + 1)
    signed = marks.assign(code=codes.astype(int) * np.where(is_held, -1, 1))
    r = R("mirt", signed.pivot(index="user_id", columns="item_id", values="code"))
    job = """m <- as.matrix(x); y <- m; y[y < 0] <- NA; n <- ncol(y)
        f <- mirt(y, 1, '2PLNRM', key = rep(1, n), verbose = FALSE); t <- fscores(f)
        -mean(unlist(lapply(1:n, function(i) {u <- which(m[, i] < 0)
        log(probtrace(extract.item(f, i), t)[cbind(u, -m[u, i])])})))""".replace("\n", ";")

    def ours(threads: int) -> float:
        model = fastcf.ChoiceModel(random_state=0, n_jobs=threads)
        return -model.fit(marks[~is_held]).score(marks[is_held])

    def check(loss: float, theirs: Floats) -> str:
        assert loss < theirs[1] + 0.002
        return f"log loss {loss:.4f}, against {theirs[1]:.4f}"

    return Race(ours, lambda: r.timed(job), check, lambda: r.timed(WARM_UP))
