"""What must stay true of a model for a graph that was traced from it to stand for its `forward`."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ._layers import has_hooks, own_function

MISSING = object()
"""The value of an attribute that a module lacks."""


def is_constant(value: object) -> bool:
    """Whether it can change only by being replaced."""
    if type(value) is tuple:
        return all(map(is_constant, value))
    return value is None or type(value) in (bool, int, float, str, torch.dtype)


@dataclass
class Assumption:
    """What a trace took from one module."""

    path: tuple[str, ...]
    children: tuple[Any, ...]
    bypassed: bool = False  # the graph does its work without calling it, or calls it out of turn
    settings: dict[str, Any] = field(default_factory=dict)
    tensors: list[str] = field(default_factory=list)
    methods: dict[str, Any] = field(default_factory=dict)

    def holds(self, module: Any) -> bool:
        """The assumptions about a module's parents are checked first, so the path exists."""
        for name in self.path:
            module = module._modules[name]
        if (self.bypassed and has_hooks(module)) or children_of(module) != self.children:
            return False
        for name, value in self.settings.items():
            now = getattr(module, name, MISSING)
            if now is not value and (type(now) is not type(value) or now != value):
                return False
        for name, function in self.methods.items():
            if name in module.__dict__ or own_function(module, name) is not function:
                return False
        return not self.tensors or all(isinstance(getattr(module, name, None), Tensor) for name in self.tensors)


def children_of(module: nn.Module) -> tuple[Any, ...]:
    """Their names, and then their classes."""
    children = module._modules
    return (*children, *map(type, children.values())) if children else ()


class Assumptions:
    """Gathers them while one module is traced."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._by_path: dict[str, Assumption] = {}

    def about(self, path: str) -> Assumption:
        if path not in self._by_path:
            if path:
                self.about(path.rpartition(".")[0])
            names = tuple(filter(None, path.split(".")))
            self._by_path[path] = Assumption(names, children_of(self._root.get_submodule(path)))
        return self._by_path[path]

    def bypass(self, path: str, *settings: str) -> None:
        """Notes those of `settings` that the module has."""
        module, assumption = self._root.get_submodule(path), self.about(path)
        assumption.bypassed = True
        assumption.methods["forward"] = own_function(module)
        assumption.settings |= {name: getattr(module, name) for name in settings if hasattr(module, name)}

    def parents_first(self) -> tuple[Assumption, ...]:
        return tuple(self._by_path.values())
