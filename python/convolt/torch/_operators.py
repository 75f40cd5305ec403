"""convolt's fused operators as PyTorch needs to know them: their gradients, and their shapes for the compiler."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

Activation = tuple[str, float, float]
"""A name, then leaky ReLU's slope or clamp's limits."""

IDENTITY: Activation = ("identity", 0.0, 0.0)

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": functional.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "hard_swish": functional.hardswish,
}


def activate(x: Tensor, activation: Activation) -> Tensor:
    """Applies an activation with PyTorch's own operators."""
    name, low, high = activation
    if name == "leaky_relu":
        return functional.leaky_relu(x, low)
    if name == "clamp":
        return functional.hardtanh(x, low, high)
    if name not in _PLAIN:
        raise ValueError(f"activation: is {name!r}, but must be one of {', '.join(_PLAIN)}, leaky_relu, clamp")
    return _PLAIN[name](x)


def is_transformed() -> bool:
    """Whether `torch.func`, forward-mode gradients, a trace or an export would lose a fused operator's gradient."""
    traced: bool = torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
    return (
        traced
        or torch.compiler.is_exporting()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


class NormOptions(NamedTuple):
    """`group` is the number of groups, or 0 for batch norm."""

    group: int
    training: bool
    momentum: float
    eps: float
    activation: Activation


class _Norm(torch.autograd.Function):
    """Saves the input but not the result: the backward kernel recomputes the activation's input."""

    @staticmethod
    def forward(
        ctx: Any,
        options: NormOptions,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
    ) -> Any:
        group, training, momentum, eps, activation = options
        y, mean, inverse_deviation = torch.ops.convolt.norm.default(
            x, weight, bias, residual, running_mean, running_var, group, training, momentum, eps, *activation
        )
        ctx.options = options
        ctx.residual_matters = residual is not None and activation[0] != "identity"
        running: Any = None, None
        if not training and running_mean is not None and running_var is not None and any(ctx.needs_input_grad):
            running = running_mean.clone(), running_var.clone()  # a training pass may come before the backward one
        ctx.save_for_backward(
            x, weight, bias, residual if ctx.residual_matters else None, *running, mean, inverse_deviation
        )
        ctx.mark_non_differentiable(mean, inverse_deviation)
        ctx.set_materialize_grads(False)
        return y, mean, inverse_deviation

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: Tensor | None) -> Any:
        if gradient is None:
            return (None,) * 7
        group, training, _momentum, eps, activation = ctx.options
        wanted = ctx.needs_input_grad[1:5]
        own_gradient = wanted[3] and ctx.residual_matters
        if torch.is_grad_enabled():
            dx, dweight, dbias, dresidual = _differentiable_gradients(ctx.options, gradient, *ctx.saved_tensors)
        else:
            dx, dweight, dbias, dresidual = torch.ops.convolt.norm_backward.default(
                gradient, *ctx.saved_tensors, group, training, eps, *activation, wanted[:3], own_gradient
            )
        return None, dx, dweight, dbias, gradient if wanted[3] and not own_gradient else dresidual, None, None


def _differentiable_gradients(options: NormOptions, gradient: Tensor, *saved: Any) -> list[Tensor | None]:
    """For `create_graph=True`: the same layers again, from operators whose gradients have gradients."""
    # Views, so that one operand's gradient takes in no path through another.
    x, weight, bias, residual = operands = [None if tensor is None else tensor.view_as(tensor) for tensor in saved[:4]]
    assert x is not None
    if options.group:
        scale, shift = (None if tensor is None else tensor.float() for tensor in (weight, bias))
        y = functional.group_norm(x.float(), options.group, scale, shift, options.eps)
    else:
        y = functional.batch_norm(x, saved[4], saved[5], weight, bias, options.training, 0.0, options.eps)
    y = activate(y if residual is None else y + residual, options.activation).to(x.dtype)
    wanted = [tensor for tensor in operands if tensor is not None and tensor.requires_grad]
    found = iter(torch.autograd.grad(y, wanted, gradient, create_graph=True) if wanted else ())
    return [next(found) if tensor is not None and tensor.requires_grad else None for tensor in operands]


def norm(options: NormOptions, *tensors: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Takes x, weight, bias, residual and the running mean and variance; gives y and the saved statistics."""
    return _Norm.apply(options, *tensors)  # type: ignore[no-untyped-call,no-any-return]


def register_shapes() -> None:
    """Tells the compiler what the adapter's operators return."""

    def conv(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
        _scale, _shift, _residual, stride, padding, dilation, groups, *_ = rest
        return torch.convolution(x, weight, None, stride, padding, dilation, False, [0] * len(stride), groups)

    def forward(x: Tensor, *rest: Any) -> Any:
        group, training = rest[5:7]
        shape = (x.shape[0], group) if group else (x.shape[1] if training else 0,)
        return torch.empty_like(x), *(x.new_empty(shape, dtype=torch.float32) for _ in range(2))

    def backward(_gradient: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any) -> Any:
        likes, wanted = (x, weight, bias, x), (*rest[-2], rest[-1])
        return tuple(
            torch.empty_like(like) if want and like is not None else None
            for like, want in zip(likes, wanted, strict=True)
        )

    for name, function in ("conv", conv), ("norm", forward), ("norm_backward", backward):
        torch.library.register_fake(f"convolt::{name}", function)
