"""Wherever a table goes in, any library's frame gives what pandas gives, whatever its order."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import fastcf
from bench.quizzes import quiz

LOG, _, _, SKILLS = fastcf.simulate(40, 12, 400, n_skills=2, random_state=0)
LOG = LOG.assign(user_id="u" + LOG["user_id"].astype(str))


def with_categories(frame):
    """Every column that is not a float, with one category more than is used."""
    names = [name for name in frame if frame[name].dtype.kind != "f"]
    padded = pd.concat([frame, frame[:1].map(lambda v: v + (" " if isinstance(v, str) else 99))])
    return padded.astype(dict.fromkeys(names, "category"))[:-1]


KINDS = {
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).cast({pl.String: pl.Categorical}).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "arrow-typed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": with_categories,
}


@pytest.fixture(params=KINDS)
def other(request):
    return lambda frame: KINDS[request.param](frame[frame.columns[::-1]])


def test_fit_predict_fold_in_and_evaluate(other):
    old, new = LOG[:300], LOG[300:]
    model, truth = fastcf.KNN().fit(other(old)), fastcf.KNN().fit(old)
    assert fastcf.evaluate(model, other(new)) == fastcf.evaluate(truth, new)
    assert_array_equal(
        model.fold_in(other(new)).predict_proba(other(LOG)), truth.fold_in(new).predict_proba(LOG)
    )


def test_y_beside_pairs(other):
    answers = other(LOG[["correct"]])
    y = (answers.collect() if isinstance(answers, pl.LazyFrame) else answers)["correct"]
    model = fastcf.ItemMean().fit(other(LOG[["user_id", "item_id"]]), y)
    assert_array_equal(model.predict_proba(LOG), fastcf.ItemMean().fit(LOG).predict_proba(LOG))


@pytest.mark.parametrize(
    "build",
    [
        lambda table: fastcf.FactorModel(skills=table(SKILLS), n_sweeps=10, random_state=0),
        lambda table: fastcf.IRT(
            fixed_items=table(
                pd.DataFrame({"item_id": [3], "difficulty": 1.5, "discrimination": 0.5})
            )
        ),
    ],
    ids=["skills", "fixed_items"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_tables_as_parameters_fit_and_save(other, build, tmp_path):
    build(other).fit(LOG).save(tmp_path / "model")
    truth = build(lambda frame: frame).fit(LOG)
    assert_array_equal(fastcf.load(tmp_path / "model").predict_proba(LOG), truth.predict_proba(LOG))


def test_the_tracer_reads_times_by_name(other):
    timed = LOG.assign(time=np.arange(len(LOG))[::-1] / 2)
    ours = fastcf.Tracer(skills=other(SKILLS), random_state=0).fit(other(timed))
    truth = fastcf.Tracer(skills=SKILLS, random_state=0).fit(timed)
    assert_array_equal(ours.predict_proba(LOG), truth.predict_proba(LOG))


def test_splitters_and_compare(other):
    timed = LOG.assign(time=np.arange(len(LOG))[::-1] / 2)
    for splitter in fastcf.UserKFold(2), fastcf.WithinUserKFold(2), fastcf.TimeSplit(2):
        assert_array_equal(next(splitter.split(other(timed)))[1], next(splitter.split(timed))[1])
    ours, truth = (
        fastcf.compare(log, models={"mean": fastcf.ItemMean()}, cv=2) for log in (other(LOG), LOG)
    )
    assert_array_equal(ours[["log_loss", "auc"]], truth[["log_loss", "auc"]])


def test_calibration_plot(other):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model = fastcf.ItemMean().fit(LOG)
    ours, truth = (fastcf.plots.calibration(model, log).lines[-1] for log in (other(LOG), LOG))
    assert_array_equal(ours.get_xydata(), truth.get_xydata())
    pyplot.close("all")


def test_readers(other):
    wide = LOG.pivot(index="user_id", columns="item_id", values="correct").add_prefix("Q")
    for read, frame in [
        (fastcf.read_responses, LOG),
        (fastcf.read_marks, LOG),
        (fastcf.read_responses, wide.reset_index().rename_axis(columns=None)),
        (fastcf.read_skills, SKILLS),
    ]:
        assert sorted(read(other(frame)).to_csv(index=False).split()) == sorted(
            read(frame).to_csv(index=False).split()
        )


def test_option_counts_and_the_report(other, tmp_path):
    marks = quiz(0, 20, 0.2, 2.0, n_items=12, miskeyed=True)
    assert_frame_equal(fastcf.option_counts(other(marks)), fastcf.option_counts(marks))
    fastcf.write_report(other(LOG), tmp_path / "ours.html", skills=other(SKILLS))
    fastcf.write_report(LOG, tmp_path / "truth.html", skills=SKILLS)
    assert (tmp_path / "ours.html").read_bytes() == (tmp_path / "truth.html").read_bytes()


def test_marks_groups_and_covariates(other):
    users = LOG[["user_id"]].drop_duplicates().assign(side=["a", "b"] * 20, age=np.arange(40) / 4)
    marks = LOG.assign(score=LOG["correct"] * (1 + LOG.index % 2)).drop(columns="correct")
    ours = fastcf.OrdinalIRT(
        groups=other(users[["user_id", "side"]]), covariates=other(users[["user_id", "age"]])
    ).fit(other(marks))
    by_id = users.set_index("user_id")
    truth = fastcf.OrdinalIRT(groups=by_id["side"], covariates=by_id[["age"]]).fit(marks)
    assert_array_equal(ours.predict(other(marks)), truth.predict(marks))
    found = fastcf.dif(other(LOG), other(users[["user_id", "side"]]))
    assert_frame_equal(found, fastcf.dif(LOG, by_id["side"]))


def test_the_imputer_knows_the_columns_by_name(other):
    frame = pd.DataFrame({"a": [1.5, 2.5, np.nan, 9.5], "b": [0.5, np.nan, 4.5, 5.5]})
    imputer = fastcf.KNNImputer(n_neighbors=1).fit(other(frame))
    assert list(imputer.feature_names_in_) == ["b", "a"]
    truth = fastcf.KNNImputer(n_neighbors=1).fit_transform(frame[["b", "a"]])
    assert_array_equal(imputer.transform(other(frame)), truth)
    distances = fastcf.nan_euclidean_distances(other(frame))
    assert_array_equal(distances, fastcf.nan_euclidean_distances(frame))
    with pytest.raises(ValueError, match="same order"):
        imputer.transform(other(frame[["b", "a"]]))


def test_columns_that_polars_named_itself_are_user_and_item():
    pairs = LOG[["user_id", "item_id"]].to_numpy().tolist()
    model = fastcf.ItemMean().fit(pl.DataFrame(pairs, orient="row"), LOG["correct"])
    assert_array_equal(model.predict_proba(LOG), fastcf.ItemMean().fit(LOG).predict_proba(LOG))


def test_a_databases_decimal_ids_are_integers():
    table = pa.table({"item_id": [Decimal(7), Decimal(8)], "user_id": [1, 1], "correct": [1, 0]})
    chances = fastcf.ItemMean().fit(table).predict_proba([[1, 7], [1, 8]])[:, 1]
    assert chances[0] > chances[1]
