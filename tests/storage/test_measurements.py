"""Stored measuring models and session states give what they gave in the release that wrote them."""

import json
from pathlib import Path

import pytest
import save_allowances
import save_tutoring
from save_measurements import continuation, results

import fastcf
from tests.storage.conftest import unpickled

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures").glob("measurements-*"))
FILES = [path for folder in FOLDERS for path in sorted(folder.glob("*.npz"))]
ALLOWANCES = sorted((Path(__file__).parents[1] / "fixtures").glob("allowances-*/*.npz"))
TUTORING = sorted((Path(__file__).parents[1] / "fixtures").glob("tutoring-*"))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def path(request):
    return request.param


@pytest.fixture
def expected(path):
    return json.loads(path.with_name("expected.json").read_text())[path.stem]


@pytest.fixture(params=["file", "pickle", "saved again"])
def model(request, path, tmp_path):
    if request.param == "pickle":
        return unpickled(path.with_name("models.pkl"))[path.stem]
    if request.param == "saved again":
        fastcf.load(path).save(path := tmp_path / "model")
    return fastcf.load(path)


def assert_same(found, expected, place="", errors_within=1e-5):
    if isinstance(expected, dict):
        for name in expected:
            assert_same(found[name], expected[name], f"{place} {name}", errors_within)
    elif isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours, theirs, place, errors_within)
    elif isinstance(expected, str):
        assert found == expected, place
    else:  # another processor may round differently
        rel = errors_within if "_se" in place else 1e-5
        assert found == pytest.approx(expected, rel=rel, abs=1e-5, nan_ok=True), place


def test_a_model_reports_the_same_with_its_errors_and_flags(model, expected, path):
    found, stored = results(model), expected["results"]
    if path.parts[-2:] == ("measurements-2", "graded.npz"):
        # One user may lie outside the fitted range, which that release did not allow for.
        now, then = found["full_scores"], stored.pop("full_scores")
        assert all(
            a <= b <= c for a, b, c in zip(now["low"], then["score"], now["high"], strict=True)
        )
    assert_same(found, stored)


def test_a_session_carries_on_the_same(model, expected):
    session = model.session(state=json.dumps(expected["state"]))
    assert_same(continuation(session, isinstance(model, fastcf.Tracer)), expected["continuation"])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_pickled_session_carries_on_the_same(folder):
    session = unpickled(folder / "session.pkl")
    expected = json.loads((folder / "expected.json").read_text())["tracer"]
    assert_same(continuation(session, True), expected["continuation"])


@pytest.mark.parametrize("folder", TUTORING, ids=lambda folder: folder.name)
def test_a_tracer_with_memory_and_evidence_carries_on_the_same(folder, tmp_path):
    expected = json.loads((folder / "expected.json").read_text())
    fastcf.load(folder / "tracer.npz").save(tmp_path / "model")
    model = fastcf.load(tmp_path / "model")
    assert_same(save_tutoring.results(model), expected["results"])
    stored = model.session(state=expected["state"])
    for session in model.session(state=stored.state()), stored, save_tutoring.begun_session(model):
        found = save_tutoring.continuation(session)
        assert_same(found[:-3], expected["continuation"][:-3])
        assert found[-3:] == pytest.approx(expected["continuation"][-3:], abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("path", ALLOWANCES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_fit_that_made_an_allowance_reports_the_same(path, expected, tmp_path):
    fastcf.load(path).save(tmp_path / "model")
    found = save_allowances.results(path.stem, fastcf.load(tmp_path / "model"))
    # MultiIRT's errors come from differences of an iteration, which magnify rounding.
    assert_same(found, expected, errors_within=0.02 if path.stem == "several" else 1e-5)
