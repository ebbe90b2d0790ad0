"""Derivatives of convolution and pooling. Images are [batch, height, width, channels]."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from anycl.graph import primitives
from anycl.graph.derivatives.formulas import Formula, coordinate
from anycl.graph.derivatives.products import product_gradients
from anycl.graph.derivatives.rules import Shares, derivative_of
from anycl.graph.dtypes import INT64
from anycl.graph.node import Node
from anycl.graph.primitives import Window
from anycl.graph.sizes import Shape, divide_up, product, same


def _framed(x: Node, before: Shape, extents: Shape) -> Node:
    """`extents` rows and columns that start `before` outside `x`, which may take a border or a crop."""
    starts, lows = ([max(sign * count, 0) for count in before] for sign in (-1, 1))
    kept = [
        max(min(size - start, extent - low), 0)
        for size, start, extent, low in zip(x.shape[1:3], starts, extents, lows, strict=True)
    ]
    border = primitives.fill(0, (x.shape[0], *extents, x.shape[3]), x.dtype)
    if 0 in kept:
        return border
    inside = primitives.slice_(x, (0, *starts, 0), (1,) * 4, (x.shape[0], *kept, x.shape[3]))
    return primitives.update(border, inside, (0, *lows, 0), (1,) * 4)


def bordered(x: Node, window: Window, before: Shape, extents: Shape) -> Node:
    """All that the windows cover, with what lies outside `x` spelt out."""
    sizes = zip(extents, window.strides, window.size, window.dilations, strict=True)
    reach = tuple((count - 1) * stride + (size - 1) * dilation + 1 for count, stride, size, dilation in sizes)
    return _framed(x, before, reach)


def taps_of(x: Node, window: Window, before: Shape, extents: Shape) -> Node:
    """What each window covers, as a view [batch, row, column, tap's row, tap's column, channel]."""
    x = bordered(x, window, before, extents)
    image, row, column, _ = primitives.dense_strides(x.shape)
    (down, across), (tap_down, tap_across) = window.strides, window.dilations
    strides = image, down * row, across * column, tap_down * row, tap_across * column, 1
    return primitives.strided(x, 0, strides, (x.shape[0], *extents, *window.size, x.shape[3]))


class _Phase(NamedTuple):
    """Along one axis, the taps that reach every stride-th input, from the last tap backwards."""

    last: int
    step: int
    size: int
    dilation: int
    before: int


def _phases(window: Window, before: Shape, axis: int) -> dict[int, _Phase]:
    stride, dilation, low = window.strides[axis], window.dilations[axis], int(before[axis])
    common, phases = math.gcd(stride, dilation), {}
    for first in range(stride):
        taps = [tap for tap in range(window.size[axis]) if (first + low - tap * dilation) % stride == 0]
        if taps:
            outside = (taps[-1] * dilation - first - low) // stride
            phases[first] = _Phase(taps[-1], -stride // common, len(taps), dilation // common, outside)
    return phases


def _convolved_phase(g: Node, weights: Node, phases: Sequence[_Phase], extents: Shape) -> Node:
    lasts, steps, counts, dilations, before = zip(*phases, strict=True)
    steps = tuple(step if count > 1 else 1 for step, count in zip(steps, counts, strict=True))
    taps = primitives.slice_(weights, (*lasts, 0, 0), (*steps, 1, 1), (*counts, *weights.shape[2:]))
    crops = tuple(min(low, 0) for low in before)
    g = _framed(g, crops, tuple(max(size + crop, 1) for size, crop in zip(g.shape[1:3], crops, strict=True)))
    return primitives.conv(
        g, taps, Window(counts, (1, 1), dilations), tuple(max(low, 0) for low in before), extents
    )


def conv_images_gradient(shape: Shape, weights: Node, g: Node, window: Window, before: Shape) -> Node:
    """The cotangent of a convolution's images, which have `shape`, from the cotangent `g` of its result.

    The inputs in each phase of the strides get a convolution of their own, so that no zeros are multiplied.
    """
    (_, *sizes, channels), (height, width, depth, filters) = shape, weights.shape
    groups = channels // depth
    grouped = primitives.reshape(weights, (height, width, depth, groups, filters // groups))
    turned = primitives.reshape(
        primitives.transpose(grouped, (0, 1, 4, 3, 2)), (height, width, filters // groups, channels)
    )
    result = primitives.fill(0, shape, g.dtype)
    (image, row, column, _), (down, across) = primitives.dense_strides(shape), window.strides
    for (top, first), (left, second) in itertools.product(
        *[_phases(window, before, axis).items() for axis in (0, 1)]
    ):
        extents = divide_up(sizes[0] - top, down), divide_up(sizes[1] - left, across)
        if 0 not in extents:
            part = _convolved_phase(g, turned, (first, second), extents)
            if window.strides == (1, 1):
                return part
            strides = image, row * down, column * across, 1
            result = primitives.strided_update(result, part, top * row + left * column, strides)
    return result


@derivative_of("conv")
def _conv(node: Node, g: Node) -> Shares:
    window, before = node["window"], node["before"]
    x, weights = (primitives.cast(source, g.dtype) for source in node.inputs)
    if 0 in (x.size, weights.size):
        return []
    groups = x.shape[3] // weights.shape[2]
    if window == Window((1, 1)) and same(groups, 1) and before == (0, 0) and g.shape[:3] == x.shape[:3]:
        matrices = [
            primitives.reshape(each, (product(each.shape[:3]), each.shape[3])) for each in (x, weights, g)
        ]
        shares = product_gradients(*matrices)
    else:
        shares = (
            conv_images_gradient(x.shape, weights, g, window, before),
            primitives.conv_weights(x, g, window, before, groups),
        )
    return [
        (source, primitives.cast(primitives.reshape(share, source.shape), source.dtype))
        for source, share in zip(node.inputs, shares, strict=True)
    ]


@derivative_of("conv_weights")
def _conv_weights(node: Node, g: Node) -> Shares:
    (x, y), window, before = node.inputs, node["window"], node["before"]
    return [
        (x, conv_images_gradient(x.shape, g, y, window, before)),
        (y, primitives.conv(x, g, window, before, y.shape[1:3])),
    ]


@derivative_of("pool")
def _pool(node: Node, g: Node) -> Shares:
    (x,), window, before = node.inputs, node["window"], node["before"]
    if node["reduction"] == "sum":
        if all(map(same, (*node.shape[1:3], *before, *x.shape[1:3]), (1, 1, 0, 0, *window.size))):
            return [(x, primitives.broadcast(g, x.shape))]
        ones = primitives.fill(1, (*window.size, 1, x.shape[3]), g.dtype)
        return [(x, conv_images_gradient(x.shape, ones, g, window, before))]
    choices = primitives.pool_choices(x, node["reduction"], window, before, node.shape[1:3])
    return [(x, primitives.pool_gradient(g, choices, window, before, x.shape))]


@derivative_of("pool_gradient")
def _pool_gradient(node: Node, g: Node) -> Shares:
    (y, choices), window = node.inputs, node["window"]
    taps = taps_of(g, window, node["before"], y.shape[1:3])
    numbers = coordinate(taps.shape, 3) * window.size[1] + coordinate(taps.shape, 4)
    chosen = Formula(primitives.reshape(choices, (*y.shape[:3], 1, 1, y.shape[3]))).cast(INT64)
    picked = chosen.equal(numbers).where(Formula(taps), 0).reduce("sum", (3, 4))
    return [(y, primitives.reshape(picked.node, y.shape))]
