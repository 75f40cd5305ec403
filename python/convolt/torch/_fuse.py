"""Finds each norm's convolution, residual add and activation in a model, and gives its modules a fused `forward`."""

import copy
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from . import _adapter, _layers
from ._layers import unfused_type
from ._operators import IDENTITY, Activation
from ._tracing import IN_PLACE, Assumption, trace

Module = TypeVar("Module", bound=nn.Module)

_FUSED_TYPES: dict[type, type[nn.Module]] = {}

_FUNCTIONS: dict[object, str] = {
    functional.relu: "relu",
    torch.relu: "relu",
    "relu": "relu",
    functional.silu: "silu",
    functional.gelu: "gelu",
    functional.hardswish: "hard_swish",
    torch.sigmoid: "sigmoid",
    torch.tanh: "tanh",
}


def fuse(net: Module) -> Module:
    """Returns a model in which each norm runs as one kernel with the residual add and the activation that follow it.

    In inference, a batch norm also joins the convolution before it. The model has the classes, methods and
    `state_dict` keys of `net`, and shares its parameters and buffers. Whatever cannot be fused runs as before.
    """
    _adapter.load()
    held = [
        value for m in net.modules() for value in (*m._parameters.values(), *m._buffers.values(), *vars(m).values())
    ]
    fused = copy.deepcopy(net, {id(value): value for value in held if isinstance(value, Tensor)})
    for module in list(fused.modules()):
        _fuse_module(module)
    return fused


@dataclass(frozen=True)
class _Program:
    """A fused `forward`, which finds its modules by their paths and so serves replicas of a module too."""

    forward: Callable[..., Any]
    assumptions: tuple[Assumption, ...]


def _fuse_module(module: nn.Module) -> None:
    kind = module.__class__ = unfused_type(module)
    vars(module).pop("_programs", None)
    if _layers.is_norm(kind):
        module.__class__ = _fused_type(kind)
    elif any(_layers.is_norm(unfused_type(inner)) for inner in module.modules()):
        modes = {inner: inner.training for inner in module.modules()}
        programs = []
        for training in True, False:
            for inner in modes:
                inner.training = training
            programs.append(_program(module))
        for inner, training in modes.items():
            inner.training = training
        if any(programs):
            vars(module)["_programs"] = tuple(filter(None, programs))
            module.__class__ = _fused_type(kind)


def _fused_type(kind: Any) -> type[nn.Module]:
    """A subclass with the same name. It is pickled as the class that it came from, and fused again when loaded."""
    if kind in _FUSED_TYPES:
        return _FUSED_TYPES[kind]
    is_norm = _layers.is_norm(kind)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and all(isinstance(argument, Tensor) for argument in args):
            if is_norm:
                return _layers.normalise(self, *args)
            for program in getattr(self, "_programs", ()):
                if all(assumption.holds(self) for assumption in program.assumptions):
                    return program.forward(self, *args)
        return kind.forward(self, *args, **kwargs)

    def reduce(self: nn.Module, _protocol: int) -> Any:
        return _blank, (kind,), {name: value for name, value in vars(self).items() if name != "_programs"}

    def restore(self: nn.Module, state: dict[str, Any]) -> None:
        kind.__setstate__(self, state)
        _fuse_module(self)

    members = {"unfused": kind, "forward": forward, "__reduce_ex__": reduce, "__setstate__": restore}
    return _FUSED_TYPES.setdefault(kind, type(kind.__name__, (kind,), members))


def _blank(kind: type[nn.Module]) -> nn.Module:
    return object.__new__(_fused_type(kind))


def _program(module: nn.Module) -> _Program | None:
    """None if there is nothing to fuse."""
    if (traced := trace(module)) is None:
        return None
    graph, inlined = traced
    rewriter = _Rewriter(module, graph)
    for node in list(graph.nodes):
        if type(rewriter.called(node)) is nn.Identity and len(node.args) == 1:
            rewriter.absorb(node)
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    norms = [
        node
        for node in graph.nodes
        if (inner := rewriter.called(node)) is not None and _layers.is_norm(unfused_type(inner))
    ]
    groups = [rewriter.fuse(node) for node in norms]
    if not any(groups):
        return None
    paths = {
        path.rsplit(".", depth)[0] for path in (*inlined, *rewriter.absorbed) for depth in range(path.count(".") + 1)
    }
    assumptions = (Assumption.about(module, path, mode_matters=path in inlined) for path in sorted(paths))
    return _Program(type(fx.GraphModule(module, graph)).forward, tuple(assumptions))


class _Rewriter:
    """Replaces `[convolution ->] norm [-> add] [-> activation]` with one call."""

    def __init__(self, root: nn.Module, graph: fx.Graph) -> None:
        self.root, self.graph = root, graph
        self.absorbed: list[str] = []  # the paths of modules that the graph no longer calls

    def called(self, node: object) -> nn.Module | None:
        """The module that a node calls in the plain way: hooks need the call to stay."""
        if not isinstance(node, fx.Node) or node.op != "call_module" or node.kwargs:
            return None
        module = self.root.get_submodule(str(node.target))
        return None if _layers.has_hooks(module) or "forward" in vars(module) else module

    def absorb(self, node: fx.Node) -> None:
        if node.op == "call_module":
            self.absorbed.append(str(node.target))

    def fuse(self, norm: fx.Node) -> bool:
        module, source = self.called(norm), norm.args[0]
        folds = isinstance(module, _BatchNorm) and _layers.is_foldable(self.called(source))
        chain = [source, norm] if folds and isinstance(source, fx.Node) and len(source.users) == 1 else [norm]
        layers, x = list(chain), chain[0].args[0]
        residual, activation = None, IDENTITY
        if _layers.own_activation(module) == IDENTITY:
            if (user := self._sole_user(chain)) and (residual := _other_addend(user, norm)):
                chain.append(user)
            if (user := self._sole_user(chain)) and (found := self._activation(user)):
                activation = found
                chain.append(user)
            self.absorbed += [f"{norm.target}.act"] * hasattr(module, "act")
        if len(chain) == 1:
            return False
        with self.graph.inserting_before(chain[-1]):
            modules = [self.graph.create_node("get_attr", layer.target) for layer in layers]
            function = _layers.normalise if len(layers) == 1 else _layers.convolve_and_normalise
            chain[-1].replace_all_uses_with(self.graph.call_function(function, (*modules, x, residual, activation)))
        for node in reversed(chain):
            self.absorb(node)
            self.graph.erase_node(node)
        return True

    def _sole_user(self, chain: list[fx.Node]) -> fx.Node | None:
        """The chain will run where its user is, so nothing in between may write to its input or run its layers."""
        if len(chain[-1].users) != 1:
            return None
        (user,) = chain[-1].users
        targets = {node.target for node in chain if node.op == "call_module"}
        between = chain[0].next
        while between is not user:
            reaches_input = chain[0].args[0] in between.all_input_nodes or self._is_in_place(between)
            if between not in chain and (reaches_input or between.target in targets):
                return None
            between = between.next
        return user

    def _is_in_place(self, node: fx.Node) -> bool:
        """Whether it may write to a tensor, which could be a view of any other."""
        if node.op == "call_module":
            return any(
                getattr(inner, "inplace", False) for inner in self.root.get_submodule(str(node.target)).modules()
            )
        name = getattr(node.target, "__name__", str(node.target))
        return name.endswith("_") or node.target in IN_PLACE or bool({"inplace", "out"} & set(node.kwargs))

    def _activation(self, node: fx.Node) -> Activation | None:
        if node.op == "call_module":
            return _layers.activation_of(self.called(node))
        plain = len(node.args) == 1 and set(node.kwargs) <= {"inplace"} and node.op != "output"
        return (_FUNCTIONS[node.target], 0.0, 0.0) if plain and node.target in _FUNCTIONS else None


def _other_addend(node: fx.Node, addend: fx.Node) -> fx.Node | None:
    overwrites_it = node.target is operator.iadd and node.args[0] is addend
    if node.kwargs or not (overwrites_it or node.target in (operator.add, torch.add)):
        return None
    others = [argument for argument in node.args if argument is not addend]
    return others[0] if len(others) == 1 and isinstance(others[0], fx.Node) else None
