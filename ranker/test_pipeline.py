"""The whole pipeline, small, on synthetic times for a gfx942: they are the estimates, but for a planted effect."""

import json
import math
import os
import subprocess
import sys

import pytest

from ranker import evaluation, measurements, problems, training
from ranker.library import CONVOLT, ROOT, ask

LAYERS = [
    f"conv n={batch} c={channels} k={channels} groups={groups} input=8x{side}x{side} filter=3 pad=1 dtype=bf16"
    f" name=model{channels}_{groups}"
    for channels, groups in [(32, 32), (64, 64), (96, 96), (64, 8), (128, 16), (96, 12)]
    for batch, side in [(2, 28), (8, 14), (4, 56)]
]
UNSEEN = "conv n=3 c=48 k=48 groups=48 input=8x32x32 filter=3 pad=1 dtype=bf16"
EXPLAIN = ["explain", "-", "--json", "--device=sim:gfx942"]


def ranker(*arguments):
    command = [sys.executable, "-m", "ranker", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def planted_us(listed, candidate):
    favourite = {"fwd": 1, "bwd": 2, "wrw": 1}[listed["pass"]]
    return candidate["estimate_us"] * (1 if candidate["algorithm"].get("prefetch") == favourite else 1.5)


@pytest.fixture(scope="module")
def times(tmp_path_factory):
    rows = [
        {"version": 1, "chip": {"target": "gfx942"}, "problem": listed["problem"], "name": listed["name"]}
        | {"kernel": candidate["kernel"], "us": planted_us(listed, candidate)}
        for listed in ask(["explain", "-", "--json", "--arch=gfx942"], LAYERS)
        for candidate in listed["candidates"]
    ]
    raw = tmp_path_factory.mktemp("ranker") / "raw.jsonl"
    raw.write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"version": 1, "chi')
    measurements.store([raw], raw.with_suffix(".jsonl.xz"))
    return raw.with_suffix(".jsonl.xz")


@pytest.fixture(scope="module")
def model(times):
    path = times.with_name("model.json")
    done = ranker("train", times, "--model", path, "--folds=2")
    assert done.returncode == 0, done.stderr
    return path


def test_the_library_runs_the_model_and_picks_better_with_it(times, model):
    cases = measurements.cases_of([times], model)
    assert evaluation.speed(cases, "Cost model") < 0.9
    assert evaluation.speed(cases, "Ranker") > 0.98
    assert "| Backward weights | 18 |" in ranker("evaluate", times, "--model", model).stdout


def test_the_model_makes_the_choice_for_its_own_target_and_kinds_of_problem(model):
    assert {one["choice"]["chosen_by"] for one in ask(EXPLAIN, [UNSEEN], model)} == {"ranker"}
    others = ask(EXPLAIN, [UNSEEN.replace("bf16", "f32"), "batchnorm shape=4x8x8x8"], model)
    others += ask(["explain", "-", "--json", "--device=sim:gfx90a"], [UNSEEN], model)
    assert {one["choice"]["chosen_by"] for one in others} == {"cost model"}


def test_pytorch_and_the_library_predict_alike_beyond_the_ranges_of_training(times, tmp_path):
    cases = measurements.cases_of([times])
    trained = training.train([case for case in cases if case.model != "model128_16"])
    training.predict(trained, cases)
    (tmp_path / "model.json").write_text(json.dumps(trained.export()))
    ours, theirs = (
        [timing.predicted_us for case in each for timing in case.timings]
        for each in (cases, measurements.cases_of([times], tmp_path / "model.json"))
    )
    assert theirs == pytest.approx(ours, rel=2e-3)


def test_one_problem_hardly_moves_the_estimates(times):
    cases = measurements.cases_of([times])
    training.predict(training.train(cases[:1]), cases)
    assert max(abs(math.log(one.predicted_us / one.estimate_us)) for case in cases for one in case.timings) < 0.05


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text[:5000], "it is not a model"),
        (lambda text: text.replace('"version":1', '"version":2'), "version: is 2"),
        (lambda text: text.replace('"bias":[', '"bias":[],"was":[', 1), "it is not a model"),
        (lambda text: "", "empty"),
    ],
)
def test_a_damaged_model_is_passed_over_with_its_reason(model, tmp_path, damage, reason):
    (tmp_path / "damaged.json").write_text(damage(model.read_text()))
    environment = os.environ | {"CONVOLT_RANKER": str(tmp_path / "damaged.json"), "CONVOLT_LOG": "1"}
    done = subprocess.run([CONVOLT, *EXPLAIN], input=UNSEEN, env=environment, capture_output=True, text=True)
    assert '"chosen_by":"cost model"' in done.stdout
    assert "# model passed over" in done.stderr and reason in done.stderr


def test_collection_resumes_where_it_stopped(tmp_path):
    listed, into = tmp_path / "problems.txt", tmp_path / "times.jsonl"
    listed.write_text("conv n=1 c=8 k=8 input=8x8 filter=3 pass=fwd name=tiny\n")
    assert ranker("collect", listed, into, "--device=cpu").returncode == 0
    first = list(measurements.rows_of(into))
    into.write_text(into.read_text() + '{"problem": "conv n')
    listed.write_text("conv n=1 c=8 k=8 input=8x8 filter=3 name=tiny\n")
    assert ranker("collect", listed, into, "--device=cpu").returncode == 0
    rows = list(measurements.rows_of(into))
    assert [row for row in rows if "pass=fwd" in row["problem"]] == first
    assert len({row["problem"] for row in rows}) == 3
    assert {row["name"] for row in rows} == {"tiny"}


def test_every_drawn_problem_has_a_candidate():
    drawn = problems.draw(layers=100, sizes=2, seed=1)
    assert sum(bool(one["choice"]) for one in ask([*EXPLAIN, "--top=1"], drawn)) == len(drawn) > 150
