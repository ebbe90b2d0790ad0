"""What a model may ask for. docs/onnx.md states these figures."""

import math
from collections.abc import Sequence

from anycl.errors import ModelError

LARGEST_TENSOR = 1 << 36  # bytes
LARGEST_CONVERSION = 1 << 31  # bytes of weights, which one protocol buffer has to hold
MOST_AXES = 32
MOST_OPERATIONS = 1_000_000  # once functions are expanded
DEEPEST_NESTING = 32  # of subgraphs and function calls together
LARGEST_WINDOW = 1 << 24  # elements of a convolution or pooling window, with the gaps of its dilation
LONGEST_SEQUENCE = 1_000_000
DEEPEST_TREE = 10_000  # tests on the way to a leaf, with one for each member of a set
MOST_TARGETS = 100_000  # or classes, of a tree ensemble
MOST_PAIRED_CLASSES = 256  # of a support-vector machine, which decides between each two
NEWEST_OPSET = 29


def check_size(shape: Sequence[int], itemsize: int) -> None:
    if len(shape) > MOST_AXES:
        raise ModelError(f"a tensor with {len(shape)} axes is past the limit of {MOST_AXES}")
    # Zeros are left out, as NumPy refuses even an empty array whose other sizes are absurd.
    if math.prod(filter(None, shape)) * itemsize > LARGEST_TENSOR:
        raise ModelError(f"a tensor of shape {list(shape)} is past the limit of {LARGEST_TENSOR >> 30} GiB")
