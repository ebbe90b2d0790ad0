"""The bodies of convolution, pooling, softmax and norms, and of their gradients."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anycl.graph.dtypes import computed_as, identity
from anycl.graph.primitives import Window
from anycl.reference.accumulation import COMBINE, row_means, row_sums, summed_as, widened

Extents = tuple[int, ...]
Array = np.ndarray


def _windows(x: Array, shape: Extents, window: Window, before: Extents, outside: Any) -> Array:
    """A view [image, y, x, window row, window column, channel] of what each output reads."""
    sides = [(size - 1) * dilation + 1 for size, dilation in zip(window.size, window.dilations, strict=True)]
    spans = [(shape[1 + axis] - 1) * window.strides[axis] + 1 for axis in (0, 1)]
    after = [max(0, spans[axis] + sides[axis] - 1 - before[axis] - x.shape[1 + axis]) for axis in (0, 1)]
    if any((*before, *after)):
        height, width = (before[axis] + x.shape[1 + axis] + after[axis] for axis in (0, 1))
        padded = np.full((len(x), height, width, x.shape[3]), outside, x.dtype)
        padded[:, before[0] : height - after[0], before[1] : width - after[1]] = x
        x = padded
    windows = np.moveaxis(sliding_window_view(x, sides, (1, 2)), 3, -1)  # type: ignore[call-overload]
    steps = (*window.strides, *window.dilations)
    return windows[:, *map(slice, (0,) * 4, (*spans, *sides), steps)]


def conv(
    shape: Extents,
    dtype: np.dtype,
    x: Array,
    weights: Array,
    *,
    window: Window,
    before: Extents,
    outside: int = 0,
) -> Array:
    sums = computed_as(dtype)
    if 0 in shape or 0 in weights.shape:
        return np.zeros(shape, dtype)
    if dtype.kind in "iu" and x.itemsize <= 2 and weights.itemsize <= 2 and weights.size < 2**20 * shape[3]:
        # BLAS has no integers, but float64 holds a million products of 16-bit numbers exactly.
        wide = conv(shape, np.dtype(np.float64), x, weights, window=window, before=before, outside=outside)
        return wide.astype(np.int64)
    x, weights = x.astype(sums, copy=False), weights.astype(sums, copy=False)
    channels, filters = weights.shape[2:]
    groups = x.shape[3] // channels
    windows = _windows(x, shape, window, before, outside)
    if groups == filters and channels == 1:
        result = np.zeros(shape, sums)
        for row, column in np.ndindex(*window.size):
            result += windows[:, :, :, row, column] * weights[row, column, 0]
        return result
    grouped = np.moveaxis(windows.reshape(*windows.shape[:5], groups, channels), 5, 0)
    patches = np.ascontiguousarray(grouped).reshape(groups, -1, weights.size // filters)
    return (
        (patches @ weights.reshape(-1, groups, filters // groups).swapaxes(0, 1))
        .swapaxes(0, 1)
        .reshape(shape)
    )


def conv_weights(
    shape: Extents, dtype: np.dtype, x: Array, y: Array, *, window: Window, before: Extents
) -> Array:
    if 0 in (*shape, x.size, y.size):
        return np.zeros(shape, dtype)
    groups, pixels = x.shape[3] // shape[2], math.prod(y.shape[:3])
    windows = _windows(widened(x), y.shape, window, before, 0).reshape(pixels, -1, groups, shape[2])
    patches = windows.transpose(2, 0, 1, 3).reshape(groups, pixels, -1)
    return (patches.mT @ widened(y).reshape(pixels, groups, -1).swapaxes(0, 1)).swapaxes(0, 1).reshape(shape)


def pool(
    shape: Extents, dtype: np.dtype, x: Array, *, reduction: str, window: Window, before: Extents
) -> Array:
    working = summed_as(dtype, math.prod(window.size)) if reduction == "sum" else computed_as(dtype)
    result = np.full(shape, identity(reduction, dtype), working)
    if result.size:
        windows = _windows(widened(x), shape, window, before, identity(reduction, dtype))
        for row, column in np.ndindex(*window.size):
            COMBINE[reduction](result, windows[:, :, :, row, column], out=result)
    return result


def softmax(shape: Extents, dtype: np.dtype, x: Array) -> Array:
    x = widened(x)
    result = x - x.max(-1, keepdims=True, initial=-np.inf)
    np.exp(result, out=result)
    result /= row_sums(result).astype(result.dtype)
    return result


def normalize(shape: Extents, dtype: np.dtype, x: Array, *, epsilon: float, center: bool) -> Array:
    x = widened(x)
    if center:
        x = x - row_means(x)
    return x / np.sqrt(row_means(x * x) + epsilon)


def _tap_places(
    images: Extents, extents: Extents, window: Window, before: Extents
) -> Iterator[tuple[int, tuple[slice, ...], tuple[slice, ...]]]:
    """Each tap's number, the windows in which it lies inside the images, and the pixels that it is there."""
    for number, tap in enumerate(np.ndindex(window.size)):
        windows, pixels = [slice(None)], [slice(None)]
        for axis, stride in enumerate(window.strides):
            start = tap[axis] * window.dilations[axis] - before[axis]
            first = max(-(start // stride), 0)
            end = max(min(-((start - images[1 + axis]) // stride), extents[1 + axis]), first)
            windows.append(slice(first, end))
            pixels.append(slice(start + first * stride, start + end * stride, stride))
        yield number, tuple(windows), tuple(pixels)


def pool_choices(
    shape: Extents, dtype: np.dtype, x: Array, *, reduction: str, window: Window, before: Extents
) -> Array:
    x = widened(x) if reduction == "max" else -widened(x)
    best, choices = np.zeros(shape, x.dtype), np.full(shape, -1, dtype)
    for number, windows, pixels in _tap_places(x.shape, shape, window, before):
        wins = (choices[windows] < 0) | (~(x[pixels] <= best[windows]) & ~np.isnan(best[windows]))
        np.copyto(best[windows], x[pixels], where=wins)
        np.copyto(choices[windows], number, where=wins)
    return choices


def pool_gradient(
    shape: Extents, dtype: np.dtype, y: Array, choices: Array, *, window: Window, before: Extents
) -> Array:
    sums = np.zeros(shape, computed_as(dtype))
    for number, windows, pixels in _tap_places(shape, y.shape, window, before):
        sums[pixels] += np.where(choices[windows] == number, widened(y[windows]), 0)
    return sums


def softmax_gradient(shape: Extents, dtype: np.dtype, weights: Array, y: Array) -> Array:
    weights, y = widened(weights), widened(y)
    return weights * (y - row_sums(weights * y).astype(y.dtype))


def normalize_gradient(
    shape: Extents, dtype: np.dtype, x: Array, y: Array, *, epsilon: float, center: bool
) -> Array:
    x, y = widened(x), widened(y)
    if center:
        x, y = x - row_means(x), y - row_means(y)
    variance = row_means(x * x) + epsilon
    return (y - x * (row_means(x * y) / variance)) / np.sqrt(variance)


ALL: tuple[Callable[..., Array], ...] = (
    conv,
    conv_weights,
    pool,
    softmax,
    normalize,
    pool_choices,
    pool_gradient,
    softmax_gradient,
    normalize_gradient,
)
