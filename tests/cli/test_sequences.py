import pandas as pd
import pytest
from click.testing import CliRunner

import fastcf
from fastcf.cli import main
from fastcf.cli.commands.fit import fit as fit_command
from fastcf.cli.commands.predict import predict as predict_command


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = fastcf.simulate(100, 30, 2000, learning=0.3, random_state=0).responses[::-1]
    log = log.assign(time=pd.to_datetime(log["time"], unit="s"))
    for name, part in log.rename(columns={"time": "when"}).groupby(log["user_id"] < 20):
        part.to_csv("test.csv" if name else "train.csv", index=False)
    return log


def test_predictions_in_sequence_are_those_of_the_class(log):
    run("fit train.csv --model tracer --time when -o tracer.npz")
    assert run("predict tracer.npz test.csv --sequence --time when -o out.csv") == ""
    model = fastcf.Tracer(random_state=0).fit(log.query("user_id >= 20"))
    expected = model.predict_sequence(log.query("user_id < 20"))
    assert pd.read_csv("out.csv")["probability"].tolist() == pytest.approx(expected.tolist())
    assert "with --time" in run("predict tracer.npz test.csv --sequence", 1)


def test_a_model_that_cannot_follow_a_sequence_is_refused():
    run("fit train.csv --model item-mean -o mean.npz")
    assert "needs a tracer" in run("predict mean.npz test.csv --sequence", 1)


@pytest.mark.parametrize(("flag", "cv"), [("", 2), ("--split-by-time", fastcf.TimeSplit(2))])
def test_compare_takes_a_protocol(log, flag, cv):
    run(f"compare train.csv --protocol next --time when --folds 2 {flag} -o board.csv")
    expected = fastcf.compare(log.query("user_id >= 20"), protocol="next", cv=cv)["auc"]
    found = pd.read_csv("board.csv", index_col="model")["auc"]
    assert found.to_dict() == pytest.approx(expected.to_dict())
    assert "needs --time" in run("compare train.csv --split-by-time", 2)


def test_predictions_keep_the_files_order_and_use_evidence(tmp_path):
    log = fastcf.simulate(40, 12, 480, learning=0.2, random_state=0).responses
    log = log.rename(columns={"time": "timestamp"}).assign(hints=1 - log["correct"])[::-1]
    log.to_csv(file := tmp_path / "log.csv", index=False)
    log.assign(user_id=log["user_id"] + 100).to_csv(new := tmp_path / "new.csv", index=False)
    model, out = tmp_path / "model", tmp_path / "out.csv"
    for command, given in (
        (fit_command, [file, "--model", "tracer", "--set", "evidence=hints", "-o", model]),
        (predict_command, [model, new, "--sequence", "-o", out]),
    ):
        assert CliRunner().invoke(command, list(map(str, given))).exit_code == 0
    expected = fastcf.load(model).predict_sequence(pd.read_csv(new))
    assert pd.read_csv(out)["probability"].tolist() == pytest.approx(expected, abs=1e-4)
