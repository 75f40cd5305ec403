"""The functions on DLPack arrays."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support import DTYPES, assert_close, channels_last, cotangent, with_gradients
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

import convolt


def cupy_array(array):
    return pytest.importorskip("cupy").asarray(array)


def jax_array(array):
    return pytest.importorskip("jax.numpy").asarray(array)


def on_host(array):
    return torch.tensor(array.tolist())


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, cupy_array, jax_array])
def test_each_library_gets_its_own_kind_of_array_back(convert):
    x, w, bias = torch.randn(8, 4, 20, 20), torch.randn(6, 4, 3, 3), torch.randn(6)
    arrays = [convert(tensor.numpy()) for tensor in (x, w, bias)]
    y = convolt.conv(*arrays, padding=1)
    assert type(y) is type(arrays[0])
    want = F.conv2d(x, w, bias, padding=1)
    assert_close(on_host(y), want)
    dw = convolt.conv_backward_weights(arrays[0], w.shape, y, padding=1)
    assert_close(on_host(dw), torch.nn.grad.conv2d_weight(x, w.shape, want, padding=1))
    assert_close(on_host(convolt.group_norm(y, 2)), F.group_norm(want, 2))


def test_the_package_works_without_pytorch():
    program = """
import sys, numpy, convolt
assert convolt.conv(numpy.ones((1, 2, 4), "f"), numpy.ones((1, 2, 3), "f")).tolist() == [[[6, 6]]]
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_numpy_views_are_read_where_they_lie():
    image = np.random.default_rng(0).standard_normal((2, 7, 9, 4)).astype(np.float16).transpose(0, 3, 1, 2)
    read_only = np.broadcast_to(np.float16(0.5), (3, 4, 2, 2))
    y = convolt.conv(image[:, :, 1:, ::2], read_only)
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
    assert_close(
        torch.from_numpy(y), F.conv2d(torch.from_numpy(image).float()[:, :, 1:, ::2], torch.full((3, 4, 2, 2), 0.5))
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("workspace_limit", [None, 0])
def test_every_pass_of_a_convolution(device, dtype, workspace_limit):
    x, w = (torch.randn(shape, device=device, dtype=dtype) for shape in [(2, 4, 9, 8), (6, 2, 3, 2)])
    geometry = {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "groups": 2}
    options = geometry | {"workspace_limit": workspace_limit}
    y = convolt.conv(channels_last(x), w, **options)
    assert y.is_contiguous(memory_format=torch.channels_last)
    wide = [tensor.double() for tensor in (x, w, y)]
    assert_close(y, F.conv2d(*wide[:2], **geometry))
    dx = torch.nn.grad.conv2d_input(x.shape, wide[1], wide[2], **geometry)
    assert_close(convolt.conv_backward_data(x.shape, w, y, **options), dx)
    assert_close(convolt.conv_transpose(y, w, **options), dx)
    dw = torch.nn.grad.conv2d_weight(wide[0], w.shape, wide[2], **geometry)
    assert_close(convolt.conv_backward_weights(x, w.shape, y, **options), dw)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_same_padding_unbatched_input_and_the_epilogue(device):
    x, w, bias, skip = (torch.randn(shape, device=device) for shape in [(3, 7, 6), (4, 3, 2, 3), 4, (4, 7, 6)])

    def ours(x, w, bias, skip):
        return convolt.conv(x, w, bias, padding="same", residual=skip, activation=("leaky_relu", 0.25))

    want = with_gradients(lambda *t: F.leaky_relu(F.conv2d(*t[:3], padding="same") + t[3], 0.25), x, w, bias, skip)
    assert_close(ours(x, w, bias, skip), want[0])
    for got, expected in zip(with_gradients(ours, x, w, bias, skip), want, strict=True):
        assert_close(got, expected)


def second_order(function):
    def penalty(*tensors):
        gradients = torch.autograd.grad(function(*tensors).sin().sum(), tensors, create_graph=True)
        return sum(gradient.square().sum() for gradient in gradients)

    return penalty


@pytest.mark.parametrize(
    ("ours", "theirs", "shapes"),
    [
        (convolt.conv, F.conv1d, [(2, 3, 6), (4, 3, 2)]),
        (
            lambda x, w: convolt.conv_transpose(x, w, stride=2),
            lambda x, w: F.conv_transpose1d(x, w, stride=2),
            [(2, 3, 6), (3, 4, 3)],
        ),
        (lambda a, b: convolt.einsum("ik,kj", a, b), torch.matmul, [(3, 4), (4, 5)]),
        (
            lambda x, w: convolt.group_norm(x, 2, w, activation="silu"),
            lambda x, w: F.silu(F.group_norm(x, 2, w)),
            [(2, 4, 5), 4],
        ),
    ],
)
def test_gradients_have_gradients(device, ours, theirs, shapes):
    tensors = [torch.randn(shape, device=device) for shape in shapes]
    exact = with_gradients(second_order(theirs), *(tensor.double() for tensor in tensors))
    for got, want in zip(with_gradients(second_order(ours), *tensors), exact, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("ikc,jkc->ijc", (3, 4, 5), (6, 4, 5)),
        ("...ij, ...jk -> ...ik", (2, 1, 3, 4), (5, 4, 6)),
        ("b...a,aB", (2, 3, 4), (4, 5)),
        ("ij,jk->ik", (3, 1), (4, 5)),
        ("ijx,jk->ki", (3, 4, 2), (4, 5)),
        ("iij,jk->ik", (3, 3, 4), (4, 5)),
        ("i,j->ij", (3,), (4,)),
        ("i,i->", (7,), (7,)),
        (",ij->ji", (), (2, 3)),
        ("ik,kj->ij", (3, 0), (0, 2)),
    ],
)
def test_einsum_and_its_gradients(device, equation, a, b):
    tensors = [torch.randn(shape, device=device) for shape in (a, b)]
    exact = with_gradients(lambda *t: torch.einsum(equation, *t), *(tensor.double() for tensor in tensors))
    for got, want in zip(with_gradients(lambda *t: convolt.einsum(equation, *t), *tensors), exact, strict=True):
        assert_close(got, want)
    arrays = [tensor.cpu().numpy() for tensor in tensors]
    assert_close(torch.from_numpy(convolt.einsum(equation, *arrays)), exact[0])


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("mode", ["spatial", "per_activation"])
def test_batch_norm_forward_and_backward(device, mode, training):
    x, skip = torch.randn(2, 6, 3, 4, device=device)
    weight, bias, *running = torch.rand((4, 3) if mode == "spatial" else (4, 3, 4), device=device) + 0.5
    their_running = [vector.double().flatten() for vector in running]
    options = {"training": training, "mode": mode, "activation": "silu"}

    def theirs(x, weight, bias, skip):
        flat = x if mode == "spatial" else x.flatten(1)
        return F.silu(F.batch_norm(flat, *their_running, weight.flatten(), bias.flatten(), training).view_as(x) + skip)

    def recorded(x, weight, bias, skip):
        return convolt.batch_norm(x, *(vector.clone() for vector in running), weight, bias, residual=skip, **options)

    want = with_gradients(theirs, *(tensor.double() for tensor in (x, weight, bias, skip)))
    by_autograd = with_gradients(recorded, x, weight, bias, skip)
    y = convolt.batch_norm(x, *running, weight, bias, residual=skip, return_statistics=training, **options)
    y, statistics = y if training else (y, running)
    found = convolt.batch_norm_backward(cotangent(y), x, statistics, weight, bias, residual=skip, **options)
    for results in by_autograd, (y, found.input, found.weight, found.bias, found.residual):
        for got, expected in zip(results, want, strict=True):
            assert_close(got, expected)
    assert_close(running[1].flatten(), their_running[1])


def test_group_and_instance_norm_keep_the_layout(device):
    x, weight = channels_last(torch.randn(2, 4, 3, 5, 2, device=device)), torch.randn(4, device=device)
    want = with_gradients(lambda x, w: F.group_norm(x, 2, w), x.double(), weight.double())
    y, statistics = convolt.group_norm(x, 2, weight, return_statistics=True)
    found = convolt.group_norm_backward(cotangent(y), x, 2, statistics, weight)
    for got, expected in zip((y, found.input, found.weight), want, strict=True):
        assert_close(got, expected)
    y = convolt.instance_norm(x, weight=weight)
    assert y.stride() == x.stride()
    assert_close(y, F.instance_norm(x, weight=weight))


def test_a_norm_runs_in_place():
    x = np.random.default_rng(0).standard_normal((4, 3, 5), np.float32)
    want = F.batch_norm(torch.tensor(x), None, None, training=True)
    assert convolt.batch_norm(x, None, None, training=True, out=x) is x
    assert_close(torch.from_numpy(x), want)


def test_autograd_knows_when_a_saved_tensor_is_overwritten():
    y = torch.randn(2, 4, 3, requires_grad=True).exp()
    with torch.no_grad():
        convolt.group_norm(y, 2, out=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_trace_or_a_tangent_is_refused_rather_than_lost():
    x, w = torch.randn(2, 4, 5), torch.randn(4, 4, 3)
    with pytest.raises(RuntimeError, match="would miss"):
        torch.jit.trace(convolt.conv, (x, w))
    with pytest.raises(RuntimeError, match="would miss"):
        make_fx(lambda x, w: convolt.conv(x, w))(x, w)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="would miss"):
        convolt.conv(forward_ad.make_dual(x, x), w)


def test_a_recorded_call_refuses_what_a_plain_one_does():
    x, strided = torch.randn(2, 4, 5, requires_grad=True), torch.ones(5, 4).T
    with pytest.raises(ValueError, match="packed"):
        convolt.batch_norm(x, strided, strided.clone(), training=True, mode="per_activation")
    with pytest.raises(ValueError, match="bias"):
        convolt.conv(x, torch.randn(4, 4, 3), torch.ones(2, 2))


X, W, V = np.ones((2, 4, 6, 6), np.float32), np.ones((4, 4, 3, 3), np.float32), np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: convolt.conv(X, W, groups=3), ValueError, "groups"),
        (lambda: convolt.conv(X, W, stride=0), ValueError, "stride"),
        (lambda: convolt.conv(X, W, stride=1.5), TypeError, "stride: is 1.5"),
        (lambda: convolt.conv(X, W, stride=2, padding="same"), ValueError, "stride: is 2"),
        (lambda: convolt.conv(X, W, padding="same", padding_end=3), ValueError, "padding_end: is 3"),
        (lambda: convolt.conv_transpose(X, W, output_padding=None), TypeError, "output_padding: is None"),
        (lambda: convolt.conv(X, W, groups=1.0), TypeError, "groups: is 1.0"),
        (lambda: convolt.conv(X, W, activation=torch.relu), TypeError, "activation: is"),
        (lambda: convolt.batch_norm(X, V, V, momentum=None), TypeError, "momentum: is None"),
        (lambda: convolt.conv(X, W, V[:3]), ValueError, "bias: is 3"),
        (lambda: convolt.conv(X, W, activation="swish"), ValueError, "'swish'.*silu"),
        (lambda: convolt.conv(X, W, activation="clamp"), ValueError, "clamp takes 2 numbers"),
        (lambda: convolt.conv(X.astype(float), W), ValueError, "input: is an array of float64"),
        (lambda: convolt.conv(X, W.astype(np.float16)), ValueError, "f16.*f32"),
        (lambda: convolt.conv(X[:, :, ::-1], W), ValueError, "negative"),
        (lambda: convolt.conv(X, torch.from_numpy(W)), TypeError, "weight: is a torch.Tensor"),
        (lambda: convolt.conv([1.0], W), TypeError, "input: is a list"),
        (lambda: convolt.conv(X, None), TypeError, "weight"),
        (lambda: convolt.conv_backward_data((2, 4, 7, 7), W, X), ValueError, "2x4x6x6"),
        (lambda: convolt.einsum("ij,jk->iz", X[0, 0], X[0, 0]), ValueError, "z"),
        (lambda: convolt.einsum("ij,jk", X[0, 0], W[0, 0]), ValueError, "'j' has extent 3"),
        (lambda: convolt.batch_norm(X, None, None), ValueError, "running_mean: is missing"),
        (lambda: convolt.batch_norm(X, V, V, V[:3]), ValueError, "has sizes 3"),
        (lambda: convolt.batch_norm(X, np.broadcast_to(V, 4), V.copy(), training=True), ValueError, "writable"),
        (lambda: convolt.group_norm(X[:, :, 1:], 2, out=X[:, :, :-1]), ValueError, "overlap"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert (X == 1).all()
