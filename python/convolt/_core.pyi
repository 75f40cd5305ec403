from collections.abc import Sequence
from typing import Any

__version__: str

class Geometry:
    def __init__(
        self,
        stride: Sequence[int],
        pad: Sequence[int],
        pad_end: Sequence[int],
        dilation: Sequence[int],
        output_pad: Sequence[int],
        groups: int,
        transposed: bool,
        /,
    ) -> None: ...

class Call:
    def __init__(self, framework: object, stream: int | None, workspace_limit: int | None) -> None: ...
    def conv(
        self,
        conv_pass: str,
        arrays: tuple[object, object, object],
        geometry: Geometry,
        terms: tuple[object, object],
        activation: tuple[str, float, float],
        allow_tf32: bool,
        /,
    ) -> Any: ...
    def einsum(self, equation: str, a: object, b: object, allow_tf32: bool, /) -> Any: ...
    def norm(
        self,
        mode: str,
        groups: int,
        training: bool,
        given: dict[str, object],
        wanted: Sequence[str],
        activation: tuple[str, float, float],
        epsilon: float,
        momentum: float,
        /,
    ) -> dict[str, Any]: ...
