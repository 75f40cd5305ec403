"""Records a module's `forward` as a graph, by reading its source.

Nothing of the model is run. Only a small part of Python is understood, and whatever lies outside it, or could come out
otherwise on a later call, ends the trace. So a graph does all that `forward` does, as long as its assumptions hold.
"""

import ast
import functools
import inspect
import keyword
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._jit_internal import is_scripting
from torch.nn import functional

from . import _layers
from ._assumptions import MISSING, Assumptions, is_constant
from ._layers import own_function

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.USub: "neg",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


class Untraceable(Exception):
    """A graph cannot stand for this code."""


def update(operation: str, target: Any, operand: Any) -> Any:
    """`target += operand` and its like. fx's own code for them would rebind other names for a number too."""
    return getattr(operator, f"i{operation}")(target, operand)


@dataclass(frozen=True)
class _Layer:
    path: str
    module: Any

    def inside(self, name: str) -> str:
        """Paths are written into the graph's code, so they may hold nothing that means something there."""
        if keyword.iskeyword(name) or not re.fullmatch(r"[\w -]+", name, re.ASCII):
            raise Untraceable
        return f"{self.path}.{name}" if self.path else name


@dataclass(frozen=True)
class _Method:
    layer: _Layer
    function: FunctionType


class Trace:
    """The graph of a call with only the required arguments, all tensors, while every module has this `training`."""

    def __init__(self, module: nn.Module, training: bool) -> None:
        self.graph, self.assumptions, self.training = fx.Graph(), Assumptions(module), training
        forward = self.attribute(_Layer("", module), "forward")
        if not isinstance(forward, _Method):
            raise Untraceable
        self.arguments = forward.function.__code__.co_argcount - 1 - len(forward.function.__defaults__ or ())
        inputs = [self.graph.placeholder(f"x{index}") for index in range(self.arguments)]
        self.graph.output(_argument(self.call(forward, inputs, {})))

    def attribute(self, owner: Any, name: str) -> Any:
        if name.startswith("__"):
            raise Untraceable
        if isinstance(owner, fx.Node):
            return self.graph.call_function(getattr, (owner, name))
        if isinstance(owner, ModuleType):
            return _of_pytorch(getattr(owner, name, MISSING))
        if not isinstance(owner, _Layer):
            raise Untraceable
        module, assumption = owner.module, self.assumptions.about(owner.path)
        declared = inspect.getattr_static(type(module), name, None)
        if isinstance(declared, FunctionType) and name not in vars(module):
            assumption.methods[name] = own_function(module, name)
            return _Method(owner, assumption.methods[name])
        if hasattr(declared, "__get__"):  # a property, or a method that this one module overrides
            raise Untraceable
        value = self.training if name == "training" else getattr(module, name, MISSING)
        if isinstance(value, nn.Module) and module._modules.get(name) is value:
            return _Layer(owner.inside(name), value)
        if isinstance(value, Tensor):
            assumption.tensors.append(name)
            return self.graph.create_node("get_attr", owner.inside(name))
        assumption.settings[name] = value
        return value if value is MISSING or is_constant(value) else _of_pytorch(value)

    def members(self, container: Any) -> list[_Layer]:
        if not isinstance(container, _Layer) or not _is_plain_sequence(container.module):
            raise Untraceable
        self.assumptions.about(container.path)
        return [_Layer(container.inside(name), child) for name, child in container.module._modules.items()]

    def call(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(callee, _Method):
            try:
                bound = inspect.signature(callee.function, follow_wrapped=False).bind(callee.layer, *args, **kwargs)
            except TypeError as error:
                raise Untraceable from error
            for name, parameter in bound.signature.parameters.items():
                if parameter.kind is not parameter.VAR_KEYWORD and name not in bound.arguments:
                    bound.arguments[name] = parameter.default if is_constant(parameter.default) else MISSING
            return _Frame(self, callee.function, dict(bound.arguments)).result()
        if callee is getattr or callee is hasattr:
            owner, name, *default = args
            if not isinstance(owner, _Layer) or not isinstance(name, str):
                raise Untraceable
            value = self.attribute(owner, name)
            return value is not MISSING if callee is hasattr else default[0] if default and value is MISSING else value
        if callee is is_scripting:
            return False
        if isinstance(callee, _Layer) and callee.path:
            if self._looks_inside(callee.module, args, kwargs):
                self.assumptions.bypass(callee.path)
                return self.call(self.attribute(callee, "forward"), args, kwargs)
            return self.record("call_module", callee.path, args, kwargs)
        if not _is_operator(callee):
            raise Untraceable
        return self.record("call_function", callee, args, kwargs)

    def record(self, kind: str, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> fx.Node:
        named = {name: _argument(value) for name, value in kwargs.items()}
        return self.graph.create_node(kind, target, _argument(tuple(args)), named)

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        return function(*operands) if is_constant(operands) else self.record("call_function", function, operands, {})

    def _looks_inside(self, module: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Into the small wrappers that hold a norm and only call their children, such as a Sequential."""
        if kwargs or len(args) != 1 or not (_may_end_in_norm(module) and _layers.is_called_plainly(module)):
            return False
        try:
            inner = Trace(module, self.training)
        except Untraceable:
            return False
        return inner.arguments == 1 and all(node.op != "call_function" for node in inner.graph.nodes)


class _Frame:
    """One call of a method. Its values are constants, layers, PyTorch's own functions, and the graph's nodes."""

    def __init__(self, trace: Trace, function: FunctionType, names: dict[str, Any]) -> None:
        self.trace, self.function, self.names = trace, function, names

    def result(self) -> Any:
        return next(self._returns(_definition(self.function.__code__).body), None)

    def _returns(self, statements: list[ast.stmt]) -> Iterator[Any]:
        for statement in statements:
            match statement:
                case ast.Return(ast.expr() as value):
                    yield self._value(value)
                case ast.Expr(value):
                    self._value(value)
                case ast.Assign([ast.Name(name)], value) if self._is_local(name):
                    self.names[name] = self._value(value)
                case ast.AugAssign(ast.Name(name) as target, op, value) if self._is_local(name):
                    self.names[name] = self.trace.operate(
                        update, _operator(op), self._value(target), self._value(value)
                    )
                case ast.If(test, body, otherwise):
                    yield from self._returns(body if self._truth(self._value(test)) else otherwise)
                case ast.For(ast.Name(name), container, body, []) if self._is_local(name):
                    for member in self.trace.members(self._value(container)):
                        self.names[name] = member
                        yield from self._returns(body)
                case _:
                    raise Untraceable

    def _value(self, expression: ast.expr | None) -> Any:
        trace = self.trace
        match expression:
            case None:
                return None
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self._look_up(name)
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.Slice(start, stop, step):
                return slice(*map(self._value, (start, stop, step)))
            case ast.Attribute(owner, name):
                return trace.attribute(self._value(owner), name)
            case ast.Call(callee, args, keywords):
                return self._call(callee, args, keywords)
            case ast.Subscript(container, index):
                whole, key = self._value(container), self._value(index)
                if isinstance(whole, _Layer) and type(key) is int:
                    return trace.members(whole)[key]
                return trace.operate(operator.getitem, whole, key)
            case ast.IfExp(test, chosen, otherwise):
                return self._value(chosen if self._truth(self._value(test)) else otherwise)
            case ast.BoolOp(op, [*leading, last]):
                values = map(self._value, leading)
                deciding = next((value for value in values if self._truth(value) == isinstance(op, ast.Or)), MISSING)
                return self._value(last) if deciding is MISSING else deciding
            case ast.UnaryOp(ast.Not(), operand):
                return not self._truth(self._value(operand))
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                return _is_none(self._value(left)) == isinstance(op, ast.Is)
            case ast.UnaryOp(op, operand):
                return trace.operate(getattr(operator, _operator(op)), self._value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return trace.operate(getattr(operator, _operator(op)), self._value(left), self._value(right))
        raise Untraceable

    def _call(self, callee: ast.expr, args: list[ast.expr], keywords: list[ast.keyword]) -> Any:
        def operands() -> tuple[list[Any], dict[str, Any]]:
            """A list may only be written in place as an argument, where nothing else can see it change."""
            if any(word.arg is None for word in keywords):
                raise Untraceable
            values = [
                list(map(self._value, item.elts)) if isinstance(item, ast.List) else self._value(item)
                for item in (*args, *(word.value for word in keywords))
            ]
            return values[: len(args)], {str(k.arg): v for k, v in zip(keywords, values[len(args) :], strict=True)}

        if not isinstance(callee, ast.Attribute):
            return self.trace.call(self._value(callee), *operands())
        owner = self._value(callee.value)
        if not isinstance(owner, fx.Node):
            return self.trace.call(self.trace.attribute(owner, callee.attr), *operands())
        positional, named = operands()
        return self.trace.record("call_method", callee.attr, [owner, *positional], named)

    def _truth(self, value: Any) -> bool:
        if is_constant(value):
            return bool(value)
        if not isinstance(value, _Layer) or hasattr(type(value.module), "__bool__"):
            raise Untraceable
        return not hasattr(type(value.module), "__len__") or bool(self.trace.members(value))

    def _is_local(self, name: str) -> bool:
        return name in self.function.__code__.co_varnames

    def _look_up(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        if name not in self.function.__code__.co_names or self._is_local(name):
            raise Untraceable
        if name in ("getattr", "hasattr") and name not in self.function.__globals__:
            return getattr if name == "getattr" else hasattr
        return _of_pytorch(self.function.__globals__.get(name, MISSING))


@functools.lru_cache(maxsize=256)
def _definition(code: CodeType) -> ast.FunctionDef:
    """The file may have been edited since it was imported, so it must still compile to the code that runs."""
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
        current = code in _nested_code(compile(tree, code.co_filename, "exec", dont_inherit=True))
    except (OSError, SyntaxError) as error:
        raise Untraceable from error
    for node in ast.walk(tree) if current and not code.co_flags & inspect.CO_GENERATOR else ():
        if isinstance(node, ast.FunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first_line == code.co_firstlineno:
                return node
    raise Untraceable


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _operator(op: ast.AST) -> str:
    if type(op) not in _OPERATORS:
        raise Untraceable
    return _OPERATORS[type(op)]


def _is_operator(value: Any) -> bool:
    return inspect.isroutine(value) and any(vars(space).get(value.__name__) is value for space in (torch, functional))


def _of_pytorch(value: Any) -> Any:
    """PyTorch's own names are taken to keep their meaning."""
    package = isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "torch"
    if not (package or isinstance(value, torch.dtype) or _is_operator(value) or value is is_scripting):
        raise Untraceable
    return value


def _is_none(value: Any) -> bool:
    if value is MISSING or (isinstance(value, fx.Node) and value.op not in ("placeholder", "get_attr")):
        raise Untraceable
    return value is None


def _argument(value: Any) -> Any:
    """`value`, if a graph can hold it."""
    if type(value) in (tuple, list):
        return type(value)(map(_argument, value))
    if type(value) is slice:
        return slice(*map(_argument, (value.start, value.stop, value.step)))
    if not (isinstance(value, fx.Node) or value is ... or is_constant(value)):
        raise Untraceable
    return value


def _is_plain_sequence(module: nn.Module) -> bool:
    protocol = "__iter__", "__getitem__", "__len__"
    return None not in module._modules.values() and any(
        all(getattr(type(module), name, None) is getattr(base, name) for name in protocol)
        for base in (nn.Sequential, nn.ModuleList)
    )


def _may_end_in_norm(module: nn.Module) -> bool:
    children = list(module.children())
    nested = isinstance(module, nn.Sequential) and any(isinstance(last, nn.Sequential) for last in children[-1:])
    return any(_layers.is_norm(child) for child in children) or (nested and _may_end_in_norm(children[-1]))
