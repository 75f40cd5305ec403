"""Measurements are lines of `convolt tune --json`. They hold no feature or estimate: those are today's library's."""

import json
import lzma
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .library import CONVOLT, Json, ask

KEPT = ("version", "chip", "problem", "name", "kernel", "us")


@dataclass
class Timing:
    family: str
    features: dict[str, float]
    estimate_us: float
    predicted_us: float
    us: float


@dataclass
class Case:
    """One problem on one chip."""

    problem: str
    model: str  # or family of shapes: these are withheld together
    target: str
    features: dict[str, float]
    timings: list[Timing]


def rows_of(path: Path) -> Iterator[Json]:
    """Passes over wrong results, prose, and a line that an interruption cut short."""
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        for line in lines:
            try:
                row = json.loads(line)
                yield {key: row[key] for key in KEPT}
            except (ValueError, KeyError, TypeError):
                continue


def read(paths: Iterable[Path]) -> list[list[Json]]:
    """The rows of each problem on each chip. A later time of one algorithm replaces an earlier one."""
    groups: dict[str, dict[str, Json]] = {}
    for path in paths:
        rows = list(rows_of(path))
        if not rows:
            raise ValueError(f"{path}: has no timed line of `convolt tune --json`")
        for row in rows:
            groups.setdefault(f"{row['version']} {row['chip']} {row['problem']}", {})[row["kernel"]] = row
    return [list(rows.values()) for rows in groups.values()]


def store(paths: Iterable[Path], into: Path) -> None:
    lines = [json.dumps(row | {"us": round(row["us"], 2)}) + "\n" for rows in read(paths) for row in rows]
    draft = into.with_name(into.name + ".draft")
    draft.write_bytes(lzma.compress("".join(lines).encode()))
    draft.replace(into)


def cases_of(paths: Iterable[Path], model: Path | None = None) -> list[Case]:
    """Leaves out algorithms that the builder now refuses, and problems that then leave nothing to choose."""
    groups = read(paths)
    questions = (json.dumps(rows[0] | {"kernels": [row["kernel"] for row in rows]}) for rows in groups)
    cases = []
    for rows, answer in zip(groups, ask(["features"], questions, model), strict=True):
        timings = [Timing(**found, us=row["us"]) for row, found in zip(rows, answer["candidates"]) if found]
        if answer["features"] and len(timings) > 1:
            problem, name, chip = rows[0]["problem"], rows[0]["name"], rows[0]["chip"]
            cases.append(Case(problem, name.partition(".")[0] or problem, chip["target"], answer["features"], timings))
    if not cases:
        raise ValueError("no convolution or contraction has times for two algorithms")
    return cases


def collect(problems: Path, into: Path, options: list[str]) -> int:
    """Appends the times of the problems that `into` lacks. Returns the status of `convolt tune`."""
    done = {row["problem"] for row in rows_of(into)} if into.exists() else set()
    lines = problems.read_text(encoding="utf-8-sig").splitlines()
    if done:
        listed = ask(["explain", "-", "--json", "--top=1", "--device=cpu"], lines)
        lines = [
            f"{one['problem']} name={one['name']}".removesuffix(" name=")
            for one in listed
            if one["problem"] not in done
        ]
    if not lines:
        print("every problem has been measured", file=sys.stderr)
        return 0
    with into.open("a") as output:
        print(file=output, flush=True)  # ends a line that was cut short
        command = [CONVOLT, "tune", "-", "--all", "--no-record", "--json", "--samples=3", "--effort=0.05", *options]
        return subprocess.run(command, input="\n".join(lines), stdout=output, text=True).returncode
