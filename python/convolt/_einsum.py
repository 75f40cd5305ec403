"""Two-operand einsum, as one batched contraction that reads its operands where they lie."""

import sys
from typing import Any

from ._arguments import Array
from ._frameworks import call_on, is_torch, needs_gradient


def einsum(
    equation: str, a: Array, b: Array, *, allow_tf32: bool | None = None, workspace_limit: int | None = None
) -> Array:
    """Contracts two arrays, as `numpy.einsum` does. The result is row-major.

    Args:
        allow_tf32: Lets products of float32 keep only 10 bits of mantissa. By default they may not, except on PyTorch's
            GPU tensors, which follow PyTorch's switch for matrix products.
        workspace_limit: The most bytes of scratch memory to use; 0 always works.
    """
    if allow_tf32 is None:
        allow_tf32 = _torch_allows_tf32(a)
    result: Array
    if needs_gradient(a, b):
        from .torch import _gradients

        result = _gradients.einsum(equation, a, b, allow_tf32, workspace_limit)
    else:
        with call_on(workspace_limit, a=a, b=b) as call:
            result = call.einsum(equation, a, b, bool(allow_tf32))
    return result


def _torch_allows_tf32(array: Any) -> bool:
    return is_torch(array) and array.is_cuda and sys.modules["torch"].backends.cuda.matmul.fp32_precision == "tf32"
