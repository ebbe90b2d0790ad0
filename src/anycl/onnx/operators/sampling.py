"""Operators that read images at computed places: grids, regions of interest and deformed windows."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.core import apply, known_values
from anycl.array.statistics import reduce as reduce_axes
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import FLOAT32, INT64, computed_as, is_float
from anycl.graph.sizes import Size, product
from anycl.onnx.operators.resize import cubic_weight, from_floats
from anycl.onnx.operators.windows import paired
from anycl.onnx.registry import operator
from anycl.onnx.values import known_scalar

_FAR = 2.0**30  # coordinates are clipped to this before they become integers
_MOST_TAPS = 4096  # that one output is made from


class _Taps(NamedTuple):
    """The neighbours along one spatial axis, which the first axis of each array lists."""

    place: Array  # always within the axis
    weight: Array | None
    inside: Array | None  # where it is false the neighbour counts as zero


def _widened(x: Array) -> Array:
    return xp.astype(x, computed_as(x.dtype) if is_float(x.dtype) else FLOAT32)


def _whole(x: Array) -> Array:
    return xp.astype(xp.clip(x, -_FAR, _FAR), INT64)


def _taps(index: Array, weight: Array | None, size: Size, padding: str, align_corners: bool = False) -> _Taps:
    if padding == "reflection" and size > 1:
        period = 2 * (size - align_corners)
        index = index % period
        index = xp.where(index < size, index, period - (not align_corners) - index)
    inside = (index >= 0) & (index < size) if padding == "zeros" else None
    return _Taps(xp.clip(index, 0, size - 1), weight, inside)


def _neighbours(place: Array, size: Size, mode: str, padding: str, align_corners: bool = False) -> _Taps:
    if mode == "nearest":
        return _taps(_whole(xp.round(place))[None], None, size, padding, align_corners)
    place = xp.clip(place, -_FAR, _FAR)
    below = xp.floor(place)
    steps = _along(xp.arange(2) if mode == "linear" else xp.arange(-1, 3), 0, place.ndim + 1)
    if mode == "cubic":
        return _taps(_whole(below) + steps, cubic_weight(place - below - steps), size, padding, align_corners)
    fraction = place - below
    if padding != "zeros":
        # Exactly on a pixel, the slope is PyTorch's: towards the image's next pixel, and none at its edges.
        pixel, following = (
            _taps(_whole(below) + step, None, size, padding, align_corners).place for step in (0, 1)
        )
        is_edge = (fraction == 0) & ((pixel == 0) | (pixel == size - 1))
        below = xp.where((fraction == 0) & (following < pixel) & ~is_edge, below - 1, below)
        fraction = xp.where(is_edge, 0, place - below)
    weight = xp.where(steps == 0, 1 - fraction, fraction)
    return _taps(_whole(below) + steps, weight, size, padding, align_corners)


def _terms(images: Array, image: Array, taps: Sequence[_Taps]) -> Array:
    """The weighted pixels of channels-last `images`, for each choice of one neighbour on every spatial axis.

    `image` and the places broadcast together. The result is [choices, *their shape, channels].
    """
    counts = [int(each.place.shape[0]) for each in taps]
    if math.prod(counts) > _MOST_TAPS:
        raise InputError(f"interpolating over {len(taps)} axes takes more than {_MOST_TAPS} pixels a value")

    def crossed(parts: Sequence[Array | None]) -> list[Array]:
        return [
            x[(*[None] * axis, slice(None), *[None] * (len(taps) - 1 - axis))]
            for axis, x in enumerate(parts)
            if x is not None
        ]

    def listed(x: Array) -> Array:
        return xp.reshape(x, (math.prod(counts), *x.shape[len(taps) :]))

    places, weights, insides = map(crossed, zip(*taps, strict=True))
    row = image
    for place, size in zip(places, images.shape[1:-1], strict=True):
        row = row * size + place
    terms = xp.take(xp.reshape(images, (product(images.shape[:-1]), images.shape[-1])), listed(row), axis=0)
    if weights:
        terms = terms * listed(reduce(xp.multiply, weights))[..., None]
    if insides:
        terms = xp.where(
            listed(reduce(xp.logical_and, insides))[..., None], terms, xp.zeros((), dtype=terms.dtype)
        )
    return terms


def _along(x: Array, axis: int, rank: int) -> Array:
    """A vector, laid along one of `rank` axes."""
    return xp.reshape(x, [x.shape[0] if place == axis else 1 for place in range(rank)])


@operator("GridSample", since=16)
@operator("GridSample", domain="com.microsoft")
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    mode, rank = mode.removeprefix("bi"), x.ndim - 2
    if mode not in ("nearest", "linear", "cubic") or padding_mode not in ("zeros", "border", "reflection"):
        raise ModelError(f"there is no mode {mode!r} with a padding_mode of {padding_mode!r}")
    if rank < 1 or grid.ndim != x.ndim or grid.shape[-1] != rank or grid.shape[0] != x.shape[0]:
        raise InputError(f"a grid of shape {grid.shape} does not fit images of shape {x.shape}")
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        shifted = _widened(grid[..., rank - 1 - axis]) + 1
        place = shifted * 0.5 * (size - 1) if align_corners else (shifted * size - 1) * 0.5
        taps.append(_neighbours(place, size, mode, padding_mode, bool(align_corners)))
    images = xp.moveaxis(x if mode == "nearest" else _widened(x), 1, -1)
    total = reduce_axes(_terms(images, _along(xp.arange(x.shape[0]), 0, rank + 1), taps), "sum", 0, False)
    return xp.moveaxis(total if mode == "nearest" else from_floats(total, x.dtype), -1, 1)


@operator("AffineGrid", since=20)
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    extents = known_values(size)[2:]
    rank = len(extents)
    if rank < 1 or theta.shape[1:] != (rank, rank + 1):
        raise InputError(f"transforms of shape {theta.shape} do not fit a grid of {tuple(extents)}")
    columns = _widened(theta)[(slice(None), *[None] * rank)]
    total = columns[..., rank]
    for axis, extent in enumerate(extents):
        centred = 2 * xp.arange(extent, dtype=columns.dtype) + (1 - extent)
        if not align_corners:
            place = centred / extent
        else:
            place = centred / (extent - 1) if extent > 1 else centred - 1
        total = total + _along(place, 1 + axis, rank + 2) * columns[..., rank - 1 - axis]
    return xp.astype(total, theta.dtype)


def _most(counts: Array) -> int:
    """The largest of some counts, on the host: it sets a size."""
    most = known_scalar(reduce_axes(xp.where(counts > 1, counts, 1), "max", None, False))
    if most > _MOST_TAPS:
        raise InputError(f"a region needs {most} samples along one side of a bin; the limit is {_MOST_TAPS}")
    return int(max(most, 1))


def _on_axis(x: Array, axis: int) -> Array:
    """[regions, bins, samples] of the rows or the columns, as [regions, bins, bins, samples, samples]."""
    return x[:, :, None, :, None] if axis == 0 else x[:, None, :, None, :]


@operator("RoiAlign", since=10)
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Array:
    transformation = coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "output_half_pixel")
    if mode not in ("avg", "max") or transformation not in ("half_pixel", "output_half_pixel"):
        raise ModelError(f"there is no mode {mode!r} with a transformation of {transformation!r}")
    if x.ndim != 4 or rois.shape[1:] != (4,) or batch_indices.shape != rois.shape[:1]:
        raise InputError(f"rois {rois.shape} and indices {batch_indices.shape} do not fit images {x.shape}")
    corners = (_widened(rois) * spatial_scale - 0.5 * (transformation == "half_pixel"))[:, :, None, None]
    taps, counts, used = [], [], []
    for axis, (bins, size) in enumerate(zip((output_height, output_width), x.shape[2:], strict=True)):
        start, length = corners[:, 1 - axis], corners[:, 3 - axis] - corners[:, 1 - axis]
        step = (length if transformation == "half_pixel" else xp.maximum(length, 1)) / bins
        count = xp.full_like(step, sampling_ratio) if sampling_ratio > 0 else xp.ceil(step)
        # Every region takes as many samples as the largest needs, and leaves out those past its own count.
        sample = xp.arange(sampling_ratio if sampling_ratio > 0 else _most(count), dtype=step.dtype)
        count, taken = xp.maximum(count, 1), sample < count
        place = start + xp.arange(bins, dtype=step.dtype)[:, None] * step + (sample + 0.5) * step / count
        inside = _on_axis((place >= -1) & (place <= size) & taken, axis)
        neighbours = _neighbours(_on_axis(xp.clip(place, 0, size - 1), axis), size, "linear", "border")
        taps.append(neighbours._replace(inside=xp.broadcast_to(inside, neighbours.place.shape)))
        counts.append(count)
        used.append(_on_axis(taken, axis))
    image = apply("checked_index", xp.astype(batch_indices, INT64), x.shape[0])
    terms = _terms(xp.moveaxis(_widened(x), 1, -1), _along(image, 0, 5), taps)
    if mode == "avg":
        pooled = xp.sum(terms, axis=(0, 4, 5)) / (counts[0] * counts[1])[..., None]
    else:
        # The largest weighted neighbour, not the largest interpolated value, as ONNX's own cases have it.
        largest = xp.where((used[0] & used[1])[..., None], terms, -math.inf)
        pooled = xp.max(largest, axis=(0, 4, 5))
        pooled = xp.where(pooled == -math.inf, 0, pooled)
    return xp.astype(xp.moveaxis(pooled, -1, 1), x.dtype)


@operator("MaxRoiPool")
def max_roi_pool(x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Array:
    if x.ndim != 4 or rois.shape[1:] != (5,) or len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise InputError(f"rois {rois.shape} and bins {tuple(pooled_shape)} do not fit images {x.shape}")
    scaled = _widened(rois[:, 1:]) * spatial_scale
    corners = xp.copysign(xp.floor(xp.abs(scaled) + 0.5), scaled)[:, :, None, None]
    taps, used = [], []
    for axis, (bins, size) in enumerate(zip(pooled_shape, x.shape[2:], strict=True)):
        start, number = corners[:, 1 - axis], xp.arange(bins, dtype=scaled.dtype)[:, None]
        step = xp.maximum(corners[:, 3 - axis] - start + 1, 1) / bins
        first = xp.clip(_whole(xp.floor(number * step) + start), 0, size)
        stop = xp.clip(_whole(xp.ceil((number + 1) * step) + start), 0, size)
        index = first + xp.arange(_most(stop - first))
        taps.append(_taps(_on_axis(index, axis)[None], None, size, "border"))
        used.append(_on_axis(index < stop, axis))
    image = apply("checked_index", _whole(_widened(rois[:, 0])), x.shape[0])
    pixels = _terms(xp.moveaxis(x, 1, -1), _along(image, 0, 5), taps)[0]
    within = (used[0] & used[1])[..., None]
    pooled = xp.max(xp.where(within, pixels, -math.inf), axis=(3, 4))
    return xp.moveaxis(xp.where(within[:, :, :, 0, 0], pooled, 0), -1, 1)


def _window_settings(
    rank: int, strides: Sequence[int] | None, dilations: Sequence[int] | None, pads: Sequence[int] | None
) -> tuple[Sequence[int], Sequence[int], nn.Pads]:
    return strides or (1,) * rank, dilations or (1,) * rank, paired(pads or (), rank)


@operator("DeformConv", since=19)
def deform_conv(
    x: Array,
    weights: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    (batch, channels, *sizes), (filters, _, *window) = x.shape, weights.shape
    rank = len(sizes)
    strides, dilations, sides = _window_settings(rank, strides, dilations, pads)
    counts = nn.window_counts(sizes, window, strides, dilations, sides)
    if (
        min(group, offset_group) < 1
        or channels % offset_group != 0
        or channels != weights.shape[1] * group
        or offset.shape != (batch, offset_group * product(window) * rank, *counts)
        or list(kernel_shape or window) != window
    ):
        raise InputError(f"images {x.shape}, weights {weights.shape} and offsets {offset.shape} do not match")
    # Places have the axes [batch and offset group, *window, *outputs].
    stacked = batch * offset_group
    offset = xp.reshape(_widened(offset), (stacked, *window, rank, *counts))
    taps = []
    for axis, size in enumerate(sizes):
        corner = _along(xp.arange(counts[axis]) * strides[axis] - sides[axis][0], rank + axis, 2 * rank)
        regular = corner + _along(xp.arange(window[axis]) * dilations[axis], axis, 2 * rank)
        taps.append(
            _neighbours(regular + offset[(*[slice(None)] * (1 + rank), axis)], size, "linear", "zeros")
        )
    images = xp.moveaxis(xp.reshape(_widened(x), (stacked, channels // offset_group, *sizes)), 1, -1)
    patches = xp.sum(_terms(images, _along(xp.arange(stacked), 0, 1 + 2 * rank), taps), axis=0)
    if mask is not None:
        patches = patches * xp.reshape(mask, (stacked, *window, *counts, 1))
    depth = channels // group * product(window)
    patches = xp.reshape(xp.moveaxis(patches, -1, 1), (batch, group, depth, product(counts)))
    y = xp.reshape(weights, (group, filters // group, depth)) @ xp.astype(patches, x.dtype)
    y = xp.reshape(y, (batch, filters, *counts))
    return y if bias is None else y + _along(bias, 0, 1 + rank)


@operator("Col2Im", since=18)
def columns_to_image(
    x: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    sizes, window = known_values(image_shape), known_values(block_shape)
    rank = len(sizes)
    strides, dilations, sides = _window_settings(rank, strides, dilations, pads)
    counts = nn.window_counts(sizes, window, strides, dilations, sides)
    if x.ndim != 3 or x.shape[1] % product(window) != 0 or x.shape[2] != product(counts):
        raise InputError(f"columns of shape {x.shape} do not fit blocks {window} of an image of {sizes}")
    x = xp.reshape(x, (x.shape[0], x.shape[1] // product(window), *window, *counts))
    # Each pixel gathers from the blocks that cover it, so no two work-items write to one place.
    for axis, (width, count) in enumerate(zip(window, counts, strict=True)):
        x = xp.moveaxis(x, (2, 2 + rank - axis), (-2, -1))
        x = xp.reshape(x, (*x.shape[:-2], width * count))
        tap = xp.arange(width)[:, None]
        corner = xp.arange(sizes[axis]) + sides[axis][0] - tap * dilations[axis]
        block = corner // strides[axis]
        covers = (block * strides[axis] == corner) & (block >= 0) & (block < count)
        parts = xp.take(x, tap * count + xp.clip(block, 0, count - 1), axis=-1)
        x = reduce_axes(xp.where(covers, parts, xp.zeros((), dtype=x.dtype)), "sum", -2, False)
    return x
