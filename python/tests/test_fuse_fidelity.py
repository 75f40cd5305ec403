"""convolt.torch.fuse leaves out nothing that a model's Python does, and freezes nothing that it reads."""

import collections
import copy
import importlib
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from support import assert_close, channels_last, cotangent
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import convolt.torch
from convolt.torch import _layers

SETTINGS = {"gain": 1.0}


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(_ctx, gradient):
        return -gradient


@torch.no_grad()
def gate(x):
    return x.sigmoid()


class Overwrite(nn.Module):
    def forward(self, x):
        return x.relu_()


class Base(nn.Module):
    gain = 1.0

    def __init__(self):
        super().__init__()
        self.conv, self.other, self.norm = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)
        self.overwrite, self.drop, self.activation = Overwrite(), nn.Dropout(0.0), F.relu
        self.register_buffer("mask", None)
        self._gain, self.gains, self.calls, self.seen = 1.0, [1.0], torch.zeros(()), {}
        self.generator = np.random.default_rng(0)

    def body(self, x):
        return self.activation(self.norm(self.conv(x)))

    def forward(self, x):
        y = F.dropout(self.body(x), self.drop.p, self.training) * self.gain * self._gain
        self.calls.add_(1)
        if self.mask is not None:
            y = y * self.mask
        return y + self.extra if hasattr(self, "extra") else y


class Reverses(Base):
    def forward(self, x):
        return Reverse.apply(self.body(x))


class Gates(Base):
    def forward(self, x):
        return self.body(x) * gate(self.other(x))


class Checkpoints(Base):
    def forward(self, x):
        return checkpoint(self.body, x, use_reentrant=False)


class ReadsContainers(Base):
    def forward(self, x):
        return self.body(x) * self.gains[0] * SETTINGS["gain"]


class Remembers(Base):
    def forward(self, x):
        self.last = self.body(x)
        return self.last


class Updates(Base):
    def forward(self, x):
        y = self.body(x)
        self.seen.update(y=y)
        return y


class Branches(Base):
    def forward(self, x):
        return self.body(x) if x.sum() > 0 else self.other(x)


class AsksForAType(Base):
    def forward(self, x):
        return self.body(x) * (2 if x.dtype is torch.float32 else 3)


class Draws(Base):
    def forward(self, x):
        return self.body(x) * (2 if torch.rand(()) < 0.5 else 1)


class DrawsInNumPy(Base):
    def forward(self, x):
        return self.body(x) * self.generator.uniform()


class TakesAMask(Base):
    def forward(self, x, mask=None):
        return self.body(x) * (1 if mask is None else mask)


class CountsFromASize(Base):
    def forward(self, x):
        before = x.size(0)
        size = before
        size += 1
        total = 0
        total += self.body(x)
        return total * size + before


class OverwritesAView(Base):
    def forward(self, x):
        x = x * 1
        view = x.flatten(1)
        y = self.norm(x)
        return (y + self.overwrite(view).view(3, 4, 5, 5)).detach() * self.other(x)


class OverwritesTheResidual(Base):
    def forward(self, x):
        residual = self.other(x)
        y = F.relu(self.norm(self.conv(x)) + residual)
        residual += y
        return residual


class AddsToAnAlias(Base):
    def forward(self, x):
        total = x * 1
        alias = total
        total += self.norm(self.other(x))
        return self.body(alias)


class AddsAVector(Base):
    def forward(self, x):
        return F.relu(self.norm(self.conv(x)) + self.other(x.mean((2, 3), keepdim=True)))


class SharesItsNorm(Base):
    def forward(self, x):
        return F.relu(self.norm(x) + self.norm(self.other(x)))


def observe(net, seed):
    """All that one training step leaves behind."""
    torch.manual_seed(seed)
    y = net(torch.randn(3, 4, 5, 5))
    gradients = torch.autograd.grad(y, list(net.parameters()), cotangent(y), materialize_grads=True)
    state = [net.calls, *net.seen.values(), getattr(net, "last", y)]
    return torch.cat([tensor.detach().float().flatten() for tensor in (y, *gradients, *net.buffers(), *state)])


@pytest.mark.parametrize("kind", [Base, *Base.__subclasses__()])
def test_a_forward_does_all_that_it_did(kind):
    net = kind()
    fused = convolt.torch.fuse(copy.deepcopy(net))
    for seed in range(4):
        assert_close(observe(fused, seed), observe(net, seed))


@pytest.mark.parametrize("kind", [Base, ReadsContainers])
@pytest.mark.parametrize(
    "change",
    [
        lambda net, _: setattr(net, "_gain", 0.25),
        lambda net, _: setattr(net, "gain", 0.25),
        lambda net, _: setattr(net, "extra", 1.0),
        lambda net, _: setattr(net, "mask", torch.zeros(1)),
        lambda net, _: setattr(net, "activation", F.silu),
        lambda net, _: setattr(net.drop, "p", 0.5),
        lambda net, _: setattr(net, "body", net.other),
        lambda net, _: setattr(net.norm, "forward", torch.sin),
        lambda net, _: net.gains.insert(0, 0.25),
        lambda net, _: nn.utils.parametrize.register_parametrization(net.norm, "weight", nn.Softplus()),
        lambda _, patch: patch.setattr(Base, "gain", 0.25),
        lambda _, patch: patch.setattr(Base, "body", lambda self, x: self.other(x)),
        lambda _, patch: patch.setitem(SETTINGS, "gain", 0.25),
    ],
)
def test_whatever_forward_reads_may_change_after_fusing(kind, change, monkeypatch):
    net = kind()
    fused = convolt.torch.fuse(copy.deepcopy(net))
    change(net, monkeypatch)
    change(fused, monkeypatch)
    assert_close(observe(fused, 0), observe(net, 0))


def layers():
    return nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU())


def test_hooks_stay_connected():
    net, x, seen = layers(), torch.randn(3, 4, 5, 5), collections.Counter()
    own = net[1].register_forward_hook(lambda *_: seen.update(["own"]))
    convolt.torch.fuse(net)(x)
    own.remove()
    convolt.torch.fuse(net)
    with nn.modules.module.register_module_forward_hook(lambda *_: seen.update(["global"])):
        net(x)
    assert seen == {"own": 1, "global": 4}


def test_a_feature_extractor_that_collects_by_hooks_returns_its_features():
    net = pytest.importorskip("timm").create_model("resnet10t", features_only=True, feature_cls="hook")
    assert len(convolt.torch.fuse(net)(torch.randn(2, 3, 32, 32))) == 5


def test_a_source_file_that_was_edited_after_its_import_is_not_believed(tmp_path, monkeypatch):
    source = (
        "import torch\nclass Net(torch.nn.Sequential):\n  def forward(self, x):\n    return self[0](x).relu() * 2\n"
    )
    (tmp_path / "edited.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    net, x = importlib.import_module("edited").Net(nn.BatchNorm1d(4)), torch.randn(8, 4)
    (tmp_path / "edited.py").write_text(source.replace("* 2", "* 30"))
    assert_close(convolt.torch.fuse(copy.deepcopy(net))(x), net(x))


def test_modules_that_cannot_be_copied_or_subclassed_run_as_before():
    class Registered(nn.Sequential):
        def __init_subclass__(cls, *, name):
            cls.name = name

    net = nn.Sequential(torch.jit.script(layers()), Registered(*layers()), torch.fx.symbolic_trace(layers()))
    net.lock, x = threading.Lock(), torch.randn(3, 4, 5, 5)
    want = net(x)
    assert_close(convolt.torch.fuse(net)(x), want)


def test_a_pickled_model_runs_in_another_process(tmp_path):
    torch.save(convolt.torch.fuse(layers()), tmp_path / "net.pt")
    code = "import sys, torch; print(torch.load(sys.argv[1], weights_only=False)(torch.ones(2, 4, 3, 3)).shape)"
    assert "[2, 4, 3, 3]" in subprocess.check_output([sys.executable, "-c", code, tmp_path / "net.pt"], text=True)


def test_an_exported_model_has_its_gradients():
    net, x = layers(), torch.randn(3, 4, 5, 5)
    exported = torch.export.export(convolt.torch.fuse(copy.deepcopy(net)), (x,)).module()
    x.requires_grad_()
    assert_close(*(torch.autograd.grad(model(x), x, cotangent(x))[0] for model in (exported, net)))


def test_a_batch_norm_keeps_its_class_and_a_later_subclass_is_heeded():
    net, x = convolt.torch.fuse(layers().extend([nn.GroupNorm(2, 4), nn.ReLU()])), torch.randn(3, 4, 5, 5)
    assert type(net[1]) is nn.BatchNorm2d
    want = 2 * net(x)

    class Doubled(type(net[3])):
        def forward(self, x):
            return 2 * super().forward(x)

    net[3].__class__ = Doubled
    assert_close(net(x), want)
    assert_close(convolt.torch.fuse(copy.deepcopy(net))(x), want)


def test_a_training_pass_does_not_disturb_an_earlier_frozen_ones_gradient():
    net, x = layers().eval(), torch.randn(3, 4, 5, 5, requires_grad=True)
    fused = convolt.torch.fuse(copy.deepcopy(net))
    y = fused(x)
    fused.train()(10 * x + 5)
    assert_close(*(torch.autograd.grad(result, x, cotangent(x))[0] for result in (y, net(x))))


class AddsInPlace(nn.Sequential):
    def forward(self, x, skip):
        y = self[0](x)
        y += skip
        return y.relu()


class AddsSecond(nn.Sequential):
    def forward(self, x, skip):
        return (skip + self[0](x)).relu()


@pytest.mark.parametrize("kind", [AddsInPlace, AddsSecond])
@pytest.mark.parametrize("vary", [channels_last, torch.Tensor.bfloat16, lambda x: x.transpose(2, 3)])
def test_a_result_has_the_type_and_the_strides_that_it_had(kind, vary):
    net, skip = kind(nn.BatchNorm2d(4)), torch.randn(3, 4, 5, 5)
    got, want = (model(vary(2 * skip), skip) for model in (convolt.torch.fuse(copy.deepcopy(net)), net))
    assert (got.dtype, got.stride()) == (want.dtype, want.stride())
    assert_close(got, want)


@pytest.mark.parametrize("name", ["in", "graph", 'a") or ("b', "conv-1"])
def test_a_layer_may_have_any_name(name, monkeypatch):
    monkeypatch.setattr(_layers, "FOLD_FROM", 0)
    net, x = (
        nn.Sequential(collections.OrderedDict(zip((name, "b", "c"), layers(), strict=True))),
        torch.randn(3, 4, 5, 5),
    )
    net[0].stride = 2
    with torch.no_grad():
        assert_close(convolt.torch.fuse(copy.deepcopy(net.eval()))(x), net(x))


def tangent(net, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(net(forward_ad.make_dual(x, x))).tangent


@pytest.mark.parametrize(
    "transform",
    [
        tangent,
        lambda net, x: torch.func.jvp(net, (x,), (x,))[1],
        lambda net, x: torch.func.grad(lambda x: net(x).square().sum())(x),
        lambda net, x: torch.vmap(net)(x[:, None]),
        lambda net, x: torch.jit.trace(net, x)(2 * x),
        lambda net, x: torch.export.export(net, (x,), dynamic_shapes=({0: torch.export.Dim("n")},)).module()(x[:2]),
    ],
)
def test_transforms_see_the_whole_model(transform, monkeypatch):
    monkeypatch.setattr(_layers, "FOLD_FROM", 250)
    net, x = layers().eval(), torch.randn(3, 4, 5, 5)
    with torch.no_grad():
        assert_close(transform(convolt.torch.fuse(copy.deepcopy(net)), x), transform(net, x))
