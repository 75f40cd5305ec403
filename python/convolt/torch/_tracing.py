"""Records one module's `forward` as a graph, and notes what must stay true for the graph to stand for it."""

import dis
import inspect
import operator
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch
from torch import fx, nn

from . import _layers
from ._layers import unfused_type

# A graph would lose what these do, or freeze their answer.
_UNTRACEABLE_OPCODES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL"}
_UNTRACEABLE_NAMES = {"isinstance", "is_tensor", "type", "append", "print", "random", "is_grad_enabled"}

IN_PLACE = [getattr(operator, f"i{name}") for name in "add sub mul truediv floordiv mod pow and or xor".split()]


def _is_plain(module: nn.Module) -> bool:
    """Whether `forward`, and the methods that it names, do nothing but call modules and operators."""
    kind, seen = unfused_type(module), set()

    def is_plain_code(code: CodeType) -> bool:
        seen.add(code)
        if _UNTRACEABLE_NAMES & set(code.co_names):
            return False
        if any(instruction.opname in _UNTRACEABLE_OPCODES for instruction in dis.get_instructions(code)):
            return False
        methods = [vars(base).get(name) for name in code.co_names for base in kind.__mro__[:-2]]
        inner = [*code.co_consts, *(method.__code__ for method in methods if inspect.isfunction(method))]
        return all(item in seen or is_plain_code(item) for item in inner if isinstance(item, CodeType))

    forward = kind.forward
    if "forward" in vars(module) or not inspect.isfunction(forward) or hasattr(forward, "__wrapped__"):
        return False
    parameters = inspect.signature(forward).parameters.values()
    positional = all(p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)
    return positional and is_plain_code(forward.__code__)


class _Proxy(fx.Proxy):
    """fx's own would record `a += b` as `a = a + b`, which other names for `a` would not see."""


def _record_in_place(operation: Callable[..., Any]) -> None:
    def record(self: fx.Proxy, other: Any) -> Any:
        return self.tracer.create_proxy("call_function", operation, (self, other), {})

    setattr(_Proxy, f"__{operation.__name__}__", record)


for _operation in IN_PLACE:
    _record_in_place(_operation)


class _Tracer(fx.Tracer):
    """Looks inside the small wrappers that hold a norm, such as a Sequential, and calls every other module."""

    proxy_buffer_attributes = True

    def __init__(self) -> None:
        super().__init__()
        self.inlined: list[str] = []

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if not (_may_end_in_norm(m) and _is_chain(m)) or _layers.has_hooks(m):
            return True
        self.inlined.append(module_qualified_name)
        return False


def _may_end_in_norm(module: nn.Module) -> bool:
    children = list(module.children())
    nested = isinstance(module, nn.Sequential) and any(isinstance(last, nn.Sequential) for last in children[-1:])
    return any(_layers.is_norm(unfused_type(child)) for child in children) or (
        nested and _may_end_in_norm(children[-1])
    )


def _is_chain(module: nn.Module) -> bool:
    traced = trace(module)
    return traced is not None and all(node.op != "call_function" for node in traced[0].nodes)


def trace(module: nn.Module) -> tuple[fx.Graph, list[str]] | None:
    """The graph, and the paths of the modules that it looked inside; None if a graph cannot stand for `forward`."""
    if not _is_plain(module):
        return None
    attributes, python_random, torch_random = set(vars(module)), random.getstate(), torch.get_rng_state()
    tracer, kind = _Tracer(), type(module)
    try:
        module.__class__ = unfused_type(module)
        graph = tracer.trace(module)
    except Exception:  # control flow that depends on the data, and whatever else a proxy cannot do
        graph = None
    finally:
        module.__class__ = kind
    drew = random.getstate() != python_random or not torch.equal(torch.get_rng_state(), torch_random)
    random.setstate(python_random)
    torch.set_rng_state(torch_random)
    frozen_tensors = set(vars(module)) - attributes
    for name in frozen_tensors:
        delattr(module, name)
    return None if graph is None or drew or frozen_tensors else (graph, ["", *tracer.inlined])


@dataclass(frozen=True)
class Assumption:
    """How one module was when a graph was traced through it."""

    path: tuple[str, ...]
    settings: tuple[tuple[str, Any], ...]
    children: tuple[tuple[str, type], ...]

    @staticmethod
    def about(root: nn.Module, path: str, mode_matters: bool) -> "Assumption":
        module = root.get_submodule(path)
        read_when_run = _layers.is_norm(unfused_type(module)) or _layers.is_foldable(module)
        simple = (bool, int, float, str, tuple, type(None))
        settings = [
            (name, value)
            for name, value in vars(module).items()
            if isinstance(value, simple)
            and name[0] != "_"
            and not read_when_run
            and (mode_matters or name != "training")
        ]
        return Assumption(tuple(filter(None, path.split("."))), tuple(settings), tuple(_children(module)))

    def holds(self, module: Any) -> bool:
        """The assumptions about a module's parents are checked first, so the path exists."""
        for name in self.path:
            module = module._modules[name]
        if self.path and _layers.has_hooks(module):
            return False
        return tuple(_children(module)) == self.children and all(getattr(module, k) == v for k, v in self.settings)


def _children(module: nn.Module) -> Iterator[tuple[str, type]]:
    return ((name, unfused_type(child)) for name, child in module._modules.items() if child is not None)
