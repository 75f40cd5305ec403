#!/usr/bin/env python3
"""Times a training step and a batch-1 inference of whole f32 models on the CPU, without and with enable().

The two sides take turns. Each figure is a median, after a first call that is not timed.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import timm
import torch

import convolt.torch

LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def step_of(name: str, layout: str, batch: int, training: bool) -> Callable[[], None]:
    net = timm.create_model(name).to(memory_format=LAYOUTS[layout]).train(training)
    x = torch.randn(batch, 3, 224, 224).to(memory_format=LAYOUTS[layout])

    def step() -> None:
        if training:
            net.zero_grad()
            net(x).mean().backward()
        else:
            with torch.inference_mode():
                net(x)

    return step


def milliseconds(step: Callable[[], None], repeats: int) -> list[float]:
    """PyTorch's, then convolt's."""
    times: dict[Callable[[], None], list[float]] = {convolt.torch.disable: [], convolt.torch.enable: []}
    for _ in range(repeats + 1):
        for switch, samples in times.items():
            switch()
            start = time.perf_counter()
            step()
            samples.append((time.perf_counter() - start) * 1e3)
    return [statistics.median(samples[1:]) for samples in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["mobilenetv2_100", "resnext50_32x4d"])
    parser.add_argument("--batch", type=int, default=8, help="of the training step")
    options = parser.parse_args()
    print("model,layout,step,torch_ms,convolt_ms")
    for name in options.models:
        for layout in LAYOUTS:
            for kind, batch, repeats in (("train", options.batch, 3), ("infer", 1, 15)):
                peer, ours = milliseconds(step_of(name, layout, batch, kind == "train"), repeats)
                print(f"{name},{layout},{kind},{peer:.1f},{ours:.1f}", flush=True)


if __name__ == "__main__":
    main()
