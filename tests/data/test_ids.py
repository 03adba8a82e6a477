import numpy as np
import pandas as pd
import pytest

from fastcf.data.ids import UNSEEN, Vocabulary


def column(*values, dtype=object):
    return pd.Series(values, name="user_id", dtype=dtype)


def test_ids_are_kept_as_given_in_natural_order():
    vocabulary, codes = Vocabulary.of(column("Q10", 10, "Q2", "9", -1, "007", 10))
    assert vocabulary.ids.tolist() == [-1, "9", 10, "007", "Q2", "Q10"]
    assert codes.tolist() == [5, 2, 4, 1, 0, 3, 2]


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float64", "Int64", "category", object, str])
def test_the_type_of_a_column_does_not_matter(dtype):
    values = column(7, 3, 8, dtype=int).astype(dtype)
    assert Vocabulary.of(column(3, 7))[0].encode(values).tolist() == [1, 0, UNSEEN]
    assert Vocabulary.of(values)[0].encode(column("7", 3, 0)).tolist() == [1, 0, UNSEEN]


@pytest.mark.parametrize(
    "ids",
    [("7", "07", "7.0", " 7", "+7"), (2**63 - 1, 2**63, 2**63 + 1, -(2**63), 10**40), ("a", "A")],
)
def test_near_misses_stay_apart(ids):
    vocabulary, codes = Vocabulary.of(column(*ids))
    assert tuple(vocabulary.ids[codes]) == ids


@pytest.mark.parametrize("value", [None, np.nan, "", 0.5, 2.0**53, np.inf, True, b"x", (1, 2)])
def test_what_is_not_an_id_is_located(value):
    with pytest.raises(ValueError, match="Column 'user_id', row 2"):
        Vocabulary.of(column(5, 5, value))


def test_extending_keeps_the_old_codes():
    old = Vocabulary.of(column(5, 9))[0]
    assert old.extended(column("x", "9", 1, "1")).ids.tolist() == [5, 9, 1, "x"]
    assert old.ids.tolist() == [5, 9]
