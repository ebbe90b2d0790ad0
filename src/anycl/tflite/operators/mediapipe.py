"""MediaPipe's custom operators. Some keep their options as the int32 fields of a C struct."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from anycl.errors import ModelError
from anycl.onnx.builder import Value
from anycl.onnx.limits import check_size
from anycl.tflite.operators.layers import LAST_AXIS_FIRST, SAME, same_pads, spread
from anycl.tflite.reader import read_flexbuffer
from anycl.tflite.registry import CHANNELS_FIRST, END, activated, converts, fixed_size
from anycl.tflite.structure import Tensor


def _fields(options: bytes, count: int) -> list[int]:
    """The first is the padding, which C numbers one higher than the schema does."""
    padding, *others = np.frombuffer(options, "<i4", count).tolist()
    return [padding - 1, *others]


@converts("Convolution2DTransposeBias", layouts={0: CHANNELS_FIRST, 1: LAST_AXIS_FIRST})
def conv_transpose_with_bias(
    x: Value, weights: Value, bias: Value, *, custom_options: bytes, results: Sequence[Tensor]
) -> Value:
    padding, stride_w, stride_h = _fields(custom_options, 3)
    return spread(x, weights, bias, (stride_h, stride_w), padding, results[0].shape[1:3] or (None, None))


def _tiles(options: bytes) -> tuple[int, int, int, int]:
    """The padding, height, width and activation of a window that moves by its own size."""
    padding, stride_w, stride_h, width, height, activation = _fields(options, 6)
    if (stride_h, stride_w) != (height, width) or not (0 < height <= 256 and 0 < width <= 256):
        raise ModelError("only a window that moves by its own size, of at most 256, is supported")
    return padding, height, width, activation


@converts("MaxPoolingWithArgmax2D")
def pool_with_places(x: Value, *, custom_options: bytes) -> list[Value]:
    """A place counts row by row within its window. It is a float, with 0.1 added to survive rounding."""
    padding, height, width, activation = _tiles(custom_options)
    sizes, channels = [fixed_size(x, 1), fixed_size(x, 2)], fixed_size(x, 3)
    pads = [
        same_pads(size, span, span) if padding == SAME else (0, -(size % span))
        for size, span in zip(sizes, (height, width), strict=True)
    ]
    x = x.apply("Pad", np.array(pads).T.ravel(), -np.inf, [1, 2])
    windows = x.reshape(0, -1, height, fixed_size(x, 2) // width, width, channels)
    windows = windows.apply("Transpose", perm=[0, 1, 3, 2, 4, 5]).reshape(0, 0, 0, height * width, channels)
    places = windows.apply("ArgMax", axis=3, keepdims=0).to_float() + 0.1
    return [activated(windows.apply("ReduceMax", [3], keepdims=0), activation), places]


@converts("MaxUnpooling2D")
def unpool(x: Value, places: Value, *, custom_options: bytes) -> Value:
    _, height, width, _ = _tiles(custom_options)
    own = np.arange(height * width, dtype=np.int32).reshape(height, 1, width, 1)
    chosen = places.apply("Cast", to=TensorProto.INT32).apply("Unsqueeze", [2, 4]).apply("Equal", own)
    spaced = chosen.apply("Where", x.apply("Unsqueeze", [2, 4]), 0.0)
    return spaced.reshape(0, fixed_size(x, 1) * height, fixed_size(x, 2) * width, fixed_size(x, 3))


@converts("Resampler", layouts={0: CHANNELS_FIRST})
def resample(x: Value, points: Value) -> Value:
    """Bilinear, at [batch, height, width, 2] points (x, y) in pixels, with zeros outside."""
    sizes = np.array([fixed_size(x, 3), fixed_size(x, 2)], np.float32)
    return x.apply("GridSample", (points * 2.0 + 1.0) / sizes - 1.0)


def _second_version(version: int) -> None:
    if version != 2:
        raise ModelError(f"only its version 2 is supported, not {version}")


def _moved(points: Value, matrix: Value) -> Value:
    """[batch, count, 2] points (x, y), through the first two rows of a [batch, 4, 4] matrix."""
    columns = matrix.part(1, 0, 2).apply("Transpose", perm=[0, 2, 1])
    return (
        points.part(2, 0, 1) * columns.part(1, 0, 1)
        + points.part(2, 1, 2) * columns.part(1, 1, 2)
        + columns.part(1, 3, 4)
    )


@converts("TransformLandmarks")
def transform_landmarks(landmarks: Value, matrix: Value, *, version: int) -> Value:
    _second_version(version)
    return matrix.graph.concatenate([_moved(landmarks, matrix), landmarks.part(2, 2, END)], 2)


@converts("TransformTensorBilinear", layouts={0: CHANNELS_FIRST})
def transform_picture(x: Value, matrix: Value, *, version: int, results: Sequence[Tensor]) -> Value:
    """The matrix takes the centre of each pixel of the result to its place in `x`."""
    _second_version(version)
    height, width = map(int, results[0].shape[1:3])  # type: ignore[arg-type]
    check_size((height, width, 1 << 10), 8)
    centres = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1).reshape(1, -1, 2) + 0.5
    points = (_moved(x.graph.value(centres), matrix) - 0.5).reshape(0, height, width, 2)
    last = np.array([fixed_size(x, 3), fixed_size(x, 2)], np.float32) - 1
    margin = points.apply("Min", points * -1.0 + last).apply("ReduceMin", [3], keepdims=0)
    return margin.apply("Less", 0.0).apply("Unsqueeze", [1]).apply("Where", 0.0, resample(x, points))


@converts("Landmarks2TransformMatrix")
def frame_landmarks(landmarks: Value, *, version: int, custom_options: bytes) -> Value:
    """The matrix from a crop's pixels to the picture's. The crop is a turned box around some landmarks."""
    _second_version(version)
    options, graph = read_flexbuffer(custom_options), landmarks.graph
    points = landmarks.reshape(0, -1, 3).part(2, 0, 2)
    left, right = (
        points.apply("Gather", [options[f"{side}_rotation_idx"]], axis=1) for side in ("left", "right")
    )
    cosine, sine = (turn(options["target_rotation_radians"]) for turn in (math.cos, math.sin))
    direction = (right - left).apply("MatMul", [[cosine, -sine], [sine, cosine]])
    across = direction / direction.apply("ReduceL2", [2])
    axes = graph.concatenate([across, across.apply("MatMul", [[0.0, 1.0], [-1.0, 0.0]])], 1)  # as rows
    columns = axes.apply("Transpose", perm=[0, 2, 1])
    turned = points.apply("Gather", options["subset_idxs"], axis=1).apply("MatMul", columns)
    low, high = turned.apply("ReduceMin", [1]), turned.apply("ReduceMax", [1])
    sides = (high - low) * [float(options["scale_x"]), float(options["scale_y"])]
    corner = ((low + high - sides) * 0.5).apply("MatMul", axes).apply("Transpose", perm=[0, 2, 1])
    linear = columns * (sides / [float(options["output_width"]), float(options["output_height"])])
    top = graph.concatenate([linear.apply("Pad", [0, 1], None, [2]), corner], 2)
    return top.apply("Pad", [0, 2], None, [1]) + np.diag([0.0, 0.0, 1.0, 1.0])
