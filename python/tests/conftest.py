"""Every test runs on the CPU, and on a GPU too where there is one."""

import os

import pytest
import torch

import convolt.torch

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of a GPU for itself


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def plain_pytorch():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    yield
    convolt.torch.disable()
