"""PyTorch's own samples of each operator that convolt takes over."""

from unittest import mock

import pytest
import torch
from support import cotangent, served, strides
from torch.utils import _pytree as pytree

NAMES = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
NAMES += ["batch_norm", "group_norm", "instance_norm"]


def evaluate(op, sample, dtype):
    """The result, the gradients, and the arguments afterwards, among which are the running statistics."""
    args, kwargs = pytree.tree_map_only(
        torch.Tensor,
        lambda tensor: tensor.detach().to(dtype, copy=True).requires_grad_(tensor.requires_grad),
        ((sample.input, *sample.args), sample.kwargs),
    )
    tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    result = op(*args, **kwargs)
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    return [result, *torch.autograd.grad(result, leaves, cotangent(result), materialize_grads=True), *tensors]


@pytest.fixture(scope="module")
def database():
    """Importing it would freeze PyTorch's switches for every later test."""
    with mock.patch.object(torch.backends, "disable_global_flags"):
        return pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", NAMES)
def test_opinfo_samples_match_float64(device, database, name):
    info = next(op for op in database if op.full_name == f"nn.functional.{name}")
    samples = info.sample_inputs(device, torch.float32, requires_grad=True)
    samples = [sample for sample in samples if sample.kwargs.get("eps", 0) >= 0]  # the others are passed on
    with served():
        ours = [evaluate(info.op, sample, torch.float32) for sample in samples]
    for sample, results in zip(samples, ours, strict=True):
        assert strides(results[0]) == strides(evaluate(info.op, sample, torch.float32)[0])
        exact = evaluate(info.op, sample, torch.float64)
        torch.testing.assert_close(results, exact, check_dtype=False, rtol=1e-4, atol=1e-3, equal_nan=True)
