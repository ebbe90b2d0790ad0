"""Padding and sliding windows, which convolution and pooling share."""

from collections.abc import Sequence
from typing import Any

from anycl.array.core import Array
from anycl.array.manipulation import reshape
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.sizes import Size

Pads = Sequence[tuple[Size, Size]]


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


def planar(values: Sequence[Any], neutral: int) -> tuple[Any, Any]:
    """The values for height and width: the last two. A single spatial axis is the width."""
    return (neutral, values[0]) if len(values) == 1 else (values[-2], values[-1])


def depth_taps(
    x: Array, width: int, stride: int, dilation: int, pads: tuple[Size, Size], count: Size, outside: Any
) -> list[Array]:
    """For each tap along the first spatial axis of a channels-last `x`, its slices as a larger batch."""
    x = pad(x, [(0, 0), pads, *[(0, 0)] * (x.ndim - 2)], outside)
    taps = [x[:, tap * dilation :: stride][:, :count] for tap in range(width)]
    return [reshape(tap, (x.shape[0] * count, *x.shape[2:])) for tap in taps]
