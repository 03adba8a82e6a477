"""Writes a run's tables into the docs, and draws the chart: python -m bench.tables RUN.json.

A table lies between two marks. The run replaces the rows and cells that it measured, and leaves the
rest, so one table or one row can be measured alone. What failed or was skipped is left as it was.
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
# The chart's bars, by their rows in benchmarks.md. Each is the same work on both sides.
HEADLINES = {
    "Eedi, 542 x 1,774, k = 11": "KNNImputer, 0/1 data",
    "`apipop`": "KNNImputer, apipop",
    "`apipop`, against the fastest peer": "KNNImputer, apipop",
    "`IRT`, 20,000 x 2,000, 50 answers each": "IRT, sparse",
    "`IRT`, dense 20,000 x 60": "IRT, dense",
    "`FactorModel`, eedi-csc311": "FactorModel",
    "`Autoencoder`, 10 units, 10 epochs, Eedi": "Autoencoder",
}

Run = dict[str, Any]
Cells = dict[str, str]  # by column
Table = dict[str, Cells]  # by row

_MARKED = re.compile(r"(?s)<!-- (?P<name>[^\n]+?) -->\n(?P<text>.*?)<!-- end -->")


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def race_cells(runs: list[Run]) -> Cells:
    """A race's row, or nothing unless both sides finished and their results agreed."""
    ours = {run["runner"]: run["seconds"] for run in runs if run["runner"] in (OURS, ONE_THREAD)}
    rival = next((run for run in runs if "remark" in run), None)  # only a passed check leaves one
    if not rival or OURS not in ours:
        return {}
    ratio = rival["seconds"] / ours[OURS]
    cells = {
        OURS: duration(ours[OURS]),
        "Rival": f"{rival['runner']}, {duration(rival['seconds'])}",
        "Ratio": f"**{times(ratio)}**",
    }
    if ONE_THREAD in ours:  # a kernel, whose rival is always its reference
        del cells["Rival"]
        cells["On one thread"] = times(rival["seconds"] / ours[ONE_THREAD])
    return cells | ({"Results": rival["remark"]} if rival["remark"] else {})


def measured(results: list[dict[str, Any]]) -> dict[str, Table]:
    """The tables of pytest-benchmark's results. Rows that did not finish are left out."""
    runs: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for result in results:
        if "table" in (run := result["extra_info"]):
            runs[run["table"], run["row"]].append(run | {"seconds": result["stats"]["median"]})
        else:
            print(f"Left out, since it failed: {result['name']}", file=sys.stderr)
    tables: dict[str, Table] = defaultdict(dict)
    for (name, row), its in runs.items():
        given = {column: cell for run in its for column, cell in run.get("cells", {}).items()}
        if cells := race_cells(its) if "runner" in its[0] else given:
            tables[name][row] = cells
        else:
            print(f"Left out, since it did not finish: {row}", file=sys.stderr)
    return tables


def parse(text: str) -> Table:
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    lines = [line for line in lines if line]
    return {row: dict(zip(lines[0][1:], cells, strict=True)) for row, *cells in lines[2:]}


def markdown(table: Table) -> str:
    columns = list(dict.fromkeys(name for cells in table.values() for name in cells))
    lines = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[row, *(cells.get(name, "") for name in columns)] for row, cells in table.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def published() -> dict[str, Table]:
    """The marked tables in the docs, by name."""
    texts = (page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    return {mark["name"]: parse(mark["text"]) for text in texts for mark in _MARKED.finditer(text)}


def publish(tables: dict[str, Table]) -> None:
    def updated(mark: re.Match[str]) -> str:
        if mark["name"] not in tables:
            return mark[0]
        table = parse(mark["text"])
        for row, cells in tables[mark["name"]].items():
            table[row] = table.get(row, {}) | cells
        return f"<!-- {mark['name']} -->\n\n{markdown(table)}\n<!-- end -->"

    for page in DOCS.glob("*.md"):
        page.write_text(_MARKED.sub(updated, page.read_text(encoding="utf-8")), encoding="utf-8")
    for name in tables.keys() - published().keys():
        print(f"No page has the marks <!-- {name} --> and <!-- end -->.", file=sys.stderr)


def draw_chart(rows: Table, path: Path) -> None:
    def bar(name: str, cells: Cells) -> tuple[float, str]:
        rival = cells["Rival"].rpartition(", ")[0]
        return float(re.sub("[*,x]", "", cells["Ratio"])), f"{name} vs {rival}"

    bars = sorted(bar(name, rows[row]) for row, name in HEADLINES.items() if row in rows)
    ratios, names = zip(*bars, strict=True)
    figure = Figure((7, 0.7 + 0.3 * len(bars)), layout="constrained")
    ax = figure.subplots()
    ax.bar_label(ax.barh(names, ratios, color="#2a6fb0", log=True), map(times, ratios), padding=4)
    ax.set(xlim=(1, 2.5 * max(ratios)), xlabel="Times faster, on the same two cores")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main(*paths: str) -> None:
    runs = [run for path in paths for run in json.loads(Path(path).read_text())["benchmarks"]]
    publish(tables := measured(runs))
    if any(row in HEADLINES for table in tables.values() for row in table):
        rows = (row for table in published().values() for row in table.items())
        draw_chart(
            {row: cells for row, cells in rows if "Ratio" in cells}, DOCS / "images/speed.png"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
