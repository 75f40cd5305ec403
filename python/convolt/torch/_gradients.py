"""Gradients of convolt's array functions, when they are given PyTorch tensors."""

import string
from typing import Any

import torch
from torch import Tensor

from .. import _einsum
from .._arguments import activation_triple
from .._conv import Convolution
from .._norm import Norm
from . import _adapter, _operators


class _Convolution(torch.autograd.Function):
    """Each pass is linear in its two operands, and its gradients are the other two passes, to any order."""

    @staticmethod
    def forward(ctx: Any, relation: Convolution, unknown: int, *operands: Any) -> Any:
        ctx.relation, ctx.unknown = relation, unknown
        ctx.save_for_backward(*(None if index == unknown else operand for index, operand in enumerate(operands)))
        return relation.solve(unknown, operands)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        known = [gradient if saved is None else saved for saved in ctx.saved_tensors]

        def solve(unknown: int) -> Any:
            operands = tuple(t.shape if index == unknown else t for index, t in enumerate(known))
            return ctx.relation.solve(unknown, operands)

        return None, None, *(solve(index) if wanted else None for index, wanted in enumerate(ctx.needs_input_grad[2:]))


def conv(
    relation: Convolution,
    unknown: int,
    operands: tuple[Any, ...],
    bias: Tensor | None,
    residual: Tensor | None,
    activation: _operators.Activation,
) -> Tensor:
    """The activation's gradient needs its input, so here the epilogue is PyTorch's."""
    y: Tensor = _Convolution.apply(relation, unknown, *operands)  # type: ignore[no-untyped-call]
    dtype = y.dtype
    if bias is not None:
        if bias.shape != y.shape[1:2]:
            raise ValueError(f"bias: has shape {tuple(bias.shape)}, but must be {tuple(y.shape[1:2])}")
        y = y + bias.reshape(y.shape[1], *[1] * (y.ndim - 2))
    if residual is not None:
        y = y + residual.expand_as(y)
    return _operators.activate(y, activation).to(dtype)


class _Einsum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, equation: str, options: dict[str, Any], a: Tensor, b: Tensor) -> Tensor:
        ctx.equation, ctx.options = equation, options
        ctx.save_for_backward(a, b)
        return _einsum.einsum(equation, a, b, **options)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        a, b = ctx.saved_tensors
        in_a, in_b, in_result = _spell_out(ctx.equation, a.ndim, b.ndim)

        def pull_back(operand: Tensor, own: str, other: Tensor, others: str) -> Tensor:
            extent = dict(zip(own, operand.shape, strict=True))
            # A broadcast index is summed over, and the gradient is constant along one that nothing else has.
            kept = "".join(index for index in extent if extent[index] != 1 and index in in_result + others)
            part = _einsum.einsum(f"{in_result},{others}->{kept}", gradient, other, **ctx.options)
            part = part.reshape([part.shape[kept.index(index)] if index in kept else 1 for index in extent])
            part = part.expand(list(extent.values()))
            if len(extent) == len(own):
                return part
            whole = operand.new_zeros(operand.shape)  # a repeated index reads only the diagonal
            strides = [sum(whole.stride(axis) for axis in range(len(own)) if own[axis] == index) for index in extent]
            return whole.as_strided_scatter(part, part.shape, strides)

        return (
            None,
            None,
            pull_back(a, in_a, b, in_b) if ctx.needs_input_grad[2] else None,
            pull_back(b, in_b, a, in_a) if ctx.needs_input_grad[3] else None,
        )


def _spell_out(equation: str, *ranks: int) -> tuple[str, str, str]:
    """A letter for each axis of a, b and the result, of an equation that the core has already accepted."""
    inputs, arrow, result = "".join(equation.split()).partition("->")
    terms = inputs.split(",")
    if not arrow:
        result = "..." + "".join(sorted(index for index in inputs if index.isalpha() and inputs.count(index) == 1))
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    widths = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    a, b = (
        term.replace("...", spare[max(widths) - width : max(widths)]) for term, width in zip(terms, widths, strict=True)
    )
    return a, b, result.replace("...", spare[: max(widths)])


def einsum(equation: str, a: Any, b: Any, allow_tf32: bool, workspace_limit: int | None) -> Any:
    options = {"allow_tf32": allow_tf32, "workspace_limit": workspace_limit}
    return _Einsum.apply(equation, options, a, b)  # type: ignore[no-untyped-call]


def norm(settings: Norm, x: Tensor, y: Tensor | None, **arrays: Tensor | None) -> tuple[Any, Any, Any]:
    if y is not None:
        raise ValueError("out: cannot be given while autograd records the call")
    if settings.mode not in ("spatial", "per_activation", "group") or settings.groups < 1:
        raise ValueError(f"no norm has mode {settings.mode!r} and {settings.groups} groups")
    _adapter.load()
    tensors = [x, *map(arrays.get, ("scale", "bias", "residual", "running_mean", "running_variance"))]
    if settings.mode == "per_activation":  # each position becomes a channel
        if settings.training and not all(t is None or t.is_contiguous() for t in tensors[-2:]):
            raise ValueError("running_mean and running_var: must be packed, to be updated in place")
        tensors = [t if t is None else t.flatten(t.ndim - x.ndim + 1) for t in tensors]
    options = _operators.NormOptions(
        group=settings.groups if settings.mode == "group" else 0,
        training=settings.training,
        momentum=settings.momentum,
        eps=settings.eps,
        activation=activation_triple(settings.activation),
    )
    result, mean, inverse_deviation = _operators.norm(options, *tensors)
    if settings.mode != "per_activation":
        return result, mean, inverse_deviation
    shape = x.shape[1:] if settings.training else (0,)
    return result.reshape(x.shape), mean.reshape(shape), inverse_deviation.reshape(shape)
