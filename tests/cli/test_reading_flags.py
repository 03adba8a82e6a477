from pathlib import Path

import click
import pandas as pd
import pytest
from click.testing import CliRunner

from fastcf.cli import inputs, main
from fastcf.cli.commands.report import report as report_command
from fastcf.cli.messages import Program

EXPORTS = Path(__file__).parents[1] / "fixtures" / "exports"


@click.command()
@click.argument("file", type=inputs.FILE)
@click.option("--marks", is_flag=True)
@inputs.user_flags
@inputs.response_flags
def show(file, marks, **flags):
    table = (inputs.read_marks if marks else inputs.read_answers)(file, flags)
    if (users := inputs.read_users(flags, ["sex"])) is not None:
        table = table.join(users, on="user_id")
    click.echo(table.to_csv(index=False, header=False, lineterminator=" "))


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.txt").write_text("user|item|got|max|at\na|1|1|2|7\na|2||2|8\nb|1|2|2|9\n")
    Path("users.csv").write_text("kid,sex\na,f\nb,m\n")
    return lambda line: CliRunner().invoke(Program(commands=[show]), f"show {line}").output


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("--partial wrong --blank wrong --time at", "a,1,0,7 a,2,0,8 b,1,1,9"),
        ("--marks --users users.csv --users-id kid", "a,1,1.0,2.0,f b,1,2.0,2.0,m"),
        ("--marks --partial wrong", "a,1,0.0,1.0 b,1,1.0,1.0"),
        ("", "Pass --partial wrong to count"),
        ("--marks --users users.csv", "Name it with --users-id."),
        ("--marks --users-id kid", "--users-id needs --users."),
    ],
)
def test_flags_reach_the_readers(invoke, flags, shown):
    assert shown in invoke(f"log.txt --delimiter | --score got {flags}")


def test_a_cell_that_looks_like_advice_is_quoted_as_it_is(invoke):
    Path("log.csv").write_text("user,item,correct\na,1,my key=7\n")
    assert "'my key=7' is not 0 or 1" in invoke("log.csv")


def test_a_warnings_advice_is_in_flags_too(invoke):
    assert "as in --correct exact_match," in invoke(EXPORTS / "lm-eval")


def test_the_report_takes_partial_credit_blanks_and_groups(invoke):
    line = "report log.txt --delimiter | --score got"
    for flags, marks in ("", "a,1,4,1"), ("--blank skip", "a,1,2,0"):
        assert CliRunner().invoke(main, f"{line} {flags} -o scores.csv").exit_code == 0
        assert Path("scores.csv").read_text().splitlines()[1].startswith(marks)
    assert "go together" in CliRunner().invoke(main, f"{line} --groups sex").output
    CliRunner().invoke(
        main, f"{line} --users users.csv --users-id kid --groups sex", catch_exceptions=False
    )
    assert "fair to every group" in Path("report.html").read_text(encoding="utf-8")


def test_lists_are_given_with_commas_or_flag_by_flag(tmp_path):
    sheet = "user,Q1,Q2,Note\na,no,yes,x\nb,yes,skipped,y\nc,yes,no,z\n"
    (tmp_path / "in.csv").write_text(sheet)
    flags = "--items Q1,Q2 --missing skipped --scale no --scale yes --reverse Q2"
    given = [str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), *flags.split()]
    assert CliRunner().invoke(report_command, given).exit_code == 0
    assert pd.read_csv(tmp_path / "out.csv")["score"].tolist() == [0, 1, 2]
