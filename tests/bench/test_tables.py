import json

import pytest

pytest.importorskip("matplotlib")

from bench import tables

HEADLINE = next(iter(tables.HEADLINES))
PAGE = """Before.

<!-- races -->

|  | fastcf | Rival | Ratio | Results |
| --- | --- | --- | --- | --- |
| old | 1 s | peer, 2 s | **2.0x** | equal |

<!-- end -->

<!-- scores -->

|  | a | b |
| --- | --- | --- |
| row | 1 | 2 |

<!-- end -->
"""


def result(seconds=1.0, **info):
    return {"name": "test", "extra_info": info, "stats": {"median": seconds}}


def racer(row, runner, seconds, **info):
    return result(seconds, table="races", row=row, runner=runner, **info)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "DOCS", tmp_path)
    (tmp_path / "images").mkdir()
    (tmp_path / "page.md").write_text(PAGE)

    def write(*results):
        (tmp_path / "run.json").write_text(json.dumps({"benchmarks": results}))
        tables.main(tmp_path / "run.json")
        return (tmp_path / "page.md").read_text()

    return write


def test_only_what_was_measured_changes(write):
    assert write(result(table="scores", row="row", cells={"b": "3"})) == PAGE.replace(
        "| 2 |", "| 3 |"
    )


def test_a_race_gets_its_row_and_its_bar(write, tmp_path):
    page = write(racer(HEADLINE, "fastcf", 0.5), racer(HEADLINE, "peer", 2, remark="equal"))
    assert f"| equal |\n| {HEADLINE} | 500 ms | peer, 2 s | **4.0x** | equal |" in page
    assert (tmp_path / "images/speed.png").exists()


@pytest.mark.parametrize(
    "results",
    [
        [result()],
        [racer("old", "fastcf", 9)],
        [racer("old", "peer", 9, remark="equal")],
        [racer("old", "fastcf", 9), racer("old", "peer", 9)],
    ],
    ids=["assertion", "the rival failed", "ours failed", "the results differ"],
)
def test_a_failed_benchmark_is_named_and_changes_nothing(write, results, capsys):
    assert write(*results) == PAGE
    assert "Left out" in capsys.readouterr().err
