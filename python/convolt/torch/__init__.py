"""Runs unmodified PyTorch models on convolt.

import convolt.torch
convolt.torch.enable()
"""

from collections.abc import Iterable
from typing import TypedDict

import torch

from . import _adapter
from ._fuse import fuse

__all__ = ["Stats", "disable", "enable", "fuse", "stats"]


class Stats(TypedDict):
    """Counts of operator calls since the process began."""

    served: int
    passed_on: int
    reasons: dict[str, int]


def enable(
    *,
    strict: bool = False,
    devices: str | Iterable[str] = ("cpu", "cuda"),
    ops: str | Iterable[str] = ("conv", "batch_norm", "group_norm"),
) -> None:
    """Serves PyTorch's convolutions and norms with convolt, forward and backward, on every thread.

    Make the first call before other threads run PyTorch operators. Later calls replace the settings.

    Args:
        strict: Raise on a call that convolt cannot serve, instead of passing it on to PyTorch.
        devices: The kinds of tensor to serve. ROCm's are "cuda", as in PyTorch.
        ops: The operators to serve. Instance norm is part of "batch_norm".
    """
    kinds = _names(devices)
    if unknown := [kind for kind in kinds if kind not in ("cpu", "cuda")]:
        raise ValueError(f"devices: has {unknown[0]!r}, but each must be one of cpu, cuda")
    _adapter.load()
    torch.ops.convolt.serve(_names(ops), "cpu" in kinds, "cuda" in kinds, strict)


def disable() -> None:
    """Gives the operators back to PyTorch. It is safe at any time, even between a forward and a backward pass."""
    if _loaded():
        torch.ops.convolt.serve([], False, False, False)


def stats() -> Stats:
    """How many calls convolt has served, how many it has passed on to PyTorch, and why."""
    served, reasons = torch.ops.convolt.counts() if _loaded() else (0, {})
    return {"served": served, "passed_on": sum(reasons.values()), "reasons": reasons}


def _loaded() -> bool:
    return hasattr(torch.ops.convolt, "serve")


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]
