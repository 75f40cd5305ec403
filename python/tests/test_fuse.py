"""convolt.torch.fuse: a fused model does what the model did, in fewer calls."""

import copy
import io
import itertools

import pytest
import torch
from support import assert_close, channels_last, cotangent
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import convolt.torch
from convolt.torch import _layers


class Operators(TorchDispatchMode):
    """Records the names of the operators that run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.name().rstrip("_"))
        return func(*args, **(kwargs or {}))


def operators(net, *inputs):
    with Operators() as seen:
        net(*inputs)
    return seen.names


class Block(nn.Module):
    def __init__(self, norm=nn.BatchNorm2d, activation=nn.SiLU):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), norm(4), activation())
        self.second = nn.Sequential(nn.Conv2d(4, 4, 1, bias=False), norm(4))
        self.shortcut = nn.Identity()
        self.dropout = 0.0

    def forward(self, x):
        y = self.second(self.first(x))
        y += self.shortcut(x)
        return F.dropout(F.gelu(y), self.dropout, self.training)


def perturbed(net, device):
    for module in net.modules():
        if _layers.is_norm(module):
            for tensor in (*module.parameters(), *module.buffers()):
                if tensor.is_floating_point():
                    tensor.data.uniform_(0.5, 1.5)
    return net.to(device)


def assert_equivalent(net, fused, x, share=1e-4):
    """`net` must not share its tensors with `fused`."""
    results = []
    for model, data in (fused, x), (copy.deepcopy(net).double(), x.double()):
        y = model(data)
        gradients = torch.autograd.grad(y, list(model.parameters()), cotangent(y)) if y.requires_grad else [y]
        state = [value.flatten() for value in model.state_dict().values()]
        results.append([y, torch.cat([gradient.flatten() for gradient in gradients]), torch.cat(state)])
    for got, want in zip(*results, strict=True):
        assert (got - want).norm() <= share * want.norm()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.Hardswish, nn.GELU, nn.Tanh, nn.Mish])
def test_a_block_keeps_its_results_gradients_and_statistics(device, activation, training):
    net = perturbed(Block(activation=activation), device).train(training)
    assert_equivalent(net, convolt.torch.fuse(copy.deepcopy(net)), torch.randn(3, 4, 5, 5, device=device))


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, lambda c: nn.GroupNorm(2, c), nn.InstanceNorm2d])
def test_each_norm_takes_in_the_add_and_the_activation_and_keeps_the_layout(device, norm):
    net, x = perturbed(Block(norm), device), channels_last(torch.randn(3, 4, 5, 5, device=device))
    fused = convolt.torch.fuse(copy.deepcopy(net))
    assert_equivalent(net, fused, x)
    assert fused(x).stride() == x.stride()
    assert [name for name in operators(fused, x) if name != "aten::add_.Tensor"] == [
        "aten::convolution",
        "convolt::norm",
    ] * 2


def test_inference_folds_batch_norm_into_the_convolution(device, monkeypatch):
    monkeypatch.setattr(_layers, "FOLD_FROM", 0)
    net, x = Block(), torch.randn(3, 4, 5, 5, device=device)
    net.second[0] = nn.Conv2d(4, 4, 1)
    net = perturbed(net, device).eval()
    fused = convolt.torch.fuse(copy.deepcopy(net))
    with torch.no_grad():
        assert [name for name in operators(fused, x) if "conv" in name] == ["convolt::conv"] * 2
        assert_equivalent(net, fused, x)
        with torch.autocast(device, torch.bfloat16):
            assert_close(fused(x.bfloat16()), net(x.bfloat16()))


def test_the_model_keeps_its_keys_class_and_tensors():
    net = Block()
    before = net.state_dict(keep_vars=True)
    assert convolt.torch.fuse(net) is net
    assert isinstance(net, Block)
    pairs = zip(net.state_dict(keep_vars=True).items(), before.items(), strict=True)
    assert all(ours[0] == theirs[0] and ours[1] is theirs[1] for ours, theirs in pairs)


def test_copies_and_pickles_stay_fused():
    fused, x, file = convolt.torch.fuse(Block().eval()), torch.randn(3, 4, 5, 5), io.BytesIO()
    torch.save(fused, file)
    file.seek(0)
    for other in copy.deepcopy(fused), torch.load(file, weights_only=False), convolt.torch.fuse(copy.copy(fused)):
        assert operators(other, x) == operators(fused, x)
        assert torch.equal(other(x), fused(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.first[1].eval(),
        lambda net: net.second.eval(),
        lambda net: setattr(net, "dropout", 1.0),
        lambda net: setattr(net, "shortcut", nn.Tanh()),
        lambda net: setattr(net.first[2], "negative_slope", 0.5),
        lambda net: net.second[1].register_forward_hook(lambda _module, _input, y: y * 2),
        lambda net: net.first.register_forward_hook(lambda _module, _input, y: y * 2),
    ],
)
def test_changes_made_after_fusing_take_effect(change):
    net, x = perturbed(Block(activation=nn.LeakyReLU), "cpu"), torch.randn(3, 4, 5, 5)
    fused = convolt.torch.fuse(copy.deepcopy(net))
    change(net)
    change(fused)
    assert_close(fused(x), net(x))


@pytest.mark.parametrize("training", [True, False])
def test_a_fused_model_compiles_whole(device, training, monkeypatch):
    monkeypatch.setattr(_layers, "FOLD_FROM", 0)
    net = perturbed(nn.Sequential(Block(), Block(lambda c: nn.GroupNorm(2, c))), device).train(training)
    fused = convolt.torch.fuse(copy.deepcopy(net))
    fused.compile(backend="aot_eager", fullgraph=True)
    with torch.set_grad_enabled(training):
        assert_equivalent(net, fused, torch.randn(3, 4, 5, 5, device=device))


@pytest.mark.parametrize(
    "name",
    ["timm.resnet18", "timm.regnety_002", "timm.mobilenetv2_035", "torchvision.resnet18", "torchvision.mnasnet0_5"],
)
def test_published_models_have_no_norm_or_activation_left_beside_a_convolution(device, name):
    library, model = name.split(".")
    module = pytest.importorskip(library)
    net = perturbed(module.create_model(model) if library == "timm" else module.models.get_model(model), device).eval()
    fused, x = convolt.torch.fuse(copy.deepcopy(net)), torch.randn(2, 3, 32, 32, device=device)
    assert_equivalent(net, fused, x, 1e-3)
    names = operators(fused.train(), x)
    after_norm = {following for name, following in itertools.pairwise(names) if name == "convolt::norm"}
    assert "aten::convolution" in after_norm
    assert not after_norm & {"aten::relu", "aten::hardtanh", "aten::add.Tensor"}
    assert not any("batch_norm" in name for name in names)
