"""Whole training runs: the example's loss curves, and two processes under torchrun."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def test_the_examples_loss_curves_match_and_fall(device):
    curves = runpy.run_path(str(HERE.parent.parent / "examples" / "train.py"))["curves"](30, device)
    assert curves["convolt"] == pytest.approx(curves["pytorch"], abs=1e-3)
    assert curves["fused"] == pytest.approx(curves["pytorch"], abs=1e-3)
    assert curves["convolt"][-1] < curves["convolt"][0] / 2


def test_two_processes_agree_with_pytorch_under_ddp(device):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", HERE / "ddp_worker.py", device]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert finished.stdout.count("agrees") == 2, finished.stderr
