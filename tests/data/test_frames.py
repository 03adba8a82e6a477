import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from fastcf.data.frames import correct_answers, split_pairs
from fastcf.data.responses import Responses


def test_a_list_keeps_the_type_of_each_id():
    users, items = split_pairs([["a", 1], [2, 2**70]])
    assert (users.tolist(), items.tolist()) == (["a", 2], [1, 2**70])


def test_the_standard_name_wins_and_other_names_must_be_unambiguous():
    frame = pd.DataFrame({"student": [1], "learner": [2], "item": [3]})
    assert split_pairs(frame.assign(user_id=4))[0].tolist() == [4]
    with pytest.raises(ValueError, match="exactly one 'user_id'"):
        split_pairs(frame)
    with pytest.raises(ValueError, match="exactly one 'user_id'"):
        split_pairs(frame.set_axis(["user_id", "user_id", "item_id"], axis=1))


@pytest.mark.parametrize("dtype", [bool, "float32", "Int8", "boolean", "category", object])
def test_answers_of_any_type_become_bytes(dtype):
    correct = correct_answers(np.zeros((2, 2), int), pd.Series([1, 0], [9, 0]).astype(dtype))
    assert correct.tolist() == [1, 0] and correct.dtype == np.uint8


@pytest.mark.parametrize("X", [None, "train.csv", [1, 2], [[1, 2], [3]], csr_array(np.eye(2))])
def test_what_is_not_a_table_is_pointed_to_the_reader(X):
    with pytest.raises(ValueError, match="read_responses"):
        split_pairs(X)


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])
def test_any_data_frame_is_taken_by_its_column_names(kind):
    table = kind({"item_id": ["q", "r"], "correct": [True, False], "user_id": [7, 8]})
    found = Responses.of_answers(table).to_frame()
    assert found.to_numpy().T.tolist()[:3] == [[7, 8], ["q", "r"], [1, 0]]


@pytest.mark.parametrize("kind", [pl.Series, pa.array, lambda y: pa.chunked_array([y])])
def test_any_series_serves_as_y(kind):
    assert correct_answers(np.zeros((2, 2), int), kind([1, 0])).tolist() == [1, 0]
