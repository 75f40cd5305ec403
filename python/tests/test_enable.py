"""The switch itself, and whole models under PyTorch's many modes."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch._inductor.config
from support import assert_close, channels_last, served, with_gradients
from torch import nn
from torch.nn import functional as F

import convolt.torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def network(device):
    layers = [nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.SiLU(), nn.Conv2d(8, 8, 3, groups=8)]
    return nn.Sequential(*layers, nn.GroupNorm(2, 8), nn.ConvTranspose2d(8, 4, 2, 2)).to(device)


def step(net, x):
    y = net(x)
    return [y.detach(), *torch.autograd.grad(y.float().square().sum(), list(net.parameters()))]


def assert_same_step(ours, theirs, dtype=torch.float32):
    for got, want in zip(ours, theirs, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, dtype)


def test_other_types_are_passed_on_and_counted(device):
    x, w = torch.randn(1, 2, 5, device=device).double(), torch.randn(3, 2, 2, device=device).double()
    want, before = F.conv1d(x, w), convolt.torch.stats()
    convolt.torch.enable()
    assert torch.equal(F.conv1d(x, w), want)
    after = convolt.torch.stats()
    assert (after["served"], after["passed_on"]) == (before["served"], before["passed_on"] + 1)
    assert any("Double" in reason for reason in after["reasons"])
    convolt.torch.enable(strict=True)
    with pytest.raises(RuntimeError, match=r"strict.*Double"):
        F.conv1d(x, w)


def test_a_wrong_call_gets_pytorchs_own_error(device):
    x, w = torch.randn(1, 2, 5, 5, device=device), torch.randn(3, 4, 2, 2, device=device)
    convolt.torch.enable()
    before = convolt.torch.stats()
    with pytest.raises(RuntimeError, match="to have 4 channels, but got 2"):
        F.conv2d(x, w)
    with pytest.raises(RuntimeError, match="bias"):
        F.conv2d(x, w[:, :2], torch.ones(2, device=device))
    assert convolt.torch.stats() == before


def test_only_the_named_operators_and_devices_are_served(device):
    net, x = network(device), torch.randn(2, 3, 6, 6, device=device)

    def calls(**settings):
        convolt.torch.enable(strict=True, **settings)
        before = convolt.torch.stats()["served"]
        net(x)
        return convolt.torch.stats()["served"] - before

    assert calls() == 5
    assert calls(ops="conv", devices=[device]) == 3
    assert calls(ops=["batch_norm", "group_norm"]) == 2
    assert calls(devices={"cpu", "cuda"} - {device}) == 0
    with pytest.raises(ValueError, match=r"'pool'.*conv, batch_norm, group_norm"):
        calls(ops=["pool"])
    with pytest.raises(ValueError, match="'tpu'"):
        calls(devices="tpu")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(device, dtype):
    net, x = network(device), channels_last(torch.randn(4, 3, 8, 8, device=device))
    exact = step(net, x)
    with served(10), torch.autocast(device, dtype):
        ours = step(net, x)
    assert ours[0].dtype == dtype
    for got, want in zip(ours, exact, strict=True):
        assert (got - want).norm() <= 4 * torch.finfo(dtype).eps * want.norm()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(device, mode):
    net, x = network(device).eval(), torch.randn(2, 3, 6, 6, device=device)
    with served(5), mode():
        got = net(x)
    assert_close(got, net(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_traced_and_exported_models(device):
    net, x = network(device).eval(), torch.randn(2, 3, 6, 6, device=device)
    models = [torch.export.export(net, (x,)).run_decompositions().module()]
    if hasattr(torch.jit, "trace"):  # the newest releases have none
        models.append(torch.jit.trace(net, x))
    for model in models:
        with served(5):
            got = model(x)
        assert_close(got, net(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_models(device, backend):
    """Inductor asserts that each result has the strides that PyTorch predicted."""
    net, x = network(device), channels_last(torch.randn(4, 3, 8, 8, device=device))
    if backend == "inductor":  # it would spend its time compiling the other layers itself
        net = nn.Sequential(net[0], net[3], net[5])
    quickly = torch._inductor.config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False})
    with served(), quickly:
        ours = step(torch.compile(net, backend=backend, fullgraph=True), x)
    assert_same_step(ours, step(net, x))


def test_threads_may_run_while_the_switch_flips(device):
    nets, x = [network(device) for _ in range(4)], torch.randn(2, 3, 6, 6, device=device)
    wanted = [step(net, x) for net in nets]
    convolt.torch.enable()
    with ThreadPoolExecutor(len(nets)) as pool:
        futures = [pool.submit(step, net, x) for _ in range(10) for net in nets]
        for index, future in enumerate(futures):
            assert_same_step(future.result(), wanted[index % len(nets)])
            (convolt.torch.enable if index % 2 else convolt.torch.disable)()


def test_a_step_gives_the_same_bits_every_time(device):
    net, x = network(device), torch.randn(8, 3, 16, 16, device=device)
    with served():
        assert all(map(torch.equal, step(net, x), step(net, x)))


@needs_gpu
def test_a_first_call_may_be_captured_in_a_graph():
    net, x = network("cuda"), torch.randn(3, 3, 11, 9, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        step(copy.deepcopy(net), x)  # PyTorch's own kernels need their warm-up
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with served(10), torch.cuda.graph(graph):
        ours = step(net, x)
    x.normal_()
    graph.replay()
    assert_same_step(ours, step(net, x))


@needs_gpu
@pytest.mark.parametrize("conv", [F.conv2d, convolt.conv])
def test_work_goes_on_the_current_stream(conv):
    x, w = torch.zeros(2, 8, 9, 9, device="cuda"), torch.ones(8, 8, 1, 1, device="cuda")
    convolt.torch.enable(strict=True)
    conv(x, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert conv(x.fill_(1), w).eq(8).all().item()


@needs_gpu
def test_every_kernel_is_convolts():
    x, w, bias = (torch.randn(shape, device="cuda") for shape in [(2, 9, 8), (6, 8, 3), 6])
    x, dy = x.transpose(1, 2), torch.ones(1, device="cuda").expand(2, 6, 7)
    with served(2), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        F.conv1d(x, w, bias)
        torch.ops.aten.convolution_backward(dy, x, w, [6], [1], [0], [1], False, [0], 1, [True] * 3)
        torch.cuda.synchronize()
    kernels = {event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA}
    assert kernels
    assert all("convolt" in name or name.startswith("Memset") for name in kernels), kernels


@needs_gpu
def test_tf32_follows_pytorchs_switch():
    x, w = torch.full((8, 64, 16, 16), 1 + 2**-12, device="cuda"), torch.ones(64, 64, 1, 1, device="cuda")
    for allowed in False, True:
        torch.backends.cudnn.allow_tf32 = allowed
        with served(2):
            y = with_gradients(F.conv2d, x, w)[0]
        assert y.eq(64 + 2**-6).all().item() != allowed


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_tensor_may_be_on_another_gpu_than_the_current_one():
    net, x = network("cuda:1"), torch.randn(2, 3, 6, 6, device="cuda:1")
    with served(10):
        ours = step(net, x)
    assert torch.cuda.current_device() == 0
    assert_same_step(ours, step(net, x))
