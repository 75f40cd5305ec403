#!/usr/bin/env python3
"""Trains one small network three times from the same start: on PyTorch, on convolt, and fused. The losses match.

The task is to tell which of four directions a noisy image's stripes run in.
"""

import argparse
import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import convolt.torch


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.spatial = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False), nn.BatchNorm2d(width), nn.SiLU()
        )
        self.mixing = nn.Sequential(nn.Conv2d(width, width, 1, bias=False), nn.BatchNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(x + self.mixing(self.spatial(x)))


def stripes(count: int, size: int = 16) -> tuple[Tensor, Tensor]:
    labels = torch.randint(4, (count,))
    angle = (labels * math.pi / 4).view(-1, 1, 1, 1)
    position = torch.arange(size) * angle.cos() + torch.arange(size)[:, None] * angle.sin()
    return (position + 6 * torch.rand_like(angle)).sin() + torch.randn(count, 1, size, size), labels


def train(net: nn.Module, steps: int, device: str) -> list[float]:
    torch.manual_seed(1)
    optimiser, losses = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9), []
    for _ in range(steps):
        images, labels = (tensor.to(device) for tensor in stripes(32))
        loss = F.cross_entropy(net(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def curves(steps: int, device: str) -> dict[str, list[float]]:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4)
    net = nn.Sequential(nn.Conv2d(1, 16, 3, stride=2), Block(16), Block(16), *head).to(device)
    losses = {"pytorch": train(copy.deepcopy(net), steps, device)}
    convolt.torch.enable(strict=True)
    losses["convolt"] = train(copy.deepcopy(net), steps, device)
    losses["fused"] = train(convolt.torch.fuse(net), steps, device)
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    losses = curves(options.steps, options.device)
    print("step", *(f"{name:>9}" for name in losses))
    for step in range(0, options.steps, 4):
        print(f"{step:4}", *(f"{curve[step]:9.5f}" for curve in losses.values()))
    print(convolt.torch.stats())


if __name__ == "__main__":
    main()
