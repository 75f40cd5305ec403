"""Convolution, contraction and normalisation on NumPy, PyTorch, CuPy and JAX arrays, with no copy.

To run whole PyTorch models on convolt, see `convolt.torch`.
"""

from ._arguments import Activation
from ._conv import conv, conv_backward_data, conv_backward_weights, conv_transpose
from ._core import __version__
from ._einsum import einsum
from ._norm import NormGradients, batch_norm, batch_norm_backward, group_norm, group_norm_backward, instance_norm

__all__ = [
    "Activation",
    "NormGradients",
    "__version__",
    "batch_norm",
    "batch_norm_backward",
    "conv",
    "conv_backward_data",
    "conv_backward_weights",
    "conv_transpose",
    "einsum",
    "group_norm",
    "group_norm_backward",
    "instance_norm",
]
