"""Convolution under convolt.torch.enable(), by every way into it."""

import random
from functools import partial

import pytest
import torch
from support import DTYPES, assert_close, assert_served_like_pytorch, channels_last, served, strides, with_gradients
from torch import nn
from torch.nn import functional as F

LAYERS = {
    "1d": (partial(F.conv1d, stride=2, padding=1), (2, 6, 17), (4, 6, 3), 4),
    "2d": (partial(F.conv2d, padding=(1, 2), dilation=(1, 2)), (2, 8, 9, 7), (16, 8, 3, 3), 16),
    "depthwise": (partial(F.conv2d, padding=1, groups=8), (2, 8, 9, 7), (8, 1, 3, 3), 8),
    "3d": (partial(F.conv3d, groups=2), (2, 4, 4, 5, 6), (6, 2, 2, 3, 1), 6),
    "transposed": (partial(F.conv_transpose2d, stride=2, output_padding=1, groups=2), (2, 4, 5, 4), (4, 3, 3, 3), 6),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("layer", LAYERS)
def test_every_pass_matches(device, layer, layout, dtype):
    function, *shapes = LAYERS[layer]
    x, w, bias = (torch.randn(shape, dtype=dtype, device=device) for shape in shapes)
    assert_served_like_pytorch(function, layout(x), w, bias)


def test_results_have_pytorchs_strides_whatever_the_operands_have(device):
    choose = random.Random(0)

    def tensor(*shape):
        order = choose.choice(
            [range(len(shape)), [0, *range(2, len(shape)), 1], choose.sample(range(len(shape)), len(shape))]
        )
        step = choose.choice([1, 1, 2])
        stored = torch.randn([shape[axis] for axis in order] + [step], device=device)[..., 0]
        return stored.movedim(list(range(len(shape))), list(order))

    for _ in range(150 if device == "cpu" else 12):
        rank, groups, transposed = choose.randint(1, 3), choose.choice([1, 2]), choose.random() < 0.3
        c, k, taps = choose.choice([1, 4]), choose.choice([1, 3]), choose.choice([1, 3])
        x = tensor(choose.choice([1, 2]), c * groups, *(choose.choice([taps, 6]) for _ in range(rank)))
        w = tensor(*((c * groups, k) if transposed else (k * groups, c)), *[taps] * rank)
        arguments = (None, [choose.randint(1, 2)], [0], [1], transposed, [0], groups)
        want = torch.convolution(x, w, *arguments)
        with served(1):
            got = torch.convolution(x, w, *arguments)
        assert strides(got) == strides(want), (x.shape, x.stride(), w.shape, w.stride(), arguments)
        assert_close(got, want)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_padding_modes_and_unbatched_input(device, mode):
    layer = nn.Conv2d(3, 4, (2, 3), padding="same", padding_mode=mode, device=device)
    call = lambda x, w, bias: layer._conv_forward(x, w, bias)  # noqa: E731
    assert_served_like_pytorch(call, torch.randn(3, 6, 5, device=device), layer.weight, layer.bias)


def test_sliced_operands_and_an_expanded_gradient(device):
    x = torch.randn(2, 7, 9, 9, device=device)[:, 1::2, 1:, 2:]
    w, bias = torch.randn(4, 3, 3, 3, device=device), torch.randn(8, device=device)[::2]
    assert_served_like_pytorch(lambda *tensors: F.conv2d(*tensors).sum(), x, w, bias)


def test_an_empty_batch_gives_zero_gradients(device):
    x, w, bias = (torch.randn(shape, device=device) for shape in [(0, 3, 5, 5), (4, 3, 3, 3), 4])
    with served(2):
        y, dx, dw, dbias = with_gradients(F.conv2d, x, w, bias)
    assert (y.shape, dx.shape) == ((0, 4, 3, 3), x.shape)
    assert torch.equal(dw, torch.zeros_like(w))
    assert torch.equal(dbias, torch.zeros_like(bias))


@pytest.mark.parametrize("layer", ["1d", "depthwise", "3d", "transposed"])
def test_double_backward(device, layer):
    function, *shapes = LAYERS[layer]

    def penalty(*tensors):
        gradients = torch.autograd.grad(function(*tensors).square().sum(), tensors, create_graph=True)
        return sum(gradient.square().sum() for gradient in gradients)

    assert_served_like_pytorch(penalty, *(torch.randn(shape, device=device) for shape in shapes))


def test_the_gradient_functions_take_a_stand_in_for_the_unknown(device):
    x, w, dy = (torch.randn(shape, device=device) for shape in [(2, 3, 6, 6), (4, 3, 3, 3), (2, 4, 4, 4)])
    both = lambda: (nn.grad.conv2d_input(x.shape, w, dy), nn.grad.conv2d_weight(x, w.shape, dy))  # noqa: E731
    with served(2):
        ours = both()
    for got, want in zip(ours, both(), strict=True):
        assert_close(got, want)


def test_a_misaligned_tensor_does_not_get_an_aligned_ones_plan(device):
    memory, w = torch.randn(2 * 16 * 8 * 8 + 1, device=device), torch.randn(16, 16, 3, 3, device=device)
    for x in memory[:-1], memory[1:]:
        assert_served_like_pytorch(F.conv2d, x.view(2, 8, 8, 16).movedim(-1, 1), w)


def test_complex_numbers_are_three_real_convolutions(device):
    x, w = (torch.randn(shape, dtype=torch.complex64, device=device) for shape in [(1, 2, 5, 5), (3, 2, 3, 3)])
    with served(3):
        got = F.conv2d(x, w)
    assert_close(torch.view_as_real(got), torch.view_as_real(F.conv2d(x, w)))


def test_vmap(device):
    x, w = torch.randn(2, 3, 6, 6, device=device), torch.randn(5, 4, 3, 3, 3, device=device)
    assert_served_like_pytorch(torch.vmap(F.conv2d, in_dims=(None, 0)), x, w)
