"""Runs the same PyTorch code three ways: on convolt, on PyTorch's own kernels, and in float64."""

import contextlib

import torch

import convolt.torch

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


@contextlib.contextmanager
def served(calls=None):
    """Fails unless convolt serves the code inside, and passes nothing on."""
    before = convolt.torch.stats()["served"]
    convolt.torch.enable(strict=True)
    try:
        yield
    finally:
        convolt.torch.disable()
    count = convolt.torch.stats()["served"] - before
    assert count > 0 if calls is None else count == calls


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def assert_close(got, want, dtype=None):
    """Within a share of the largest value, which sums that cancel need."""
    scale = want.abs().max().item() if want.numel() else 0
    tolerance = TOLERANCE[dtype or got.dtype] * scale
    torch.testing.assert_close(got.double().cpu(), want.double().cpu(), rtol=0, atol=tolerance)


def cotangent(result):
    """The same values, none of them 0, in every type and on every device."""
    return (torch.randint(-4, 4, result.shape, generator=torch.Generator().manual_seed(1)) + 0.5).to(result)


def with_gradients(function, *tensors):
    """The result, then each tensor's gradient under a fixed cotangent."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    result = function(*leaves)
    return [result.detach(), *torch.autograd.grad(result, leaves, cotangent(result))]


def strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def assert_served_like_pytorch(function, *tensors):
    """The values are those of float64; the types, and the result's strides, are PyTorch's."""
    with served():
        ours = with_gradients(function, *tensors)
    theirs = with_gradients(function, *tensors)
    exact = with_gradients(function, *(tensor.double() for tensor in tensors))
    assert strides(ours[0]) == strides(theirs[0])
    for got, peer, want in zip(ours, theirs, exact, strict=True):
        assert got.dtype == peer.dtype
        assert_close(got, want, ours[0].dtype)
