#!/usr/bin/env python3
"""Rewrites the tables of docs/performance.md, and its chart, from the files in bench/results.

A table follows a comment such as `<!-- versus conv_bf16 -->`, which sums up a file of versus.py's, or
`<!-- table cpu_steps -->`, which shows a file as it is. The chart needs matplotlib.
"""

import csv
import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from versus import ratios

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
Row = dict[str, str]


def read(path: Path) -> list[Row]:
    with path.open() as file:
        return list(csv.DictReader(file))


def medians(path: Path) -> list[Row]:
    """A file of versus.py's may hold several runs, one after another. Each time becomes its median over them."""
    runs: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in read(path):
        runs[row["class"], row["name"], row["pass"], row["layout"]].append(row)
    times = "peer_us", "ours_us", "floor_us"
    return [rows[0] | {key: str(median(float(row[key]) for row in rows)) for key in times} for rows in runs.values()]


def markdown(rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def versus_table(path: Path) -> str:
    classes = ratios(medians(path))
    keys = [key for key in ("vs_best", "vs_same", "layouts", "room") if key in classes["all"]]
    rows = [["Class", "Cases", *keys, "Worst vs_best"]]
    for group, figures in classes.items():
        means = [f"{geometric_mean(figures[key]):.2f}" if key in figures else "" for key in keys]
        rows.append([group, str(len(figures["vs_best"])), *means, f"{min(figures['vs_best']):.2f}"])
    return markdown(rows[:-1] if len(classes) == 2 else rows)


def plain_table(path: Path) -> str:
    rows = read(path)
    return markdown([list(rows[0]), *(list(row.values()) for row in rows)])


def draw_chart(path: Path) -> None:
    from matplotlib import pyplot

    classes = {group: figures for group, figures in ratios(medians(path)).items() if group != "all"}
    room = [geometric_mean(figures["room"]) for figures in classes.values()]
    ours = [geometric_mean(figures["vs_best"]) for figures in classes.values()]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "convolt"})
    figure, axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
    bars = [("PyTorch with cuDNN", [1.0] * len(ours), "#b8b8b8"), ("convolt", [1 / one for one in ours], "#1f6fb2")]
    for index, (label, times, colour) in enumerate([*bars, ("roofline", [1 / one for one in room], "#f0b35a")]):
        drawn = axes.bar([place + 0.28 * (index - 1) for place in range(len(times))], times, 0.28, color=colour)
        drawn.set_label(label)
        if label == "convolt":
            axes.bar_label(drawn, [f"{one:.1f}x" for one in ours], fontsize=8)
    axes.set_xticks(range(len(classes)), list(classes))
    axes.set_ylabel("Time, relative to cuDNN's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


def main() -> None:
    page = DOCS / "performance.md"

    def refreshed(found: re.Match[str]) -> str:
        make = {"versus": versus_table, "table": plain_table}[found[2]]
        return found[1] + make(RESULTS / f"{found[3]}.csv")

    page.write_text(re.sub(r"(<!-- (versus|table) (\w+) -->\n)(?:\|.*\n)*", refreshed, page.read_text()))
    if (gpu := RESULTS / "conv_bf16.csv").exists():
        draw_chart(gpu)


if __name__ == "__main__":
    main()
