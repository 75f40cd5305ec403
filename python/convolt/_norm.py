"""Batch, group and instance norm, with the argument names of `torch.nn.functional`.

Each computes `activation(norm(input) * weight + bias + residual)`, and keeps the input's layout.
"""

from dataclasses import dataclass
from typing import Any, Generic, Literal

from ._arguments import Activation, Array, activation_triple, integer, number
from ._frameworks import call_on, mark_written, needs_gradient


@dataclass(frozen=True)
class NormGradients(Generic[Array]):
    """The gradient of each argument of the forward pass; None where that argument was."""

    input: Array
    weight: Array | None
    bias: Array | None
    residual: Array | None


@dataclass(frozen=True)
class Norm:
    """What a forward pass and its backward pass share. The arrays go by the core's names."""

    mode: str
    groups: int
    training: bool
    eps: float
    activation: Activation
    momentum: float = 0.0

    def forward(self, return_statistics: bool, **arrays: Any) -> Any:
        if return_statistics and not self.training:
            raise ValueError("return_statistics: is set, but only training computes statistics")
        if needs_gradient(*arrays.values()):
            from .torch import _gradients

            results = _gradients.norm(self, **arrays)
        else:
            wanted = ["y"] * (arrays["y"] is None) + ["mean", "inverse_deviation"] * return_statistics
            made = arrays | self._run(arrays, wanted)
            mark_written(arrays["y"])
            results = made["y"], made.get("mean"), made.get("inverse_deviation")
        return (results[0], results[1:]) if return_statistics else results[0]

    def backward(self, **arrays: Any) -> NormGradients[Any]:
        if needs_gradient(*arrays.values()):
            raise ValueError("a norm's backward pass has no gradient of its own: detach its arguments")
        names = ("x", "scale", "bias", "residual")
        wanted = [f"d{name}" for name in names if arrays[name] is not None]
        made = self._run(arrays, wanted)
        return NormGradients(made["dx"], made.get("dscale"), made.get("dbias"), made.get("dresidual"))

    def _run(self, arrays: dict[str, Any], wanted: list[str]) -> dict[str, Any]:
        function = activation_triple(self.activation)
        with call_on(**arrays) as call:
            return call.norm(self.mode, self.groups, self.training, arrays, wanted, function, self.eps, self.momentum)


def batch_norm(
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    mode: Literal["spatial", "per_activation"] = "spatial",
    residual: Array | None = None,
    activation: Activation = None,
    out: Array | None = None,
    return_statistics: bool = False,
) -> Any:
    """Normalises each channel over the batch. Training updates the running statistics in place, if they are given.

    Args:
        mode: With "per_activation", each position has its own statistics, and the vectors are (C, spatial...).
        out: Where to write the result. It may be `input` or `residual`.
        return_statistics: Returns `(result, (mean, inverse_deviation))`, as `batch_norm_backward` needs.
    """
    return Norm(mode, 1, bool(training), number("eps", eps), activation, number("momentum", momentum)).forward(
        return_statistics,
        x=input,
        y=out,
        scale=weight,
        bias=bias,
        residual=residual,
        running_mean=running_mean,
        running_variance=running_var,
    )


def group_norm(
    input: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    residual: Array | None = None,
    activation: Activation = None,
    out: Array | None = None,
    return_statistics: bool = False,
) -> Any:
    """Normalises each group of each sample's channels. The keyword arguments are those of `batch_norm`."""
    norm = Norm("group", integer("num_groups", num_groups), True, number("eps", eps), activation)
    return norm.forward(return_statistics, x=input, y=out, scale=weight, bias=bias, residual=residual)


def instance_norm(
    input: Array,
    *,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    residual: Array | None = None,
    activation: Activation = None,
) -> Array:
    """`group_norm` with a group for each channel."""
    channels = input.shape[1] if len(input.shape) > 1 else 1
    result: Array = group_norm(input, channels, weight, bias, eps, residual=residual, activation=activation)
    return result


def batch_norm_backward(
    grad_output: Array,
    input: Array,
    statistics: tuple[Array, Array],
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = True,
    eps: float = 1e-5,
    *,
    mode: Literal["spatial", "per_activation"] = "spatial",
    residual: Array | None = None,
    activation: Activation = None,
) -> NormGradients[Array]:
    """The gradients of `batch_norm`, given its arguments.

    Args:
        statistics: In training, those that the forward pass returned. Otherwise, the running mean and variance.
    """
    names = ("mean", "inverse_deviation") if training else ("running_mean", "running_variance")
    return Norm(mode, 1, bool(training), number("eps", eps), activation).backward(
        x=input, dy=grad_output, scale=weight, bias=bias, residual=residual, **dict(zip(names, statistics, strict=True))
    )


def group_norm_backward(
    grad_output: Array,
    input: Array,
    num_groups: int,
    statistics: tuple[Array, Array],
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    residual: Array | None = None,
    activation: Activation = None,
) -> NormGradients[Array]:
    """The gradients of `group_norm`, given its arguments and the statistics that it returned."""
    mean, inverse = statistics
    return Norm("group", integer("num_groups", num_groups), True, 0.0, activation).backward(
        x=input, dy=grad_output, scale=weight, bias=bias, residual=residual, mean=mean, inverse_deviation=inverse
    )
