"""Neural-network functions, for the front ends. Images are [batch, channels, *spatial].

The primitives are channels-last and two-dimensional. The transposes around them here are views, which cancel
between layers.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from anycl.array.core import Array, apply
from anycl.array.creation import astype
from anycl.array.elementwise import exp, log1p, tanh, where
from anycl.array.manipulation import flip, moveaxis, permute_dims, reshape, stack
from anycl.array.statistics import reduce as reduce_axes
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import identity
from anycl.graph.primitives import Window
from anycl.graph.sizes import Size, divide_up, product

Pads = Sequence[tuple[Size, Size]]


def erf(x: Array) -> Array:
    return apply("erf", x)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + exp(-x))


def gelu(x: Array, *, approximate: bool = False) -> Array:
    if approximate:
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def softmax(x: Array, axis: int = -1) -> Array:
    return moveaxis(x.like(primitives.softmax(moveaxis(x, axis, -1).node)), -1, axis)


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - reduce_axes(x, "max", axis, True)
    # The largest term is exactly 1. Summing the others apart keeps a log-probability near 0 accurate.
    others = reduce_axes(where(shifted == 0, 0, exp(shifted)), "sum", axis, True)
    ties = reduce_axes(astype(shifted == 0, x.dtype), "sum", axis, True)
    return shifted - log1p(others + (ties - 1))


def normalize(x: Array, first_axis: int, epsilon: float, *, center: bool = True) -> Array:
    """Layer norm, or RMS norm if not `center`, over the axes from `first_axis` on, with no scale or shift."""
    rows = reshape(x, (*x.shape[:first_axis], product(x.shape[first_axis:])))
    return reshape(x.like(primitives.normalize(rows.node, epsilon, center=center)), x.shape)


def pad(x: Array, pads: Pads, value: Any = 0) -> Array:
    """Put `value` before and after each axis. A negative amount takes elements away."""
    x = x[
        tuple(
            slice(max(-low, 0), size - max(-high, 0)) for size, (low, high) in zip(x.shape, pads, strict=True)
        )
    ]
    before, after = ([max(pair[side], 0) for pair in pads] for side in (0, 1))
    return x.like(primitives.pad(x.node, before, after, value))


def window_counts(
    sizes: Sequence[Size], window: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Pads
) -> tuple[Size, ...]:
    """How many windows fit along each spatial axis."""
    if not len(sizes) == len(window) == len(strides) == len(dilations) == len(pads):
        raise InputError(f"a window of {tuple(window)} does not match the spatial sizes {tuple(sizes)}")
    if min((*window, *strides, *dilations), default=0) < 1 or any(low < 0 for low, _ in pads):
        raise InputError(f"bad window {window}, strides {strides}, dilations {dilations} or pads {pads}")
    counts = tuple(
        (size + low + high - (width - 1) * dilation - 1) // stride + 1
        for size, width, stride, dilation, (low, high) in zip(
            sizes, window, strides, dilations, pads, strict=True
        )
    )
    if any(count < 0 for count in counts):
        raise InputError(f"a window of {tuple(window)} does not fit the spatial sizes {tuple(sizes)}")
    return counts


def _planar(values: Sequence[Any], neutral: int) -> tuple[Any, Any]:
    return (neutral, values[0]) if len(values) == 1 else (values[0], values[1])


def _depth_taps(
    x: Array, width: int, stride: int, dilation: int, pads: tuple[Size, Size], count: Size, outside: Any
) -> list[Array]:
    """For each tap along the first spatial axis of a channels-last `x`, its slices as a larger batch."""
    x = pad(x, [(0, 0), pads, *[(0, 0)] * (x.ndim - 2)], outside)
    taps = [x[:, tap * dilation :: stride][:, :count] for tap in range(width)]
    return [reshape(tap, (x.shape[0] * count, *x.shape[2:])) for tap in taps]


def _conv_channels_last(
    x: Array, weights: Array, strides: Sequence[int], dilations: Sequence[int], pads: Pads, dtype: Any = None
) -> Array:
    window = tuple(map(int, weights.shape[:-2]))
    counts = window_counts(x.shape[1:-1], window, strides, dilations, pads)
    if len(window) > 2:
        taps = _depth_taps(x, window[0], strides[0], dilations[0], pads[0], counts[0], 0)
        parts = [
            _conv_channels_last(tap, weights[number], strides[1:], dilations[1:], pads[1:], dtype)
            for number, tap in enumerate(taps)
        ]
        node = reduce(Array.__add__, parts).node
    else:
        node = primitives.conv(
            primitives.reshape(x.node, (x.shape[0], *_planar(x.shape[1:-1], 1), x.shape[-1])),
            primitives.reshape(weights.node, (*_planar(window, 1), *weights.shape[-2:])),
            Window(_planar(window, 1), _planar(strides, 1), _planar(dilations, 1)),
            _planar([low for low, _ in pads], 0),
            _planar(counts, 1),
            dtype,
        )
    return x.like(primitives.reshape(node, (x.shape[0], *counts, weights.shape[-1])))


def conv(
    x: Array,
    weights: Array,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
    groups: int = 1,
    dtype: Any = None,
) -> Array:
    """Correlate with [filters, channels of a group, *window] weights, over any number of spatial axes.

    With a `dtype` for the sums, the operands may be of any narrower types.
    """
    fits = x.ndim == weights.ndim > 2 and groups > 0 and x.shape[1] == weights.shape[1] * groups
    if not fits or weights.shape[0] % groups != 0 or (dtype is None and x.dtype != weights.dtype):
        raise InputError(
            f"{x.dtype} images of shape {x.shape} do not match {weights.dtype} weights "
            f"of shape {weights.shape} in {groups} groups"
        )
    weights = permute_dims(weights, (*range(2, weights.ndim), 1, 0))
    return moveaxis(_conv_channels_last(moveaxis(x, 1, -1), weights, strides, dilations, pads, dtype), -1, 1)


def conv_transpose(
    x: Array, weights: Array, *, strides: Sequence[int], dilations: Sequence[int], pads: Pads, groups: int = 1
) -> Array:
    """The transpose of `conv`, with [channels, filters of a group, *window] weights.

    `pads` are taken off the full result, and negative ones add zeros. Each phase of the strides is an
    ordinary convolution with its own taps, so all phases are computed as extra filters and then interleaved.
    """
    rank = x.ndim - 2
    if (
        weights.ndim != x.ndim
        or rank < 1
        or x.shape[1] != weights.shape[0]
        or groups < 1
        or x.shape[1] % groups != 0
    ):
        raise InputError(
            f"images of shape {x.shape} do not match weights of shape {weights.shape} in {groups} groups"
        )
    window_counts([0] * rank, [1] * rank, strides, dilations, [(1, 1)] * len(pads))
    channels, filters = weights.shape[0] // groups, weights.shape[1]
    spans = [
        (int(width) - 1) * dilation + 1 for width, dilation in zip(weights.shape[2:], dilations, strict=True)
    ]
    taps = [int(divide_up(span, stride)) for span, stride in zip(spans, strides, strict=True)]
    room = primitives.fill(0, (*weights.shape[:2], *map(int.__mul__, taps, strides)), weights.dtype)
    spread = x.like(primitives.update(room, weights.node, (0,) * x.ndim, (1, 1, *dilations)))
    spread = reshape(
        spread,
        (groups, channels, filters, *[size for pair in zip(taps, strides, strict=True) for size in pair]),
    )
    tap_axes, phase_axes = range(3, spread.ndim, 2), range(4, spread.ndim, 2)
    spread = permute_dims(flip(spread, axis=tap_axes), (*tap_axes, 1, 0, *phase_axes, 2))
    spread = reshape(spread, (*taps, channels, groups * math.prod(strides) * filters))
    phases = _conv_channels_last(
        moveaxis(x, 1, -1), spread, [1] * rank, [1] * rank, [(tap - 1, tap - 1) for tap in taps]
    )
    counts = phases.shape[1:-1]
    phases = reshape(phases, (x.shape[0], *counts, groups, *strides, filters))
    interleaved = [axis for place in range(rank) for axis in (1 + place, 2 + rank + place)]
    sizes = [count * stride for count, stride in zip(counts, strides, strict=True)]
    full = reshape(
        permute_dims(phases, (0, *interleaved, 1 + rank, -1)), (x.shape[0], *sizes, groups * filters)
    )
    crops = [
        (-low, span - tap * stride - high)
        for (low, high), span, tap, stride in zip(pads, spans, taps, strides, strict=True)
    ]
    return moveaxis(pad(full, [(0, 0), *crops, (0, 0)]), -1, 1)


def _pool_channels_last(
    x: Array,
    reduction: str,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
) -> Array:
    counts = window_counts(x.shape[1:-1], window, strides, dilations, pads)
    if len(window) > 2:
        taps = _depth_taps(
            x, window[0], strides[0], dilations[0], pads[0], counts[0], identity(reduction, x.dtype)
        )
        flat = reduce_axes(stack(taps), reduction, 0, False)
        node = _pool_channels_last(flat, reduction, window[1:], strides[1:], dilations[1:], pads[1:]).node
    else:
        node = primitives.pool(
            primitives.reshape(x.node, (x.shape[0], *_planar(x.shape[1:-1], 1), x.shape[-1])),
            reduction,
            Window(_planar(window, 1), _planar(strides, 1), _planar(dilations, 1)),
            _planar([low for low, _ in pads], 0),
            _planar(counts, 1),
        )
    return x.like(primitives.reshape(node, (x.shape[0], *counts, x.shape[-1])))


def pool(
    x: Array,
    reduction: str,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Pads,
) -> Array:
    """The "sum", "max" or "min" of each window, over any number of spatial axes. Padding is skipped."""
    return moveaxis(
        _pool_channels_last(moveaxis(x, 1, -1), reduction, window, strides, dilations, pads), -1, 1
    )
