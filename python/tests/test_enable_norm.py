"""Batch, group and instance norm under convolt.torch.enable(), by every way into them."""

import pytest
import torch
from support import DTYPES, assert_close, assert_served_like_pytorch, channels_last, served, with_gradients
from torch import nn
from torch.nn import functional as F

import convolt.torch

aten = torch.ops.aten


def operands(device, shape=(4, 6, 5, 3), dtype=torch.float32, parameters=torch.float32):
    x = (torch.randn(shape, device=device) * 2 + 1).to(dtype)
    return x, *(torch.rand(shape[1], device=device, dtype=parameters) + 0.5 for _ in range(4))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("shape", [(9, 6), (4, 6, 7), (4, 6, 5, 3), (2, 6, 3, 4, 2)])
def test_batch_norm_matches(device, shape, layout, dtype, training):
    x, weight, bias, mean, variance = operands(device, shape, dtype)
    updated = []

    def function(x, weight, bias):
        updated.append(torch.stack([mean, variance]).to(weight.dtype))
        return F.batch_norm(x, *updated[-1], weight, bias, training, 0.3)

    assert_served_like_pytorch(function, layout(x), weight, bias)
    assert_close(updated[0], updated[2])


@pytest.mark.parametrize("dtype", DTYPES)
def test_parameters_may_be_absent_or_of_the_inputs_type(device, dtype):
    x, weight, *_ = operands(device, dtype=dtype, parameters=dtype)
    assert_served_like_pytorch(lambda x: F.batch_norm(x, None, None, training=True), x)
    assert_served_like_pytorch(lambda x, w: F.batch_norm(x, None, None, w, training=True), x, weight)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_bias_needs_no_weight(device, dtype):
    """PyTorch's CUDA kernel shapes the bias's gradient like the weight, so only its CPU has these gradients."""
    x, bias, *_ = operands(device, dtype=dtype, parameters=dtype)
    function = lambda x, b: F.batch_norm(x, None, None, None, b, True)  # noqa: E731
    with served():
        ours = with_gradients(function, x, bias)
    assert ours[0].stride() == function(x, bias).stride()
    for got, want in zip(ours, with_gradients(function, x.cpu().double(), bias.cpu().double()), strict=True):
        assert got.dtype == dtype
        assert_close(got, want)


@pytest.mark.parametrize(
    "route",
    [
        lambda x, w, b, m, v: aten._native_batch_norm_legit(x, w, b, m, v, True, 0.1, 1e-5),
        lambda x, w, b, m, v: aten._native_batch_norm_legit.no_stats(x, w, b, True, 0.1, 1e-5),
        lambda x, w, b, m, v: aten._native_batch_norm_legit_no_training(x, w, b, m, v, 0.1, 1e-5),
        lambda x, w, b, m, v: aten._batch_norm_with_update(x, w, b, m, v, 0.1, 1e-5),
        lambda x, w, b, m, v: aten._batch_norm_no_update(x, w, b, m, v, 0.1, 1e-5),
    ],
)
def test_the_compilers_operators_are_served(device, route):
    x, weight, bias, *running = operands(device)
    function = lambda x, w, b: route(x, w, b, *(v.to(w, copy=True) for v in running))[0]  # noqa: E731
    with served(2):
        ours = with_gradients(function, x, weight, bias)
    # On a GPU, PyTorch's batch_norm_backward calls cuDNN's training pass even where `update` is false.
    exact = with_gradients(function, *(tensor.cpu().double() for tensor in (x, weight, bias)))
    for got, want in zip(ours, exact, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_group_and_instance_norm_match(device, layout, dtype):
    x, weight, bias, *_ = operands(device, dtype=dtype, parameters=dtype)
    assert_served_like_pytorch(lambda x, w, b: F.group_norm(x, 2, w, b), layout(x), weight, bias)
    assert_served_like_pytorch(lambda x, w, b: F.instance_norm(x, weight=w, bias=b), layout(x), weight, bias)


@pytest.mark.parametrize("forward_is_ours", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("norm", ["train", "eval", "group"])
def test_forward_and_backward_may_lie_on_different_sides_of_the_switch(device, norm, dtype, forward_is_ours):
    layer = nn.GroupNorm(2, 8, dtype=dtype) if norm == "group" else nn.BatchNorm2d(8).train(norm == "train")
    layer, x = layer.to(device), channels_last(torch.randn(4, 8, 5, 3, device=device, dtype=dtype))
    switches = [convolt.torch.enable, convolt.torch.disable][:: 1 if forward_is_ours else -1]

    def function(x):
        switches[0]()
        y = layer(x)
        switches[1]()
        return y

    want = with_gradients(layer, x)
    assert_close(with_gradients(function, x)[1], want[1])


@pytest.mark.parametrize("training", [True, False])
def test_double_backward(device, training):
    x, weight, bias, mean, variance = operands(device)

    def penalty(x, weight, bias):
        y = F.batch_norm(x, mean.to(x, copy=True), variance.to(x, copy=True), weight, bias, training)
        return torch.autograd.grad(y.sin().sum(), x, create_graph=True)[0].square().sum()

    assert_served_like_pytorch(penalty, x, weight, bias)


def test_a_cumulative_average_changes_the_momentum_on_every_call(device):
    layer, batches = nn.BatchNorm1d(3, momentum=None, device=device), torch.randn(4, 8, 3, device=device)
    with served(4):
        for batch in batches:
            layer(batch)
    assert_close(layer.running_mean, batches.mean((0, 1)))


def test_vectors_that_the_kernels_cannot_take_are_passed_on(device):
    x, weight, *_ = operands(device)
    strided = weight.repeat_interleave(2)[::2]
    want, before = torch.native_batch_norm(x, weight, None, None, None, True, 0.1, 1e-5)[0], convolt.torch.stats()
    convolt.torch.enable()
    assert_close(torch.native_batch_norm(x, strided, None, None, None, True, 0.1, 1e-5)[0], want)
    assert convolt.torch.stats()["passed_on"] == before["passed_on"] + 1
