"""Convolutions, products, pooling, resizing and normalisation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from anycl.errors import ModelError
from anycl.onnx.builder import Value
from anycl.tflite.registry import CHANNELS_FIRST, converts, fixed_size, integers
from anycl.tflite.structure import Tensor

SAME, VALID = 0, 1
# Weights are [filters, height, width, channels]. Depthwise ones have 1 for the first, and filters last.
LAST_AXIS_FIRST = (3, 0, 1, 2)


def _check_window(padding: int, *sizes: int) -> None:
    if padding not in (SAME, VALID) or min(sizes) < 1:
        raise ModelError("its padding is unknown, or a size, stride or dilation is less than 1")


def same_pads(size: int, span: int, stride: int) -> tuple[int, int]:
    total = max((-(-size // stride) - 1) * stride + span - size, 0)
    return total // 2, total - total // 2


def _window(
    x: Value, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: int
) -> dict[str, Any]:
    """The attributes of a window over a channels-first `x`."""
    _check_window(padding, *sizes, *strides, *dilations)
    attributes = {"kernel_shape": sizes, "strides": strides, "dilations": dilations}
    if padding == VALID:
        return attributes
    if not all(map(x.size, range(2, x.rank))):
        return attributes | {"auto_pad": "SAME_UPPER"}
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    before, after = zip(*map(same_pads, x.shape[2:], spans, strides), strict=True)  # type: ignore[arg-type]
    return attributes | {"pads": [*before, *after]}


@converts("CONV_2D", layouts={0: CHANNELS_FIRST, 1: CHANNELS_FIRST})
@converts("DEPTHWISE_CONV_2D", layouts={0: CHANNELS_FIRST, 1: LAST_AXIS_FIRST})
@converts("CONV_3D", layouts={0: (0, 4, 1, 2, 3), 1: (4, 3, 0, 1, 2)})
def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    stride_d: int = 1,
    dilation_d_factor: int = 1,
) -> Value:
    sizes = [fixed_size(weights, axis) for axis in range(2, x.rank)]
    strides, dilations = (
        (stride_d, stride_h, stride_w),
        (dilation_d_factor, dilation_h_factor, dilation_w_factor),
    )
    groups, rest = divmod(x.size(1) or fixed_size(weights, 1), fixed_size(weights, 1))
    if rest:
        raise ModelError(f"its weights are for {weights.shape[1]} channels, but its input has {x.shape[1]}")
    window = _window(x, sizes, strides[-len(sizes) :], dilations[-len(sizes) :], padding)
    return x.apply("Conv", weights, *[bias] * bool(bias), group=groups, **window)


def spread(
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    padding: int,
    wanted: Sequence[int | None],
) -> Value:
    """A transposed convolution. A `wanted` height or width that is not known is taken to be the usual one."""
    _check_window(padding, *strides)
    before, after = [], []
    for axis, stride, goal in zip((2, 3), strides, wanted, strict=True):
        span, size = fixed_size(weights, axis), x.size(axis)
        if size is None or goal is None:
            size, goal = 1, stride if padding == SAME else max(span, stride)
        before.append(same_pads(goal, span, stride)[0] if padding == SAME else 0)
        after.append((size - 1) * stride + span - before[-1] - goal)
    pads, extra = [*before, *[max(each, 0) for each in after]], [max(-each, 0) for each in after]
    return x.apply(
        "ConvTranspose", weights, *[bias] * bool(bias), strides=strides, pads=pads, output_padding=extra
    )


@converts("TRANSPOSE_CONV", layouts={2: CHANNELS_FIRST, 1: LAST_AXIS_FIRST})
def conv_transpose(
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    results: Sequence[Tensor],
) -> Value:
    wanted = results[0].shape[1:3] or (None, None) if shape.array is None else shape.array[1:3].tolist()
    result = spread(x, weights, bias, (stride_h, stride_w), padding, wanted)
    if all(wanted) and x.size(2) and x.size(3):
        return result
    # This fails where the size that the model computes is not the usual one.
    return result.apply("Reshape", integers(shape).apply("Gather", CHANNELS_FIRST), shapes=[result.shape])


@converts("FULLY_CONNECTED")
def fully_connected(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    keep_num_dims: bool = False,
    weights_format: int = 0,
) -> Value:
    if weights_format:
        raise ModelError("shuffled weights are not supported")
    depth = fixed_size(weights, 1)
    rows = x if x.shape[1:] == (depth,) else x.reshape(-1, depth)
    result = rows.apply("Gemm", weights, *[bias] * bool(bias), transB=1)
    if keep_num_dims and x.rank != 2:
        return result.reshape(*[x.extents(axis) for axis in range(x.rank - 1)], fixed_size(weights, 0))
    return result


@converts("BATCH_MATMUL")
def batch_matmul(x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    def turned(matrix: Value) -> Value:
        return matrix.apply("Transpose", perm=[*range(matrix.rank - 2), matrix.rank - 1, matrix.rank - 2])

    return (turned(x) if adj_x else x).apply("MatMul", turned(y) if adj_y else y)


def _pool(
    kind: str, x: Value, *, padding: int, stride_h: int, stride_w: int, filter_height: int, filter_width: int
) -> Value:
    window = _window(x, (filter_height, filter_width), (stride_h, stride_w), (1, 1), padding)
    return (x * x).apply("AveragePool", **window).apply("Sqrt") if kind == "L2" else x.apply(kind, **window)


for _name, _kind in (("MAX", "MaxPool"), ("AVERAGE", "AveragePool"), ("L2", "L2")):
    converts(f"{_name}_POOL_2D", layouts={0: CHANNELS_FIRST})(partial(_pool, _kind))


def _resize(
    mode: str, x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    if align_corners and half_pixel_centers:
        raise ModelError("it cannot both align corners and have half-pixel centres")
    transformation = (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )
    rounding = "floor" if transformation == "asymmetric" else "round_prefer_ceil"
    return x.apply(
        "Resize",
        None,
        None,
        integers(size),
        axes=[2, 3],
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode=rounding,
        shapes=[(*x.shape[:2], *((None, None) if size.array is None else size.array.tolist()))],
    )


converts("RESIZE_BILINEAR", layouts={0: CHANNELS_FIRST})(partial(_resize, "linear"))
converts("RESIZE_NEAREST_NEIGHBOR", layouts={0: CHANNELS_FIRST}, moves=True)(partial(_resize, "nearest"))


@converts("SOFTMAX")
def softmax(x: Value, *, beta: float = 1.0) -> Value:
    return (x * beta).apply("Softmax")


@converts("LOG_SOFTMAX")
def log_softmax(x: Value) -> Value:
    return x.apply("LogSoftmax")


@converts("L2_NORMALIZATION")
def l2_normalize(x: Value) -> Value:
    return x / x.apply("ReduceL2", [-1]).apply("Max", 1e-6)


@converts("LOCAL_RESPONSE_NORMALIZATION", layouts={0: CHANNELS_FIRST})
def normalize_locally(x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    size = 2 * radius + 1
    return x.apply("LRN", size=size, alpha=alpha * size, beta=beta, bias=bias)
