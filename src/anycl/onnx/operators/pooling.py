"""Pooling over windows and over whole images, and its partial inverse."""

from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import Array, known_values
from anycl.array.gathering import scatter
from anycl.array.statistics import norm_root, reduce
from anycl.errors import InputError
from anycl.graph.dtypes import is_float
from anycl.graph.sizes import divide_up, product
from anycl.onnx.operators.activations import rounded_once
from anycl.onnx.operators.windows import Movement, Pads, paired, window_pads
from anycl.onnx.registry import operator


class _Windows:
    """Where the windows of one pooling lie. `reach` is the padding, with what rounding up adds at the end."""

    def __init__(
        self,
        x: Array,
        kernel_shape: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
        pads: Sequence[int],
        auto_pad: str,
        ceil_mode: int,
    ) -> None:
        self.movement = movement = Movement.of(x, kernel_shape, strides, dilations)
        self.pads = window_pads(x, movement, pads, auto_pad)
        self.reach = list(self.pads)
        if ceil_mode and auto_pad in ("", "NOTSET"):
            for axis, (low, high) in enumerate(self.pads):
                size, stride = x.shape[2 + axis], movement.strides[axis]
                last_start = divide_up(size + low + high - movement.spans[axis], stride) * stride
                # A window that would start past the image is left out.
                self.reach[axis] = low, high + stride - 1 if last_start < size + low else high - 1

    def pool(self, x: Array, reduction: str, pads: Pads | None = None) -> Array:
        window, strides, dilations = self.movement.window, self.movement.strides, self.movement.dilations
        return nn.pool(
            x, reduction, window=window, strides=strides, dilations=dilations, pads=pads or self.reach
        )

    def counts(self, x: Array, include_pad: bool) -> Any:
        """How many elements each window covers."""
        covered = self.pads if include_pad else [(0, 0)] * len(self.pads)
        outside = [(a - low, b - high) for (a, b), (low, high) in zip(self.reach, covered, strict=True)]
        if all(low == 0 and high <= 0 for low, high in outside):
            return product(self.movement.window)
        sizes = [low + size + high for size, (low, high) in zip(x.shape[2:], covered, strict=True)]
        return self.pool(xp.ones((1, 1, *sizes), dtype=x.dtype), "sum", outside)


def _places_of(peaks: Array, x: Array, windows: _Windows, column_major: bool) -> Array:
    """The flat position in `x` of each window's first largest element."""
    sizes, movement = x.shape[2:], windows.movement
    rank, area = len(sizes), product(sizes)
    taps, inside, places = x, xp.ones((), dtype=bool), xp.zeros((), dtype="int64")
    for axis, size in enumerate(sizes):
        starts = xp.arange(peaks.shape[2 + axis]) * movement.strides[axis] - windows.reach[axis][0]
        coordinates = starts[:, None] + xp.arange(movement.window[axis]) * movement.dilations[axis]
        taps = xp.take(taps, xp.clip(coordinates, 0, size - 1), axis=2 + 2 * axis)
        inside = inside[..., None, None] & (coordinates >= 0) & (coordinates < size)
        places = places[..., None, None] * size + coordinates
    tap_axes = tuple(range(3, 2 + 2 * rank, 2))
    found = taps == xp.expand_dims(peaks, tap_axes)
    found = found | xp.isnan(taps) if is_float(x.dtype) else found
    first = reduce(xp.where(found & inside, places, area), "min", tap_axes, False)
    if column_major:
        parts = [
            first // product(sizes[axis + 1 :]) % size * product(sizes[:axis])
            for axis, size in enumerate(sizes)
        ]
        first = sum(parts[1:], parts[0])
    return first + xp.reshape(xp.arange(x.shape[0] * x.shape[1]) * area, (*x.shape[:2], *[1] * rank))


@operator("MaxPool")
def max_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
    output_count: int = 1,
) -> Array | tuple[Array, Array]:
    windows = _Windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    peaks = windows.pool(x, "max")
    return peaks if output_count == 1 else (peaks, _places_of(peaks, x, windows, bool(storage_order)))


@operator("AveragePool")
@rounded_once
def average_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    windows = _Windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return windows.pool(x, "sum") / windows.counts(x, bool(count_include_pad))


@operator("LpPool", since=2)
@rounded_once
def lp_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    windows = _Windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return norm_root(windows.pool(xp.abs(x) ** p, "sum"), p)


@operator("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return xp.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return reduce(x, "max", range(2, x.ndim), True)


@operator("GlobalLpPool", since=2)
@rounded_once
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return norm_root(reduce(xp.abs(x) ** p, "sum", range(2, x.ndim), True), p)


@operator("MaxUnpool", since=9)
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    if indices.shape != x.shape:
        raise InputError(f"indices of shape {indices.shape} do not match a tensor of shape {x.shape}")
    movement = Movement.of(x, kernel_shape, strides)
    parts = zip(x.shape[2:], movement.strides, movement.window, paired(pads, x.ndim - 2), strict=True)
    shape = [*x.shape[:2], *[(size - 1) * stride + width - sum(pair) for size, stride, width, pair in parts]]
    shape = shape if output_shape is None else known_values(output_shape)
    return xp.reshape(scatter(xp.zeros((product(shape),), dtype=x.dtype), [indices], x), shape)
