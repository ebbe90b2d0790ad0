"""Pooling of [batch, channels, *spatial] images."""

from collections.abc import Sequence

from anycl.array.core import Array
from anycl.array.manipulation import moveaxis, stack
from anycl.array.nn.windows import Pads, depth_taps, planar, window_counts
from anycl.array.statistics import reduce as reduce_axes
from anycl.graph import primitives
from anycl.graph.dtypes import identity
from anycl.graph.primitives import Window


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
    x = moveaxis(x, 1, -1)
    counts = window_counts(x.shape[1:-1], window, strides, dilations, pads)
    shape = (x.shape[0], *counts, x.shape[-1])
    # The primitive has two spatial axes, so any before those are reduced first.
    for axis in range(len(window) - 2):
        movement = window[axis], strides[axis], dilations[axis], pads[axis], counts[axis]
        x = reduce_axes(stack(depth_taps(x, *movement, identity(reduction, x.dtype))), reduction, 0, False)
    node = primitives.pool(
        primitives.reshape(x.node, (x.shape[0], *planar(x.shape[1:-1], 1), x.shape[-1])),
        reduction,
        Window(planar(window, 1), planar(strides, 1), planar(dilations, 1)),
        planar([low for low, _ in pads], 0),
        planar(counts, 1),
    )
    return moveaxis(x.like(primitives.reshape(node, shape)), -1, 1)
