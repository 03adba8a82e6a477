"""Writes a run's tables and chart into the docs: python -m bench.tables RUN.json.

A table replaces the text between its two marks. Tables that the run lacks are left as they are.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.races import ONE_THREAD, OURS

DOCS = Path(__file__).parents[1] / "docs"
HEADLINES = {
    "Eedi, 542 x 1,774, k = 11": "KNNImputer, 0/1 data",
    "Gaussian 10,000 x 50, 20% missing": "KNNImputer, floats",
    "`KNN` by user, Eedi": "KNN",
    "`IRT`, 20,000 x 2,000, 50 answers each": "IRT, sparse",
    "`IRT`, dense 20,000 x 60": "IRT, dense",
    "`FactorModel`, eedi-csc311": "FactorModel",
    "`Autoencoder`, 10 units, 10 epochs, Eedi": "Autoencoder",
}

Runs = list[dict[str, Any]]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def outcome(runs: Runs) -> tuple[dict[str, Any], dict[str, float]]:
    """The rival's run, which comes last, and how many times faster than it each runner is."""
    return runs[-1], {run["runner"]: runs[-1]["seconds"] / run["seconds"] for run in runs}


def cells(runs: Runs) -> dict[str, str]:
    if "cells" in runs[0]:
        return {name: cell for run in runs for name, cell in run["cells"].items()}
    rival, ratios = outcome(runs)
    target = rival["target"]
    row = {
        OURS: duration(runs[0]["seconds"]),
        "Rival": f"{rival['runner']}, {duration(rival['seconds'])}",
        "Ratio": f"**{times(ratios[OURS])}**",
        "Target": f"{target:.3g}x" + ", missed" * (ratios[OURS] < target) if target else "",
    }
    if ONE_THREAD in ratios:
        return row | {"On one thread": times(ratios[ONE_THREAD])}
    return row | {"Results": rival["remark"]}


def markdown(table: dict[str, Runs]) -> str:
    rows = {label: cells(runs) for label, runs in table.items()}
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[label, *(row.get(name, "") for name in columns)] for label, row in rows.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def draw_chart(rows: dict[str, Runs], path: Path) -> None:
    outcomes = {name: outcome(rows[label]) for label, name in HEADLINES.items()}
    bars = sorted(
        (ratios[OURS], f"{name} vs {rival['runner']}") for name, (rival, ratios) in outcomes.items()
    )
    ratios, names = zip(*bars, strict=True)
    figure = Figure((7, 2.8), layout="constrained")
    ax = figure.subplots()
    ax.bar_label(ax.barh(names, ratios, color="#2a6fb0", log=True), map(times, ratios), padding=4)
    ax.set(xlim=(1, 2.5 * max(ratios)), xlabel="Times faster, on the same two cores")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main(path: str) -> None:
    tables: dict[str, dict[str, Runs]] = defaultdict(lambda: defaultdict(list))
    for result in json.loads(Path(path).read_text())["benchmarks"]:
        run = result["extra_info"] | {"seconds": result["stats"]["median"]}
        tables[run["table"]][run["row"]].append(run)
    for page in DOCS / "benchmarks.md", DOCS / "accuracy.md":
        text = page.read_text(encoding="utf-8")
        for name, table in tables.items():
            marked = rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)"
            text = re.sub(marked, rf"\1\n{markdown(table)}\n\2", text)
        page.write_text(text, encoding="utf-8")
    rows = {label: runs for table in tables.values() for label, runs in table.items()}
    if HEADLINES.keys() <= rows.keys():
        draw_chart(rows, DOCS / "images" / "speed.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
