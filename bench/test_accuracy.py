"""How well the models predict held-out answers, and recover simulated parameters."""

import numpy as np
import pandas as pd
import pytest

import fastcf
from bench import data, factor_peer, irt_peers
from bench.jobs import MODELS
from bench.tables import published
from fastcf.losses import losses

LEEWAY = 0.003  # from the figures in the docs: another CPU gives a sampler other draws

CANDIDATES = {
    "ItemMean": fastcf.ItemMean,
    **{name: model for name, model in MODELS.items() if name != "Tracer"},  # these have no order
    "KNN(smoothing=4)": lambda: fastcf.KNN(smoothing=4),
    'IRT("rasch")': lambda: fastcf.IRT("rasch"),
    'IRT("3pl")': lambda: fastcf.IRT("3pl"),
    "FactorModel(skills=...)": fastcf.FactorModel,
}


@pytest.mark.filterwarnings("ignore::fastcf.UnseenIdsWarning")
@pytest.mark.parametrize("name", data.SETS)
@pytest.mark.parametrize("candidate", CANDIDATES)
def test_accuracy(benchmark, candidate, name):
    (train, test), model = data.split(name), CANDIDATES[candidate]()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    if "skills" in candidate and model.set_params(skills=data.skills(name)).skills is None:
        pytest.skip("this set has no skills")
    scores = fastcf.evaluate(benchmark.pedantic(model.fit, [train]), test)
    if candidate != "ItemMean":
        assert scores["auc"] > fastcf.evaluate(fastcf.ItemMean().fit(train), test)["auc"]
    if cell := published()["accuracy"].get(f"`{candidate}`", {}).get(name):
        log_loss, auc, *_ = map(float, cell.split("/"))
        assert scores["log_loss"] < log_loss + LEEWAY and scores["auc"] > auc - LEEWAY, scores
    cell = "{log_loss:.4f} / {auc:.3f} / {accuracy:.3f} / {calibration_error:.3f}".format(**scores)
    benchmark.extra_info.update(table="accuracy", row=f"`{candidate}`", cells={name: cell})


@pytest.mark.filterwarnings("ignore::fastcf.UnseenIdsWarning")
def test_first_attempts_beside_myfm(benchmark, tmp_path):
    log = pd.concat(data.tutor_log("assist09")[:2]).drop_duplicates(["user_id", "item_id"])
    train, test = data.hold_out_a_fifth(log)
    model = benchmark.pedantic(fastcf.FactorModel(random_state=0).fit, [train])
    ours = fastcf.evaluate(model, test)["log_loss"]
    theirs = losses(factor_peer.predict(train, test), test["correct"]).mean()
    assert ours < theirs
    model.save(tmp_path / "model")
    size = f"{(tmp_path / 'model').stat().st_size / 1e6:.1f} MB"
    cells = {"`FactorModel`": f"{ours:.4f}", "myfm": f"{theirs:.4f}", "`FactorModel`'s file": size}
    benchmark.extra_info.update(table="first attempts", row="assist09", cells=cells)


@pytest.mark.parametrize("candidate", ["IRT", "FactorModel"])
def test_full_scores_from_thirty_answers(benchmark, candidate):
    log = fastcf.read_responses(data.folder("gsm8k-llms") / "responses.csv")
    log = log.sample(frac=1, random_state=0)
    held_out = log["user_id"].isin(log["user_id"].unique()[:1000])
    new, model = log[held_out], MODELS[candidate]()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    given = new.groupby("user_id").cumcount() < 30
    folded = benchmark.pedantic(model.fit(log[~held_out]).fold_in, [new[given]])
    expected = np.where(given, new["correct"], folded.predict_proba(new)[:, 1])
    scores = pd.DataFrame(
        {"true": new["correct"], "model": expected, "plain": new["correct"].where(given)}
    )
    scores = scores.groupby(new["user_id"]).mean()
    errors = 100 * scores[["model", "plain"]].sub(scores["true"], axis=0).abs().mean()
    assert errors["model"] < errors["plain"]
    cells = {
        "Error": f"{errors['model']:.2f}",
        "Error of the 30 answers' mean": f"{errors['plain']:.2f}",
    }
    benchmark.extra_info.update(table="fold-in", row=f"`{candidate}`", cells=cells)


def recovery_errors(n_items, seed):
    truth, peer_fit = irt_peers.contest(n_items, seed=seed)
    columns = ["discrimination", "difficulty"]
    estimates = {
        "`IRT()`": fastcf.IRT().fit(truth.responses).items_[columns],
        "`IRT(priors=False)`": fastcf.IRT(priors=False).fit(truth.responses).items_[columns],
        "Peer": np.column_stack(peer_fit()),
    }
    squared = {name: (truth.items[columns] - each) ** 2 for name, each in estimates.items()}
    return pd.DataFrame({name: each.mean() ** 0.5 for name, each in squared.items()})


# On one log of 60 items, chance moves the ratio of two methods' errors by up to 8%.
@pytest.mark.parametrize(
    ("n_items", "n_logs", "row"),
    [
        (60, 20, "Dense 20,000 x 60; theta-irt"),
        (2000, 3, "20,000 x 2,000, 50 answers each; Python's mirt"),
    ],
)
def test_irt_recovers_parameters_as_well_as_its_peers(benchmark, n_items, n_logs, row):
    errors = benchmark.pedantic(
        lambda: sum(recovery_errors(n_items, seed) for seed in range(n_logs)) / n_logs
    )
    assert (errors["`IRT()`"] < 1.02 * errors["Peer"]).all(), errors
    cells = {name: "{:.4f} / {:.4f}".format(*error) for name, error in errors.items()}
    benchmark.extra_info.update(table="recovery", row=row, cells=cells)
