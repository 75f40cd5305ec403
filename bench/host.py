#!/usr/bin/env python3
"""Times the host's cost of one small PyTorch call, with and without convolt, in microseconds.

The tensors are tiny, so a GPU keeps up and the time is that of enqueueing. PyTorch is timed before the first enable(),
so that none of the adapter's cost is counted against it.
"""

import timeit
from collections.abc import Callable

import torch
from torch.nn import functional as F

import convolt.torch


def calls(device: str, dtype: torch.dtype) -> dict[str, Callable[[], object]]:
    x, w = (torch.randn(shape, device=device, dtype=dtype) for shape in [(2, 8, 4, 4), (8, 8, 3, 3)])
    vectors = torch.ones(4, 8, device=device).unbind()
    geometry = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    return {
        "conv2d": lambda: F.conv2d(x, w, padding=1),
        "conv2d backward": lambda: torch.ops.aten.convolution_backward(x, x, w, None, *geometry, [True, True, False]),
        "batch_norm eval": lambda: F.batch_norm(x, *vectors),
        "batch_norm train": lambda: F.batch_norm(x, *vectors, True),
    }


def microseconds(call: Callable[[], object]) -> float:
    drain = torch.cuda.synchronize if torch.cuda.is_available() else str
    return min(timeit.repeat(call, drain, number=100, repeat=20)) * 1e4


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cases = {
        f"{name}, {dtype}": call
        for dtype in (torch.float32, torch.bfloat16)
        for name, call in calls(device, dtype).items()
    }
    theirs = {name: microseconds(call) for name, call in cases.items()}
    convolt.torch.enable(strict=True)
    print(f"{device:36}pytorch  convolt")
    for name, call in cases.items():
        print(f"{name:36}{theirs[name]:7.1f}{microseconds(call):9.1f}")


if __name__ == "__main__":
    main()
