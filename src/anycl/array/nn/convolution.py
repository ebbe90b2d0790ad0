"""Convolution of [batch, channels, *spatial] images.

The primitive is channels-last and two-dimensional. The transposes around it here are views, which cancel
between layers.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from anycl.array.core import Array
from anycl.array.manipulation import flip, moveaxis, permute_dims, reshape
from anycl.array.nn.windows import Pads, depth_taps, pad, planar, window_counts
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.primitives import Window
from anycl.graph.sizes import divide_up


def _conv_channels_last(
    x: Array, weights: Array, strides: Sequence[int], dilations: Sequence[int], pads: Pads, dtype: Any = None
) -> Array:
    window = tuple(map(int, weights.shape[:-2]))
    counts = window_counts(x.shape[1:-1], window, strides, dilations, pads)
    if len(window) > 2:
        taps = depth_taps(x, window[0], strides[0], dilations[0], pads[0], counts[0], 0)
        parts = [
            _conv_channels_last(tap, weights[number], strides[1:], dilations[1:], pads[1:], dtype)
            for number, tap in enumerate(taps)
        ]
        node = reduce(Array.__add__, parts).node
    else:
        node = primitives.conv(
            primitives.reshape(x.node, (x.shape[0], *planar(x.shape[1:-1], 1), x.shape[-1])),
            primitives.reshape(weights.node, (*planar(window, 1), *weights.shape[-2:])),
            Window(planar(window, 1), planar(strides, 1), planar(dilations, 1)),
            planar([low for low, _ in pads], 0),
            planar(counts, 1),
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
