"""Convolution and its unfolding into a matrix product. Images are [channels, height, width]."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral

import anycl.array as xp
from anycl.array import Array, nn
from anycl.blas.arithmetic import bilinear
from anycl.blas.calling import routine
from anycl.blas.storage import grid
from anycl.errors import InputError

Pair = int | Sequence[int]  # for height and width, or one number for both


def _pair(name: str, value: Pair) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2 or not all(isinstance(number, Integral) for number in pair):
        raise InputError(f"{name} must be one integer or two, got {value!r}")
    return int(pair[0]), int(pair[1])


class _Windows:
    """How a window moves over an image."""

    def __init__(self, image: Array, window: Pair, strides: Pair, padding: Pair, dilations: Pair) -> None:
        self.window, self.strides = _pair("window", window), _pair("strides", strides)
        self.padding, self.dilations = _pair("padding", padding), _pair("dilations", dilations)
        self.pads = [(amount, amount) for amount in self.padding]
        counts = nn.window_counts(image.shape[-2:], self.window, self.strides, self.dilations, self.pads)
        self.counts = tuple(map(int, counts))
        self.shape = (image.shape[-3] * math.prod(self.window), math.prod(self.counts))

    def offsets(self, like: Array, axis: int, count: int, flip: bool) -> tuple[Array, Array]:
        """A column with where in the image each tap of the first window lies, and a row that counts."""
        taps, numbers = grid(like, self.window[axis], count)
        taps = self.window[axis] - 1 - taps if flip else taps
        return taps * self.dilations[axis] - self.padding[axis], numbers


def _require_shape(name: str, given: Array | None, shape: tuple[int, ...]) -> None:
    if given is not None and given.shape != shape:
        raise InputError(f"{name} must have shape {shape}, got {given.shape}")


def _spread(pairs: Sequence[Array]) -> tuple[Array, Array]:
    """Two [tap, place] arrays, for height and width, with the axes [tap row, tap column, row, column]."""
    return pairs[0][:, None, :, None], pairs[1][None, :, None, :]


def _picked(source: Array, places: Array, valid: Array) -> Array:
    """The elements at `places` in each channel, and zero where a place is not valid."""
    if source.size == 0:
        return xp.zeros((source.shape[0], *places.shape), dtype=source.dtype, device=source.device)
    flat = xp.reshape(source, (source.shape[0], -1))
    return xp.where(valid, xp.take(flat, xp.where(valid, places, 0), axis=1), 0)


@routine(image="chw", columns="mn", writes="columns", widen=False)
def im2col(
    image: Array,
    columns: Array | None = None,
    *,
    window: Pair,
    strides: Pair = 1,
    padding: Pair = 0,
    dilations: Pair = 1,
    flip: bool = False,
) -> Array:
    """Copy each window of `image` into a column: the result is [channels * taps, windows]."""
    windows = _Windows(image, window, strides, padding, dilations)
    _require_shape("columns", columns, windows.shape)
    offsets = [windows.offsets(image, axis, windows.counts[axis], flip) for axis in (0, 1)]
    y, x = _spread(
        [taps + places * step for (taps, places), step in zip(offsets, windows.strides, strict=True)]
    )
    height, width = image.shape[1:]
    valid = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return xp.reshape(_picked(image, y * width + x, valid), windows.shape)


@routine(columns="mn", image="chw", writes="image")
def col2im(
    columns: Array,
    image: Array,
    *,
    window: Pair,
    strides: Pair = 1,
    padding: Pair = 0,
    dilations: Pair = 1,
    flip: bool = False,
) -> Array:
    """Add each element of `columns` to the element of `image` that `im2col` would have taken it from."""
    windows = _Windows(image, window, strides, padding, dilations)
    _require_shape("columns", columns, windows.shape)
    # Each pixel collects from the windows that cover it, so no two writes meet.
    places, valid, spacing = [], [], windows.shape[1]
    for axis in (1, 0):
        taps, pixels = windows.offsets(image, axis, image.shape[1 + axis], flip)
        number, rest = (pixels - taps) // windows.strides[axis], (pixels - taps) % windows.strides[axis]
        first = grid(image, windows.window[axis], 1)[0] * spacing
        places.append(first + (number if axis else number * windows.counts[1]))
        valid.append((rest == 0) & (number >= 0) & (number < windows.counts[axis]))
        spacing *= windows.window[axis]
    source = xp.reshape(columns, (image.shape[0], spacing))
    terms = _picked(source, xp.add(*_spread(places[::-1])), xp.logical_and(*_spread(valid[::-1])))
    return image + xp.sum(terms, axis=(1, 2))


@routine(images="bchw", kernels="kcyx", result="bkmn", writes="result", widen=False)
def convgemm(
    images: Array,
    kernels: Array,
    result: Array | None = None,
    *,
    strides: Pair = 1,
    padding: Pair = 0,
    dilations: Pair = 1,
    flip: bool = False,
) -> Array:
    """Correlate a batch of images with [filters, channels, height, width] kernels; convolve, if `flip`."""
    windows = _Windows(images, kernels.shape[2:], strides, padding, dilations)
    _require_shape("result", result, (images.shape[0], kernels.shape[0], *windows.counts))
    correlate = partial(nn.conv, strides=windows.strides, dilations=windows.dilations, pads=windows.pads)
    return bilinear(correlate, images, xp.flip(kernels, axis=(2, 3)) if flip else kernels)
