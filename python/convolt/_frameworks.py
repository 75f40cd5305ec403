"""What convolt needs from the library that an array belongs to: new arrays, a stream, and DLPack without a wait."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from . import _core
from ._arguments import integer


def _channels_last(sizes: Sequence[int]) -> tuple[list[int], list[int]]:
    """The sizes to allocate, and the permutation that brings the channels back to axis 1."""
    rank = len(sizes)
    return [sizes[0], *sizes[2:], sizes[1]], [0, rank - 1, *range(1, rank - 1)]


class Framework:
    """Any library that follows the array API standard, such as JAX. The first operand says where results go."""

    def __init__(self, like: Any) -> None:
        self.like = like

    def export(self, array: Any) -> Any:
        """Something that speaks DLPack, whose contents are ready for work on `stream()`."""
        return array

    def empty(self, sizes: Sequence[int], channels_last: bool, like_input: bool) -> Any:
        """An array of the input's type, or else of float32. The standard has no say in strides."""
        namespace = self.like.__array_namespace__()
        dtype = self.like.dtype if like_input else namespace.float32
        return namespace.empty(tuple(sizes), dtype=dtype, device=self.like.device)

    def stream(self) -> contextlib.AbstractContextManager[int | None]:
        """The stream to run on. With None, a call waits for its work, since the library would not."""
        return contextlib.nullcontext()


class NumPy(Framework):
    """NumPy, and the base of CuPy."""

    module = "numpy"

    def empty(self, sizes: Sequence[int], channels_last: bool, like_input: bool) -> Any:
        allocate, dtype = sys.modules[self.module].empty, self.like.dtype if like_input else "float32"
        if not channels_last:
            return allocate(sizes, dtype)
        stored, order = _channels_last(sizes)
        return allocate(stored, dtype).transpose(order)


class CuPy(NumPy):
    """Work goes on the current stream of the input's device."""

    module = "cupy"

    def export(self, array: Any) -> Any:
        return array.__dlpack__(stream=-1)

    @contextlib.contextmanager
    def stream(self) -> Iterator[int]:
        with self.like.device:
            yield sys.modules["cupy"].cuda.get_current_stream().ptr


class PyTorch(Framework):
    """Work goes on the current stream of the input's device."""

    def export(self, array: Any) -> Any:
        torch = sys.modules["torch"]
        recording = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
        if recording or torch.jit.is_tracing() or torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
            raise RuntimeError(
                "a trace or a forward-mode gradient would miss convolt's array functions: "
                "use PyTorch's own under convolt.torch.enable()"
            )
        return torch.utils.dlpack.to_dlpack(array.detach().resolve_neg())

    def empty(self, sizes: Sequence[int], channels_last: bool, like_input: bool) -> Any:
        torch = sys.modules["torch"]
        order = [0, *range(2, len(sizes)), 1] if channels_last else range(len(sizes))
        dtype = self.like.dtype if like_input else torch.float32
        return torch.empty_permuted(sizes, list(order), dtype=dtype, device=self.like.device)

    def stream(self) -> contextlib.AbstractContextManager[int | None]:
        if not self.like.is_cuda:
            return contextlib.nullcontext()
        return contextlib.nullcontext(sys.modules["torch"].cuda.current_stream(self.like.device).cuda_stream)


_KNOWN = {("torch", "Tensor"): PyTorch, ("numpy", "ndarray"): NumPy, ("cupy", "ndarray"): CuPy}


def _kind_of(name: str, array: object) -> type[Framework]:
    for (module, array_type), kind in _KNOWN.items():
        if isinstance(array, getattr(sys.modules.get(module), array_type, ())):
            return kind
    if hasattr(array, "__dlpack__") and hasattr(array, "__array_namespace__"):
        return Framework
    raise TypeError(f"{name}: is a {type(array).__name__}, but must be an array that supports DLPack")


@contextlib.contextmanager
def call_on(workspace_limit: int | None = None, **arrays: object) -> Iterator[_core.Call]:
    """A call into the core, in the one library that all these arrays belong to. None stands for an absent array."""
    (first, like), *others = arrays.items()
    kind = _kind_of(first, like)
    for name, array in others:
        if array is not None and _kind_of(name, array) is not kind:
            raise TypeError(f"{name}: is a {_title(array)}, but {first} is a {_title(like)}")
    if workspace_limit is not None and integer("workspace_limit", workspace_limit) < 0:
        raise ValueError(f"workspace_limit: is {workspace_limit}, but must not be negative")
    framework = kind(like)
    with framework.stream() as stream:
        yield _core.Call(framework, stream, workspace_limit)


def is_torch(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def needs_gradient(*arrays: Any) -> bool:
    """Whether PyTorch's autograd is recording any of these."""
    return any(is_torch(array) and array.requires_grad for array in arrays) and sys.modules["torch"].is_grad_enabled()


def mark_written(array: object) -> None:
    """So that autograd refuses a backward pass that needs what was there before."""
    if is_torch(array):
        sys.modules["torch"].autograd.graph.increment_version(array)


def _title(array: object) -> str:
    return f"{type(array).__module__}.{type(array).__name__}"
