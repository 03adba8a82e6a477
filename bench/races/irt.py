"""IRT at its default settings, from a table to parameters that can be read."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastcf
from bench import data, irt_peers
from bench.exams import exam
from bench.races import Race, race
from fastcf.reference.irt import binary, quadrature


@race("irt", "`IRT` with `items_`, dense 20,000 x 60", "theta-irt", 60, True, slow=True)
@race("irt", "`IRT`, dense 20,000 x 60", "theta-irt", 60, False)
@race("irt", "`IRT`, 20,000 x 2,000, 50 answers each", "Python's mirt", 2000, False, slow=True)
def two_parameters(n_items: int, with_errors: bool) -> Race:
    truth, rival = irt_peers.contest(n_items, with_errors)
    log, nodes = truth.responses, np.linspace(-7, 7, 281)
    answers = quadrature.answer_matrix(*log.to_numpy().T, 20_000, n_items)

    def log_likelihood(slope: Any, difficulty: Any, *_: Any) -> float:
        table = binary.log_table(np.array([slope, -slope * difficulty, 0 * slope]), nodes)
        return float(quadrature.posteriors(answers, table, nodes)[1][0].sum())

    def ours(threads: int) -> pd.DataFrame:
        model = fastcf.IRT(n_jobs=threads).fit(log)
        return model.items_ if with_errors else model.parameters_

    def height(table: pd.DataFrame) -> float:
        return log_likelihood(table["discrimination"], table["difficulty"])

    def distance(some: Any, others: Any) -> float:
        return float(np.sqrt(np.mean((np.asarray(some) - np.asarray(others)) ** 2)))

    def check(result: pd.DataFrame, theirs: Any) -> str:
        """Priors give up some likelihood on purpose, so the peer's is asked of a fit without them.

        They may move the slopes by less than the sampling error.
        """
        slopes, true_slopes = result["discrimination"], truth.items["discrimination"]
        ours_error, their_error = distance(slopes, true_slopes), distance(theirs[0], true_slopes)
        plain = fastcf.IRT(priors=False).fit(log).parameters_
        assert height(plain) > log_likelihood(*theirs) - 1e-3
        assert distance(slopes, theirs[0]) < their_error
        return f"slopes' error {ours_error:.3f} against {their_error:.3f}"

    return Race(ours, rival, check)


@race("irt", "`IRT` with `items_`, over the fit: sparse", "the fit alone", 2000)
@race("irt", "`IRT` with `items_`, over the fit: dense", "the fit alone", 60)
def cost_of_items(n_items: int) -> Race:
    n_answers = 20_000 * (60 if n_items == 60 else 50)
    log = fastcf.simulate(20_000, n_items, n_answers, unevenness=0, random_state=0).responses

    def check(items: pd.DataFrame, parameters: pd.DataFrame) -> None:
        assert_allclose(items[parameters.columns], parameters)

    def ours(threads: int) -> pd.DataFrame:
        return fastcf.IRT(n_jobs=threads).fit(log).items_

    return Race(ours, lambda: fastcf.IRT().fit(log).parameters_, check)


class R:
    """One R process that stays up, so that starting it and reading the data are not timed."""

    def __init__(self, package: str, table: pd.DataFrame) -> None:
        if not shutil.which("Rscript"):
            pytest.skip("needs R")
        loop = "i <- file('stdin', 'r'); while (length(l <- readLines(i, 1))) {"
        loop += "cat(eval(parse(text = l)), '\\n'); flush(stdout())}"
        self.process = subprocess.Popen(
            ["Rscript", "-e", loop], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        if not self.run(f"as.numeric(suppressMessages(require({package}, quietly = TRUE)))")[0]:
            pytest.skip(f"needs the R package {package}")
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(path := Path(folder) / "table.csv", index=False)
            self.run(f"options(digits = 14); x <- read.csv('{path.as_posix()}'); 0")

    def run(self, line: str) -> np.ndarray:
        print(line, file=self.process.stdin, flush=True)
        return np.array(self.process.stdout.readline().split(), float)

    def timed(self, line: str) -> np.ndarray:
        """The seconds by R's own clock, and then the result."""
        return self.run(f"s <- system.time(r <- {{{line}}})[['elapsed']]; c(s, r)")


GPCM = {
    "TAM": "TAM::tam.mml.2pl(x, irtmodel = 'GPCM', verbose = FALSE)$ic$deviance / -2",
    "mirt": "extract.mirt(mirt(x, 1, 'gpcm', verbose = FALSE), 'logLik')",
}


@race("irt", "`OrdinalIRT`, 20,000 x 40, against mirt", "R's mirt", "mirt", slow=True)
@race("irt", "`OrdinalIRT`, 20,000 x 40, against TAM", "R's TAM", "TAM", slow=True)
def partial_credit(package: str) -> Race:
    """Each package reports the likelihood on its own grid, so ours keeps its default tolerance."""
    marks = exam(20_000, 40, sizes=(4,)).marks
    r = R(package, marks.pivot(index="user_id", columns="item_id", values="score"))

    def ours(threads: int) -> Any:
        model = fastcf.OrdinalIRT(priors=False, n_jobs=threads).fit(marks)
        return model.parameters_, model.log_likelihood_

    def check(result: Any, theirs: np.ndarray) -> str:
        gain = result[1] - theirs[1]
        assert -1 < gain < 0.01 * abs(theirs[1])
        return f"log-likelihood {gain:+.1f}; {theirs[0]:.1f} s inside R"

    small = GPCM[package].replace("(x,", "(x[1:500, 1:5],")
    return Race(ours, lambda: r.timed(GPCM[package]), check, lambda: r.timed(small))


@race("irt", "`dif` of TIMSS's 11 items", "R's mirt", slow=True)
def fairness() -> Race:
    folder = data.folder("exams")
    marks, wide = (
        fastcf.read_marks(folder / "timss.csv"),
        pd.read_csv(folder / "timss.csv", index_col=0),
    )
    country = pd.read_csv(folder / "timss-users.csv", index_col=0)["country"]
    r = R("mirt", wide.assign(country=country))
    r.run(
        "deviance <- function(tied) -2 * extract.mirt(multipleGroup(x[1:11], 1, x$country, "
        "itemtype = 'gpcm', invariance = c(names(x)[tied], 'free_means', 'free_var'), "
        "verbose = FALSE), 'logLik'); 0"
    )

    def check(table: pd.DataFrame, theirs: np.ndarray) -> str:
        gap = np.abs(table["statistic"][wide.columns] - theirs[1:]).max()
        assert gap < 0.2
        return f"statistics within {gap:.2f}; {theirs[0]:.1f} s inside R"

    return Race(
        lambda _: fastcf.dif(marks, country, purify=False),
        lambda: r.timed("deviance(1:11) - sapply(1:11, \\(j) deviance((1:11)[-j]))"),
        check,
        lambda: r.timed("deviance(1:11)"),
    )


@race("irt", "`link` with 300 anchors, over 3,000", "ten times the anchors")
def anchors() -> Race:
    """The new form is the old one, 0.3 easier and with noise."""
    rng = np.random.default_rng(0)
    items = {"discrimination": rng.uniform(0.7, 2, 3000), "difficulty": rng.normal(size=3000)}
    old = pd.DataFrame(items).assign(discrimination_se=0.1, difficulty_se=0.1)
    new = old.assign(difficulty=old["difficulty"] - 0.3 + rng.normal(0, 0.14, 3000))

    def check(*links: Any) -> None:
        assert_allclose([[each.slope, each.intercept] for each in links], [[1, 0.3]] * 2, atol=0.03)

    return Race(lambda _: fastcf.link(new[:300], old[:300]), lambda: fastcf.link(new, old), check)
