"""Convolution in 1D, 2D and 3D, with the argument names of `torch.nn.functional` and `torch.nn.grad`.

Shapes are (N, C, spatial...) whatever the strides. A result is channels-last if the input is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _core
from ._arguments import Activation, Array, Extents, activation_triple, extents, integer
from ._frameworks import call_on, needs_gradient

OPERANDS = ("input", "weight", "grad_output")
PASSES = ("bwd", "wrw", "fwd")  # the pass that computes each operand


@dataclass(frozen=True)
class Convolution:
    """A relation between x, w and y: any two of them give the third, or its gradient."""

    stride: Extents
    padding: Extents
    padding_end: Extents | None
    dilation: Extents
    groups: int
    output_padding: Extents | None  # None unless transposed
    allow_tf32: bool
    workspace_limit: int | None

    def solve(
        self,
        unknown: int,
        operands: tuple[Any, Any, Any],
        bias: Any = None,
        residual: Any = None,
        activation: Activation = None,
    ) -> Any:
        """`operands[unknown]` is the shape of the result, or None in the forward pass."""
        known = {name: operands[index] for index, name in enumerate(OPERANDS) if index != unknown}
        if needs_gradient(*known.values(), bias, residual):
            from .torch import _gradients

            return _gradients.conv(self, unknown, operands, bias, residual, activation_triple(activation))
        geometry = _core.Geometry(
            extents("stride", self.stride),
            extents("padding", self.padding),
            [] if self.padding_end is None else extents("padding_end", self.padding_end),
            extents("dilation", self.dilation),
            [] if self.output_padding is None else extents("output_padding", self.output_padding),
            integer("groups", self.groups),
            self.output_padding is not None,
        )
        with call_on(self.workspace_limit, **known, bias=bias, residual=residual) as call:
            function = activation_triple(activation)
            return call.conv(PASSES[unknown], operands, geometry, (bias, residual), function, bool(self.allow_tf32))

    def forward(self, x: Any, w: Any, bias: Any, residual: Any, activation: Activation) -> Any:
        if getattr(x, "ndim", 0) + 1 == getattr(w, "ndim", 0) > 2:  # one sample, with no batch axis
            return self.forward(x[None], w, bias, None if residual is None else residual[None], activation)[0]
        return self.solve(2, (x, w, None), bias, residual, activation)


def conv(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Extents = 1,
    padding: Extents | Literal["valid", "same"] = 0,
    dilation: Extents = 1,
    groups: int = 1,
    *,
    padding_end: Extents | None = None,
    residual: Array | None = None,
    activation: Activation = None,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """Computes `activation(conv(input, weight) + bias + residual)` in one kernel. weight is (K, C / groups, taps...).

    Args:
        padding_end: The padding after each axis, where it differs from that before.
        allow_tf32: Lets products of float32 keep only 10 bits of mantissa, for speed.
        workspace_limit: The most bytes of scratch memory to use; 0 always works.
    """
    if isinstance(padding, str):
        if padding_end is not None:
            raise ValueError(f"padding_end: is {padding_end}, but cannot be given with padding={padding!r}")
        padding, padding_end = _named_padding(padding, weight.shape[2:], stride, dilation)
    relation = Convolution(stride, padding, padding_end, dilation, groups, None, allow_tf32, workspace_limit)
    result: Array = relation.forward(input, weight, bias, residual, activation)
    return result


def conv_transpose(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Extents = 1,
    padding: Extents = 0,
    output_padding: Extents = 0,
    groups: int = 1,
    dilation: Extents = 1,
    *,
    padding_end: Extents | None = None,
    residual: Array | None = None,
    activation: Activation = None,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """Transposed convolution. weight is (C, K / groups, taps...); the keyword arguments are those of `conv`."""
    output_padding = extents("output_padding", output_padding)
    relation = Convolution(stride, padding, padding_end, dilation, groups, output_padding, allow_tf32, workspace_limit)
    result: Array = relation.forward(input, weight, bias, residual, activation)
    return result


def conv_backward_data(
    input_size: Sequence[int],
    weight: Array,
    grad_output: Array,
    stride: Extents = 1,
    padding: Extents = 0,
    dilation: Extents = 1,
    groups: int = 1,
    *,
    padding_end: Extents | None = None,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """The gradient of `conv` with respect to its input, whose shape is `input_size`."""
    relation = Convolution(stride, padding, padding_end, dilation, groups, None, allow_tf32, workspace_limit)
    result: Array = relation.solve(0, (_shape("input_size", input_size), weight, grad_output))
    return result


def conv_backward_weights(
    input: Array,
    weight_size: Sequence[int],
    grad_output: Array,
    stride: Extents = 1,
    padding: Extents = 0,
    dilation: Extents = 1,
    groups: int = 1,
    *,
    padding_end: Extents | None = None,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """The gradient of `conv` with respect to its weight, whose shape is `weight_size`."""
    relation = Convolution(stride, padding, padding_end, dilation, groups, None, allow_tf32, workspace_limit)
    result: Array = relation.solve(1, (input, _shape("weight_size", weight_size), grad_output))
    return result


def _shape(name: str, sizes: Sequence[int]) -> list[int]:
    shape = extents(name, sizes)
    if any(size < 0 for size in shape):
        raise ValueError(f"{name}: is {tuple(shape)}, but no size may be negative")
    return shape


def _named_padding(name: str, taps: Sequence[int], stride: Extents, dilation: Extents) -> tuple[Extents, Extents]:
    if name == "valid":
        return 0, 0
    if name != "same":
        raise ValueError(f"padding: is {name!r}, but the only names are 'valid' and 'same'")
    if set(extents("stride", stride)) != {1}:
        raise ValueError(f"stride: is {stride}, but padding='same' needs a stride of 1")
    steps = extents("dilation", dilation)
    totals = [step * (size - 1) for size, step in zip(taps, steps * len(taps), strict=False)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]
