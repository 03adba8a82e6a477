import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fastcf.data.readers import read_matrix, read_responses, read_skills

LONG = "user_id,item_id,correct\n007,Q1,1\n007,Q2,0\nNA,Q2,1\n"
WIDE = "student,Q1,Q2\n007,1,0\nNA,,1\n"
ANSWERS = [["007", "Q1", 1], ["007", "Q2", 0], ["NA", "Q2", 1]]


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def rows(frame):
    return frame.to_numpy(object).tolist()


@pytest.mark.parametrize(
    "content",
    [
        LONG,
        WIDE,
        gzip.compress(LONG.encode(), mtime=0),
        LONG.replace(",", "\t"),
        LONG.replace(",", " , ").replace("\n", "\r"),
        LONG.replace("\n", ",\n"),
        LONG.replace("\n", "\n\n \n"),
        "\ufeffQuiz;;\r\n;;\r\n" + LONG.replace(",", ";").replace(";1", ";1,0") + ";;\r\n",
        "Exported,today\n" + LONG,
        "sep=,\n" + WIDE,
        WIDE.replace("student", '""'),
        WIDE.replace("student", "kid"),
        "id,item,resp,rt\n007,Q1,TRUE,1\n007,Q2,false,2\nNA,Q2,1.0,3\n",
        '{"subject_id": "007", "responses": {"Q1": 1, "Q2": 0}}\n'
        '{"subject_id": "NA", "responses": {"Q2": true}}\n',
    ],
)
def test_the_same_answers_however_saved(write, content):
    answers = read_responses(write(content))
    assert rows(answers) == ANSWERS
    assert answers["correct"].dtype == np.int8
    assert isinstance(answers.index, pd.RangeIndex)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("user,item,correct\n", "no answers"),
        (LONG + "\nb,Q1,0.5\n", "line 6, column 'correct': '0.5'"),
        (LONG + ",Q1,0\n", "line 5, column 'user_id'"),
        (LONG + "b,Q1\n", "line 5"),
        (LONG + "b,Q1,1,1\n", "line 5"),
        (LONG + '"b,c",Q1\n', "line 5"),
        (LONG + '"b,Q1,1\n"c,Q1,1\n', "line 5"),
        ("user,item,correct\n1,a,Q1,1\n", "line 2"),
        ("user,student,item,correct\n1,a,Q1,1\n", "'user' and 'student'.*user="),
        ("user,item,correct,correct\na,Q1,1,0\n", "two columns"),
        ("user,item,got_it\na,Q1,1\n", 'correct="got_it"'),
        ("id,kid,item,correct\n1,a,Q1,1\n2,a,Q2,1\n", "user="),
        ("item,ann,bob\nQ1,1,0\n", "user column"),
        ("student,Q1,Q1\na,1,0\n", "two columns"),
        ("student,Q1,Total score\na,1,1\n", r'exclude=\["Total score"\]'),
        (WIDE + "Total,1,1\n", "line 4.*totals"),
        ("Q1,Q2\n5,1\n7,0\n", "'5' is not 0 or 1"),
        ("kid,Q1,Q2\n0,1,1\n1,0,1\n", 'user="kid"'),
        ("name,Q1\nAnn,1\nAnn,0\n", "two rows"),
        ("1,0\n0,1\n1,1\n", "header"),
        (LONG.replace("NA", "Zoë").encode("cp1252"), "encoding="),
        (LONG.encode("utf-16-le"), "encoding="),
        (gzip.compress(LONG.encode(), mtime=0)[:-9], "damaged"),
    ],
)
def test_refusals_name_the_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_responses(write(content))


def test_options(write, tmp_path):
    renamed = write(LONG.replace("user_id,item_id,correct", "a,b,c").encode("utf-16"))
    assert (
        rows(read_responses(renamed, user="A", item="b", correct="c", encoding="utf-16")) == ANSWERS
    )
    wide = write("student,item,Total\na,1,1\n")
    assert rows(read_responses(wide, layout="wide", exclude=["Total"])) == [["a", "item", 1]]
    with pytest.raises(ValueError, match="no column 'Sum'"):
        read_responses(wide, exclude="Sum")
    with pytest.raises(FileNotFoundError):
        read_responses(tmp_path / "absent.csv")


def test_rows_without_ids_are_numbered(write):
    assert rows(read_responses(write("a,b\n1,\n,\n,0\n"))) == [[0, "a", 1], [2, "b", 0]]


@pytest.mark.parametrize("content", ["item,user\n5,1\n4,2\n", "item,user,correct\n5,1,\n4,2,\n"])
def test_pairs_without_answers(write, content):
    pairs = read_responses(write(content))
    np.testing.assert_array_equal(pairs, [[1, 5, np.nan], [2, 4, np.nan]])


@pytest.mark.parametrize("n_rows", [1, 30_000])  # large files take a faster route
@pytest.mark.parametrize("last", ["-3", "007", "+7", "-0", "1e3", "7.0", "NA", "True", "9" * 19])
def test_one_late_id_decides_the_type(write, n_rows, last):
    answers = read_responses(write("user,item,resp\n" + "1234,567,1\n" * n_rows + f"{last},5,0\n"))
    expected = [1234, -3] if last == "-3" else ["1234", last]
    assert answers["user_id"].iloc[[0, -1]].tolist() == expected
    assert answers["item_id"].dtype == np.int64


@pytest.mark.parametrize("last", ["a,Q1", "a,Q1,1,1", ",Q1,1", "a,Q1,2", '"a,Q1,1'])
def test_a_late_fault_in_a_large_file(write, last):
    with pytest.raises(ValueError, match="line 30003"):
        read_responses(write("user,item,resp\n" + "ann,Q567,1\n" * 30_000 + f"\n{last}\n"))


def test_answer_keys(write):
    wide = write("student,Q1,Q2\n007,b,C\nNA,,D\n")
    long = write("user,item,answer\n007,Q1,b\n007,Q2,C\nNA,Q2,D\n", "long.csv")
    key = {"Q1": "B", "Q2": "d"}
    files = write("item,key\nQ1,B\nQ2,D\n", "key.csv"), write("Q1,Q2\nB,D\n", "row.csv")
    for given in (key, pd.Series(key), *files):
        assert rows(read_responses(wide, key=given)) == ANSWERS
        assert rows(read_responses(long, key=given)) == ANSWERS
    with pytest.raises(ValueError, match="no answer for 'Q2'"):
        read_responses(wide, key={"Q1": "B"})
    with pytest.raises(ValueError, match="already marked"):
        read_responses(write(WIDE), key=key)


def test_frames_and_arrays():
    long = pd.DataFrame(ANSWERS, columns=["user_id", "item_id", "correct"])
    wide = long.pivot(index="user_id", columns="item_id", values="correct")
    indexed = long.set_index(["user_id", "item_id"])
    for frame in (
        long,
        indexed,
        wide,
        wide.reset_index(),
        wide.rename_axis(None),
        wide.astype("Int8"),
    ):
        assert rows(read_responses(frame)) == ANSWERS
    assert rows(read_responses(long.assign(user_id="7")))[0][0] == "7"
    assert rows(read_responses(np.array([[0, np.nan], [1, 1]]))) == [
        [0, 0, 0],
        [1, 0, 1],
        [1, 1, 1],
    ]
    assert rows(read_responses(np.eye(2)[::-1]))[0] == [0, 0, 0]


def test_sparse_conventions():
    expected = [[0, 0, 1], [0, 1, 0], [1, 1, 1]]
    assert rows(read_responses(scipy.sparse.csc_matrix([[1, 0], [np.nan, 1]]))) == expected
    assert (
        rows(read_responses(scipy.sparse.coo_array(([1, 0, 1], ([1, 0, 0], [1, 1, 0])))))
        == expected
    )
    with pytest.raises(ValueError, match="toarray"):
        read_responses(scipy.sparse.csr_matrix(np.eye(2)))


@pytest.mark.parametrize(
    "change",
    [{"indices": [10**9]}, {"indices": [-1]}, {"shape": [2, 10**12]}, {"indptr": [0, 99, 0]}],
)
def test_impossible_sparse_files(tmp_path, change):
    parts = {
        "format": "csr",
        "shape": [2, 2],
        "data": [np.nan],
        "indices": [0],
        "indptr": [0, 1, 1],
    }
    np.savez(tmp_path / "bad.npz", **(parts | change))
    with pytest.raises(ValueError, match="bad.npz"):
        read_responses(tmp_path / "bad.npz")


def test_workbooks(tmp_path):
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / "quiz.xlsx"
    for row in (["Quiz"], [], ["student", "Q1", "Q2"], [7, True, 0], ["NA", None, 1]):
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.save(path)
    assert rows(read_responses(path)) == ANSWERS
    book.create_sheet("Notes").append(["=1+1"])
    book.save(path)
    assert rows(read_responses(path, sheet="Sheet")) == ANSWERS
    with pytest.raises(ValueError, match="sheet="):
        read_responses(path)
    with pytest.raises(ValueError, match="formula in A1"):
        read_responses(path, sheet=1)


def test_parquet(write, tmp_path):
    pytest.importorskip("pyarrow")
    read_responses(write(LONG)).to_parquet(tmp_path / "a.parquet")
    assert rows(read_responses(tmp_path / "a.parquet")) == ANSWERS


def test_skills(write):
    expected = [[1, "add"], [1, "carry"], [2, "add"]]
    q_matrix = pd.DataFrame({"add": [1, 1], "carry": [1, 0]}, index=[1, 2])
    for source in (
        write("item,skill\n1,add\n1,carry\n1,add\n2,add\n3,\n", "long.csv"),
        write("item,skills\n1,\"['add', 'carry']\"\n2,[add]\n3,[]\n", "lists.csv"),
        write("item,add,carry\n1,1,1\n2,1,0\n", "q.csv"),
        q_matrix,
        {1: ["add", "carry"], 2: "add"},
    ):
        assert rows(read_skills(source)) == expected
    with pytest.raises(ValueError, match="line 2"):
        read_skills(write('item,skill\n1,"[1, 2"\n'))


def test_skills_that_share_a_name_stay_apart(write):
    source = write('question_id,subject_id\n7,"[0, 1, 5]"\n')
    names = write("subject_id,name\n0,Maths\n1,Other\n5,Other\n", "names.csv")
    assert read_skills(source, names=names)["skill"].tolist() == ["Maths", "Other (1)", "Other (5)"]
    with pytest.raises(ValueError, match="no name for the skill '1'"):
        read_skills(source, names={0: "Maths"})


def test_matrix(write):
    matrix = read_matrix(write("id;a;b;zip\n007;1,5;NA;01\n8;2;3;02\n"), exclude=["zip"])
    assert rows(matrix[["id", "a", "zip"]]) == [["007", 1.5, "01"], ["8", 2.0, "02"]]
    assert matrix["b"].isna().tolist() == [True, False]
    bare = read_matrix(write("1,,\n,,\n1,1,2.5\n"))
    assert list(bare.columns) == [0, 1, 2]
    np.testing.assert_array_equal(bare, [[1, np.nan, np.nan], [np.nan] * 3, [1, 1, 2.5]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,oops\n", "line 3, column 'b': 'oops'"),
        ("a;b\n1.200;2\n", "ambiguous"),
        ('a,b\n"1,200",2\n', "ambiguous"),
        ("a,a\n1,2\n", "two columns"),
        ("oops,2,3\n4,5,6\n", "header or data"),
        ("0,1,2\n4,5,6\n", "header or data"),
    ],
)
def test_matrix_refusals(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_matrix(write(content))


def test_example_inputs(data_dir):
    inputs = data_dir.parent / "inputs"
    if not inputs.is_dir():
        pytest.skip("needs the example inputs beside the data")
    expected = read_responses(inputs / "expected.csv")
    assert len(expected) == 10
    for path in [*inputs.glob("long-*"), *inputs.glob("wide*"), inputs / "py-irt.jsonl"]:
        pd.testing.assert_frame_equal(read_responses(path), expected)
    marked = read_responses(inputs / "letters.csv", key=inputs / "letters-key.csv")
    pd.testing.assert_frame_equal(marked, expected)
    for path in inputs.glob("refuse-*"):
        with pytest.raises(ValueError, match=path.name):
            read_responses(path)


def test_real_data(data_dir):
    eedi = data_dir / "eedi-csc311"
    train = read_responses(eedi / "train_data.csv").sort_values(["user_id", "item_id"])
    np.testing.assert_array_equal(read_responses(eedi / "train_sparse.npz"), train)
    skills = read_skills(eedi / "question_meta.csv", names=eedi / "subject_meta.csv")
    assert skills["item_id"].nunique() == 1774
    assert len(read_responses(data_dir / "ecpe/responses.csv")) == 81_816
    assert len(read_responses(data_dir / "gsm8k-llms/responses.csv")) == 1_255_209
    assert len(read_responses(data_dir / "irt-reference/SAT12.csv")) == 19_200


def test_reading_imports_no_heavy_library():
    code = "import sys, fastcf.data.readers; assert not {'numba', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "twin", ["Zoë\N{NO-BREAK SPACE}M", "Zoë  M", "Zoe\N{COMBINING DIAERESIS} M"]
)
@pytest.mark.parametrize(
    "layout", ["user,item,correct\n{},Q1,1\n{},Q2,0\n", "user,{},{}\nann,1,0\n"]
)
def test_ids_that_look_alike_stay_apart_with_a_warning(write, layout, twin):
    with pytest.warns(UserWarning, match="look alike"):
        log = read_responses(write(layout.format("Zoë M", twin)))
    assert {"Zoë M", twin} <= {*log["user_id"], *log["item_id"]}
