"""Finds each norm's convolution, residual add and activation in a model, and gives its modules a fused `forward`."""

import inspect
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parametrize

from . import _adapter, _layers
from ._assumptions import Assumption
from ._layers import Add
from ._operators import IDENTITY, Activation
from ._tracing import Trace, Untraceable, update

Module = TypeVar("Module", bound=nn.Module)

_FUSED_TYPES: dict[type, type[nn.Module]] = {}

_CLASS_PROTOCOLS = "__init_subclass__", "__reduce__", "__reduce_ex__"
"""A class with one of its own would notice a fused subclass, and so is left alone."""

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
    """Makes each norm of a model run as one kernel with the residual add and the activation that follow it.

    In inference, a batch norm also joins the convolution before it. The model is changed in place, and returned. It
    keeps its modules, tensors, hooks and `state_dict` keys. Whatever cannot be fused runs as before.
    """
    _adapter.load()
    for module in dict.fromkeys(_children_first(net)):
        _fuse_module(module)
    return net


def _children_first(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from _children_first(child)
    yield module


@dataclass(frozen=True)
class _Program:
    """A fused `forward`, which finds its modules by their paths and so serves replicas of a module too."""

    forward: Callable[..., Any]
    arguments: int
    assumptions: tuple[Assumption, ...]


def _fuse_module(module: nn.Module) -> None:
    """Its children must have been through this already, since a program assumes their classes."""
    kind = type(module)
    was_fused = hasattr(inspect.getattr_static(kind, "forward"), "unfused")
    if not (was_fused or _may_be_subclassed(module)):
        return
    if _layers.is_norm(module):
        gains = _layers.gains_alone(module)
    else:
        vars(module).pop("_programs", None)
        holds_norm = any(map(_layers.is_norm, module.modules()))
        programs = [program for training in (True, False) if holds_norm and (program := _program(module, training))]
        if gains := bool(programs):
            vars(module)["_programs"] = tuple(programs)
    if gains and not was_fused:
        module.__class__ = _fused_type(kind, _layers.is_norm(module))


def _may_be_subclassed(module: nn.Module) -> bool:
    special = isinstance(module, torch.jit.ScriptModule) or parametrize.is_parametrized(module)
    return not special and all(_inherits(type(module), name) for name in _CLASS_PROTOCOLS)


def _inherits(kind: type, name: str) -> bool:
    """Whether only `object`, or the typing module, has a say in it."""
    return all(name not in vars(base) or base.__module__ in ("builtins", "typing") for base in kind.__mro__)


def _fused_type(kind: Any, is_norm: bool) -> type[nn.Module]:
    """A subclass with the same name. It is pickled as the class that it came from, and fused again when loaded."""
    if kind in _FUSED_TYPES:
        return _FUSED_TYPES[kind]

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and all(isinstance(argument, Tensor) for argument in args) and not _layers.is_watched():
            if is_norm and len(args) == 1 and type(self).forward is forward:
                return _layers.normalise(self, *args)
            for program in self._programs:
                if len(args) == program.arguments and all(one.holds(self) for one in program.assumptions):
                    return program.forward(self, *args)
        return kind.forward(self, *args, **kwargs)

    forward.__code__ = forward.__code__.replace()  # the compiler limits its variants of each code object
    vars(forward).update(unfused=kind.forward, __signature__=inspect.signature(kind.forward))

    def reduce(self: Any, _protocol: int) -> Any:
        rebuild = (_blank, (kind, is_norm)) if type(self) is _FUSED_TYPES[kind] else (object.__new__, (type(self),))
        state = self.__getstate__()
        if isinstance(state, dict):
            state = {name: value for name, value in state.items() if name != "_programs"}
        return *rebuild, state

    def restore(self: nn.Module, state: Any) -> None:
        kind.__setstate__(self, state)
        if _is_whole(self):
            _fuse_module(self)

    members = {"_programs": (), "forward": forward, "__reduce_ex__": reduce, "__setstate__": restore}
    return _FUSED_TYPES.setdefault(kind, type(kind.__name__, (kind,), {"__module__": kind.__module__, **members}))


def _blank(kind: type[nn.Module], is_norm: bool) -> nn.Module:
    _adapter.load()
    return object.__new__(_fused_type(kind, is_norm))


def _is_whole(module: nn.Module) -> bool:
    """A copy that began at a child, and came back round through a hook, has yet to fill that child in."""
    return "_modules" in vars(module) and all(map(_is_whole, module.children()))


def _program(module: nn.Module, training: bool) -> _Program | None:
    """None if there is nothing to fuse."""
    try:
        trace = Trace(module, training)
    except (
        Untraceable,
        ArithmeticError,
        LookupError,
        TypeError,
        RecursionError,
    ):  # the rest are for `forward` to raise
        return None
    if not _Rewriter(module, trace).run():
        return None
    code = trace.graph.python_code("self")
    names = dict(code.globals)
    exec(code.src, names)
    return _Program(names["forward"], trace.arguments, trace.assumptions.parents_first())


class _Rewriter:
    """Replaces `[convolution ->] norm [-> add] [-> activation]` with one call."""

    def __init__(self, root: nn.Module, trace: Trace) -> None:
        self.root, self.graph, self.assumptions = root, trace.graph, trace.assumptions

    def run(self) -> bool:
        """Whether anything was fused."""
        for node in list(self.graph.nodes):
            if type(self._called(node)) is nn.Identity and isinstance(node.args[0], fx.Node):
                node.replace_all_uses_with(node.args[0])
                self._absorb(node)
        called = [(node, self._called(node)) for node in self.graph.nodes]
        fused = [self._fuse(node) for node, inner in called if inner is not None and _layers.is_norm(inner)]
        return any(fused)

    def _called(self, node: object) -> nn.Module | None:
        """The module that a node calls in the plain way: hooks need the call to stay."""
        if not isinstance(node, fx.Node) or node.op != "call_module" or node.kwargs or len(node.args) != 1:
            return None
        module = self.root.get_submodule(str(node.target))
        return module if _layers.is_called_plainly(module) else None

    def _absorb(self, node: fx.Node) -> None:
        if node.op == "call_module":
            self.assumptions.bypass(str(node.target), *_layers.ACTIVATION_SETTINGS)
        self.graph.erase_node(node)

    def _fuse(self, norm: fx.Node) -> bool:
        module, source = self._called(norm), norm.args[0]
        chain = [norm]
        if isinstance(module, _BatchNorm) and isinstance(source, fx.Node) and _layers.is_foldable(self._called(source)):
            chain = [source, norm] if self._sole_user([source]) else chain
        layers, x = list(chain), chain[0].args[0]
        residual, activation = None, IDENTITY
        add: Add = "y + r"
        if _layers.own_activation(module) == IDENTITY:
            if (user := self._sole_user(chain)) and (residual := _other_addend(user, norm)):
                add = "y += r" if user.target is update else "y + r" if user.args[0] is norm else "r + y"
                chain.append(user)
            # An activation's gradient needs the residual, which a later user might overwrite.
            kept = residual is None or max(residual.users) is chain[-1]
            if kept and (user := self._sole_user(chain)) and (found := self._activation(user)):
                activation = found
                chain.append(user)
        if len(chain) == 1:
            return False
        with self.graph.inserting_before(chain[-1]):
            modules = [self.graph.create_node("get_attr", layer.target) for layer in layers]
            function = _layers.normalise if len(layers) == 1 else _layers.convolve_and_normalise
            chain[-1].replace_all_uses_with(
                self.graph.call_function(function, (*modules, x, residual, activation, add))
            )
        for node in reversed(chain):
            self._absorb(node)
        return True

    def _sole_user(self, chain: list[fx.Node]) -> fx.Node | None:
        """The chain will run where its user is, so all that lies between must be known to leave it alone."""
        if len(chain[-1].users) != 1:
            return None
        (user,) = chain[-1].users
        own = [self._called(node) for node in chain]
        passed = [node for node in self.graph.nodes if chain[-1] < node < user and node.op != "get_attr"]
        if not all(_is_harmless(self._called(node)) and self._called(node) not in own for node in passed):
            return None
        for node in passed:
            self.assumptions.bypass(str(node.target), "inplace")
        return user

    def _activation(self, node: fx.Node) -> Activation | None:
        if node.op == "call_module":
            return _layers.activation_of(self._called(node))
        plain = len(node.args) == 1 and set(node.kwargs) <= {"inplace"} and node.op != "output"
        return (_FUNCTIONS[node.target], 0.0, 0.0) if plain and node.target in _FUNCTIONS else None


def _other_addend(node: fx.Node, addend: fx.Node) -> fx.Node | None:
    overwrites_it = node.target is update and node.args[:2] == ("add", addend)
    if node.kwargs or not (overwrites_it or node.target in (operator.add, torch.add)):
        return None
    others = [argument for argument in node.args[overwrites_it:] if argument is not addend]
    return others[0] if len(others) == 1 and isinstance(others[0], fx.Node) else None


def _is_harmless(module: nn.Module | None) -> bool:
    """Whether it writes to no tensor but its own."""
    if module is None or _layers.is_norm(module):
        return module is not None
    pytorchs = type(module).__module__.startswith("torch.nn.modules.")
    return pytorchs and not module._modules and not getattr(module, "inplace", False)
