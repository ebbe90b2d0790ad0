"""Neural-network functions that the front ends share. The larger layers are imported from their own files."""

from anycl.array.nn.activations import erf, gelu, sigmoid, softplus
from anycl.array.nn.convolution import conv, conv_transpose
from anycl.array.nn.norms import log_softmax, normalize, softmax
from anycl.array.nn.pooling import pool
from anycl.array.nn.windows import Pads, pad, window_counts

__all__ = [
    "Pads", "conv", "conv_transpose", "erf", "gelu", "log_softmax", "normalize", "pad", "pool", "sigmoid",
    "softmax", "softplus", "window_counts",
]  # fmt: skip
