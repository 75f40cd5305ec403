"""How near the first pick comes to the fastest candidate that was timed."""

from collections.abc import Callable, Sequence
from statistics import fmean, geometric_mean

from .measurements import Case

PICKS: dict[str, Callable[[Case], float]] = {
    "Ranker": lambda case: min(case.timings, key=lambda timing: timing.predicted_us).us,
    "Cost model": lambda case: min(case.timings, key=lambda timing: timing.estimate_us).us,
    "Random": lambda case: geometric_mean(timing.us for timing in case.timings),
}
# The problem feature that marks each part.
PARTS = {
    "All": "k",
    "Forward": "pass=fwd",
    "Backward data": "pass=bwd",
    "Backward weights": "pass=wrw",
    "3D filters": "filter=volume",
    "Depthwise": "groups=depthwise",
    "Grouped": "groups=several",
    "Dense": "groups=one",
    "Contractions": "pass=contraction",
}


def slowdowns(cases: Sequence[Case], pick: str) -> list[float]:
    return [PICKS[pick](case) / min(timing.us for timing in case.timings) for case in cases]


def speed(cases: Sequence[Case], pick: str) -> float:
    return 1 / geometric_mean(slowdowns(cases, pick))


def table(cases: Sequence[Case]) -> str:
    rows = [["Share of the best speed", "Problems", "Timings", *PICKS], ["---"] * (3 + len(PICKS))]
    for title, feature in PARTS.items():
        if part := [case for case in cases if feature in case.features]:
            counts = len(part), sum(len(case.timings) for case in part)
            rows.append([title, *map(str, counts), *(f"{speed(part, pick):.1%}" for pick in PICKS)])
    lost = [slowdowns(cases, pick) for pick in PICKS]
    rows.append(["Problems within 15%", "", "", *(f"{fmean(one <= 1.15 for one in each):.1%}" for each in lost)])
    rows.append(["Largest slowdown", "", "", *(f"{max(each):.2f}" for each in lost)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
