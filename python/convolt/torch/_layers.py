"""Runs PyTorch's norm modules, with the layers around them, as one of convolt's kernels."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from . import _operators
from ._operators import IDENTITY, Activation, NormOptions

FOLD_FROM = 1 << 20
"""Folding a batch norm into a convolution launches a few tiny kernels, which pays from this many input elements."""

Add = Literal["y + r", "r + y", "y += r"]
"""How a model adds the residual, which decides the type and the layout of the sum where the two differ in them."""

_CHANNELS_LAST = torch.channels_last, torch.channels_last_3d

_FIXED: dict[type, Activation] = {
    nn.Identity: IDENTITY,
    nn.ReLU: ("relu", 0.0, 0.0),
    nn.Sigmoid: ("sigmoid", 0.0, 0.0),
    nn.Tanh: ("tanh", 0.0, 0.0),
    nn.SiLU: ("silu", 0.0, 0.0),
    nn.Hardswish: ("hard_swish", 0.0, 0.0),
}


def own_function(module: nn.Module, name: str = "forward") -> Any:
    """A method of the module's class, as it was before `fuse`."""
    function = getattr(type(module), name, None)
    return getattr(function, "unfused", function)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def is_called_plainly(module: nn.Module) -> bool:
    """Whether a call runs its class's `forward` and nothing else."""
    return type(module).__call__ is nn.Module.__call__ and "forward" not in module.__dict__ and not has_hooks(module)


def is_watched() -> bool:
    """Whether something that knows only PyTorch's own modules and operators is following them."""
    forward = torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks
    backward = torch_modules._global_backward_hooks or torch_modules._global_backward_pre_hooks
    return bool(forward or backward) or _operators.is_transformed()


ACTIVATION_SETTINGS = "negative_slope", "min_val", "max_val", "approximate"
"""All that `activation_of` reads."""


def activation_of(module: Any) -> Activation | None:
    """None unless the module is an activation that the kernels have."""
    kind = type(module)
    if kind is nn.LeakyReLU:
        return "leaky_relu", float(module.negative_slope), 0.0
    if kind is nn.ReLU6 or kind is nn.Hardtanh:
        return "clamp", float(module.min_val), float(module.max_val)
    if kind is nn.GELU and module.approximate == "none":
        return "gelu", 0.0, 0.0
    return _FIXED.get(kind)


def is_norm(module: nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return False
    return own_function(module) in (
        _BatchNorm.forward,
        nn.GroupNorm.forward,
        _InstanceNorm.forward,
    ) or _holds_activation(module)


def gains_alone(norm: nn.Module) -> bool:
    """A plain batch norm does not, and so keeps its class."""
    return own_function(norm) is not _BatchNorm.forward


def _holds_activation(norm: nn.Module) -> bool:
    forward = own_function(norm)
    timms = getattr(forward, "__module__", None) == "timm.layers.norm_act"
    return timms and forward.__qualname__ in ("BatchNormAct2d.forward", "GroupNormAct.forward")


def own_activation(norm: Any) -> Activation | None:
    """timm's norms hold a dropout and an activation. None if the kernels lack either."""
    if not _holds_activation(norm):
        return IDENTITY
    drop, act = norm._modules.get("drop"), norm._modules.get("act")
    plain = type(drop) is nn.Identity and act is not None and is_called_plainly(drop) and is_called_plainly(act)
    return activation_of(act) if plain else None


def is_foldable(module: Any) -> bool:
    if type(module) not in (nn.Conv1d, nn.Conv2d, nn.Conv3d) or module.padding_mode != "zeros":
        return False
    axes = module.stride, module.padding, module.dilation
    return all(type(values) is tuple and len(values) == len(module.kernel_size) for values in axes)


def _is_served(x: Tensor) -> bool:
    dense = isinstance(x, Tensor) and x.layout == torch.strided and x.device.type in ("cpu", "cuda")
    return dense and x.dtype in (torch.float32, torch.float16, torch.bfloat16)


def _can_take(norm: Any, x: Tensor) -> bool:
    """What fails here goes to PyTorch, which serves it or has its own error for it."""
    if not (_is_served(x) and 2 <= x.ndim <= 5 and x.numel() > x.shape[1]):
        return False
    if isinstance(norm, _InstanceNorm):
        batched = x.ndim == norm._get_no_batch_dim() + 1  # type: ignore[no-untyped-call]
        return batched and not norm.track_running_stats and x.numel() > x.shape[0] * x.shape[1]
    if isinstance(norm, _BatchNorm):
        norm._check_input_dim(x)  # type: ignore[no-untyped-call]
        # PyTorch's result has the strides of these inputs alone.
        return x.is_contiguous() or (x.ndim > 3 and x.is_contiguous(memory_format=_CHANNELS_LAST[x.ndim - 4]))
    return True


def _matches(residual: Any, shape: Any, x: Tensor) -> bool:
    alike = isinstance(residual, Tensor) and (residual.shape, residual.dtype, residual.device) == (
        shape,
        x.dtype,
        x.device,
    )
    return alike and residual.is_contiguous() == x.is_contiguous()


def normalise(norm: Any, x: Tensor, residual: Any = None, activation: Activation = IDENTITY, add: Add = "y + r") -> Any:
    """`activation(norm(x) + residual)`. A norm that holds an activation is given neither."""
    own = own_activation(norm)
    if own is None or not _can_take(norm, x):
        y = own_function(norm)(norm, x)
    elif residual is None or _matches(residual, x.shape, x):
        return _run_norm(norm, x, residual, activation if own == IDENTITY else own)
    else:
        y = _run_norm(norm, x, None, own)
    if residual is not None:
        y = y.add_(residual) if add == "y += r" else y + residual if add == "y + r" else residual + y
    return _operators.activate(y, activation)


def _run_norm(norm: Any, x: Tensor, residual: Tensor | None, activation: Activation) -> Tensor:
    weight, bias = norm.weight, norm.bias
    weight, bias = weight if weight is None else weight.contiguous(), bias if bias is None else bias.contiguous()
    if not isinstance(norm, _BatchNorm):
        groups = norm.num_groups if isinstance(norm, nn.GroupNorm) else x.shape[1]
        options = NormOptions(groups, True, 0.0, norm.eps, activation)
        return _operators.norm(options, x, weight, bias, residual, None, None)[0]
    momentum = norm.momentum
    if norm.training and norm.track_running_stats and norm.num_batches_tracked is not None:
        norm.num_batches_tracked.add_(1)
        if momentum is None:
            momentum = 1.0 / float(norm.num_batches_tracked)
    running = (None, None) if norm.training and not norm.track_running_stats else (norm.running_mean, norm.running_var)
    options = NormOptions(0, norm.training or running[0] is None, momentum or 0.0, norm.eps, activation)
    return _operators.norm(options, x, weight, bias, residual, *running)[0]


def convolve_and_normalise(conv: Any, norm: Any, x: Tensor, residual: Any, activation: Activation, add: Add) -> Any:
    """In inference a batch norm is a scale and a shift, which the convolution's epilogue applies."""
    own = own_activation(norm)
    frozen = not norm.training and norm.running_mean is not None and not torch.is_grad_enabled()
    possible = frozen and _is_served(x) and x.ndim == conv.weight.ndim and is_foldable(conv)
    if own is None or not (possible and (torch.compiler.is_compiling() or x.numel() >= FOLD_FROM)):
        return normalise(norm, conv(x), residual, activation, add)
    weight = conv.weight
    if torch.is_autocast_enabled(x.device.type):
        x, weight = (tensor.to(torch.get_autocast_dtype(x.device.type)) for tensor in (x, weight))
    axes = zip(x.shape[2:], conv.kernel_size, conv.stride, conv.padding, conv.dilation, strict=True)
    shape = (x.shape[0], conv.out_channels, *((i + 2 * p - d * (f - 1) - 1) // s + 1 for i, f, s, p, d in axes))
    if residual is not None and not _matches(residual, shape, x):
        return normalise(norm, conv(x), residual, activation, add)
    scale = (norm.running_var.float() + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * norm.weight
    mean = norm.running_mean if conv.bias is None else norm.running_mean.float() - conv.bias
    shift = -mean * scale if norm.bias is None else torch.addcmul(norm.bias, mean, scale, value=-1)
    geometry = conv.stride, conv.padding, conv.dilation, conv.groups
    return torch.ops.convolt.conv(
        x, weight, scale, shift, residual, *geometry, *(activation if own == IDENTITY else own)
    )
