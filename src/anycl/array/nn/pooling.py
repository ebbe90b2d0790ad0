"""Pooling of [batch, channels, *spatial] images."""

from collections.abc import Sequence

from anycl.array.core import Array
from anycl.array.manipulation import moveaxis, stack
from anycl.array.nn.windows import Pads, depth_taps, planar, window_counts
from anycl.array.statistics import reduce as reduce_axes
from anycl.graph import primitives
from anycl.graph.dtypes import identity
from anycl.graph.primitives import Window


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
        taps = depth_taps(
            x, window[0], strides[0], dilations[0], pads[0], counts[0], identity(reduction, x.dtype)
        )
        flat = reduce_axes(stack(taps), reduction, 0, False)
        node = _pool_channels_last(flat, reduction, window[1:], strides[1:], dilations[1:], pads[1:]).node
    else:
        node = primitives.pool(
            primitives.reshape(x.node, (x.shape[0], *planar(x.shape[1:-1], 1), x.shape[-1])),
            reduction,
            Window(planar(window, 1), planar(strides, 1), planar(dilations, 1)),
            planar([low for low, _ in pads], 0),
            planar(counts, 1),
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
