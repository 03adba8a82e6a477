import socket

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from reproduce import autoencoder, bagging, download, irt
from reproduce.legacy_knn import LegacyKNN
from reproduce.results import Result, as_markdown, at_least, exactly, near
from reproduce.study import Splits
from reproduce_report import main

from fastcf import KNN, Autoencoder, simulate

pytest.importorskip("matplotlib")


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Any download goes to a loopback port that has just been closed."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setattr(download, "EEDI_URL", f"http://127.0.0.1:{listener.getsockname()[1]}/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pytest.importorskip("pooch"), "os_cache", lambda name: tmp_path / name)


@pytest.fixture
def splits():
    log = simulate(30, 20, 560, random_state=0).responses
    return Splits(log[160:], log[:80], log[80:160])


def reproduce(out, *options):
    return CliRunner().invoke(main, ["--out", str(out), *map(str, options)], catch_exceptions=False)


def log_of(matrix):
    users, items = np.nonzero(~np.isnan(matrix))
    correct = np.array(matrix)[users, items]
    return pd.DataFrame({"user_id": users, "item_id": items, "correct": correct})


@pytest.mark.parametrize(("part", "n_targets"), [("knn", 28), ("irt", 8)])
def test_the_real_figures_come_back(data_dir, tmp_path, monkeypatch, part, n_targets):
    monkeypatch.setattr(irt, "SEEDS", range(5))
    result = reproduce(tmp_path, "--only", part)
    assert f"{n_targets} of {n_targets} targets are met" in result.stdout
    assert result.exit_code == 0


def test_other_data_runs_to_the_end_and_fails(splits, tmp_path, monkeypatch):
    for study in autoencoder, bagging, irt:
        monkeypatch.setattr(study, "SEEDS", range(1))
    for name, log in zip(["train", "valid", "test"], splits, strict=True):
        log.to_csv(tmp_path / f"{name}_data.csv", index=False)
    result = reproduce(tmp_path / "out", "--data", tmp_path)
    assert result.exit_code == 1
    assert "MISSED" in result.stdout
    assert "Bagging:" in result.stderr
    assert result.stdout.startswith((tmp_path / "out" / "results.md").read_text())
    drawn = {path.stem for path in (tmp_path / "out").glob("*.png")}
    assert drawn == {"knn", "irt-likelihood", "irt-curves", "irt-accuracy", "autoencoder"}


def test_without_data_or_a_connection_it_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.delenv("FASTCF_DATA", raising=False)
    result = reproduce(tmp_path)
    assert result.exit_code == 2
    assert "CC BY-NC-ND" in result.stderr
    assert "If you are offline, get train_data.csv" in result.stderr


def test_a_folder_without_the_files_is_named(tmp_path):
    result = reproduce(tmp_path, "--data", tmp_path)
    assert result.exit_code == 2
    assert "train_data.csv" in result.stderr


def test_the_legacy_rule_counts_a_donor_without_overlap():
    gap = np.nan
    train = log_of([[1, gap, gap], [1, 1, gap], [gap, 0, gap], [gap, 0, gap], [gap, gap, 1]])
    pairs = pd.DataFrame({"user_id": [0, 4], "item_id": 1})
    legacy = LegacyKNN(train, "user")
    assert legacy.predict(pairs, k=2) == pytest.approx([1 / 2, 1 / 3])
    assert legacy.predict(pairs, k=9) == pytest.approx([1 / 3, 1 / 3])
    assert KNN(2).fit(train).predict_proba(pairs)[:, 1] == pytest.approx([1, 1 / 3])


def test_resampling_rows_is_indexing_the_matrix(splits):
    matrix = splits.train.pivot_table("correct", "user_id", "item_id").to_numpy()
    rows = np.random.default_rng(1).choice(30, 30)
    sample = bagging.resample_rows(splits.train, np.random.default_rng(1))
    np.testing.assert_array_equal(sample.pivot_table("correct", "user_id", "item_id"), matrix[rows])


def test_the_test_score_is_taken_at_the_best_validation_epoch(splits):
    model = Autoencoder(protocol="report", n_epochs=60, learning_rate=0.5, random_state=0)
    curve = model.fit(splits.train, validation=splits.validation).history_["validation_accuracy"]
    assert curve.max() > curve.iloc[-1]
    mirrored = splits._replace(test=splits.validation)
    assert autoencoder._at_best_epoch([model], mirrored, "test") == [curve.max()]


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        (Result("", 0.7, 0.7, exactly(0.7)), "met"),
        (Result("", np.nextafter(0.7, 1), 0.7, exactly(0.7)), "MISSED"),
        (Result("", [0.6, 0.8], 0.7, near(0.7, 0.01)), "met"),
        (Result("", [0.6, np.nan], None, at_least(0.5)), "MISSED"),
        (Result("", 0.66, 0.6, near(0.66, 0.01)), "met; differs by +0.0600"),
        (Result("", 0.65, 0.7), "differs by -0.0500"),
        (Result("", 0.65), ""),
    ],
)
def test_verdicts(result, verdict):
    assert result.verdict == verdict


def test_the_table_shows_the_mean_and_spread_over_seeds():
    row = as_markdown([Result("IRT", [0.6, 0.7, 0.8], 0.71, at_least(0.5))]).splitlines()[2]
    cells = [cell.strip() for cell in row.strip("|").split("|")]
    assert cells == ["IRT", "0.710000", "0.700000", "0.1000 (3)", "at least 0.5000", "met"]
