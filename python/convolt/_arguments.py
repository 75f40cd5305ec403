"""The kinds of argument that several functions share, and the forms in which the core takes them."""

import operator
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar


class DLPackArray(Protocol):
    """An array of NumPy, PyTorch, CuPy, JAX or another library that follows the array API standard."""

    @property
    def shape(self) -> Any: ...
    @property
    def __dlpack__(self) -> Any: ...


Array = TypeVar("Array", bound=DLPackArray)

Extents = int | Sequence[int]
"""One number for every spatial axis, or a number for each."""

Activation = str | tuple[str, float] | tuple[str, float, float] | None
"""A name such as "relu", "silu" or "gelu"; or ("leaky_relu", slope); or ("clamp", low, high)."""


def extents(name: str, value: Any) -> list[int]:
    try:
        return [operator.index(item) for item in (value if hasattr(value, "__len__") else [value])]
    except TypeError:
        raise TypeError(f"{name}: is {value!r}, but must be an integer or a sequence of integers") from None


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: is {value!r}, but must be an integer") from None


def number(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name}: is {value!r}, but must be a number")
    return float(value)


def activation_triple(activation: Activation) -> tuple[str, float, float]:
    if activation is None:
        return "identity", 0.0, 0.0
    if activation == "leaky_relu":
        return "leaky_relu", 0.01, 0.0
    if not (isinstance(activation, Sequence) and activation):
        raise TypeError(f"activation: is {activation!r}, but must be a name such as 'relu', or a name and its numbers")
    name, *numbers = [activation] if isinstance(activation, str) else activation
    needed = {"leaky_relu": 1, "clamp": 2}.get(str(name), 0)
    if len(numbers) != needed:
        raise ValueError(f"activation: is {activation!r}, but {name} takes {needed} numbers")
    low, high, *_ = [*(number("activation", value) for value in numbers), 0.0, 0.0]
    return str(name), low, high
